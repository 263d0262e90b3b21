/* engine/graph/fold.h: works out small tensors while a graph is built. */
#pragma once
#include "engine/graph/graph.h"

/* Returns a constant or a DIMS node with the value of `draft`, if there is one. Otherwise NULL, having set the draft's
 * `known` if that follows from its inputs'. */
struct node *fold_node(struct graph *graph, struct node *draft);
