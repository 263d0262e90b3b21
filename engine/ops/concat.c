#include "engine/ops/op.h"

static void infer(struct graph *graph, struct node *node) {
    int64_t axis = node->as.along.axis, total = 0;
    node->dtype = node->inputs[0]->dtype;
    node->shape = node->inputs[0]->shape;
    for (int i = 0; i < node->input_count; i++) {
        const struct node *part = node->inputs[i];
        node->shape.dim[axis] = part->shape.dim[axis];
        if (!require_type(graph, part, node->dtype) ||
            !require_shape(graph, part, &node->shape, "a part of a concatenation"))
            return;
        total = dim_add(graph->dims, total, part->shape.dim[axis]);
    }
    node->shape.dim[axis] = total;
}

static struct node *simplify(struct graph *graph, const struct node *node) {
    (void)graph;
    return node->input_count == 1 ? node->inputs[0] : NULL;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    *out = query->inputs[0];
    for (int i = 1; i < query->input_count; i++)
        if (!sbp_equal(out, &query->inputs[i])) return false;
    return out->kind == SBP_SPLIT && out->axis != query->as->along.axis;
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    int64_t axis = operands->as->along.axis;
    struct strided slot = strided_of(operands->out);
    for (int i = 0; i < operands->count; i++) {
        struct strided part = strided_of(&operands->in[i]);
        slot.shape = part.shape;
        strided_copy(&slot, &part);
        slot.data = (char *)slot.data + part.shape.dim[axis] * slot.stride[axis] * (int64_t)dtype_size(slot.dtype);
    }
    return true;
}

const struct op op_concat = {.name = "concat",
                             .required_inputs = 1,
                             .most_inputs = -1,
                             .attribute_bytes = sizeof(struct axis_attributes),
                             .infer = infer,
                             .simplify = simplify,
                             .sbp = sbp,
                             .reference = reference};
