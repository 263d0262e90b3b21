#include "engine/ops/op.h"

static void infer(struct graph *graph, struct node *node) {
    (void)graph;
    node->dtype = node->inputs[0]->dtype;
    node->shape = node->inputs[0]->shape;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) { return sbp_along_free_axis(query, 0, out); }

static bool reference(const struct operands *operands, struct error *err) {
    return op_reshape.reference(operands, err);
}

const struct op op_recast = {.name = "recast",
                             .required_inputs = 1,
                             .most_inputs = 1,
                             .attribute_bytes = sizeof(struct axis_attributes),
                             .infer = infer,
                             .sbp = sbp,
                             .reference = reference};
