/* Brings a graph into canonical form between rewrites. */
#include "engine/graph/regions.h"
#include "engine/ops/op.h"
#include <stdlib.h>

enum { UNVISITED = -1 };

struct node *node_current(struct node *node) {
    while (node && node->replacement) node = node->replacement;
    return node;
}

void node_digest(const struct graph *graph, const struct node *node, struct digest *digest) {
    const struct op *op = ops[node->op];
    digest_add_number(digest, node->op << 16 | node->dtype << 8 | (unsigned)node->shape.rank);
    for (int axis = 0; axis < node->shape.rank; axis++) dim_digest(graph->dims, node->shape.dim[axis], digest);
    for (int i = 0; i < op->attribute_dims; i++) dim_digest(graph->dims, node->as.words[i], digest);
    digest_add(digest, &node->as.words[op->attribute_dims],
               op->attribute_bytes - (size_t)op->attribute_dims * sizeof(int64_t));
    if (node->op == OP_CONSTANT)
        digest_add(digest, node->known, (size_t)shape_elements(&node->shape) * dtype_size(node->dtype));
}

struct sweep {
    struct graph *graph;
    struct digest_table equal;
    struct node **order;
    int count;
    struct frame {
        struct node *node;
        int next_input;
    } * stack; /* not the call stack: a graph can be a million ops deep */
};

static void settle(struct sweep *sweep, struct node *node) {
    node->stage = node_stage(node);
    if (node->stage == STAGE_CONSTANT && node->known) {
        node->op = OP_CONSTANT;
        node->input_count = 0;
    }
    if (node->stage != STAGE_RUN || node->op == OP_INPUT || node->op == OP_CARRY) node->region = 0;
    struct digest key = {(uint64_t)node->region};
    node_digest(sweep->graph, node, &key);
    if (node->op == OP_INPUT || node->op == OP_VARIABLE) digest_add(&key, &node->as.leaf, sizeof node->as.leaf);
    for (int i = 0; i < node->input_count; i++) digest_add_number(&key, node->inputs[i] ? node->inputs[i]->index : -1);
    node->replacement = digest_table_find(&sweep->equal, key);
    if (node->replacement || !graph_got_memory(sweep->graph, digest_table_put(&sweep->equal, key, node))) return;
    node->index = sweep->count;
    node->uses = 0;
    sweep->order[sweep->count++] = node;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) node->inputs[i]->uses++;
}

static struct node *visit(struct sweep *sweep, struct node *root) {
    int depth = 0;
    if (node_current(root)->index == UNVISITED) sweep->stack[depth++] = (struct frame){node_current(root)};
    while (depth > 0 && !graph_failed(sweep->graph)) {
        struct frame *top = &sweep->stack[depth - 1];
        struct node *node = top->node;
        if (top->next_input == node->input_count || (node->stage == STAGE_CONSTANT && node->known)) {
            settle(sweep, node);
            depth--;
            continue;
        }
        struct node *input = node->inputs[top->next_input] = node_current(node->inputs[top->next_input]);
        if (input && input->index == UNVISITED)
            sweep->stack[depth++] = (struct frame){input};
        else
            top->next_input++;
    }
    return node_current(root);
}

static void visit_root(struct sweep *sweep, struct node **root) {
    if (!*root) return;
    *root = visit(sweep, *root);
    (*root)->uses++;
}

void graph_sweep(struct graph *graph) {
    if (graph_failed(graph)) return;
    struct sweep sweep = {graph, .order = graph->nodes};
    sweep.stack = malloc(((size_t)graph->node_count + 1) * sizeof *sweep.stack);
    if (!graph_got_memory(graph, sweep.stack)) return;
    FOR_EACH_NODE (node, graph) node->index = UNVISITED;
    for (int i = 0; i < graph->input_count; i++) visit(&sweep, graph->inputs[i].node);
    for (struct region *region = graph->regions; region < graph->regions + graph->region_count; region++) {
        for (int i = 0; i < region->effect_count; i++) visit_root(&sweep, &region->effects[i]);
        visit_root(&sweep, &region->measured);
        visit_root(&sweep, &region->condition);
        for (int i = 0; i < region->transfer_count; i++) {
            visit_root(&sweep, &region->transfers[i].carry);
            visit_root(&sweep, &region->transfers[i].value);
        }
    }
    for (int i = 0; i < graph->output_count; i++) visit_root(&sweep, &graph->outputs[i].node);
    graph->node_count = sweep.count;
    digest_table_free(&sweep.equal);
    free(sweep.stack);
    if (!graph_failed(graph)) regions_connect(graph);
}
