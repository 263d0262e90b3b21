/* engine/graph/control.h: shapes that depend on data, branches and loops.
 *
 * Each of these ends the present region and opens another. A region is straight-line code whose shapes are all known
 * when it starts, so it is compiled and planned like any graph, and only the joins between regions go through the host.
 * A node runs in the region that it was built in, and may read any node built before it, except from inside a branch or
 * a loop's body that has ended. */
#pragma once
#include "engine/graph/graph.h"

/* Makes a symbol of each element of an integer or boolean tensor, which has a static shape of up to SMALL_TENSOR
 * elements. A request in which one is below `least` fails. Values are clamped to +-DIM_SYMBOL_LIMIT first, so the
 * negative limit accepts any. Where node_dims knows the elements already, this gives those and ends no region. */
bool graph_measure(struct graph *graph, struct node *node, int64_t least, int64_t dims[SMALL_TENSOR]);

/* graph_if; build one branch; graph_else; build the other; graph_end_if; then graph_merge each result. */
struct branch {
    int test, then_end, else_end;
};
/* A condition has one element, of type BOOL. */
struct branch graph_if(struct graph *graph, struct node *condition);
void graph_else(struct graph *graph, struct branch *branch);
void graph_end_if(struct graph *graph, struct branch *branch);
/* Both have one type and rank. Where their dimensions differ, the result has a new symbol. */
struct node *graph_merge(struct graph *graph, const struct branch *branch, struct node *then, struct node *otherwise);

/* graph_loop; graph_carry each state; build the condition; graph_while; build the body; graph_end_loop; then
 * graph_carry_next each state, and graph_collect. After the loop, a state's node holds its last value. */
struct loop {
    int before, test, body_end;
    int guard_count, symbol_count; /* before it */
};
struct loop graph_loop(struct graph *graph);
/* `initial` was built before the loop. Bit i of `varying` lets axis i change its size from one turn to the next. */
struct node *graph_carry(struct graph *graph, const struct loop *loop, struct node *initial, unsigned varying);
void graph_while(struct graph *graph, struct loop *loop, struct node *condition);
void graph_end_loop(struct graph *graph, struct loop *loop);
/* Axes that are not varying must keep their size, or the request fails. */
void graph_carry_next(struct graph *graph, const struct loop *loop, struct node *carry, struct node *next);
/* The values that a node of the body took, stacked along a new first axis. */
struct node *graph_collect(struct graph *graph, const struct loop *loop, struct node *value);
/* Forgets a loop, begun on a sound graph, and any misfit within it, so that it can be built again with more axes
 * varying. */
void graph_abandon_loop(struct graph *graph, const struct loop *loop);
