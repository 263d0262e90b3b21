/* engine/parallel/rows.h: proves that the rows of a request are independent, so that requests can share a run. */
#pragma once
#include "engine/graph/graph.h"

/* Follows a split of every input's first axis through a swept graph. Returns NULL if it reaches every output's first
 * axis, and otherwise what stops it, in the graph's pool. Running out of memory fails the graph. */
const char *rows_obstacle(struct graph *graph);
