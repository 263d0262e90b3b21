/* Ops that make tensors from attributes and shapes. */

#include "engine/import/fraction.h"
#include "engine/import/onnx/step.h"

static struct node *attribute_tensor(struct step *step, const Onnx__Attribute *attribute) {
    struct value value = lower_tensor(step, attribute->t);
    step->declared = value.declared;
    return value.node;
}

static struct node *constant(struct step *step) {
    struct graph *graph = step->graph;
    const struct shape scalar = {0};
    const Onnx__Attribute *given;
    if ((given = find_attribute(step, "value", ATTRIBUTE_TENSOR))) return attribute_tensor(step, given);
    if ((given = find_attribute(step, "value_float", ATTRIBUTE_REAL)))
        return graph_constant(graph, DTYPE_F32, &scalar, &given->f);
    if ((given = find_attribute(step, "value_int", ATTRIBUTE_INTEGER)))
        return graph_constant(graph, DTYPE_I64, &scalar, &given->i);
    struct node *vector = vector_attribute(step, "value_floats", ATTRIBUTE_REALS);
    if (!vector) vector = vector_attribute(step, "value_ints", ATTRIBUTE_INTEGERS);
    return vector ? vector : graph_fail(graph, ERR_INVALID, "Constant has no value");
}

static struct node *constant_of_shape(struct step *step) {
    struct list dims = sizes_input(step, 0, "input");
    struct shape shape = shape_from_list(step, &dims);
    const Onnx__Attribute *given = find_attribute(step, "value", ATTRIBUTE_TENSOR);
    struct node *value = given ? attribute_tensor(step, given) : build_scalar(step->graph, DTYPE_F32, 0);
    return build_expand(step->graph, build_reshape(step->graph, value, &(struct shape){0}), &shape);
}

static int clamped_axis(int64_t axis, int rank) { return (int)MAX(MIN(axis < 0 ? axis + rank : axis, rank), 0); }

static struct node *shape(struct step *step) {
    const struct shape *whole = &step->in[0]->shape;
    int start = clamped_axis(integer_attribute(step, "start", 0), whole->rank);
    int end = clamped_axis(integer_attribute(step, "end", whole->rank), whole->rank);
    return build_dims(step->graph, DTYPE_I64, &SHAPE(MAX(end - start, 0)), whole->dim + start);
}

static struct node *size(struct step *step) {
    const struct shape *whole = &step->in[0]->shape;
    return dim_scalar(step->graph, DTYPE_I64, dim_span(step->dims, whole, 0, whole->rank));
}

/* For reals, and for bounds that come from the request: only the count becomes a dim. */
static struct node *computed_range(struct step *step) {
    struct graph *graph = step->graph;
    struct node *start = scalar_input(step, 0), *delta = scalar_input(step, 2);
    enum dtype dtype = step->in[0]->dtype, real = dtype_is_real(dtype) ? dtype : DTYPE_F64;
    struct node *span = subtract(graph, build_cast(graph, scalar_input(step, 1), real), build_cast(graph, start, real));
    struct node *steps = build_unary(graph, FORMULA_ROUND_UP, divide(graph, span, build_cast(graph, delta, real)));
    int64_t count = whole_dim(step->graph, maximum(graph, steps, scalar_like(graph, steps, 0)));
    graph_require(graph, count, RELATION_AT_MOST, INT32_MAX, "the length of the range");
    return add(graph, multiply(graph, positions(graph, dtype, count, 0, 1), delta), start);
}

static struct node *range(struct step *step) {
    int64_t start[SMALL_TENSOR], limit[SMALL_TENSOR], delta[SMALL_TENSOR];
    if (!node_dims(scalar_input(step, 0), start) || !node_dims(scalar_input(step, 1), limit) ||
        !node_dims(scalar_input(step, 2), delta) ||
        !(dim_is_number(delta[0]) || dim_proves_at_most(step->dims, 0, delta[0])))
        return computed_range(step);
    if (!dim_is_number(delta[0])) graph_require(step->graph, 1, RELATION_AT_MOST, delta[0], "the step of a range");
    if (!REQUIRE(step->graph, delta[0], "the range has a step of 0")) return NULL;
    int64_t span = dim_multiply(step->dims, dim_subtract(step->dims, limit[0], start[0]), delta[0] > 0 ? 1 : -1);
    int64_t pace = MAX(delta[0], -delta[0]), count;
    if (!dim_divides(step->dims, span, pace, &count)) count = dim_ceil_divide(step->dims, span, pace);
    count = dim_max(step->dims, count, 0);
    return build_cast(step->graph, build_range(step->graph, start[0], delta[0], count), step->in[0]->dtype);
}

/* The number of each element's diagonal, for the last two axes of x. */
static struct node *diagonals(struct graph *graph, const struct node *x) {
    return subtract(graph, positions(graph, DTYPE_I64, extent_of(x, -1), 1, 2),
                    positions(graph, DTYPE_I64, extent_of(x, -2), 0, 2));
}

static struct node *eye_like(struct step *step) {
    struct graph *graph = step->graph;
    if (!require_rank(step, 0, 2, 2)) return NULL;
    struct node *k = dim_scalar(graph, DTYPE_I64, integer_attribute(step, "k", 0));
    return cast_as_declared(step, equal(graph, diagonals(graph, step->in[0]), k),
                            dtype_attribute(step, "dtype", step->inputs[0].declared));
}

static struct node *triangle(struct step *step) {
    struct graph *graph = step->graph;
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    struct node *x = step->in[0], *diagonal = diagonals(graph, x);
    struct node *k = step->in[1] ? scalar_input(step, 1) : build_scalar(graph, DTYPE_I64, 0);
    struct node *kept = integer_attribute(step, "upper", 1) ? at_most(graph, k, diagonal) : at_most(graph, diagonal, k);
    return build_select(graph, kept, x, scalar_like(graph, x, 0));
}

static struct node *one_hot(struct step *step) {
    struct graph *graph = step->graph;
    int64_t depth = whole_dim(step->graph, step->in[1]);
    int rank = step->in[0]->shape.rank + 1, axis = axis_attribute(step, "axis", -1, rank);
    if (!REQUIRE(graph, depth > 0, "the depth must be positive")) return NULL;
    struct node *index = insert_axis(graph, build_cast(graph, step->in[0], DTYPE_I64), axis);
    index = index_from_end(graph, index, depth);
    struct node *hot = equal(graph, index, positions(graph, DTYPE_I64, depth, axis, rank));
    step->declared = step->inputs[2].declared;
    return build_select(graph, hot, pick(graph, step->in[2], 0, 1), pick(graph, step->in[2], 0, 0));
}

const struct onnx_operator onnx_constant_operators[] = {
    {"Constant", 1, 0, 0, constant, 0, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", 9, 1, 1, constant_of_shape, 0, "value"},
    {"EyeLike", 9, 1, 1, eye_like, 0, "dtype k"},
    {"OneHot", 9, 3, 3, one_hot, 0, "axis"},
    {"Range", 11, 3, 3, range},
    {"Shape", 1, 1, 1, shape, 0, "start end"},
    {"Size", 1, 1, 1, size},
    {"Trilu", 14, 1, 2, triangle, 0, "upper"},
    {0},
};
