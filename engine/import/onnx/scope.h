/* engine/import/onnx/scope.h: the state of one walk over a model, and the names that each of its graphs defines. */
#pragma once
#include "engine/import/onnx/catalog.h"

struct lowering {
    const struct model_file *file;
    const struct stored *const *overrides;
    struct graph *graph;
    struct catalog catalog;
    struct node **variables; /* by stored number: a function's are shared among its calls */
    int64_t work;            /* calls and loops multiply a small file, so the walk has a budget */
    int depth;
};

/* One lowering of a graph or of a function's body. Starts zeroed but for the first five fields. */
struct scope {
    struct lowering *lowering;
    struct scope *outer; /* whose values a subgraph sees */
    const struct call *call;
    Onnx__Node *const *nodes;
    size_t node_count;
    struct pool pool;
    struct digest_table names;
    uint8_t *progress; /* of each node */
    int region;        /* in which its present node began */
};

/* These fail the graph, and may be called once it has failed. */
void scope_define(struct scope *scope, const char *name, struct value value);
void scope_define_initializers(struct scope *scope, const Onnx__Graph *graph);
bool scope_defines(const struct scope *scope, const char *name);
/* Lowers every node, each after those that it reads. */
void scope_run(struct scope *scope);
struct value scope_value(struct scope *scope, const char *name);
void scope_free(struct scope *scope);
