#include "engine/import/onnx/operators/window.h"
#include <math.h>

static bool rounds_up(const struct step *step) {
    return integer_attribute(step, "ceil_mode", 0) && automatic_padding(step) < AUTO_SAME_UPPER;
}

static struct node *pool(const struct step *step, struct node *x, enum pooling pooling) {
    struct window window = window_over(step, x, NULL);
    return build_pool(step->graph, x, pooling, &window, rounds_up(step));
}

/* The place of each element in x as a whole. `by_columns` reverses the spatial axes. */
static struct node *flat_places(struct graph *graph, const struct node *x, bool by_columns) {
    struct node *place = build_scalar(graph, DTYPE_I64, 0);
    for (int i = 0; i < x->shape.rank; i++) {
        int axis = by_columns && i >= 2 ? x->shape.rank + 1 - i : i;
        place = add(graph, multiply(graph, place, dim_scalar(graph, DTYPE_I64, x->shape.dim[axis])),
                    positions(graph, DTYPE_I64, x->shape.dim[axis], axis, x->shape.rank));
    }
    return place;
}

/* Tries each tap of the window in turn, until one holds the peak. */
static struct node *peak_places(const struct step *step, struct node *x, struct node *peaks) {
    struct graph *graph = step->graph;
    struct window window = window_to_last(step->dims, window_over(step, x, NULL), x, peaks);
    struct node *none = build_scalar(graph, DTYPE_I64, -1), *found = none;
    struct node *places = flat_places(graph, x, integer_attribute(step, "storage_order", 0));
    struct shape taps = {x->shape.rank - 2};
    for (int i = 0; i < taps.rank; i++) {
        taps.dim[i] = window.size[i];
        x = pad_axis(graph, x, 2 + i, window.before[i], window.after[i], scalar_like(graph, x, NAN));
        places = pad_axis(graph, places, 2 + i, window.before[i], window.after[i], none);
    }
    int64_t tap[MAX_RANK] = {0};
    do {
        struct node *value = x, *place = places;
        for (int i = 0; i < taps.rank; i++) {
            int64_t start = dim_number(tap[i] * window.dilation[i]), count = peaks->shape.dim[2 + i];
            value = build_slice(graph, value, 2 + i, start, window.stride[i], count);
            place = build_slice(graph, place, 2 + i, start, window.stride[i], count);
        }
        found = build_select(graph, both(graph, equal(graph, value, peaks), equal(graph, found, none)), place, found);
    } while (spend_work(step, 1) && shape_next(&taps, tap));
    return found;
}

static struct node *max_pool(struct step *step) {
    struct node *x = step->in[0];
    struct node *real = dtype_is_real(x->dtype) ? x : build_cast(step->graph, x, DTYPE_F32);
    struct node *peaks = pool(step, real, POOL_MAX);
    if (peaks && wants_output(step, 1)) set_output(step, 1, peak_places(step, real, peaks));
    return build_cast(step->graph, peaks, x->dtype);
}

static struct node *max_unpool(struct step *step) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct node *x = step->in[0];
    int space = space_of(step, x);
    struct window window = window_attributes(step, space, NULL);
    struct list wanted = sizes_input(step, 2, "output_shape");
    if (wanted.measured) return UNSUPPORTED(graph, "MaxUnpool is not supported with an output_shape from the request");
    struct shape shape = x->shape;
    for (int i = 0; i < space; i++)
        shape.dim[2 + i] = dim_add(dims, dim_multiply(dims, shape.dim[2 + i], window.stride[i]),
                                   window.size[i] - window.stride[i] - window.before[i] - window.after[i]);
    /* With any other shape, ONNX's tests and ONNX Runtime read the indices differently. */
    for (int i = 0; i < MIN(wanted.count, shape.rank); i++)
        graph_require(graph, wanted.at[i], RELATION_EQUAL, shape.dim[i], "MaxUnpool's output_shape, against its own");
    struct node *zeros = filled(graph, x->dtype, &SHAPE(dim_span(dims, &shape, 0, shape.rank)), 0);
    struct node *flat =
        scatter_nd(graph, zeros, along_axis(graph, step->in[1], 0, 2), along_axis(graph, x, 0, 1), 0, FORMULA_LOAD);
    return build_reshape(graph, flat, &shape);
}

static struct node *average_pool(struct step *step) {
    return pool(step, step->in[0],
                integer_attribute(step, "count_include_pad", 0) ? POOL_MEAN_WITH_PADDING : POOL_MEAN);
}

static struct node *raised(struct graph *graph, struct node *x, double exponent) {
    return build_binary(graph, FORMULA_RAISE, build_unary(graph, FORMULA_ABSOLUTE, x), scalar_like(graph, x, exponent));
}

static struct node *lp_pool(struct step *step) {
    struct graph *graph = step->graph;
    double p = (double)count_attribute(step, "p", 2), area = 1;
    struct node *terms = raised(graph, step->in[0], p), *outline = pool(step, terms, POOL_MEAN);
    if (!outline) return NULL;
    /* With the overhang made padding too, every mean is of the same number of terms. */
    struct window window = window_to_last(step->dims, window_over(step, terms, NULL), terms, outline);
    for (int i = 0; i < terms->shape.rank - 2; i++) area *= (double)window.size[i];
    return raised(graph, scaled(graph, build_pool(graph, terms, POOL_MEAN_WITH_PADDING, &window, false), area), 1 / p);
}

static struct node *global_pool(struct step *step) {
    struct graph *graph = step->graph;
    if (!require_rank(step, 0, 3, MAX_RANK)) return NULL;
    for (int axis = 2; axis < step->in[0]->shape.rank; axis++)
        graph_require(graph, 1, RELATION_AT_MOST, extent_of(step->in[0], axis), "the fewest elements to pool");
    unsigned space = axes_between(2, step->in[0]->shape.rank);
    if (step->variant != REDUCE_SUM) return build_reduce(graph, step->variant, step->in[0], space, true);
    double p = (double)count_attribute(step, "p", 2);
    return raised(graph, build_reduce(graph, REDUCE_SUM, raised(graph, step->in[0], p), space, true), 1 / p);
}

#define POOL_ATTRIBUTES "auto_pad ceil_mode dilations kernel_shape pads strides"

const struct onnx_operator onnx_pooling_operators[] = {
    {"AveragePool", 1, 1, 1, average_pool, 0, POOL_ATTRIBUTES " count_include_pad", SPACE_LIMIT},
    {"GlobalAveragePool", 1, 1, 1, global_pool, REDUCE_MEAN},
    {"GlobalLpPool", 2, 1, 1, global_pool, REDUCE_SUM, "p"},
    {"GlobalMaxPool", 1, 1, 1, global_pool, REDUCE_MAX},
    {"LpPool", 2, 1, 1, lp_pool, 0, POOL_ATTRIBUTES " p", SPACE_LIMIT},
    {"MaxPool", 1, 1, 1, max_pool, 0, POOL_ATTRIBUTES " storage_order", SPACE_LIMIT},
    {"MaxUnpool", 9, 2, 3, max_unpool, 0, "kernel_shape pads strides",
     "An `output_shape` must be the one that the attributes imply"},
    {0},
};
