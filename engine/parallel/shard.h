/* engine/parallel/shard.h: turns a graph into one program for each of several devices, called ranks.
 *
 * Rank r's program is region r. A shard of a weight is a slice of it in the prepare program, so the stash still holds
 * logical variables, and one snapshot switches every rank at once. */
#pragma once
#include "engine/ops/op.h"

struct sharding {
    int mesh;  /* the first ranks, over which values are split or broadcast */
    int ranks; /* those and the ones that only run parts */
    struct mark {
        const char *pattern;
        int axis; /* -1: broadcast */
    } * marks;
    struct part {
        const char *pattern;
        int rank;
    } * parts;
    int mark_count, part_count;
};

/* Takes and leaves the graph swept. An impossible placement fails it. */
void graph_shard(struct graph *graph, const struct sharding *sharding);
