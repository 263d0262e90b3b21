#include "engine/parallel/rows.h"

struct analysis {
    struct graph *graph;
    struct pool pool;
    int first;
    int64_t rows, *replacements; /* each input's first dimension becomes `rows` */
    struct shape *shapes;        /* by node index, as are: */
    struct sbp *sbps;
};

#define OBSTACLE(graph, ...)                                         \
    ({                                                               \
        const char *text = pool_format(&(graph)->pool, __VA_ARGS__); \
        graph_got_memory(graph, text) ? text : "out of memory";      \
    })

static const char *name_rows(struct analysis *work) {
    struct graph *graph = work->graph;
    for (int i = 0; i + 1 < graph->region_count; i++)
        if (graph->regions[i].name)
            return OBSTACLE(graph, "node '%s' loops, or gives a shape that depends on the data",
                            graph->regions[i].name);
    if (graph->region_count > 1) return "the model branches on its data";
    if (graph->input_count == 0) return "the model has no input";
    for (int i = 0; i < graph->input_count; i++) {
        const struct shape *shape = &graph->inputs[i].node->shape;
        if (shape->rank == 0 || dim_is_number(shape->dim[0]))
            return OBSTACLE(graph, "input '%s' has shape %s, with no free first dimension", graph->inputs[i].name,
                            dim_shape_text(graph->dims, shape).text);
        for (int axis = 0; axis < shape->rank; axis++)
            if (!dim_is_number(shape->dim[axis]))
                work->replacements[dim_symbol_index(graph->dims, shape->dim[axis])] = shape->dim[axis];
    }
    work->rows = graph->inputs[0].node->shape.dim[0];
    for (int i = 0; i < graph->input_count; i++)
        work->replacements[dim_symbol_index(graph->dims, graph->inputs[i].node->shape.dim[0])] = work->rows;
    return NULL;
}

/* Whether the rows appear in the shape exactly as `sbp` says: as a factor of that axis, and nowhere else. */
static bool shape_agrees(const struct analysis *work, const struct shape *shape, const struct sbp *sbp) {
    struct dims *dims = work->graph->dims;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t rest = shape->dim[axis];
        if (sbp->kind == SBP_SPLIT && axis == sbp->axis &&
            (dim_mentions(dims, sbp->inner, work->rows) ||
             !dim_divides(dims, rest, dim_multiply(dims, work->rows, sbp->inner), &rest)))
            return false;
        if (dim_mentions(dims, rest, work->rows)) return false;
    }
    return true;
}

static bool keeps_rows_apart(struct analysis *work, const struct node *node) {
    struct dims *dims = work->graph->dims;
    struct shape *shape = &work->shapes[node->index];
    struct sbp *sbp = &work->sbps[node->index];
    *shape = node->shape;
    if (node->stage != STAGE_RUN || node->index < work->first) return true;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dim[axis] = dim_substitute(dims, shape->dim[axis], work->replacements);
    if (node->op == OP_INPUT) {
        *sbp = (struct sbp){SBP_SPLIT, 0, 1};
        return shape_agrees(work, shape, sbp);
    }
    union attributes as = node->as;
    for (int i = 0; i < ops[node->op]->attribute_dims; i++) {
        as.words[i] = dim_substitute(dims, as.words[i], work->replacements);
        if (dim_mentions(dims, as.words[i], work->rows)) return false;
    }
    struct shape *shapes = POOL_NEW(&work->pool, struct shape, node->input_count);
    struct sbp *inputs = POOL_NEW(&work->pool, struct sbp, node->input_count);
    if (!graph_got_memory(work->graph, shapes && inputs)) return false;
    bool touches_rows = !shape_agrees(work, shape, sbp);
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        shapes[i] = work->shapes[node->inputs[i]->index];
        inputs[i] = work->sbps[node->inputs[i]->index];
        touches_rows |= inputs[i].kind == SBP_SPLIT;
        if (inputs[i].kind != SBP_PARTIAL) continue;
        /* Whatever only moves elements commutes with a sum. */
        *sbp = inputs[i];
        return !touches_rows && (node->op == OP_RESHAPE || node->op == OP_VIEW);
    }
    struct sbp_query query = {dims, work->rows, &as, node->input_count, shapes, inputs, shape};
    return !touches_rows || (ops[node->op]->sbp && ops[node->op]->sbp(&query, sbp) && shape_agrees(work, shape, sbp));
}

static const char *blame(struct graph *graph, const struct node *node) {
    return OBSTACLE(graph, "node '%s' (%s) may mix rows, or depend on their number or position", node->name,
                    ops[node->op]->name);
}

static struct row_proof follow_rows(struct analysis *work, enum sbp_kind outputs[]) {
    struct graph *graph = work->graph;
    struct row_proof proof = {name_rows(work)};
    if (proof.obstacle) return proof;
    FOR_EACH_NODE (node, graph) {
        bool kept = keeps_rows_apart(work, node);
        if (!proof.obstacle && (!kept || work->sbps[node->index].kind == SBP_PARTIAL))
            proof.obstacle = blame(graph, node);
        if (!kept) return proof;
    }
    for (int i = 0; i < graph->output_count; i++) {
        int index = graph->outputs[i].node->index;
        const struct sbp *sbp = &work->sbps[index];
        bool outermost = sbp->kind == SBP_SPLIT && sbp->axis == 0 &&
                         work->shapes[index].dim[0] == dim_multiply(graph->dims, work->rows, sbp->inner);
        if (!outermost && !proof.obstacle)
            proof.obstacle = OBSTACLE(graph, "output '%s' does not have the rows outermost", graph->outputs[i].name);
        if (!outermost && sbp->kind == SBP_SPLIT) return proof;
        outputs[i] = sbp->kind;
    }
    proof.outputs = outputs;
    return proof;
}

struct row_proof rows_prove(struct graph *graph, int first) {
    struct analysis work = {graph, .first = first};
    work.replacements = POOL_NEW(&work.pool, int64_t, dims_symbol_count(graph->dims));
    work.shapes = POOL_NEW(&work.pool, struct shape, graph->node_count);
    work.sbps = POOL_NEW(&work.pool, struct sbp, graph->node_count);
    enum sbp_kind *outputs = POOL_NEW(&graph->pool, enum sbp_kind, graph->output_count);
    struct row_proof proof = {"out of memory"};
    if (graph_got_memory(graph, work.replacements && work.shapes && work.sbps && outputs))
        proof = follow_rows(&work, outputs);
    pool_free(&work.pool);
    return proof;
}
