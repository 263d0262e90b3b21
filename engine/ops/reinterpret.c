#include "engine/ops/op.h"
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    node->dtype = node->as.reinterpret.dtype;
    node->shape = node->inputs[0]->shape;
    if (dtype_size(node->dtype) != dtype_size(node->inputs[0]->dtype) || node->dtype == DTYPE_BOOL)
        graph_fail(graph, ERR_INVALID, "the bits of %s cannot be read as %s", dtype_name(node->inputs[0]->dtype),
                   dtype_name(node->dtype));
}

static bool sbp(const struct sbp_query *query, struct sbp *out) { return sbp_along_free_axis(query, 0, out); }

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    memcpy(operands->out->data, operands->in[0].data, tensor_bytes(operands->out));
    return true;
}

const struct op op_reinterpret = {.name = "reinterpret",
                                  .required_inputs = 1,
                                  .most_inputs = 1,
                                  .attribute_bytes = sizeof(struct reinterpret_attributes),
                                  .infer = infer,
                                  .sbp = sbp,
                                  .reference = reference};
