/* Builds each rank's nodes, in the forms that were decided. */
#include "engine/graph/build.h"
#include "engine/parallel/forms.h"

struct sharder {
    struct graph *graph;
    int ranks;
    struct pool pool;
    const struct decision *decisions;
    struct shards *own, *whole; /* by node index: in its decided form, and on the ranks that have all of it */
};

static const char *form_label(struct graph *graph, const struct form *form) {
    return form->kind == SBP_SPLIT     ? pool_format(&graph->pool, "S(%d)", form->axis)
           : form->kind == SBP_PARTIAL ? "P"
                                       : "B";
}

/* Has the ranks in `holders` hold all of a value. */
static void spread(struct sharder *work, const struct node *node, unsigned holders) {
    struct shards *whole = &work->whole[node->index];
    struct form have = {SBP_BROADCAST}, lack = {SBP_BROADCAST};
    for (int rank = 0; rank < work->ranks; rank++) have.holders |= (unsigned)(whole->on[rank] != NULL) << rank;
    lack.holders = holders & ~have.holders;
    if (!lack.holders) return;
    work->graph->sbp = "B";
    struct shards boxed = forms_box(work->graph, work->ranks, have.holders ? whole : &work->own[node->index],
                                    have.holders ? &have : &work->decisions[node->index].out, &lack);
    for (int rank = 0; rank < work->ranks; rank++)
        if (boxed.on[rank]) whole->on[rank] = boxed.on[rank];
}

static struct shards provide(struct sharder *work, struct node *node, const struct form *need) {
    struct graph *graph = work->graph;
    const struct form *have = &work->decisions[node->index].out;
    bool everywhere = node_is_everywhere(node);
    if (!everywhere && form_equal(have, need)) return work->own[node->index];
    graph->scope = node->name;
    /* A value that others read too is likely wanted whole, and slices of that are free. */
    bool resplits = have->kind == SBP_PARTIAL || (have->kind == SBP_SPLIT && have->axis != need->axis);
    if (!everywhere && need->kind == SBP_SPLIT && resplits && node->uses == 1) {
        graph->sbp = form_label(graph, need);
        return forms_box(graph, work->ranks, &work->own[node->index], have, need);
    }
    if (!everywhere) spread(work, node, need->holders);
    struct shards parts = {0};
    for (graph->region = 0; graph->region < work->ranks; graph->region++)
        if (need->holders >> graph->region & 1)
            parts.on[graph->region] =
                form_part(graph, everywhere ? node : work->whole[node->index].on[graph->region], need, graph->region);
    graph->region = 0;
    return parts;
}

/* A rank gives the rows that it has, and zeros for the others. */
static struct node *gather_own_rows(struct graph *graph, const struct node *node, struct node *rows,
                                    struct node *indices, int64_t first) {
    int axis = (int)node->as.along.axis;
    int64_t extent = node->inputs[0]->shape.dim[axis];
    struct node *zero = build_scalar(graph, DTYPE_I64, 0), *nothing = build_scalar(graph, node->dtype, 0);
    if (!rows || !indices || rows->shape.dim[axis] == 0) return build_expand(graph, nothing, &node->shape);
    if (!dim_is_number(
            rows->shape.dim[axis])) { /* A short request may leave it no row for the others' indices to read. */
        struct shape one = rows->shape;
        one.dim[axis] = 1;
        rows = build_concat(graph, (struct node *[]){rows, build_expand(graph, nothing, &one)}, 2, axis);
        if (!rows) return NULL;
    }
    /* This checks each index against the whole table, whichever rank it belongs to. */
    struct node *valid =
        build_gather(graph, build_expand(graph, build_scalar(graph, DTYPE_BOOL, 1), &SHAPE(extent)), indices, 0);
    struct node *wrapped = build_binary(graph, FORMULA_FLOORED_MOD, build_cast(graph, indices, DTYPE_I64),
                                        build_dims(graph, DTYPE_I64, &(struct shape){0}, &extent));
    struct node *local =
        build_binary(graph, FORMULA_SUBTRACT, wrapped, build_dims(graph, DTYPE_I64, &(struct shape){0}, &first));
    struct node *below = build_binary(graph, FORMULA_LESS, local,
                                      build_dims(graph, DTYPE_I64, &(struct shape){0}, &rows->shape.dim[axis]));
    struct node *own =
        build_binary(graph, FORMULA_AND, valid,
                     build_binary(graph, FORMULA_AND, below, build_binary(graph, FORMULA_LESS_OR_EQUAL, zero, local)));
    struct shape aligned = node->shape;
    for (int i = 0; i < aligned.rank; i++)
        if (i < axis || i >= axis + indices->shape.rank) aligned.dim[i] = 1;
    return build_select(graph, build_reshape(graph, own, &aligned),
                        build_gather(graph, rows, build_select(graph, own, local, zero), axis), nothing);
}

