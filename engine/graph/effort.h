/* engine/graph/effort.h: bounds on the work that loading a model takes. A few bytes of a file can spell a tensor of any
 * size, and the reference kernels that work it out cannot be interrupted. */
#pragma once
#include "engine/graph/graph.h"

/* Effort counts elements that a reference kernel passes over. This much takes some seconds. */
#define MOST_EFFORT 0x1p30

/* Of a node with static shapes. It errs on the high side. */
double node_effort(const struct node *node);

/* Adds up the effort of evaluating nodes of a swept graph, each on its own. It starts zeroed. */
struct effort_tally {
    double total;
    const struct node *largest;
    int targets, *last_target; /* for each node, the last that needed it */
    const struct node **stack;
};
/* False if memory runs out. */
MUST_USE bool effort_add(struct effort_tally *tally, struct pool *pool, const struct graph *graph,
                         const struct node *target);
