/* The linear models and trees that scikit-learn, XGBoost, LightGBM and CatBoost export. */
#include "engine/import/onnx/operators/trees.h"

enum post_transform { NO_TRANSFORM, LOGISTIC, SOFTMAX };

static enum post_transform post_transform_of(const struct step *step) {
    return choice_attribute(step, "post_transform", "NONE LOGISTIC SOFTMAX");
}

/* A vector is one row. */
static struct node *features(const struct step *step) {
    struct node *x = step->in[0];
    return require_rank(step, 0, 1, 2) && rank_of(x) == 1 ? insert_axis(step->graph, x, 0) : x;
}

static struct node *class_labels(const struct step *step, const char *name) {
    if (find_attribute(step, "classlabels_strings", ATTRIBUTE_ANY))
        UNSUPPORTED(step->graph, "its labels are strings, which are not supported: train it on integer labels");
    struct node *labels = vector_attribute(step, name, ATTRIBUTE_INTEGERS);
    return REQUIRE(step->graph, labels && extent_of(labels, 0), "attribute '%s' is missing", name) ? labels : NULL;
}

/* Gives the best class of FP32 scores [rows, classes], and sets the second output. */
static struct node *classify(struct step *step, struct node *scores, struct node *labels) {
    struct graph *graph = step->graph;
    enum post_transform transform = post_transform_of(step);
    step->declared = DTYPE_F32;
    set_output(step, 1,
               transform == LOGISTIC  ? build_unary(graph, FORMULA_SIGMOID, scores)
               : transform == SOFTMAX ? build_softmax(graph, scores, 1, false)
                                      : scores);
    return build_gather(graph, labels, build_reduce(graph, REDUCE_FIRST_MAX, scores, 1U << 1, false), 0);
}

/* ONNX Runtime ignores the transform of a single target, and the specification does not. */
static struct node *regress(struct step *step, struct node *scores) {
    choice_attribute(step, "post_transform", "NONE");
    step->declared = DTYPE_F32;
    return scores;
}

/* Adds an optional attribute that has a number for each target, and rounds to FP32. */
static struct node *plus_attribute(const struct step *step, struct node *scores, const char *name) {
    struct graph *graph = step->graph;
    struct node *term = vector_attribute(step, name, ATTRIBUTE_REALS);
    if (term && extent_of(term, 0) &&
        REQUIRE(graph, extent_of(term, 0) == extent_of(scores, 1), "attribute '%s' has the wrong length", name))
        scores = add(graph, scores, build_cast(graph, term, dtype_of(scores)));
    return build_cast(graph, scores, DTYPE_F32);
}

static struct node *linear_scores(const struct step *step, int64_t targets) {
    struct graph *graph = step->graph;
    struct node *x = build_cast(graph, features(step), DTYPE_F32);
    struct node *weights = vector_attribute(step, "coefficients", ATTRIBUTE_REALS);
    int64_t width = extent_of(weights, 0) / targets;
    if (!REQUIRE(graph, weights && !dim_proves_at_most(step->dims, width + 1, extent_of(x, 1)),
                 "attribute 'coefficients' needs a row for each class or target"))
        return NULL;
    weights = transpose_matrix(graph, split_axis(graph, weights, 0, targets, width));
    return plus_attribute(step, build_matmul(graph, x, weights), "intercepts");
}

static struct node *linear_regressor(struct step *step) {
    return regress(step, linear_scores(step, count_attribute(step, "targets", 1)));
}

static struct node *linear_classifier(struct step *step) {
    struct node *labels = class_labels(step, "classlabels_ints");
    return classify(step, linear_scores(step, extent_of(labels, 0)), labels);
}

static struct node *tree_regressor(struct step *step) {
    int64_t trees;
    struct node *sum = sum_of_trees(step, features(step), "target", count_attribute(step, "n_targets", 0), &trees);
    if (choice_attribute(step, "aggregate_function", "SUM AVERAGE"))
        sum = divide(step->graph, sum, scalar_like(step->graph, sum, (double)trees));
    return regress(step, plus_attribute(step, sum, "base_values"));
}

/* Converters write one score for two classes: it is listed under the first, and is that of the second. */
static bool has_one_score(const struct step *step) {
    const Onnx__Attribute *classes = find_attribute(step, "class_ids", ATTRIBUTE_INTEGERS);
    for (size_t i = 0; classes && i < classes->n_ints; i++)
        if (classes->ints[i] != 0) return false;
    return true;
}

static bool votes_are_shares(const struct step *step) {
    const Onnx__Attribute *weights = find_attribute(step, "class_weights", ATTRIBUTE_REALS);
    for (size_t i = 0; weights && i < weights->n_floats; i++)
        if (weights->floats[i] < 0) return false;
    return post_transform_of(step) == NO_TRANSFORM;
}

static struct node *tree_classifier(struct step *step) {
    struct graph *graph = step->graph;
    struct node *labels = class_labels(step, "classlabels_int64s");
    bool one_score = extent_of(labels, 0) == 2 && has_one_score(step);
    int64_t trees;
    struct node *sum = sum_of_trees(step, features(step), "class", one_score ? 1 : extent_of(labels, 0), &trees);
    struct node *scores = plus_attribute(step, sum, "base_values");
    if (one_score) {
        choice_attribute(step, "post_transform", "NONE LOGISTIC");
        scores = join(graph, subtract(graph, scalar_like(graph, scores, votes_are_shares(step)), scores), scores, 1);
    }
    return classify(step, scores, labels);
}

/* The protocols have no maps, so the scores stay a matrix, with a column for each label in order. */
static struct node *zip_map(struct step *step) { return step->in[0]; }

const struct onnx_operator onnx_ml_models_operators[] = {
    {"LinearClassifier", 1, 1, 1, linear_classifier, 0,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
     "Integer labels, each with its own coefficients"},
    {"LinearRegressor", 1, 1, 1, linear_regressor, 0, "coefficients intercepts post_transform targets",
     "No `post_transform`"},
    {"TreeEnsembleClassifier", 1, 1, 1, tree_classifier, 0,
     TREE_ATTRIBUTES "class_ids class_nodeids class_treeids class_weights classlabels_int64s classlabels_strings",
     "Integer labels, and FP32 thresholds"},
    {"TreeEnsembleRegressor", 1, 1, 1, tree_regressor, 0,
     TREE_ATTRIBUTES "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights",
     "A sum or an average, with FP32 thresholds and no `post_transform`"},
    {"ZipMap", 1, 1, 1, zip_map, 0, "classlabels_int64s classlabels_strings",
     "Gives its scores as a matrix, not as maps"},
    {0},
};
