/* engine/compile/rewrite.h: the compiler's passes, and what they share. */
#pragma once
#include "engine/compile/optimize.h"
#include "engine/graph/build.h"
#include "engine/ops/op.h"

/* Returns what is to stand for `node`, or NULL. Its inputs are already rewritten. What a rule builds and drops is
 * swept. */
typedef struct node *rewrite_rule(struct graph *graph, struct node *node);

rewrite_rule recognize_integer_layer, fuse_attention, fuse_norm, fuse_norm_residual, recognize_activation,
    fuse_into_layer, fuse_quantizing, fuse_blend, join_parts, spell_group_norm, separate_maximum, repeat_channels;
void merge_projections(struct graph *graph, const struct specialization targets[]);
void lower_precision(struct graph *graph, const struct specialization targets[]);
static inline const struct specialization *target_of(const struct graph *graph, const struct specialization targets[],
                                                     const struct node *node) {
    return &targets[graph->sharded ? node->region : 0];
}
/* Changes nodes in place, into programs that no rule can match. Returns whether it changed any. */
bool fuse_maps(struct graph *graph);

/* Whether fusing `node` into its user leaves nothing to compute twice. Only speed depends on it. */
static inline bool used_once(const struct node *node) { return node->uses <= 1; }

/* The scalars that a match has read. They are pinned only if it succeeds. */
struct pins {
    int count;
    struct node *nodes[32];
};
bool read_scalar(struct pins *pins, struct node *node, double *value);
void pin_all(const struct pins *pins);
/* If `node` applies `formula` to a scalar and a tensor of its own shape, returns that tensor. The scalar comes second,
 * unless the formula commutes. */
struct node *match_with_scalar(struct node *node, enum formula formula, struct pins *pins, double *scalar);

/* Runs the elementwise ops between FP32 `x` and `node` on samples, so that a function is known by its values and not by
 * its spelling. False if `node` depends on more than x and scalars. Marks the formulas that it met. */
enum { MAX_SAMPLES = 32 };
struct probe {
    struct pins pins;
    bool formulas[FORMULA_COUNT];
    float results[MAX_SAMPLES];
};
bool probe_function(struct node *node, const struct node *x, const float samples[], int count, struct probe *out);

/* `operand` as a vector along `axis` of `shape`, if it is settled before any request and varies along no other axis. */
struct node *as_channel_vector(struct graph *graph, struct node *operand, const struct shape *shape, int axis);
/* Likewise, though it may depend on the request. */
struct node *as_any_channel_vector(struct graph *graph, struct node *operand, const struct shape *shape, int axis);
/* The same op and attributes, on other inputs. */
struct node *rebuild(struct graph *graph, const struct node *node, struct node *const inputs[]);
