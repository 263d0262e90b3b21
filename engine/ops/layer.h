/* engine/ops/layer.h: what the primitives that multiply matrices or slide windows share. */
#pragma once
#include "engine/ops/op.h"

/* c [m, n] = a [m, k] b [k, n] */
void multiply_matrices(const double *a, const double *b, double *c, int64_t m, int64_t k, int64_t n);
/* Checks the operands of a LINEAR or CONV whose shape is set, with its channels on `axis`, and sets its type. */
void layer_check(struct graph *graph, struct node *node, int axis);
/* The SBP rule of a split of the weight's filters, which are on `filter_axis`. */
bool layer_splits_filters(const struct sbp_query *query, int filter_axis, int axis, struct sbp *out);
/* Adds the bias and the residual to the product in the output, and applies the activation. */
void layer_finish(const struct operands *operands, int axis, const struct activation *activation);

/* Which window may reach past the padding, by less than a stride: none, one that would be the only one, or the last. */
enum overhang { OVERHANG_NONE, OVERHANG_LONE, OVERHANG_LAST };
/* Sets the node's shape to that of its first input with a window slid over it; false if that fails the graph. */
bool window_infer(struct graph *graph, struct node *node, const struct window *window, enum overhang overhang);

/* A window on actual shapes, padded with leading axes of 1 so that there are always three. */
struct sweep_axis {
    int64_t in, out, before, after, size, stride, dilation;
};
void window_axes(const struct window *window, const struct shape *in, const struct shape *out,
                 struct sweep_axis axes[MAX_SPACE]);
/* Where element `tap` of the window for output `position` lies in the input. It may be in the padding. */
static inline int64_t window_source(const struct sweep_axis *axis, int64_t position, int64_t tap) {
    return position * axis->stride + tap * axis->dilation - axis->before;
}
