/* Rebuilds a graph that was saved for one size of batch, with a symbol in that size's place. Where the rows lie after a
 * reshape is a guess, and a safe one: the new graph is the old one at the old size, and is kept only if the proof
 * holds. */
#include "engine/graph/build.h"
#include "engine/parallel/rows.h"
#include <string.h>

int64_t rows_fixed(const struct graph *graph) {
    bool has_matrix = false; /* a lone vector is more likely features than rows */
    for (int i = 0; i < graph->input_count; i++) {
        const struct shape *shape = &graph->inputs[i].node->shape;
        if (shape->rank == 0 || !dim_is_number(shape->dim[0]) || shape->dim[0] != graph->inputs[0].node->shape.dim[0])
            return 0;
        has_matrix |= shape->rank > 1;
    }
    return has_matrix ? graph->inputs[0].node->shape.dim[0] : 0;
}

struct freeing {
    struct graph *graph;
    int64_t fixed, rows;
    struct freed {
        struct node *node; /* NULL if it does not depend on the inputs */
        int axis;          /* which holds the rows, */
        int64_t outside;   /* and how many elements lie outside them in row-major order */
    } * freed;             /* by the old node's index */
};

/* Puts the rows in place of the fixed size within one axis. */
static bool free_axis(const struct freeing *work, struct shape *shape, int axis) {
    int64_t rest;
    if (!dim_divides(work->graph->dims, shape->dim[axis], work->fixed, &rest)) return false;
    shape->dim[axis] = dim_multiply(work->graph->dims, rest, work->rows);
    return true;
}

static struct node *free_reshape(const struct freeing *work, const struct node *node, const struct freed *x,
                                 struct freed *out) {
    struct dims *dims = work->graph->dims;
    int chosen = -1;
    /* With one row several axes may fit. An axis of just the rows is the likeliest, and then the outermost. */
    for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
        int64_t outer, inner;
        bool fits = dim_divides(dims, x->outside, dim_span(dims, &node->shape, 0, axis), &outer) &&
                    dim_divides(dims, node->shape.dim[axis], dim_multiply(dims, outer, work->fixed), &inner);
        if (fits && (chosen < 0 || node->shape.dim[axis] == work->fixed || node->shape.dim[chosen] != work->fixed))
            chosen = axis;
    }
    struct shape shape = node->shape;
    out->outside = x->outside;
    return chosen >= 0 && free_axis(work, &shape, chosen) ? build_reshape(work->graph, x->node, &shape) : NULL;
}

static struct node *free_view(const struct freeing *work, const struct node *node, const struct freed *x) {
    for (int i = 0; i < node->shape.rank; i++) {
        struct shape shape = node->shape;
        if (node->as.view.axis[i] != x->axis || shape.dim[i] != node->inputs[0]->shape.dim[x->axis]) continue;
        shape.dim[i] = x->node->shape.dim[x->axis];
        return graph_add_shaped(work->graph, OP_VIEW, x->node, &node->as, node->dtype, &shape);
    }
    return NULL;
}

/* Small tensors are folded, so padding may have become a constant with a copy for each row. */
static bool constant_repeats(const struct node *node, int axis) {
    if (node->op != OP_CONSTANT || node->shape.dim[axis] == 0) return false;
    size_t part = (size_t)shape_span(&node->shape, axis + 1, node->shape.rank) * dtype_size(node->dtype);
    size_t whole = part * (size_t)node->shape.dim[axis];
    const char *at = node->known;
    for (int64_t i = 0; i < shape_span(&node->shape, 0, axis); i++, at += whole)
        if (memcmp(at, at + part, whole - part) != 0) return false;
    return true;
}

/* A class token, say, that the exporter has already repeated for each row. */
static struct node *repeat_for_rows(const struct freeing *work, struct node *operand, const struct freed *like) {
    int axis = like->axis - (like->node->shape.rank - operand->shape.rank);
    if (axis < 0) return operand;
    struct shape shape = operand->shape;
    shape.dim[axis] = like->node->shape.dim[like->axis];
    if (operand->shape.dim[axis] == 1) return build_expand(work->graph, operand, &shape);
    if (constant_repeats(operand, axis))
        return build_expand(work->graph, build_slice(work->graph, operand, axis, 0, 1, 1), &shape);
    if (operand->op != OP_VIEW || operand->as.view.axis[axis] >= 0) return operand;
    return graph_add_shaped(work->graph, OP_VIEW, operand->inputs[0], &operand->as, operand->dtype, &shape);
}

