/* engine/graph/build.h: what importers and rewrites build graphs from. Operands are described in ops/ops.h.
 * Axes may count from the end. Every function accepts NULL nodes once the graph has failed, and then returns NULL. */
#pragma once
#include "engine/graph/graph.h"

/* Turns an axis that may be negative into 0 to rank - 1, or fails the graph and gives 0. */
int build_axis(struct graph *graph, int64_t axis, int rank);

/* A constant of rank 0. */
struct node *build_scalar(struct graph *graph, enum dtype dtype, double value);
/* An integer or boolean tensor of up to SMALL_TENSOR dims. A constant, if they are all numbers. */
struct node *build_dims(struct graph *graph, enum dtype dtype, const struct shape *shape, const int64_t dims[]);
/* Whether a small integer or boolean tensor depends on shapes alone. If so, copies its elements as dims. */
bool node_dims(const struct node *node, int64_t dims[SMALL_TENSOR]);
/* Whether a tensor has one element with a `known` value. Call graph_pin before relying on it. */
bool node_scalar(const struct node *node, double *value);
/* INT64 [count]: start, start + step, and so on. */
struct node *build_range(struct graph *graph, int64_t start, int64_t step, int64_t count);

/* Operands have one type, and broadcast as in NumPy. */
struct node *build_unary(struct graph *graph, enum formula formula, struct node *a);
struct node *build_binary(struct graph *graph, enum formula formula, struct node *a, struct node *b);
struct node *build_select(struct graph *graph, struct node *condition, struct node *then, struct node *otherwise);
struct node *build_cast(struct graph *graph, struct node *x, enum dtype dtype);
struct node *build_activation(struct graph *graph, struct node *x, struct activation activation);

/* `shape` is complete: it has no -1. */
struct node *build_reshape(struct graph *graph, struct node *x, const struct shape *shape);
/* Axis i of the result is axis order[i] of x. */
struct node *build_transpose(struct graph *graph, struct node *x, const int order[]);
struct node *build_swap_axes(struct graph *graph, struct node *x, int first, int second);
/* `count` elements from `start`, `step` apart, all of which the caller has brought within the axis. */
struct node *build_slice(struct graph *graph, struct node *x, int axis, int64_t start, int64_t step, int64_t count);
/* Broadcasts x and `shape` against each other. */
struct node *build_expand(struct graph *graph, struct node *x, const struct shape *shape);
struct node *build_concat(struct graph *graph, struct node *const parts[], int count, int axis);
struct node *build_gather(struct graph *graph, struct node *data, struct node *indices, int axis);
struct node *build_gather_nd(struct graph *graph, struct node *data, struct node *indices, int batch_axes);

/* Bit i of `axes` reduces axis i, which stays with size 1 if `keep`. */
struct node *build_reduce(struct graph *graph, enum reduction reduction, struct node *x, unsigned axes, bool keep);
struct node *build_scan(struct graph *graph, struct node *x, int axis, bool exclusive, bool reverse);
struct node *build_softmax(struct graph *graph, struct node *x, int axis, bool logarithm);
/* Over all axes from `axis` on. `scale` and `shift` may be NULL, and broadcast against x. */
struct node *build_norm(struct graph *graph, struct node *x, struct node *scale, struct node *shift, int axis,
                        double epsilon, bool centered);
/* NumPy's matmul, vectors included. */
struct node *build_matmul(struct graph *graph, struct node *a, struct node *b);
/* `bias` may be NULL. */
struct node *build_conv(struct graph *graph, struct node *x, struct node *weight, struct node *bias,
                        const struct window *window, int64_t groups);
struct node *build_pool(struct graph *graph, struct node *x, enum pooling pooling, const struct window *window,
                        bool round_up);
