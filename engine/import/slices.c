#include "engine/import/slices.h"

/* A bound of a slice as a position: a negative one stops at `lowest`, and any other at `highest`. */
static int64_t slice_bound(struct dims *dims, int64_t bound, int64_t extent, int64_t lowest, int64_t highest) {
    /* Exporters say "all the way" with the largest number of some type. */
    if (dim_is_number(bound) && MAX(bound, -bound) >= (dim_is_number(extent) ? MAX_ELEMENTS : INT32_MAX))
        return bound < 0 ? lowest : highest;
    if (dim_proves_at_most(dims, 0, bound)) return dim_min(dims, bound, highest);
    return dim_select(dims, dim_less(dims, bound, 0), dim_max(dims, dim_add(dims, bound, extent), lowest),
                      dim_min(dims, bound, highest));
}

/* Whatever reads the first or the last element of an input's axis needs one to be there, and is simpler for knowing it.
 * But an axis whose size the data decided, as by a detector's boxes, is often empty. */
static bool takes_just_one(const struct graph *graph, int64_t extent, int64_t start, int64_t end, int64_t stride) {
    return graph->region == 0 && !dim_is_number(extent) && dim_is_number(stride) && stride > 0 &&
           ((start == 0 && end == 1) || (start == -1 && dim_is_number(end) && end >= INT32_MAX));
}

struct node *slice_axis(struct graph *graph, struct node *x, int axis, int64_t start, int64_t end, int64_t stride) {
    struct dims *dims = graph->dims;
    int64_t extent = extent_of(x, axis), last = dim_subtract(dims, extent, 1), first = 0, span = 0;
    if (takes_just_one(graph, extent, start, end, stride)) {
        graph_require(graph, 1, RELATION_AT_MOST, extent, "the sliced dimension");
        return build_slice(graph, x, axis, start ? last : 0, 1, 1);
    }
    stride = dim_max(dims, dim_min(dims, stride, MAX_ELEMENTS), -MAX_ELEMENTS);
    int64_t backward = dim_less(dims, stride, 0), pace = dim_max(dims, stride, dim_subtract(dims, 0, stride));
    graph_require(graph, 1, RELATION_AT_MOST, pace, "the size of a step");
    if (backward != 1) { /* A start past the end gives no elements, so it needs no limit. */
        bool plain = dim_proves_at_most(dims, 0, start) && dim_proves_at_most(dims, start, MAX_ELEMENTS);
        first = plain ? start : slice_bound(dims, start, extent, 0, extent);
        span = dim_subtract(dims, slice_bound(dims, end, extent, 0, extent), first);
    }
    if (backward != 0) {
        int64_t top = dim_min(dims, slice_bound(dims, start, extent, 0, last), last);
        span = dim_select(dims, backward, dim_subtract(dims, top, slice_bound(dims, end, extent, -1, last)), span);
        first = dim_select(dims, backward, top, first);
    }
    int64_t count = dim_max(dims, dim_ceil_divide(dims, span, pace), 0);
    return build_slice(graph, x, axis, count ? first : 0, count > 1 ? stride : 1, count);
}

struct node *pad_from_within(struct graph *graph, struct node *x, int axis, int64_t before, int64_t after,
                             enum padding mode) {
    struct dims *dims = graph->dims;
    x = pad_axis(graph, x, axis, dim_min(dims, before, 0), dim_min(dims, after, 0), scalar_like(graph, x, 0));
    before = dim_max(dims, before, 0), after = dim_max(dims, after, 0);
    if (!before && !after) return x;
    int64_t extent = extent_of(x, axis), last = dim_subtract(dims, extent, 1);
    graph_require(graph, dim_min(dims, dim_add(dims, before, after), 1), RELATION_AT_MOST, extent,
                  "the padded dimension");
    struct node *at =
        build_range(graph, dim_subtract(dims, 0, before), 1, dim_add(dims, extent, dim_add(dims, before, after)));
    if (mode == PAD_EDGE) at = clamp(graph, at, scalar_like(graph, at, 0), dim_scalar(graph, DTYPE_I64, last));
    if (mode == PAD_WRAP) at = modulo(graph, at, dim_scalar(graph, DTYPE_I64, extent));
    if (mode == PAD_REFLECT) {
        struct node *period = dim_scalar(graph, DTYPE_I64, dim_max(dims, dim_multiply(dims, last, 2), 1));
        at = modulo(graph, at, period);
        at = minimum(graph, at, subtract(graph, period, at));
    }
    return build_gather(graph, x, at, axis);
}
