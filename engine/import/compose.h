/* engine/import/compose.h: short forms and common compositions of the builders, for the lowerings of every format.
 * As in build.h, each accepts NULL once the graph has failed. Axes here are already within 0 to rank - 1. */
#pragma once
#include "engine/graph/build.h"

static inline struct shape shape_of(const struct node *x) { return x ? x->shape : (struct shape){0}; }
static inline int rank_of(const struct node *x) { return x ? x->shape.rank : 0; }
static inline enum dtype dtype_of(const struct node *x) { return x ? x->dtype : DTYPE_F32; }
/* A negative axis counts from the end, and an axis that x lacks has one element. */
int64_t extent_of(const struct node *x, int axis);
/* The bit mask of axes first to end - 1. */
static inline unsigned axes_between(int first, int end) { return first < end ? (1u << end) - (1u << first) : 0; }
/* These two fail the graph past MAX_RANK. */
void shape_append(struct graph *graph, struct shape *shape, int64_t dim);
void shape_extend(struct graph *graph, struct shape *shape, const struct shape *from, int first, int end);
/* Fails the graph, as the model's fault, unless the condition holds. False also if it had failed before. */
#define REQUIRE(graph, condition, ...) \
    (!graph_failed(graph) && ((condition) || (graph_fail(graph, ERR_INVALID, __VA_ARGS__), false)))
#define UNSUPPORTED(graph, ...) graph_fail(graph, ERR_UNSUPPORTED, __VA_ARGS__)
/* The position of `word` among words with spaces between, or -1. */
int word_position(const char *words, const char *word);

#define BINARY_SHORT_FORMS(X) \
    X(add, ADD)               \
    X(subtract, SUBTRACT)     \
    X(multiply, MULTIPLY)     \
    X(divide, QUOTIENT)       \
    X(modulo, FLOORED_MOD)    \
    X(minimum, MINIMUM)       \
    X(maximum, MAXIMUM)       \
    X(equal, EQUAL)           \
    X(less, LESS)             \
    X(at_most, LESS_OR_EQUAL) \
    X(both, AND)
#define X(name, id)                                                                        \
    static inline struct node *name(struct graph *graph, struct node *a, struct node *b) { \
        return build_binary(graph, FORMULA_##id, a, b);                                    \
    }
BINARY_SHORT_FORMS(X)
#undef X

struct node *scalar_like(struct graph *graph, const struct node *x, double value);
/* A tensor of rank 0 that holds a dim. */
struct node *dim_scalar(struct graph *graph, enum dtype dtype, int64_t dim);
struct node *filled(struct graph *graph, enum dtype dtype, const struct shape *shape, double value);
/* x * factor and x + term. */
struct node *scaled(struct graph *graph, struct node *x, double factor);
struct node *shifted(struct graph *graph, struct node *x, double term);
/* x + term, where the term may be absent. */
struct node *add_optional(struct graph *graph, struct node *x, struct node *term);
struct node *logical_not(struct graph *graph, struct node *x);
struct node *is_nan(struct graph *graph, struct node *x);
struct node *clamp(struct graph *graph, struct node *x, struct node *low, struct node *high);

struct node *insert_axis(struct graph *graph, struct node *x, int axis);
struct node *remove_axis(struct graph *graph, struct node *x, int axis);
/* Axes first to end - 1 become one; and one axis becomes two. */
struct node *merge_axes(struct graph *graph, struct node *x, int first, int end);
struct node *split_axis(struct graph *graph, struct node *x, int axis, int64_t outer, int64_t inner);
struct node *move_axis(struct graph *graph, struct node *x, int from, int to);
/* Swaps the last two axes. */
struct node *transpose_matrix(struct graph *graph, struct node *x);
struct node *reverse_axis(struct graph *graph, struct node *x, int axis);
/* Element `index` of an axis, which is removed. */
struct node *pick(struct graph *graph, struct node *x, int axis, int64_t index);
/* Each element of an axis, `times` times in a row. */
struct node *repeat_each(struct graph *graph, struct node *x, int axis, int64_t times);
/* Along every axis at once: abc becomes aabbcc, or abcabc. */
enum repetition { REPEAT_EACH, REPEAT_WHOLE };
struct node *repeat_axes(struct graph *graph, struct node *x, const int64_t times[], enum repetition repetition);
/* Lays all the elements of x along `axis`, to broadcast against a tensor of `rank`. */
struct node *along_axis(struct graph *graph, struct node *x, int axis, int rank);
/* 0 to count - 1, laid out in the same way. */
struct node *positions(struct graph *graph, enum dtype dtype, int64_t count, int axis, int rank);
/* Broadcasts x to exactly `shape`. */
struct node *broadcast_to(struct graph *graph, struct node *x, const struct shape *shape);
struct node *join(struct graph *graph, struct node *a, struct node *b, int axis);
/* Adds copies of a scalar at both ends of an axis. A negative amount crops. */
struct node *pad_axis(struct graph *graph, struct node *x, int axis, int64_t before, int64_t after, struct node *value);
/* INT64 indices, with the negative ones counted from the end of `extent`. */
struct node *index_from_end(struct graph *graph, struct node *indices, int64_t extent);
/* out[i, j, k] = data[i, indices[i, j, k], k], for an axis of 1. */
struct node *gather_elements(struct graph *graph, struct node *data, struct node *indices, int axis);
/* The positions of the first `count` elements in order, along the last axis. */
struct node *sorted_order(struct graph *graph, struct node *x, int64_t count, bool descending);
/* A vector of x's dimensions. */
struct node *shape_vector(struct graph *graph, const struct node *x);
/* The inverses of build_gather_nd and gather_elements. `formula` is as for SCATTER. */
struct node *scatter_nd(struct graph *graph, struct node *data, struct node *indices, struct node *updates,
                        int batch_axes, enum formula formula);
struct node *scatter_elements(struct graph *graph, struct node *data, struct node *indices, struct node *updates,
                              int axis, enum formula formula);
