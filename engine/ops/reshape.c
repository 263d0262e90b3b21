#include "engine/ops/range.h"
#include <string.h>

static struct node *simplify(struct graph *graph, const struct node *node) {
    struct node *x = node->inputs[0];
    if (shape_equal(&x->shape, &node->shape)) return x;
    if (x->op == OP_RESHAPE) return graph_add_shaped(graph, OP_RESHAPE, x->inputs[0], NULL, node->dtype, &node->shape);
    return range_simplify(graph, node);
}

/* The rows keep their place in row-major order if as many elements lie outside them, or inside them, as before. */
static bool sbp(const struct sbp_query *query, struct sbp *out) {
    struct dims *dims = query->dims;
    const struct shape *from = &query->shapes[0], *to = query->shape;
    const struct sbp *in = &query->inputs[0];
    int axis = 0;
    while (axis < to->rank && !dim_mentions(dims, to->dim[axis], query->rows)) axis++;
    if (in->kind != SBP_SPLIT || axis == to->rank) return false;
    *out = (struct sbp){SBP_SPLIT, axis};
    int64_t outside, outer;
    if (dim_divides(dims, dim_span(dims, from, 0, in->axis + 1), dim_multiply(dims, query->rows, in->inner),
                    &outside) &&
        dim_divides(dims, outside, dim_span(dims, to, 0, axis), &outer) &&
        dim_divides(dims, to->dim[axis], dim_multiply(dims, query->rows, outer), &out->inner))
        return true;
    int64_t inside = dim_multiply(dims, in->inner, dim_span(dims, from, in->axis + 1, from->rank));
    return dim_divides(dims, inside, dim_span(dims, to, axis + 1, to->rank), &out->inner);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    memcpy(operands->out->data, operands->in[0].data, tensor_bytes(operands->out));
    return true;
}

const struct op op_reshape = {.name = "reshape",
                              .required_inputs = 1,
                              .most_inputs = 1,
                              .simplify = simplify,
                              .sbp = sbp,
                              .reference = reference};
