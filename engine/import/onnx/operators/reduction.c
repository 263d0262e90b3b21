/* Reductions and running totals. */
#include "engine/import/onnx/step.h"
#include <math.h>

/* Where the axes are not fixed, `sizes` has each axis's kept part and then its reduced part, one of which is 1. */
struct span {
    unsigned axes;
    struct list sizes;
};

static struct span span_of(const struct step *step) {
    struct graph *graph = step->graph;
    int rank = step->in[0]->shape.rank;
    if (!is_fixed(step, 1)) {
        struct node *whole = shape_vector(graph, step->in[0]), *one = scalar_like(graph, whole, 1);
        struct node *marks = build_cast(graph, spread_over_axes(step, 1, rank, one, 0), DTYPE_BOOL);
        struct node *sizes =
            join(graph, build_select(graph, marks, one, whole), build_select(graph, marks, whole, one), 0);
        return (struct span){0, list_of(step, sizes, 0, "axes")};
    }
    struct list axes = axes_operand(step, 1, "axes", rank);
    bool all = !axes.count && !integer_attribute(step, "noop_with_empty_axes", 0);
    return (struct span){all ? axes_between(0, rank) : axes_mask(&axes)};
}

/* The reduced axes stay, with size 1. */
static struct node *reduce_over(struct graph *graph, enum reduction reduction, struct node *x,
                                const struct span *span) {
    int rank = span->sizes.count / 2;
    for (int axis = 0; axis < rank; axis++) {
        x = split_axis(graph, x, axis, span->sizes.at[axis], span->sizes.at[rank + axis]);
        x = build_reduce(graph, reduction, x, 2U << axis, false);
    }
    return span->axes ? build_reduce(graph, reduction, x, span->axes, true) : x;
}

static struct node *drop_axes(const struct step *step, struct node *x, const struct span *span) {
    if (integer_attribute(step, "keepdims", 1)) return x;
    if (span->sizes.present) return reshape_to_vector(step, x, sizes_off_axes(step, 1, shape_vector(step->graph, x)));
    struct shape rest = {0};
    for (int axis = 0; axis < rank_of(x); axis++)
        if (!(span->axes >> axis & 1)) shape_append(step->graph, &rest, x->shape.dim[axis]);
    return build_reshape(step->graph, x, &rest);
}

static struct node *plain(struct step *step) {
    struct span span = span_of(step);
    return drop_axes(step, reduce_over(step->graph, step->variant, step->in[0], &span), &span);
}

static struct node *log_sum_exp(struct graph *graph, struct node *x, const struct span *span) {
    /* The peak is taken out so that nothing overflows, unless it is itself infinite. */
    struct node *peak = reduce_over(graph, REDUCE_MAX, x, span);
    struct node *finite = less(graph, build_unary(graph, FORMULA_ABSOLUTE, peak), scalar_like(graph, x, INFINITY));
    peak = build_select(graph, finite, peak, scalar_like(graph, x, 0));
    struct node *terms = build_unary(graph, FORMULA_EXPONENTIAL, subtract(graph, x, peak));
    struct node *sum = reduce_over(graph, REDUCE_SUM, terms, span);
    return add(graph, build_unary(graph, FORMULA_LOGARITHM, sum), peak);
}

enum { L1, SUM_SQUARE, L2, LOG_SUM, LOG_SUM_EXP };

static struct node *composite(struct step *step) {
    struct graph *graph = step->graph;
    struct span span = span_of(step);
    struct node *x = step->in[0];
    if (step->variant >= L2 && !dtype_is_real(x->dtype)) x = build_cast(graph, x, DTYPE_F64);
    if (step->variant == L1) x = build_unary(graph, FORMULA_ABSOLUTE, x);
    if (step->variant == SUM_SQUARE || step->variant == L2) x = multiply(graph, x, x);
    x = step->variant == LOG_SUM_EXP ? log_sum_exp(graph, x, &span) : reduce_over(graph, REDUCE_SUM, x, &span);
    if (step->variant == L2) x = build_unary(graph, FORMULA_SQUARE_ROOT, x);
    if (step->variant == LOG_SUM) x = build_unary(graph, FORMULA_LOGARITHM, x);
    return drop_axes(step, build_cast(graph, x, step->in[0]->dtype), &span);
}

static struct node *extreme_index(struct step *step) {
    int axis = axis_attribute(step, "axis", 0, step->in[0]->shape.rank);
    enum reduction reduction = step->variant;
    if (integer_attribute(step, "select_last_index", 0))
        reduction = reduction == REDUCE_FIRST_MAX ? REDUCE_LAST_MAX : REDUCE_LAST_MIN;
    return build_reduce(step->graph, reduction, step->in[0], 1u << axis, integer_attribute(step, "keepdims", 1));
}

static struct node *running_sum(struct step *step, int axis) {
    return build_scan(step->graph, step->in[0], axis, integer_attribute(step, "exclusive", 0),
                      integer_attribute(step, "reverse", 0));
}

/* By doubling: after each round, an element is the product of twice as many. */
static struct node *running_product(struct step *step, int axis) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *one = scalar_like(graph, x, 1);
    int forward = integer_attribute(step, "reverse", 0) ? -1 : 1;
    int64_t length = extent_of(x, axis);
    if (!dim_is_number(length)) return UNSUPPORTED(graph, "CumProd is supported only along a fixed dimension");
    if (integer_attribute(step, "exclusive", 0)) x = pad_axis(graph, x, axis, forward, -forward, one);
    for (int64_t reach = 1; reach < length; reach *= 2)
        x = multiply(graph, x, pad_axis(graph, x, axis, forward * reach, -forward * reach, one));
    return x;
}

static struct node *running(struct step *step) {
    return along_input_axis(step, 1, step->in[0]->shape.rank,
                            step->variant == REDUCE_SUM ? running_sum : running_product);
}

#define REDUCER(name, lower, variant) \
    { name, 1, 1, 2, lower, variant, "axes keepdims noop_with_empty_axes" }

const struct onnx_operator onnx_reduction_operators[] = {
    {"ArgMax", 1, 1, 1, extreme_index, REDUCE_FIRST_MAX, "axis keepdims select_last_index"},
    {"ArgMin", 1, 1, 1, extreme_index, REDUCE_FIRST_MIN, "axis keepdims select_last_index"},
    {"CumProd", 26, 2, 2, running, REDUCE_PRODUCT, "exclusive reverse", "Along a fixed dimension"},
    {"CumSum", 11, 2, 2, running, REDUCE_SUM, "exclusive reverse"},
    REDUCER("ReduceL1", composite, L1),
    REDUCER("ReduceL2", composite, L2),
    REDUCER("ReduceLogSum", composite, LOG_SUM),
    REDUCER("ReduceLogSumExp", composite, LOG_SUM_EXP),
    REDUCER("ReduceMax", plain, REDUCE_MAX),
    REDUCER("ReduceMean", plain, REDUCE_MEAN),
    REDUCER("ReduceMin", plain, REDUCE_MIN),
    REDUCER("ReduceProd", plain, REDUCE_PRODUCT),
    REDUCER("ReduceSum", plain, REDUCE_SUM),
    REDUCER("ReduceSumSquare", composite, SUM_SQUARE),
    {0},
};
