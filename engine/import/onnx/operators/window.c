/* Convolutions and pools. */
#include "engine/import/onnx/operators/window.h"

enum automatic { AUTO_NONE, AUTO_VALID, AUTO_SAME_UPPER, AUTO_SAME_LOWER };

static enum automatic automatic_padding(const struct step *step) {
    return choice_attribute(step, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

/* The number of spatial axes, or 0 after a failure. */
static int space_of(const struct step *step, const struct node *x) {
    int space = rank_of(x) - 2;
    if (space > MAX_SPACE) UNSUPPORTED(step->graph, "it has more than %d spatial axes", MAX_SPACE);
    return REQUIRE(step->graph, space >= 1, "the input needs axes for the batch, the channels and space") ? space : 0;
}

/* An attribute of `count` numbers from `least` up, each of which is `least` if it is absent. */
static struct list spatial_attribute(const struct step *step, const char *name, int count, int64_t least) {
    struct list list = list_attribute(step, name);
    bool valid = !list.count || list.count == count;
    for (int i = 0; i < list.count; i++) valid &= list.at[i] >= least && list.at[i] <= INT32_MAX;
    if (!REQUIRE(step->graph, valid, "attribute '%s' needs %d entries of at least %d", name, count, (int)least) ||
        !list.count)
        for (int i = 0; i < count; i++) list.at[i] = least;
    return list;
}

struct window window_attributes(const struct step *step, int space, const int64_t size[]) {
    struct list kernel = spatial_attribute(step, "kernel_shape", space, 1);
    struct list strides = spatial_attribute(step, "strides", space, 1);
    struct list dilations = spatial_attribute(step, "dilations", space, 1);
    struct list pads = spatial_attribute(step, "pads", 2 * space, 0);
    if (!size && !kernel.count) graph_fail(step->graph, ERR_INVALID, "attribute 'kernel_shape' is missing");
    struct window window = {0};
    for (int i = 0; i < space; i++) {
        if (size && kernel.count)
            graph_require(step->graph, size[i], RELATION_EQUAL, kernel.at[i], "the kernel's size");
        window.size[i] = size && !kernel.count ? size[i] : kernel.at[i];
        if (window.size[i] < 1 || window.size[i] > INT32_MAX) {
            UNSUPPORTED(step->graph, "the kernel's size must be fixed and positive");
            window.size[i] = 1;
        }
        window.stride[i] = strides.at[i], window.dilation[i] = dilations.at[i];
        window.before[i] = pads.at[i], window.after[i] = pads.at[space + i];
    }
    return window;
}

int64_t window_reach(struct dims *dims, const struct window *window, int axis) {
    return dim_add(dims, dim_multiply(dims, window->size[axis] - 1, window->dilation[axis]), 1);
}

/* Shares padding between the two ends of an axis. */
static void share_padding(struct dims *dims, struct window *window, int axis, int64_t total, bool more_after) {
    int64_t half = dim_divide(dims, total, 2), rest = dim_subtract(dims, total, half);
    window->before[axis] = more_after ? half : rest;
    window->after[axis] = more_after ? rest : half;
}

static struct window window_over(const struct step *step, const struct node *x, const int64_t size[]) {
    struct dims *dims = step->dims;
    int space = space_of(step, x);
    struct window window = window_attributes(step, space, size);
    enum automatic automatic = automatic_padding(step);
    for (int i = 0; i < space && automatic != AUTO_NONE; i++) {
        int64_t extent = x->shape.dim[2 + i], outputs = dim_ceil_divide(dims, extent, window.stride[i]);
        int64_t last_start = dim_multiply(dims, dim_subtract(dims, outputs, 1), window.stride[i]);
        int64_t total = dim_subtract(dims, dim_add(dims, last_start, window_reach(dims, &window, i)), extent);
        share_padding(dims, &window, i, automatic == AUTO_VALID ? 0 : dim_max(dims, total, 0),
                      automatic == AUTO_SAME_UPPER);
    }
    return window;
}

struct node *convolve(const struct step *step, struct node *x, struct node *weight, struct node *bias) {
    if (!REQUIRE(step->graph, rank_of(weight) == rank_of(x), "the input and the weight differ in rank")) return NULL;
    struct window window = window_over(step, x, weight->shape.dim + 2);
    return build_conv(step->graph, x, weight, bias, &window, count_attribute(step, "group", 1));
}

static struct node *conv(struct step *step) { return convolve(step, step->in[0], step->in[1], step->in[2]); }

/* From [channels, filters / groups, window...] to the weight of a plain convolution, which has a filter for each filter
 * and each phase of the stride. Sets that convolution's window. */
static struct node *phase_weight(struct graph *graph, struct node *weight, const struct window *given, int64_t groups,
                                 struct window *plain) {
    struct dims *dims = graph->dims;
    int space = weight->shape.rank - 2;
    int64_t channels = dim_divide(dims, weight->shape.dim[0], groups);
    struct node *zero = scalar_like(graph, weight, 0);
    weight = merge_axes(graph, weight, 0, 2);
    for (int i = 0; i < space; i++) { /* the phases gather at the front, and the taps follow them */
        int axis = 1 + 2 * i;
        int64_t stride = given->stride[i], taps = CEIL_DIV(window_reach(dims, given, i), stride);
        weight = pad_axis(graph, insert_axis(graph, weight, axis + 1), axis + 1, 0, given->dilation[i] - 1, zero);
        weight = merge_axes(graph, weight, axis, axis + 2);
        int64_t missing = dim_subtract(dims, dim_multiply(dims, taps, stride), extent_of(weight, axis));
        weight = split_axis(graph, pad_axis(graph, weight, axis, 0, missing, zero), axis, taps, stride);
        weight = move_axis(graph, reverse_axis(graph, weight, axis), axis + 1, 1 + i);
        plain->size[i] = taps, plain->before[i] = plain->after[i] = taps - 1;
        plain->stride[i] = plain->dilation[i] = 1;
    }
    weight = merge_axes(graph, weight, 0, 1 + space);
    int64_t filters = dim_divide(dims, extent_of(weight, 0), dim_multiply(dims, groups, channels));
    weight = split_axis(graph, weight, 0, groups, dim_multiply(dims, channels, filters));
    weight = move_axis(graph, split_axis(graph, weight, 1, channels, filters), 2, 1);
    return merge_axes(graph, weight, 0, 2);
}

/* Each phase of the stride is a plain convolution, and the phases interleave: no zeros are put into the input. */
static struct node *conv_transpose(struct step *step) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct node *x = step->in[0], *weight = step->in[1];
    int space = space_of(step, x);
    if (!require_rank(step, 1, x->shape.rank, x->shape.rank)) return NULL;
    struct window window = window_attributes(step, space, weight->shape.dim + 2), plain = {0};
    struct list extra = spatial_attribute(step, "output_padding", space, 0),
                wanted = list_attribute(step, "output_shape");
    enum automatic automatic = automatic_padding(step);
    int64_t groups = count_attribute(step, "group", 1), filters = dim_multiply(dims, weight->shape.dim[1], groups);
    if (!REQUIRE(graph, !wanted.count || wanted.count >= space, "attribute 'output_shape' is too short")) return NULL;

    struct node *y = build_conv(graph, x, phase_weight(graph, weight, &window, groups, &plain), NULL, &plain, groups);
    if (!y) return NULL;
    struct shape phased = SHAPE(y->shape.dim[0], filters);
    for (int i = 0; i < space; i++) shape_append(graph, &phased, window.stride[i]);
    shape_extend(graph, &phased, &y->shape, 2, y->shape.rank);
    y = build_reshape(graph, y, &phased);
    for (int i = 0; i < space; i++) y = move_axis(graph, y, 2 + space + i, 2 + 2 * i);
    for (int i = 0; i < space; i++) y = merge_axes(graph, y, 2 + i, 4 + i);

    for (int i = 0; i < space; i++) {
        int64_t stretched = dim_multiply(dims, x->shape.dim[2 + i], window.stride[i]);
        int64_t full = dim_add(dims, stretched, window_reach(dims, &window, i) + extra.at[i] - window.stride[i]);
        if (wanted.count || automatic != AUTO_NONE) {
            int64_t size = wanted.count              ? wanted.at[wanted.count - space + i]
                           : automatic == AUTO_VALID ? full
                                                     : stretched;
            int64_t total = dim_subtract(dims, full, size);
            share_padding(dims, &window, i, dim_max(dims, total, 0), automatic == AUTO_SAME_UPPER);
            if (wanted.count) window.after[i] = dim_subtract(dims, total, window.before[i]);
        }
        int64_t growth = dim_subtract(dims, dim_subtract(dims, full, window.after[i]), extent_of(y, 2 + i));
        y = pad_axis(graph, y, 2 + i, dim_subtract(dims, 0, window.before[i]), growth, scalar_like(graph, y, 0));
    }
    return step->in[2] ? add(graph, y, along_axis(graph, step->in[2], 1, space + 2)) : y;
}

static bool rounds_up(const struct step *step) {
    return integer_attribute(step, "ceil_mode", 0) && automatic_padding(step) < AUTO_SAME_UPPER;
}

static struct node *pool(const struct step *step, struct node *x, enum pooling pooling) {
    struct window window = window_over(step, x, NULL);
    return build_pool(step->graph, x, pooling, &window, rounds_up(step));
}

static struct node *max_pool(struct step *step) {
    struct node *x = step->in[0];
    struct node *real = dtype_is_real(x->dtype) ? x : build_cast(step->graph, x, DTYPE_F32);
    return build_cast(step->graph, pool(step, real, POOL_MAX), x->dtype);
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
    struct dims *dims = step->dims;
    double p = (double)count_attribute(step, "p", 2), area = 1;
    struct node *terms = raised(graph, step->in[0], p), *outline = pool(step, terms, POOL_MEAN);
    if (!outline) return NULL;
    /* With the overhang made padding too, every mean is of the same number of terms. */
    struct window window = window_over(step, terms, NULL);
    for (int i = 0; i < terms->shape.rank - 2; i++) {
        int64_t last_start = dim_multiply(dims, dim_subtract(dims, outline->shape.dim[2 + i], 1), window.stride[i]);
        int64_t end = dim_add(dims, last_start, window_reach(dims, &window, i));
        window.after[i] =
            dim_max(dims, dim_subtract(dims, end, dim_add(dims, window.before[i], terms->shape.dim[2 + i])), 0);
        area *= (double)window.size[i];
    }
    return raised(graph, scaled(graph, build_pool(graph, terms, POOL_MEAN_WITH_PADDING, &window, false), area), 1 / p);
}

static struct node *global_pool(struct step *step) {
    struct graph *graph = step->graph;
    if (!require_rank(step, 0, 3, MAX_RANK)) return NULL;
    unsigned space = axes_between(2, step->in[0]->shape.rank);
    if (step->variant != REDUCE_SUM) return build_reduce(graph, step->variant, step->in[0], space, true);
    double p = (double)count_attribute(step, "p", 2);
    return raised(graph, build_reduce(graph, REDUCE_SUM, raised(graph, step->in[0], p), space, true), 1 / p);
}

#define POOL_ATTRIBUTES "auto_pad ceil_mode dilations kernel_shape pads strides"
#define SPACE_LIMIT "Up to 3 spatial axes"

const struct onnx_operator onnx_window_operators[] = {
    {"AveragePool", 1, 1, 1, average_pool, 0, POOL_ATTRIBUTES " count_include_pad", SPACE_LIMIT},
    {"Conv", 1, 2, 3, conv, 0, CONV_ATTRIBUTES, SPACE_LIMIT},
    {"ConvTranspose", 1, 2, 3, conv_transpose, 0, CONV_ATTRIBUTES " output_padding output_shape", SPACE_LIMIT},
    {"GlobalAveragePool", 1, 1, 1, global_pool, REDUCE_MEAN},
    {"GlobalLpPool", 2, 1, 1, global_pool, REDUCE_SUM, "p"},
    {"GlobalMaxPool", 1, 1, 1, global_pool, REDUCE_MAX},
    {"LpPool", 2, 1, 1, lp_pool, 0, POOL_ATTRIBUTES " p", SPACE_LIMIT},
    {"MaxPool", 1, 1, 1, max_pool, 0, POOL_ATTRIBUTES " storage_order", SPACE_LIMIT ". No `Indices` output"},
    {0},
};
