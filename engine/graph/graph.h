/* engine/graph/graph.h: a model as primitives over symbolic shapes.
 *
 * Each node yields one tensor, and the graph owns its nodes. One thread builds and rewrites a graph; a job's graph is
 * frozen, and any thread may read it. The first error sticks: from then on every builder returns NULL and accepts it,
 * so a lowering is written straight through and checked once. */
#pragma once
#include "engine/base/pool.h"
#include "engine/graph/dim.h"
#include "engine/ops/ops.h"

/* Tensors up to this many elements are followed by value while a graph is built. */
enum { SMALL_TENSOR = 64 };

/* When a node's value is settled. The product rests on keeping the last two apart. */
enum stage {
    STAGE_CONSTANT, /* by the job */
    STAGE_PREPARE,  /* by the snapshot */
    STAGE_RUN,      /* by the request */
};

struct node {
    enum op_kind op;
    enum dtype dtype;
    struct shape shape;
    int input_count;
    struct node **inputs; /* an optional one that is absent is NULL */
    union attributes as;
    const char *name; /* of the source op, for messages */
    const char *sbp;  /* in a sharded graph, how its value is shared: "B", "P" or "S(1)" */
    int region;       /* where it runs; 0 unless that is for each request */
    /* The packed elements of a constant; or of a small variable, or a small result of such, in the weights that came
     * with the graph. Nothing may rely on the second kind without graph_pin. */
    const void *known;
    int known_depth;          /* the longest chain of ops behind `known` */
    bool pinned;              /* a variable that has become a constant */
    struct node *replacement; /* set by a rewrite; graph_sweep redirects the users */

    /* As of the last graph_sweep: */
    int index; /* in graph->nodes */
    int uses;  /* by nodes and outputs */
    enum stage stage;
};

struct port {
    const char *name;
    struct node *node;
};

/* What a request's shapes must satisfy. */
enum relation { RELATION_EQUAL, RELATION_AT_MOST, RELATION_BROADCASTS_TO };
struct guard {
    enum relation relation;
    int64_t left, right;
    const char *subject; /* "node 'fc2': the inner dimensions" */
    int region;
};

/* Gives a CARRY its value. One that appends adds a row to it, or with no value empties it. */
struct transfer {
    struct node *carry, *value;
    bool appends;
};

/* A stretch of straight-line code, and what follows it. Most graphs are one; control.h makes more. */
struct region {
    const char *name;        /* of the op that ends it, if that can fail */
    struct node *measured;   /* optional: its elements become the values of */
    const int64_t *measures; /* these symbols, */
    int64_t least;           /* none of which may be less */
    struct transfer *transfers;
    int transfer_count;
    struct node *condition; /* optional: if it is false, `otherwise` follows instead of `next` */
    int next, otherwise;
    struct node **effects; /* a rank's collectives, in order */
    int effect_count;

    /* As of the last graph_sweep. The ports of a graph's only region are its inputs and outputs. */
    int first_node, end_node;
    struct node **imports, **exports;
    int import_count, export_count;
};

struct graph {
    struct pool pool;
    struct dims *dims;
    struct node **nodes; /* inputs come before their users */
    struct port *inputs, *outputs;
    struct guard *guards;
    struct node **stored; /* every variable ever added: pinned and unused ones too */
    struct region *regions;
    int node_count, input_count, output_count, guard_count, stored_count, region_count;
    int region;         /* takes the nodes and guards added from now on */
    const char *scope;  /* names the nodes added from now on; it lives in `pool` */
    const char *sbp;    /* likewise */
    bool sharded;       /* its regions are ranks, which run side by side */
    double folded;      /* the effort that has gone on working out small tensors */
    struct error error; /* the first failure */
};

#define FOR_EACH_NODE(each, graph)                                                       \
    for (struct node * each, **at_ = (graph)->nodes, **end_ = at_ + (graph)->node_count; \
         at_ < end_ && ((each) = *at_); at_++)

MUST_USE bool graph_create(struct graph **out, struct error *err);
/* Accepts NULL. */
void graph_destroy(struct graph *graph);
static inline bool graph_failed(const struct graph *graph) { return graph->error.code != ERR_NONE; }
/* Records a failure under the present scope, unless there is one already. Returns NULL. */
struct node *graph_fail(struct graph *graph, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
/* Passes `got` on, and fails the graph if it is false. */
bool graph_got_memory(struct graph *graph, bool got);
/* Hands over the failure, if any. */
MUST_USE bool graph_check(struct graph *graph, struct error *err);
/* Copies `name`. */
void graph_set_scope(struct graph *graph, const char *name);

/* Each free dimension of an input is a bare symbol. */
struct node *graph_input(struct graph *graph, const char *name, enum dtype dtype, const struct shape *shape);
void graph_output(struct graph *graph, const char *name, struct node *node);
/* A tensor that snapshots supply: number `stored` in its model file's list. `elements` is its present value if it is no
 * larger than SMALL_TENSOR, or is a larger table of indices or flags that the exporter made up; else NULL. INT32, INT64
 * and BOOL tensors that come with elements spell shapes, axes and positions, and are pinned. */
struct node *graph_variable(struct graph *graph, int stored, enum dtype dtype, const struct shape *shape,
                            const void *elements);
/* Copies `elements`. */
struct node *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape, const void *elements);
/* Adds a primitive: infers its type and shape, and may return something simpler with the same value. build.h has a
 * convenient form of each. */
struct node *graph_add(struct graph *graph, enum op_kind op, struct node *const inputs[], int input_count,
                       const union attributes *as);
/* Fails now if the relation can be refuted, and otherwise leaves it for each request's shapes to meet. */
bool graph_require(struct graph *graph, int64_t left, enum relation relation, int64_t right, const char *subject);
/* Makes a node with a `known` value, and the variables behind it, part of the job's identity. */
void graph_pin(struct node *node);

/* Applies replacements, merges equal nodes, drops unused ones and renumbers the rest, in an order that depends only on
 * the graph's structure. Nodes are not freed, so pointers to them stay valid. */
void graph_sweep(struct graph *graph);
/* What stands for `node` after all replacements. Accepts NULL. */
struct node *node_current(struct node *node);
/* From its inputs' stages. */
enum stage node_stage(const struct node *node);
/* Covers the op, its type, shape and attributes, and a constant's elements; not its inputs. */
void node_digest(const struct graph *graph, const struct node *node, struct digest *digest);
/* Binds the symbols to the shapes of a request, one for each input, and checks the guards. */
MUST_USE bool graph_bind(const struct graph *graph, const struct shape shapes[], int64_t symbols[], struct error *err);
/* The same for tensors, whose types it checks too. */
MUST_USE bool graph_bind_tensors(const struct graph *graph, const struct tensor inputs[], int64_t symbols[],
                                 struct error *err);
/* Checks the guards of a later region, once the symbols that it depends on are bound. */
MUST_USE bool graph_check_guards(const struct graph *graph, int region, const int64_t symbols[], struct error *err);
/* The node's attributes, with each dim a number. */
union attributes node_attributes(const struct graph *graph, const struct node *node, const int64_t symbols[]);
