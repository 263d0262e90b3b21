/* engine/graph/regions.h: what passes between a graph's regions, and the walk from one to the next. */
#pragma once
#include "engine/graph/graph.h"

/* For graph_sweep: groups the nodes by region, and lists each region's imports and exports. */
void regions_connect(struct graph *graph);
/* Whether the region reads the node's value from outside, rather than computing it. */
static inline bool node_is_import(const struct node *node, int region) {
    return node->op == OP_INPUT || node->op == OP_CARRY || (node->stage == STAGE_RUN && node->region != region);
}

/* Computes a region's exports, which the walk then owns, from its imports. After a failure there are none. */
typedef bool region_runner(void *context, int region, const int64_t symbols[], const struct tensor imports[],
                           struct tensor exports[], struct error *err);

/* Runs a swept graph, whose `symbols` are bound to the inputs. A loop that is still turning at `deadline_ns`, by
 * clock_ns, fails. The caller frees the outputs. Any thread may call it. */
MUST_USE bool regions_run(const struct graph *graph, int64_t symbols[], const struct tensor inputs[],
                          int64_t deadline_ns, region_runner *run, void *context, struct tensor outputs[],
                          struct error *err);
