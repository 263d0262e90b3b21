/* Stores FP32 activations in a half type, from the matrix products outward. Weights, masks, sums and the job's inputs
 * and outputs stay in FP32, as does all arithmetic. */
#include "engine/compile/rewrite.h"
#include <stdlib.h>

struct lowering {
    struct graph *graph;
    enum dtype half;
    bool *lowered; /* by node index */
};

static void restore(const struct lowering *work, struct node **operand) {
    if (*operand && work->lowered[(*operand)->index]) *operand = build_cast(work->graph, *operand, DTYPE_F32);
}

static bool restore_inputs(const struct lowering *work, struct node *node) {
    for (int i = 0; i < node->input_count; i++) restore(work, &node->inputs[i]);
    return false;
}

/* `inputs` is a bit mask of those that share the output's type. */
static bool lower_product(const struct lowering *work, struct node *node, unsigned inputs) {
    for (int i = 0; i < node->input_count; i++)
        if (!(inputs >> i & 1))
            restore(work, &node->inputs[i]);
        else if (node->inputs[i])
            node->inputs[i] = build_cast(work->graph, node->inputs[i], work->half);
    return true;
}

static bool any_input_lowered(const struct lowering *work, const struct node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && work->lowered[node->inputs[i]->index]) return true;
    return false;
}

/* Readies the inputs, and says whether an FP32 output becomes half. */
static bool lower_node(const struct lowering *work, struct node *node) {
    bool single = node->dtype == DTYPE_F32;
    switch (node->op) {
    case OP_LINEAR:
    case OP_CONV:
        if (!single || node->inputs[LAYER_WEIGHT]->stage == STAGE_RUN) return restore_inputs(work, node);
        return lower_product(work, node, 1U << LAYER_X | 1U << LAYER_RESIDUAL);
    case OP_MATMUL:
    case OP_ATTENTION: return single && lower_product(work, node, ~(1U << ATTENTION_MASK));
    case OP_NORM:
        restore(work, &node->inputs[NORM_SCALE]);
        restore(work, &node->inputs[NORM_SHIFT]);
        return true;
    case OP_REDUCE:
        return node->as.reduce.reduction > REDUCE_PRODUCT || node->as.reduce.reduction == REDUCE_MEAN
                   ? any_input_lowered(work, node)
                   : false;
    case OP_MAP:
    case OP_RESHAPE:
    case OP_VIEW:
    case OP_CONCAT:
    case OP_GATHER:
    case OP_GATHER_ND:
    case OP_POOL:
    case OP_SOFTMAX: return any_input_lowered(work, node);
    default: return restore_inputs(work, node);
    }
}

void lower_precision(struct graph *graph, const struct specialization targets[]) {
    int count = graph->node_count;
    struct lowering work = {graph, .lowered = calloc((size_t)count + 1, sizeof(bool))};
    if (!graph_got_memory(graph, work.lowered)) return;
    for (int at = 0; at < count && !graph_failed(graph); at++) {
        struct node *node = graph->nodes[at];
        graph->scope = node->name;
        graph->region = node->region;
        graph->sbp = node->sbp;
        work.half = target_of(graph, targets, node)->matrix_type;
        work.lowered[at] =
            node->stage == STAGE_RUN && work.half != DTYPE_F32 && lower_node(&work, node) && node->dtype == DTYPE_F32;
        if (work.lowered[at]) node->dtype = work.half;
    }
    for (graph->region = 0; graph->region < graph->region_count; graph->region++)
        for (int i = 0; i < graph->regions[graph->region].transfer_count; i++)
            restore(&work, &graph->regions[graph->region].transfers[i].value);
    graph->region = graph->sharded ? 0 : graph->region_count - 1;
    for (int i = 0; i < graph->output_count; i++) {
        graph_set_scope(graph, graph->outputs[i].name);
        restore(&work, &graph->outputs[i].node);
    }
    free(work.lowered);
    graph_sweep(graph);
}
