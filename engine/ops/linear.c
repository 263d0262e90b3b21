#include "engine/ops/layer.h"

static void infer(struct graph *graph, struct node *node) {
    const struct shape *weight = &node->inputs[LAYER_WEIGHT]->shape;
    node->shape = node->inputs[LAYER_X]->shape;
    int last = node->shape.rank - 1;
    graph_require(graph, node->shape.dim[last], RELATION_EQUAL, weight->dim[0],
                  "the columns on the left, against the rows on the right");
    node->shape.dim[last] = weight->dim[1];
    layer_check(graph, node, last);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_with_residual(query, LAYER_RESIDUAL, 1U << (query->shape->rank - 1), out);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct tensor *weight = &operands->in[LAYER_WEIGHT], *out = operands->out;
    multiply_matrices(operands->in[LAYER_X].data, weight->data, out->data,
                      shape_span(&out->shape, 0, out->shape.rank - 1), weight->shape.dim[0], weight->shape.dim[1]);
    layer_finish(operands, out->shape.rank - 1, &operands->as->linear.activation);
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    (void)as;
    return 2 * (double)last->dim[0];
}

const struct op op_linear = {.name = "linear",
                             .required_inputs = 2,
                             .most_inputs = 4,
                             .attribute_bytes = sizeof(struct linear_attributes),
                             .infer = infer,
                             .sbp = sbp,
                             .cost = cost,
                             .in_doubles = true,
                             .reference = reference};
