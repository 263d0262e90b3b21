#include "engine/ops/layer.h"

static void infer(struct graph *graph, struct node *node) {
    const struct node *a = node->inputs[0], *b = node->inputs[1];
    int rank = a->shape.rank;
    struct shape expected = a->shape;
    expected.dim[rank - 2] = b->shape.dim[rank - 2];
    expected.dim[rank - 1] = b->shape.dim[rank - 1];
    require_type(graph, b, a->dtype);
    require_shape(graph, b, &expected, "a batch dimension");
    graph_require(graph, a->shape.dim[rank - 1], RELATION_EQUAL, b->shape.dim[rank - 2],
                  "the columns on the left, against the rows on the right");
    node->dtype = a->dtype;
    node->shape = a->shape;
    node->shape.dim[rank - 1] = b->shape.dim[rank - 1];
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct sbp *a = &query->inputs[0], *b = &query->inputs[1];
    int rank = query->shape->rank;
    *out = a->kind == SBP_SPLIT ? *a : *b;
    if (a->kind == SBP_BROADCAST) return b->kind == SBP_SPLIT && b->axis == rank - 1;
    if (b->kind == SBP_BROADCAST) return a->axis == rank - 2;
    if (a->axis == rank - 1 && b->axis == rank - 2 && a->inner == b->inner) out->kind = SBP_PARTIAL;
    return out->kind == SBP_PARTIAL || (sbp_equal(a, b) && a->axis < rank - 2);
}

static void multiply_integers(const struct operands *operands, int64_t m, int64_t k, int64_t n) {
    const struct tensor *a = &operands->in[0], *b = &operands->in[1], *c = operands->out;
    for (int64_t at = 0; at < shape_elements(&c->shape); at++) {
        int64_t row = at / n, sum = 0;
        for (int64_t p = 0; p < k; p++)
            sum += dtype_integer_at(a->dtype, a->data, row * k + p) *
                   dtype_integer_at(b->dtype, b->data, (row / m * k + p) * n + at % n);
        dtype_convert(c->dtype, (char *)c->data + (size_t)at * dtype_size(c->dtype), 1, DTYPE_I64, &sum, 1, 1);
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct shape *shape = &operands->out->shape;
    int64_t m = shape->dim[shape->rank - 2], n = shape->dim[shape->rank - 1],
            k = operands->in[0].shape.dim[shape->rank - 1];
    if (operands->out->dtype != DTYPE_F64) {
        multiply_integers(operands, m, k, n);
        return true;
    }
    const double *a = operands->in[0].data, *b = operands->in[1].data;
    for (int64_t i = 0; i < shape_span(shape, 0, shape->rank - 2); i++)
        multiply_matrices(a + i * m * k, b + i * k * n, (double *)operands->out->data + i * m * n, m, k, n);
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    (void)as;
    return 2 * (double)last->dim[last->rank - 2];
}

const struct op op_matmul = {.name = "matmul",
                             .required_inputs = 2,
                             .most_inputs = 2,
                             .infer = infer,
                             .sbp = sbp,
                             .cost = cost,
                             .in_doubles = true,
                             .reference = reference};
