/* Merges plain LINEARs on one input, such as attention's three, into one whose output they slice. */
#include "engine/compile/rewrite.h"
#include <stdlib.h>

enum { MAX_MERGED = 4, ALIGNED_COLUMNS = 8 };

struct siblings {
    int count;
    struct node *layers[MAX_MERGED];
};

static bool is_mergeable(const struct node *node) {
    return node->op == OP_LINEAR && node->stage == STAGE_RUN && !node->inputs[LAYER_RESIDUAL] &&
           node->as.linear.activation.kind == ACTIVATION_NONE &&
           node->inputs[LAYER_WEIGHT]->shape.dim[1] % ALIGNED_COLUMNS == 0;
}

static void merge(struct graph *graph, const struct siblings *siblings) {
    struct node *weights[MAX_MERGED], *biases[MAX_MERGED], *first = siblings->layers[0];
    graph->scope = first->name;
    graph->region = first->region;
    for (int i = 0; i < siblings->count; i++) {
        struct node *bias = siblings->layers[i]->inputs[LAYER_BIAS];
        weights[i] = siblings->layers[i]->inputs[LAYER_WEIGHT];
        biases[i] =
            bias ? bias : build_expand(graph, build_scalar(graph, first->dtype, 0), &SHAPE(weights[i]->shape.dim[1]));
    }
    struct node *inputs[] = {first->inputs[LAYER_X], build_concat(graph, weights, siblings->count, 1),
                             build_concat(graph, biases, siblings->count, 0), NULL};
    struct node *wide = rebuild(graph, first, inputs);
    for (int64_t i = 0, start = 0; i < siblings->count; start += weights[i++]->shape.dim[1])
        siblings->layers[i]->replacement = build_slice(graph, wide, -1, start, 1, weights[i]->shape.dim[1]);
}

void merge_projections(struct graph *graph, const struct specialization targets[]) {
    int count = graph->node_count;
    struct siblings *by_input = calloc((size_t)count + 1, sizeof *by_input);
    if (!graph_got_memory(graph, by_input)) return;
    FOR_EACH_NODE (node, graph) {
        if (!is_mergeable(node) || !target_of(graph, targets, node)->merges_projections) continue;
        struct siblings *siblings = &by_input[node->inputs[LAYER_X]->index];
        if (siblings->count < MAX_MERGED && (siblings->count == 0 || siblings->layers[0]->region == node->region))
            siblings->layers[siblings->count++] = node;
    }
    for (int i = 0; i < count; i++)
        if (by_input[i].count > 1) merge(graph, &by_input[i]);
    free(by_input);
    graph_sweep(graph);
}
