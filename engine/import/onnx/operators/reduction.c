/* Reductions and running totals. */
#include "engine/import/onnx/step.h"
#include <math.h>

struct span {
    unsigned axes;
    bool keep;
};

static struct span span_of(const struct step *step) {
    int rank = step->in[0]->shape.rank;
    struct list axes = axes_operand(step, 1, "axes", rank);
    bool all = !axes.count && !integer_attribute(step, "noop_with_empty_axes", 0);
    return (struct span){all ? axes_between(0, rank) : axes_mask(&axes), integer_attribute(step, "keepdims", 1)};
}

static struct node *reduce_over(struct graph *graph, enum reduction reduction, struct node *x, struct span span) {
    return span.axes ? build_reduce(graph, reduction, x, span.axes, span.keep) : x;
}

static struct node *plain(struct step *step) {
    return reduce_over(step->graph, step->variant, step->in[0], span_of(step));
}

static struct node *log_sum_exp(struct graph *graph, struct node *x, struct span span) {
    /* The peak is taken out so that nothing overflows, unless it is itself infinite. */
    struct node *peak = reduce_over(graph, REDUCE_MAX, x, (struct span){span.axes, true});
    struct node *finite = less(graph, build_unary(graph, FORMULA_ABSOLUTE, peak), scalar_like(graph, x, INFINITY));
    peak = build_select(graph, finite, peak, scalar_like(graph, x, 0));
    struct node *terms = build_unary(graph, FORMULA_EXPONENTIAL, subtract(graph, x, peak));
    struct node *sum = reduce_over(graph, REDUCE_SUM, terms, span);
    struct shape shape = shape_of(sum);
    return add(graph, build_unary(graph, FORMULA_LOGARITHM, sum), build_reshape(graph, peak, &shape));
}

enum { L1, SUM_SQUARE, L2, LOG_SUM, LOG_SUM_EXP };

static struct node *composite(struct step *step) {
    struct graph *graph = step->graph;
    struct span span = span_of(step);
    struct node *x = step->in[0];
    if (step->variant >= L2 && !dtype_is_real(x->dtype)) x = build_cast(graph, x, DTYPE_F64);
    if (step->variant == L1) x = build_unary(graph, FORMULA_ABSOLUTE, x);
    if (step->variant == SUM_SQUARE || step->variant == L2) x = multiply(graph, x, x);
    x = step->variant == LOG_SUM_EXP ? log_sum_exp(graph, x, span) : reduce_over(graph, REDUCE_SUM, x, span);
    if (step->variant == L2) x = build_unary(graph, FORMULA_SQUARE_ROOT, x);
    if (step->variant == LOG_SUM) x = build_unary(graph, FORMULA_LOGARITHM, x);
    return build_cast(graph, x, step->in[0]->dtype);
}

static struct node *extreme_index(struct step *step) {
    int axis = axis_attribute(step, "axis", 0, step->in[0]->shape.rank);
    enum reduction reduction = step->variant;
    if (integer_attribute(step, "select_last_index", 0))
        reduction = reduction == REDUCE_FIRST_MAX ? REDUCE_LAST_MAX : REDUCE_LAST_MIN;
    return build_reduce(step->graph, reduction, step->in[0], 1u << axis, integer_attribute(step, "keepdims", 1));
}

static int running_axis(const struct step *step) {
    return build_axis(step->graph, number_input(step, 1, "axis", 0), step->in[0]->shape.rank);
}

static struct node *running_sum(struct step *step) {
    return build_scan(step->graph, step->in[0], running_axis(step), integer_attribute(step, "exclusive", 0),
                      integer_attribute(step, "reverse", 0));
}

/* By doubling: after each round, an element is the product of twice as many. */
static struct node *running_product(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *one = scalar_like(graph, x, 1);
    int axis = running_axis(step), forward = integer_attribute(step, "reverse", 0) ? -1 : 1;
    int64_t length = extent_of(x, axis);
    if (!dim_is_number(length)) return UNSUPPORTED(graph, "CumProd is supported only along a fixed dimension");
    if (integer_attribute(step, "exclusive", 0)) x = pad_axis(graph, x, axis, forward, -forward, one);
    for (int64_t reach = 1; reach < length; reach *= 2)
        x = multiply(graph, x, pad_axis(graph, x, axis, forward * reach, -forward * reach, one));
    return x;
}

#define REDUCER(name, lower, variant) \
    { name, 1, 1, 2, lower, variant, "axes keepdims noop_with_empty_axes", "Static: `axes`" }

const struct onnx_operator onnx_reduction_operators[] = {
    {"ArgMax", 1, 1, 1, extreme_index, REDUCE_FIRST_MAX, "axis keepdims select_last_index"},
    {"ArgMin", 1, 1, 1, extreme_index, REDUCE_FIRST_MIN, "axis keepdims select_last_index"},
    {"CumProd", 26, 2, 2, running_product, 0, "exclusive reverse", "Static: `axis`, whose size must be fixed"},
    {"CumSum", 11, 2, 2, running_sum, 0, "exclusive reverse", "Static: `axis`"},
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
