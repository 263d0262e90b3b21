/* engine/compile/optimize.h: rewrites an imported graph into the one that a job runs. */
#pragma once
#include "engine/graph/graph.h"

struct optimize_options {
    enum dtype matrix_type; /* what FP32 matrix products are stored in: FP32, FP16 or BF16 */
    bool merge_projections;
};

/* Takes and leaves the graph swept. What it derives from variables is more nodes, never a value. */
MUST_USE bool graph_optimize(struct graph *graph, const struct optimize_options *options, struct error *err);
