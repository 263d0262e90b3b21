/* engine/compile/optimize.h: rewrites an imported graph into the one that a job runs. */
#pragma once
#include "engine/graph/graph.h"

/* These take and leave the graph swept, or fail it. What they derive from variables is more nodes, never a value. */

/* For devices with kernels for 8-bit layers. It comes first, since graph_fuse would fold the scales into the weights.
 */
void graph_use_integers(struct graph *graph);

/* What suits any device. A graph that is to be sharded keeps its RECASTs. */
void graph_fuse(struct graph *graph, bool keeps_recasts);

/* For devices with a kernel for BLEND. It has no SBP rule, so it follows the proof and the sharding. */
void graph_use_blends(struct graph *graph);

/* For the CPU, whose reductions are quicker than two transpositions, and which squares activations in FP32. */
void graph_spell_group_norms(struct graph *graph);

struct specialization {
    enum dtype matrix_type; /* what FP32 matrix products are stored in: FP32, FP16 or BF16 */
    bool merges_projections;
};
/* What suits the devices. There is a target for each rank of a sharded graph, and otherwise one. */
void graph_specialize(struct graph *graph, const struct specialization targets[]);
