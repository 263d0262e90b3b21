#include "engine/import/windows.h"

int64_t window_reach(struct dims *dims, const struct window *window, int axis) {
    return dim_add(dims, dim_multiply(dims, dim_subtract(dims, window->size[axis], 1), window->dilation[axis]), 1);
}

void share_padding(struct dims *dims, struct window *window, int axis, int64_t total, bool more_after) {
    int64_t half = dim_divide(dims, total, 2), rest = dim_subtract(dims, total, half);
    window->before[axis] = more_after ? half : rest;
    window->after[axis] = more_after ? rest : half;
}

void pad_to_same(struct dims *dims, struct window *window, const struct node *x, bool more_after) {
    for (int i = 0; i < x->shape.rank - 2; i++) {
        int64_t extent = x->shape.dim[2 + i], outputs = dim_ceil_divide(dims, extent, window->stride[i]);
        int64_t last_start = dim_multiply(dims, dim_subtract(dims, outputs, 1), window->stride[i]);
        int64_t total = dim_subtract(dims, dim_add(dims, last_start, window_reach(dims, window, i)), extent);
        share_padding(dims, window, i, dim_max(dims, total, 0), more_after);
    }
}

struct window window_to_last(struct dims *dims, struct window window, const struct node *x,
                             const struct node *outputs) {
    for (int i = 0; i < x->shape.rank - 2; i++) {
        int64_t last_start = dim_multiply(dims, dim_subtract(dims, outputs->shape.dim[2 + i], 1), window.stride[i]);
        int64_t end = dim_add(dims, last_start, window_reach(dims, &window, i));
        window.after[i] =
            dim_max(dims, dim_subtract(dims, end, dim_add(dims, window.before[i], x->shape.dim[2 + i])), 0);
    }
    return window;
}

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
struct node *transposed_conv(struct graph *graph, struct node *x, struct node *weight, const struct window *window,
                             const int64_t extra[], int64_t groups) {
    if (graph_failed(graph)) return NULL;
    struct dims *dims = graph->dims;
    int space = x->shape.rank - 2;
    int64_t filters = dim_multiply(dims, weight->shape.dim[1], groups);
    struct window plain = {0};
    weight = phase_weight(graph, weight, window, groups, &plain);
    /* With the phases outermost, which groups forbid, they interleave a whole pixel at a time. */
    const bool by_pixel = groups == 1 && weight && filters != 0;
    if (by_pixel) {
        weight = split_axis(graph, weight, 0, filters, dim_divide(dims, extent_of(weight, 0), filters));
        weight = merge_axes(graph, move_axis(graph, weight, 0, 1), 0, 2);
    }
    struct node *y = build_conv(graph, x, weight, NULL, &plain, groups);
    if (!y) return NULL;
    struct shape phased = SHAPE(y->shape.dim[0]);
    if (!by_pixel) shape_append(graph, &phased, filters);
    for (int i = 0; i < space; i++) shape_append(graph, &phased, window->stride[i]);
    if (by_pixel) shape_append(graph, &phased, filters);
    shape_extend(graph, &phased, &y->shape, 2, y->shape.rank);
    y = build_reshape(graph, y, &phased);
    if (by_pixel) y = move_axis(graph, y, 1 + space, 1);
    for (int i = 0; i < space; i++) y = move_axis(graph, y, 2 + space + i, 2 + 2 * i);
    for (int i = 0; i < space; i++) y = merge_axes(graph, y, 2 + i, 4 + i);
    for (int i = 0; i < space; i++) {
        int64_t stretched = dim_multiply(dims, x->shape.dim[2 + i], window->stride[i]);
        int64_t full = dim_add(dims, stretched, window_reach(dims, window, i) + extra[i] - window->stride[i]);
        int64_t growth = dim_subtract(dims, dim_subtract(dims, full, window->after[i]), extent_of(y, 2 + i));
        y = pad_axis(graph, y, 2 + i, dim_subtract(dims, 0, window->before[i]), growth, scalar_like(graph, y, 0));
    }
    return y;
}