static struct node *free_computation(const struct freeing *work, const struct node *node, const struct freed *like) {
    struct node **inputs = POOL_NEW(&work->graph->pool, struct node *, node->input_count);
    if (!graph_got_memory(work->graph, inputs)) return NULL;
    bool matches_shapes = node->op == OP_CONCAT || (node->op == OP_MATMUL && like->axis < node->shape.rank - 2);
    for (int i = 0; i < node->input_count; i++) {
        struct node *input = node->inputs[i];
        if (input) inputs[i] = work->freed[input->index].node;
        bool is_filled = node->op == OP_MAP && input && work->fixed > 1 && shape_equal(&input->shape, &node->shape);
        if (input && !inputs[i]) inputs[i] = matches_shapes || is_filled ? repeat_for_rows(work, input, like) : input;
    }
    return graph_add(work->graph, node->op, inputs, node->input_count, &node->as);
}

static bool free_node(const struct freeing *work, const struct node *node) {
    struct dims *dims = work->graph->dims;
    const struct freed *x = NULL;
    for (int i = 0; !x && i < node->input_count; i++)
        if (node->inputs[i] && work->freed[node->inputs[i]->index].node) x = &work->freed[node->inputs[i]->index];
    if (!x) return true;
    struct freed *out = &work->freed[node->index];
    work->graph->scope = node->name;
    out->node = node->op == OP_RESHAPE ? free_reshape(work, node, x, out)
                : node->op == OP_VIEW  ? free_view(work, node, x)
                : ops[node->op]->infer ? free_computation(work, node, x)
                                       : NULL;
    if (!out->node) return false;
    while (out->axis < node->shape.rank && !dim_mentions(dims, out->node->shape.dim[out->axis], work->rows))
        out->axis++;
    int64_t outer;
    if (out->axis == node->shape.rank ||
        !dim_divides(dims, x->outside, dim_span(dims, &x->node->shape, 0, x->axis), &outer))
        return false;
    if (node->op != OP_RESHAPE) out->outside = dim_multiply(dims, dim_span(dims, &node->shape, 0, out->axis), outer);
    return true;
}

static bool rebuild_with_rows(const struct freeing *work, const struct port inputs[], const struct port outputs[]) {
    struct graph *graph = work->graph;
    int count = graph->node_count, input_count = graph->input_count, output_count = graph->output_count,
        guard_count = graph->guard_count;
    graph->input_count = graph->output_count = 0;
    for (int i = 0; i < input_count; i++) {
        struct shape shape = inputs[i].node->shape;
        shape.dim[0] = work->rows;
        work->freed[inputs[i].node->index] =
            (struct freed){graph_input(graph, inputs[i].name, inputs[i].node->dtype, &shape), 0, 1};
    }
    for (int at = 0; at < count; at++)
        if (!free_node(work, graph->nodes[at])) return false;
    for (int i = 0; i < output_count; i++) {
        struct node *freed = work->freed[outputs[i].node->index].node;
        if (!freed) return false;
        graph_output(graph, outputs[i].name, freed);
    }
    for (int i = guard_count; i < graph->guard_count; i++)
        if (dim_mentions(graph->dims, graph->guards[i].left, work->rows) ||
            dim_mentions(graph->dims, graph->guards[i].right, work->rows))
            return false;
    return !graph_failed(graph) && !rows_prove(graph, count).obstacle;
}

void rows_free(struct graph *graph) {
    if (graph_failed(graph) || graph->region_count > 1 || rows_fixed(graph) == 0) return;
    struct graph before = *graph;
    struct freeing work = {graph, rows_fixed(graph), dim_symbol(graph->dims, NULL),
                           POOL_NEW(&graph->pool, struct freed, graph->node_count)};
    if (!graph_got_memory(graph, work.freed)) return;
    if (!rebuild_with_rows(&work, before.inputs, before.outputs) && graph->error.code != ERR_NO_MEMORY) {
        /* Lists that start again from empty are allocated anew, so the old ones are intact. */
        graph->inputs = before.inputs;
        graph->outputs = before.outputs;
        graph->input_count = before.input_count;
        graph->output_count = before.output_count;
        graph->guard_count = before.guard_count;
        graph->error.code = ERR_NONE;
    }
    graph_sweep(graph);
}
