#include "engine/ops/op.h"
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    require_real(graph, node->inputs[0]);
    node->dtype = node->inputs[0]->dtype;
    node->shape = node->inputs[0]->shape;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_along_free_axis(query, 1U << (query->shape->rank - 1), out);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct shape *shape = &operands->out->shape;
    int64_t width = shape->dim[shape->rank - 1];
    for (int64_t start = 0; start < shape_elements(shape); start += width) {
        const double *x = (const double *)operands->in[0].data + start;
        double *y = (double *)operands->out->data + start, peak = -INFINITY, sum = 0;
        for (int64_t i = 0; i < width; i++) peak = fmax(peak, x[i]);
        for (int64_t i = 0; i < width; i++) sum += y[i] = exp(x[i] - peak);
        for (int64_t i = 0; i < width; i++)
            y[i] = operands->as->softmax.logarithm ? x[i] - peak - log(sum) : y[i] / sum;
    }
    return true;
}

const struct op op_softmax = {.name = "softmax",
                              .required_inputs = 1,
                              .most_inputs = 1,
                              .attribute_bytes = sizeof(struct softmax_attributes),
                              .infer = infer,
                              .sbp = sbp,
                              .in_doubles = true,
                              .reference = reference};
