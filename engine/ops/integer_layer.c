/* INTEGER_LINEAR and INTEGER_CONV. Their shapes and sums are those of LINEAR and CONV on the centred operands. */
#include "engine/ops/layer.h"
#include <math.h>

static int channel_axis(enum op_kind plain, const struct shape *out) { return plain == OP_CONV ? 1 : out->rank - 1; }

static void infer(struct graph *graph, struct node *node) {
    enum op_kind op = node->op == OP_INTEGER_CONV ? OP_CONV : OP_LINEAR;
    struct node **in = node->inputs, x = *in[LAYER_X], weight = *in[LAYER_WEIGHT], plain = *node;
    require_type(graph, &x, DTYPE_U8);
    require_type(graph, &weight, DTYPE_I8);
    x.dtype = weight.dtype = DTYPE_F32;
    plain.inputs = (struct node *[]){&x, &weight, in[LAYER_BIAS], in[LAYER_RESIDUAL]};
    ops[op]->infer(graph, &plain);
    node->dtype = in[LAYER_Y_ZERO] ? DTYPE_U8 : DTYPE_F32, node->shape = plain.shape;
    for (int i = LAYER_SCALE; i <= LAYER_Y_ZERO && !graph_failed(graph); i++) {
        require_type(graph, in[i], DTYPE_F32);
        require_shape(graph, in[i], &SHAPE(i >= LAYER_X_ZERO ? 1 : node->shape.dim[channel_axis(op, &node->shape)]),
                      "a scale or a zero point");
    }
}

static bool linear_sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_with_residual(query, LAYER_RESIDUAL, 1U << (query->shape->rank - 1), out);
}

static bool conv_sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_with_residual(query, LAYER_RESIDUAL, ~1U, out);
}

/* Element i has zero point number i / inner, cyclically. */
static bool centre(const struct tensor *x, const struct tensor *zeros, int64_t inner, struct tensor *out,
                   struct error *err) {
    if (!tensor_allocate(out, DTYPE_F64, &x->shape, err)) return false;
    int64_t count = shape_elements(&x->shape);
    dtype_convert(DTYPE_F64, out->data, 1, x->dtype, x->data, 1, count);
    for (int64_t i = 0; zeros->data && i < count; i++)
        ((double *)out->data)[i] -= ((const double *)zeros->data)[i / inner % zeros->shape.dim[0]];
    return true;
}

static bool real_reference(enum op_kind plain, const struct operands *operands, struct error *err) {
    const struct tensor *in = operands->in, *out = operands->out, *weight = &in[LAYER_WEIGHT];
    struct tensor centred[LAYER_RESIDUAL + 1] = {0};
    union attributes as = *operands->as;
    struct activation *slot = plain == OP_CONV ? &as.conv.activation : &as.linear.activation, activation = *slot;
    *slot = (struct activation){ACTIVATION_NONE};
    bool ok =
        centre(&in[LAYER_X], &in[LAYER_X_ZERO], 1, &centred[LAYER_X], err) &&
        centre(weight, &in[LAYER_WEIGHT_ZERO], plain == OP_CONV ? shape_span(&weight->shape, 1, weight->shape.rank) : 1,
               &centred[LAYER_WEIGHT], err) &&
        ops[plain]->reference(&(struct operands){&as, COUNT(centred), centred, out}, err);
    tensor_free(&centred[LAYER_X]);
    tensor_free(&centred[LAYER_WEIGHT]);
    if (!ok) return false;
    const int axis = channel_axis(plain, &out->shape);
    const double *scale = in[LAYER_SCALE].data;
    const int64_t inner = shape_span(&out->shape, axis + 1, out->shape.rank), count = shape_elements(&out->shape);
    for (int64_t i = 0; scale && i < count; i++) ((double *)out->data)[i] *= scale[i / inner % out->shape.dim[axis]];
    layer_finish(operands, axis, &activation);

    return true;
}

static bool reference(enum op_kind plain, const struct operands *operands, struct error *err) {
    const double *zero = operands->in[LAYER_Y_ZERO].data;
    if (!zero) return real_reference(plain, operands, err);
    struct tensor real;
    if (!tensor_allocate(&real, DTYPE_F64, &operands->out->shape, err)) return false;
    bool ok = real_reference(plain, &(struct operands){operands->as, operands->count, operands->in, &real}, err);
    for (int64_t i = 0, count = shape_elements(&real.shape); ok && i < count; i++)
        ((uint8_t *)operands->out->data)[i] = (uint8_t)fmin(fmax(rint(((double *)real.data)[i]) + *zero, 0), UINT8_MAX);
    tensor_free(&real);
    return ok;
}

static bool linear_reference(const struct operands *operands, struct error *err) {
    return reference(OP_LINEAR, operands, err);
}
static bool conv_reference(const struct operands *operands, struct error *err) {
    return reference(OP_CONV, operands, err);
}
static double linear_cost(const union attributes *as, const struct shape *last) { return op_linear.cost(as, last); }
static double conv_cost(const union attributes *as, const struct shape *last) { return op_conv.cost(as, last); }

const struct op op_integer_linear = {.name = "integer_linear",
                                     .required_inputs = 2,
                                     .most_inputs = LAYER_Y_ZERO + 1,
                                     .attribute_bytes = sizeof(struct linear_attributes),
                                     .infer = infer,
                                     .sbp = linear_sbp,
                                     .cost = linear_cost,
                                     .in_doubles = true,
                                     .reference = linear_reference};

const struct op op_integer_conv = {.name = "integer_conv",
                                   .required_inputs = 2,
                                   .most_inputs = LAYER_Y_ZERO + 1,
                                   .attribute_bytes = sizeof(struct conv_attributes),
                                   .attribute_dims = 2 * MAX_SPACE,
                                   .infer = infer,
                                   .sbp = conv_sbp,
                                   .cost = conv_cost,
                                   .in_doubles = true,
                                   .reference = conv_reference};