static struct node *build_local(struct graph *graph, const struct node *node, const struct decision *decision,
                                struct node *inputs[], int rank) {
    const struct form *out = &decision->out;
    bool partial = out->kind == SBP_PARTIAL || decision->activates_later;
    union attributes as = node->as;
    if (node->op == OP_RECAST) return inputs[0];
    if (partial && node->op == OP_GATHER)
        return gather_own_rows(graph, node, inputs[0], inputs[1], decision->needs[0].edge[rank]);
    if (partial && node->op == OP_LINEAR) {
        as.linear.activation = (struct activation){ACTIVATION_NONE};
        if (rank > 0) inputs[LAYER_BIAS] = inputs[LAYER_RESIDUAL] = NULL;
    }
    if (ops[node->op]->infer) return graph_add(graph, node->op, inputs, node->input_count, &as);
    struct shape shape = node->shape;
    if (out->kind == SBP_SPLIT) shape.dim[out->axis] = dim_subtract(graph->dims, out->edge[rank + 1], out->edge[rank]);
    return graph_add_shaped(graph, node->op, node->input_count ? inputs[0] : NULL, &as, node->dtype, &shape);
}

static void shard_node(struct sharder *work, const struct node *node) {
    struct graph *graph = work->graph;
    const struct decision *decision = &work->decisions[node->index];
    struct shards *given = POOL_NEW(&work->pool, struct shards, node->input_count), *own = &work->own[node->index];
    struct node **inputs = POOL_NEW(&work->pool, struct node *, node->input_count);
    if (!graph_got_memory(graph, given && inputs)) return;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) given[i] = provide(work, node->inputs[i], &decision->needs[i]);
    struct form computed = decision->out;
    if (decision->activates_later) computed.kind = SBP_PARTIAL;
    graph->scope = node->name;
    graph->sbp = form_label(graph, &computed);
    for (int rank = 0; rank < work->ranks && !graph_failed(graph); rank++) {
        graph->region = rank;
        for (int i = 0; i < node->input_count; i++) inputs[i] = given[i].on[rank];
        if (computed.holders >> rank & 1) own->on[rank] = build_local(graph, node, decision, inputs, rank);
    }
    if (decision->activates_later) {
        graph->sbp = "B";
        *own = forms_box(graph, work->ranks, own, &computed, &decision->out);
        for (graph->region = 0; graph->region < work->ranks; graph->region++)
            if (own->on[graph->region])
                own->on[graph->region] = build_activation(graph, own->on[graph->region], node->as.linear.activation);
    }
    if (decision->out.kind == SBP_BROADCAST) work->whole[node->index] = *own;
    graph->region = 0;
}

void graph_shard(struct graph *graph, const struct sharding *sharding) {
    if (graph->region_count > 1) {
        graph->scope = graph->regions[0].name;
        graph_fail(graph, ERR_UNSUPPORTED,
                   "branches, loops and shapes that depend on data cannot be sharded: use the mirrored view");
    }
    if (graph_failed(graph)) return;
    int count = graph->node_count;
    struct sharder work = {graph, sharding->ranks};
    work.decisions = forms_decide(graph, sharding, &work.pool);
    work.own = POOL_NEW(&work.pool, struct shards, count);
    work.whole = POOL_NEW(&work.pool, struct shards, count);
    graph->sharded = true;
    while (!graph_failed(graph) && graph->region_count < sharding->ranks)
        graph_got_memory(graph, work.own && work.whole &&
                                    POOL_APPEND(&graph->pool, graph->regions, graph->region_count, (struct region){0}));
    for (int at = 0; at < count && !graph_failed(graph); at++)
        if (!node_is_everywhere(graph->nodes[at])) shard_node(&work, graph->nodes[at]);
    for (int i = 0; i < graph->output_count && !graph_failed(graph); i++)
        graph->outputs[i].node =
            provide(&work, graph->outputs[i].node, &(struct form){SBP_BROADCAST, .holders = 1}).on[0];
    /* All ranks start from the same symbols, so one check serves them all. */
    for (int i = 0; i < graph->guard_count; i++) graph->guards[i].region = 0;
    pool_free(&work.pool);
    graph_sweep(graph);
}
