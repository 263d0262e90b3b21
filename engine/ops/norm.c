#include "engine/ops/op.h"
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    const struct node *x = node->inputs[NORM_X];
    node->dtype = x->dtype;
    node->shape = x->shape;
    require_real(graph, x);
    for (int i = NORM_SCALE; i <= NORM_RESIDUAL; i++) {
        require_type(graph, node->inputs[i], x->dtype);
        require_shape(graph, node->inputs[i], i == NORM_RESIDUAL ? &x->shape : &SHAPE(x->shape.dim[x->shape.rank - 1]),
                      "an operand of a norm");
    }
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_with_residual(query, NORM_RESIDUAL, 1U << (query->shape->rank - 1), out);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct norm_attributes *norm = &operands->as->norm;
    const struct shape *shape = &operands->out->shape;
    const double *x = operands->in[NORM_X].data, *residual = operands->in[NORM_RESIDUAL].data;
    const double *scale = operands->in[NORM_SCALE].data, *shift = operands->in[NORM_SHIFT].data;
    int64_t width = shape->dim[shape->rank - 1];
    for (int64_t start = 0; start < shape_elements(shape); start += width) {
        double *y = (double *)operands->out->data + start, sum = 0, squares = 0;
        for (int64_t i = 0; i < width; i++) sum += y[i] = x[start + i] + (residual ? residual[start + i] : 0);
        double mean = norm->centered ? sum / (double)width : 0;
        for (int64_t i = 0; i < width; i++) squares += (y[i] - mean) * (y[i] - mean);
        double deviation = sqrt(squares / (double)width + norm->epsilon);
        for (int64_t i = 0; i < width; i++)
            y[i] = (y[i] - mean) / deviation * (scale ? scale[i] : 1) + (shift ? shift[i] : 0);
    }
    return true;
}

const struct op op_norm = {.name = "norm",
                           .required_inputs = 1,
                           .most_inputs = 4,
                           .attribute_bytes = sizeof(struct norm_attributes),
                           .infer = infer,
                           .sbp = sbp,
                           .in_doubles = true,
                           .reference = reference};
