/* engine/parallel/rows.h: proves that the rows of a request are independent, so that requests can share a run and a
 * large one can be cut up. */
#pragma once
#include "engine/ops/op.h"

struct row_proof {
    /* NULL if a split of every input's first axis reaches every output's first axis. Otherwise what stops it. */
    const char *obstacle;
    /* NULL, or how each output follows from the results for runs of rows: side by side, summed, or as any one of them.
     */
    const enum sbp_kind *outputs;
};

/* Its result lives in the graph's pool. Nodes before `first` that depend on the request must not feed later ones with
 * anything from an input. Running out of memory fails the graph. */
struct row_proof rows_prove(struct graph *graph, int first);

/* The first dimension of every input of a graph that was saved for one size of batch; else 0. */
int64_t rows_fixed(const struct graph *graph);
/* Makes that dimension of a swept graph free, if its rows can then be proved independent. Otherwise changes nothing. */
void rows_free(struct graph *graph);
