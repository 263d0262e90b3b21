#include "engine/ops/layer.h"
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    const struct node *q = node->inputs[ATTENTION_Q], *k = node->inputs[ATTENTION_K], *v = node->inputs[ATTENTION_V];
    int64_t b = q->shape.dim[0], h = q->shape.dim[1], m = q->shape.dim[2], d = q->shape.dim[3];
    int64_t n = k->shape.dim[2], e = v->shape.dim[3];
    node->dtype = q->dtype;
    node->shape = SHAPE(b, h, m, e);
    require_real(graph, q);
    require_type(graph, k, q->dtype);
    require_type(graph, v, q->dtype);
    require_type(graph, node->inputs[ATTENTION_MASK], DTYPE_F32);
    require_shape(graph, q, &SHAPE(b, h, m, d), "the queries");
    require_shape(graph, k, &SHAPE(b, h, n, d), "the keys");
    require_shape(graph, v, &SHAPE(b, h, n, e), "the values");
    require_shape(graph, node->inputs[ATTENTION_MASK], &SHAPE(b, h, m, n), "the mask");
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct sbp *in = query->inputs;
    *out = in[ATTENTION_Q];
    if (out->kind != SBP_SPLIT || out->axis == 3) return false;
    /* Queries are independent of each other, given all the keys. */
    struct sbp keys = out->axis == 2 ? (struct sbp){SBP_BROADCAST} : *out;
    return sbp_equal(&keys, &in[ATTENTION_K]) && sbp_equal(&keys, &in[ATTENTION_V]) &&
           (query->shapes[ATTENTION_MASK].rank == 0 || sbp_equal(out, &in[ATTENTION_MASK]));
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct attention_attributes *attention = &operands->as->attention;
    const struct tensor *in = operands->in;
    const double *q = in[ATTENTION_Q].data, *k = in[ATTENTION_K].data, *v = in[ATTENTION_V].data,
                 *mask = in[ATTENTION_MASK].data;
    const struct shape *shape = &operands->out->shape;
    int64_t m = shape->dim[2], e = shape->dim[3], n = in[ATTENTION_K].shape.dim[2], d = in[ATTENTION_K].shape.dim[3];
    struct tensor row;
    if (!tensor_allocate(&row, DTYPE_F64, &SHAPE(n), err)) return false;
    double *weights = row.data;
    for (int64_t query = 0; query < shape_span(shape, 0, 3); query++) {
        int64_t head = query / m;
        double peak = -INFINITY, sum = 0;
        multiply_matrices(k + head * n * d, q + query * d, weights, n, d, 1);
        for (int64_t j = 0; j < n; j++) {
            weights[j] *= attention->scale;
            if (mask && attention->mask_fills && mask[query * n + j] <= ATTENTION_FILL) weights[j] = 0;
            /* In FP32 a large mask swallows the score, and that decides a row which is masked all over. */
            if (mask) weights[j] = (float)(weights[j] + mask[query * n + j]);
            peak = fmax(peak, weights[j]);
        }
        for (int64_t j = 0; j < n; j++) sum += weights[j] = exp(weights[j] - peak);
        for (int64_t j = 0; j < n; j++)
            weights[j] = attention->zero_empty_rows && peak == -INFINITY ? 0 : weights[j] / sum;
        multiply_matrices(weights, v + head * n * e, (double *)operands->out->data + query * e, 1, n, e);
    }
    tensor_free(&row);
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    (void)as;
    return 4 * (double)last->dim[2];
}

const struct op op_attention = {.name = "attention",
                                .required_inputs = 3,
                                .most_inputs = 4,
                                .attribute_bytes = sizeof(struct attention_attributes),
                                .infer = infer,
                                .sbp = sbp,
                                .cost = cost,
                                .in_doubles = true,
                                .reference = reference};
