/* The steps that come before a model in a scikit-learn pipeline. */
#include "engine/import/onnx/step.h"
#include <math.h>

/* A list of one number, or of one for each feature, in the type of x. */
static struct node *per_feature(const struct step *step, const char *name, enum attribute_type type, struct node *x) {
    struct node *list = vector_attribute(step, name, type);
    if (!REQUIRE(step->graph, list, "attribute '%s' is missing", name)) return NULL;
    graph_require(step->graph, extent_of(list, 0), RELATION_BROADCASTS_TO, extent_of(x, -1), "the features");
    return build_cast(step->graph, list, dtype_of(x));
}

/* An attribute that is an element, and so may be too large for a dim. */
static struct node *integer_value(const struct step *step, const char *name, int64_t fallback) {
    const Onnx__Attribute *given = find_attribute(step, name, ATTRIBUTE_INTEGER);
    return graph_constant(step->graph, DTYPE_I64, &(struct shape){0}, given ? &given->i : &fallback);
}

static struct node *as_real(const struct step *step, struct node *x) {
    return dtype_is_real(x->dtype) ? x : build_cast(step->graph, x, DTYPE_F32);
}

static struct node *extract(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = rank_of(step->in[0]) == 1 ? insert_axis(graph, step->in[0], 0) : step->in[0];
    return build_gather(graph, x, along_axis(graph, step->in[1], 0, 1), -1);
}

static struct node *binarize(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *threshold = scalar_like(graph, x, real_attribute(step, "threshold", 0));
    return build_cast(graph, less(graph, threshold, x), x->dtype);
}

static struct node *scale(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = as_real(step, step->in[0]);
    x = subtract(graph, x, per_feature(step, "offset", ATTRIBUTE_REALS, x));
    return cast_as_declared(step, multiply(graph, x, per_feature(step, "scale", ATTRIBUTE_REALS, x)), DTYPE_F32);
}

static struct node *normalize(struct step *step) {
    struct graph *graph = step->graph;
    enum { LARGEST, L1, L2 } norm = choice_attribute(step, "norm", "MAX L1 L2");
    struct node *x = cast_as_declared(step, step->in[0], DTYPE_F32);
    if (!require_rank(step, 0, 1, 2)) return NULL;
    struct node *terms = norm == L2 ? multiply(graph, x, x) : norm == L1 ? build_unary(graph, FORMULA_ABSOLUTE, x) : x;
    struct node *size =
        build_reduce(graph, norm == LARGEST ? REDUCE_MAX : REDUCE_SUM, terms, 1U << (rank_of(x) - 1), true);
    if (norm == L2) size = build_unary(graph, FORMULA_SQUARE_ROOT, size);
    return build_select(graph, equal(graph, size, scalar_like(graph, x, 0)), x, divide(graph, x, size));
}

static struct node *impute(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    if (!dtype_is_real(x->dtype)) {
        struct node *replaced = build_cast(graph, integer_value(step, "replaced_value_int64", 0), x->dtype);
        return build_select(graph, equal(graph, x, replaced),
                            per_feature(step, "imputed_value_int64s", ATTRIBUTE_INTEGERS, x), x);
    }
    double replaced = real_attribute(step, "replaced_value_float", 0);
    return build_select(graph, isnan(replaced) ? is_nan(graph, x) : equal(graph, x, scalar_like(graph, x, replaced)),
                        per_feature(step, "imputed_value_floats", ATTRIBUTE_REALS, x), x);
}

static struct node *one_hot(struct step *step) {
    struct graph *graph = step->graph;
    struct node *categories = vector_attribute(step, "cats_int64s", ATTRIBUTE_INTEGERS);
    if (!REQUIRE(graph, categories, "attribute 'cats_int64s' is missing")) return NULL;
    int last = rank_of(step->in[0]);
    struct node *x = insert_axis(graph, build_cast(graph, step->in[0], DTYPE_I64), last);
    struct node *hot = cast_as_declared(step, equal(graph, x, categories), DTYPE_F32);
    if (integer_attribute(step, "zeros", 1)) return hot;
    /* An unknown category fails its request, as an index past the last category. */
    struct node *unknown = shifted(graph, build_reduce(graph, REDUCE_MAX, hot, 1U << last, true), -1);
    struct node *index = scaled(graph, build_cast(graph, unknown, DTYPE_I64), -(double)extent_of(categories, 0));
    return multiply(graph, hot, build_gather(graph, filled(graph, DTYPE_F32, &categories->shape, 1), index, 0));
}

static struct node *either_list(const struct step *step, const char *integers, const char *reals) {
    struct node *list = vector_attribute(step, integers, ATTRIBUTE_INTEGERS);
    if (!list) list = vector_attribute(step, reals, ATTRIBUTE_REALS);
    return REQUIRE(step->graph, list && extent_of(list, 0), "it needs attribute '%s' or '%s'", integers, reals) ? list
                                                                                                                : NULL;
}

/* Where each element of x would go among sorted keys: the last position whose key is no greater, or else 0. */
static struct node *bisect(struct graph *graph, struct node *keys, struct node *x) {
    struct node *at = build_scalar(graph, DTYPE_I64, 0);
    int64_t left = extent_of(keys, 0);
    for (int64_t half; (half = left / 2); left -= half) {
        struct node *probe = shifted(graph, at, (double)half);
        at = build_select(graph, at_most(graph, build_gather(graph, keys, probe, 0), x), probe, at);
    }
    return at;
}

static struct node *encode_labels(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *keys = either_list(step, "keys_int64s", "keys_floats"),
                *values = either_list(step, "values_int64s", "values_floats");
    if (!REQUIRE(graph, extent_of(keys, 0) == extent_of(values, 0), "its keys and values do not pair up")) return NULL;
    int64_t count = extent_of(keys, 0);
    struct node *order = sorted_order(graph, keys, count, false);
    keys = build_gather(graph, keys, order, 0);
    struct node *at = bisect(graph, keys, x), *found = equal(graph, build_gather(graph, keys, at, 0), x);
    if (dtype_is_real(x->dtype)) { /* A key of NaN is sorted last, and matches NaN. */
        struct node *missing = both(graph, is_nan(graph, x), is_nan(graph, pick(graph, keys, 0, count - 1)));
        at = build_select(graph, missing, dim_scalar(graph, DTYPE_I64, count - 1), at);
        found = build_binary(graph, FORMULA_OR, found, missing);
    }
    struct node *fallback = dtype_of(values) == DTYPE_F32
                                ? build_scalar(graph, DTYPE_F32, real_attribute(step, "default_float", -0.0))
                                : integer_value(step, "default_int64", -1);
    return build_select(graph, found, build_gather(graph, build_gather(graph, values, order, 0), at, 0), fallback);
}

const struct onnx_operator onnx_ml_features_operators[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, extract},
    {"Binarizer", 1, 1, 1, binarize, 0, "threshold"},
    {"Imputer", 1, 1, 1, impute, 0,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"LabelEncoder", 2, 1, 1, encode_labels, 0,
     "default_float default_int64 default_string keys_floats keys_int64s values_floats values_int64s",
     "Lists of INT64 or FP32"},
    {"Normalizer", 1, 1, 1, normalize, 0, "norm"},
    {"OneHotEncoder", 1, 1, 1, one_hot, 0, "cats_int64s zeros", "Integer categories"},
    {"Scaler", 1, 1, 1, scale, 0, "offset scale"},
    {0},
};
