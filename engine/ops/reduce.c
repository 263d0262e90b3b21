#include "engine/graph/build.h"
#include "engine/ops/op.h"
#include <math.h>

static bool finds_position(int64_t reduction) { return reduction >= REDUCE_FIRST_MAX; }

static enum formula combining_formula(int64_t reduction) {
    static const enum formula formulas[] = {FORMULA_ADD, FORMULA_ADD, FORMULA_MULTIPLY, FORMULA_MAXIMUM,
                                            FORMULA_MINIMUM};
    return formulas[reduction];
}

static void infer(struct graph *graph, struct node *node) {
    const struct reduce_attributes *reduce = &node->as.reduce;
    node->dtype = finds_position(reduce->reduction) ? DTYPE_I64 : node->inputs[0]->dtype;
    node->shape = node->inputs[0]->shape;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (reduce->axes >> axis & 1) node->shape.dim[axis] = 1;
    if (!finds_position(reduce->reduction) || !reduce->axes) return;
    int64_t choices = dim_span(graph->dims, &node->shape, 0, node->shape.rank);
    /* Sizes that the data decided are often 0. An input's stay out of the guard, so that its rows can be freed. */
    int64_t fewest = graph->region == 0 && !dim_is_number(choices) ? 1 : dim_min(graph->dims, choices, 1);
    graph_require(graph, fewest, RELATION_AT_MOST, node->inputs[0]->shape.dim[__builtin_ctzll((uint64_t)reduce->axes)],
                  "the fewest elements to choose from");
}

static struct node *simplify(struct graph *graph, const struct node *node) {
    struct node *x = node->inputs[0];
    int64_t reduction = node->as.reduce.reduction;
    if (finds_position(reduction)) return NULL;
    if (shape_equal(&x->shape, &node->shape)) return x;
    /* The product of a shape, say, stays symbolic. */
    if (x->op != OP_DIMS || x->shape.rank != 1 || reduction == REDUCE_MEAN) return NULL;
    struct node *result = build_slice(graph, x, 0, 0, 1, 1);
    for (int64_t i = 1; i < x->shape.dim[0]; i++)
        result = build_binary(graph, combining_formula(reduction), result, build_slice(graph, x, 0, i, 1, 1));
    return result;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    if (sbp_along_free_axis(query, (unsigned)query->as->reduce.axes, out)) return true;
    *out = (struct sbp){SBP_PARTIAL};
    return query->as->reduce.reduction == REDUCE_SUM;
}

/* The elements that one output is made from, as doubles or 64-bit integers. */
struct group {
    enum dtype dtype;
    int64_t count;
    union {
        double *real;
        int64_t *integer;
        uint64_t *natural;
    };
};

static bool is_less(const struct group *group, int64_t a, int64_t b) {
    if (group->dtype == DTYPE_F64) return group->real[a] < group->real[b];
    return group->dtype == DTYPE_U64 ? group->natural[a] < group->natural[b] : group->integer[a] < group->integer[b];
}

/* As in NumPy, a NaN beats any number. */
static int64_t find_extreme(const struct group *group, bool largest, bool last) {
    int64_t best = last ? group->count - 1 : 0;
    for (int64_t i = best; i >= 0 && i < group->count; i += last ? -1 : 1) {
        if (group->dtype == DTYPE_F64 && isnan(group->real[i])) return i;
        if (largest ? is_less(group, best, i) : is_less(group, i, best)) best = i;
    }
    return best;
}

/* What the largest or smallest of no elements is: the other end of the type. */
static int64_t integer_limit(enum dtype dtype, bool lowest) {
    if (dtype >= DTYPE_U8) return lowest ? 0 : -1;
    int64_t highest = INT64_MAX >> (64 - 8 * dtype_size(dtype));
    return lowest ? -highest - 1 : highest;
}

static void reduce_group(const struct group *group, int64_t reduction, enum dtype dtype, void *out) {
    bool product = reduction == REDUCE_PRODUCT,
         largest = reduction == REDUCE_MAX || reduction == REDUCE_FIRST_MAX || reduction == REDUCE_LAST_MAX;
    double real = product;
    int64_t integer = product;
    if (finds_position(reduction)) {
        integer = find_extreme(group, largest, reduction >= REDUCE_LAST_MAX);
    } else if (reduction >= REDUCE_MAX) {
        int64_t best = find_extreme(group, largest, false);
        if (dtype_is_real(dtype))
            real = group->count ? group->real[best] : largest ? -INFINITY : INFINITY;
        else
            integer = group->count ? group->integer[best] : integer_limit(dtype, largest);
    } else if (dtype_is_real(dtype)) {
        for (int64_t i = 0; i < group->count; i++) real = product ? real * group->real[i] : real + group->real[i];
        if (reduction == REDUCE_MEAN) real /= (double)MAX(group->count, 1);
    } else {
        for (int64_t i = 0; i < group->count; i++)
            integer = product ? integer * group->integer[i] : integer + group->integer[i];
        if (reduction == REDUCE_MEAN) integer /= MAX(group->count, 1);
    }
    if (dtype_is_real(dtype))
        dtype_convert(dtype, out, 1, DTYPE_F64, &real, 1, 1);
    else
        dtype_convert(dtype, out, 1, DTYPE_I64, &integer, 1, 1);
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct reduce_attributes *reduce = &operands->as->reduce;
    const struct tensor *out = operands->out;
    struct strided x = strided_of(&operands->in[0]), slice = x;
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (!(reduce->axes >> axis & 1)) slice.shape.dim[axis] = 1;
    struct tensor held;
    if (!tensor_allocate(&held,
                         dtype_is_real(x.dtype) ? DTYPE_F64
                         : x.dtype == DTYPE_U64 ? DTYPE_U64
                                                : DTYPE_I64,
                         &slice.shape, err))
        return false;
    struct strided packed = strided_of(&held);
    struct group group = {held.dtype, shape_elements(&held.shape), {held.data}};
    int64_t index[MAX_RANK] = {0};
    char *result = out->data;
    do {
        slice.data = (char *)x.data + (group.count ? strided_offset(&x, index) * (int64_t)dtype_size(x.dtype) : 0);
        strided_copy(&packed, &slice);
        reduce_group(&group, reduce->reduction, out->dtype, result);
        result += dtype_size(out->dtype);
    } while (shape_next(&out->shape, index));
    tensor_free(&held);
    return true;
}

const struct op op_reduce = {.name = "reduce",
                             .required_inputs = 1,
                             .most_inputs = 1,
                             .attribute_bytes = sizeof(struct reduce_attributes),
                             .infer = infer,
                             .simplify = simplify,
                             .sbp = sbp,
                             .reference = reference};
