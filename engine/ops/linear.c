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
    const struct sbp *in = query->inputs;
    int last = query->shape->rank - 1;
    if (sbp_with_residual(query, LAYER_RESIDUAL, 1U << last, out) || layer_splits_filters(query, 1, last, out))
        return true;
    /* One of the parts adds the bias and the residual. */
    *out = (struct sbp){SBP_PARTIAL};
    return sbp_equal(&in[LAYER_X], &(struct sbp){SBP_SPLIT, last, 1}) &&
           sbp_equal(&in[LAYER_WEIGHT], &(struct sbp){SBP_SPLIT, 0, 1}) && in[LAYER_BIAS].kind == SBP_BROADCAST &&
           in[LAYER_RESIDUAL].kind == SBP_BROADCAST && query->as->linear.activation.kind == ACTIVATION_NONE;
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
