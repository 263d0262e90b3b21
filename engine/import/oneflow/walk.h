/* engine/import/oneflow/walk.h: the state of one walk over a job's ops, and the blobs that they define. */
#pragma once
#include "engine/import/oneflow/step.h"

/* FP16 and BF16 are computed in FP32, so the type that the model means is kept beside the node. */
struct flow_value {
    struct node *node;
    enum dtype declared;
    bool moved; /* its last axis lies on axis 1, and stays there for as long as ops allow, so that they fuse */
};

/* Between an unpack and its pack, a blob has a value for each turn. */
struct flow_blob {
    struct flow_value *turns;
    int turn_count;
};

struct flow_walk {
    const struct order *order;
    struct graph *graph;
    struct pool pool;
    struct digest_table blobs;
    int64_t work;
};

/* Less any hints, such as ":S0". */
struct digest blob_key(const char *lbn);
/* These fail the graph, and may be called once it has failed. */
void walk_define(struct flow_walk *walk, const char *lbn, struct flow_blob blob);
/* With its axes as the file has them. */
struct flow_value walk_value(struct flow_walk *walk, const char *lbn);
/* The full name of an op's output. */
const char *walk_output_name(struct flow_walk *walk, const struct flow_op *op, const char *given);
/* Lowers a supported op whose inputs are defined. */
void walk_apply(struct flow_walk *walk, const struct flow_op *op);
