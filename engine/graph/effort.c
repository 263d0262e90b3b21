#include "engine/graph/effort.h"
#include "engine/ops/op.h"

/* What starting a kernel costs; and how much arithmetic goes in the time of one element. */
enum { EFFORT_TO_START = 64, OPERATIONS_AN_ELEMENT = 8 };

/* These read only the elements that they give. */
static bool picks(const struct node *node) {
    return node->op == OP_VIEW || node->op == OP_GATHER || node->op == OP_GATHER_ND;
}

/* For each element of the output, with the worst values where they decide it. */
static double operations(const struct node *node) {
    const struct op *op = ops[node->op];
    if (node->op == OP_CROP) return 64 * (double)CROP_MOST_SAMPLES;
    if (node->op == OP_SUPPRESS) return 16 * (double)node->inputs[SUPPRESS_SCORES]->shape.dim[2];
    return op->cost ? op->cost(&node->as, &node->inputs[op->required_inputs - 1]->shape) : 0;
}

double node_effort(const struct node *node) {
    double given = (double)shape_elements(&node->shape), most = given;
    for (int i = 0; i < node->input_count && !picks(node); i++)
        if (node->inputs[i]) most = MAX(most, (double)shape_elements(&node->inputs[i]->shape));
    return EFFORT_TO_START + node->input_count + MAX(most, given * operations(node) / OPERATIONS_AN_ELEMENT);
}

bool effort_add(struct effort_tally *tally, struct pool *pool, const struct graph *graph, const struct node *target) {
    if (!tally->stack) {
        tally->last_target = POOL_NEW(pool, int, graph->node_count);
        tally->stack = POOL_NEW(pool, const struct node *, graph->node_count);
        if (!tally->last_target || !tally->stack) return false;
    }
    tally->targets++;
    tally->stack[0] = target;
    for (int depth = 1; depth;) {
        const struct node *node = tally->stack[--depth];
        tally->total += node_effort(node);
        if (!tally->largest || node_effort(node) > node_effort(tally->largest)) tally->largest = node;
        for (int i = 0; i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            if (!input || tally->last_target[input->index] == tally->targets) continue;
            tally->last_target[input->index] = tally->targets;
            tally->stack[depth++] = input;
        }
    }
    return true;
}
