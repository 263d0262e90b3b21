/* Gathers BatchNorm, biases, residuals and activations into the LINEAR or CONV that they follow. */
#include "engine/compile/rewrite.h"
#include <math.h>
#include <string.h>

/* A copy of a layer to change, and add again. */
struct layer {
    struct node node, *inputs[LAYER_Y_ZERO + 1];
    struct activation *activation;
    int channel_axis;
    bool is_conv, is_integer;
};

static bool open_layer(const struct node *node, struct layer *layer) {
    if (!node || !used_once(node) || node->dtype != DTYPE_F32) return false;
    layer->is_conv = node->op == OP_CONV || node->op == OP_INTEGER_CONV;
    layer->is_integer = node->op == OP_INTEGER_LINEAR || node->op == OP_INTEGER_CONV;
    if (node->op != OP_LINEAR && !layer->is_conv && !layer->is_integer) return false;
    layer->node = *node;
    memcpy(layer->inputs, node->inputs, sizeof(struct node *) * (size_t)node->input_count);
    layer->activation = layer->is_conv ? &layer->node.as.conv.activation : &layer->node.as.linear.activation;
    layer->channel_axis = layer->is_conv ? 1 : node->shape.rank - 1;
    return true;
}

/* An integer layer has a scale of its own, which dynamic quantisation works out for each request. */
static bool absorb_integer_scale(struct graph *graph, struct layer *layer, enum formula formula, struct node *operand) {
    struct node *factor = layer->inputs[LAYER_RESIDUAL]
                              ? NULL
                              : as_any_channel_vector(graph, operand, &layer->node.shape, layer->channel_axis);
    struct node **scale = &layer->inputs[LAYER_SCALE], **bias = &layer->inputs[LAYER_BIAS];
    if (!factor || (!*scale && formula != FORMULA_MULTIPLY)) return false;
    *scale = *scale ? build_binary(graph, formula, *scale, factor) : factor;
    if (*bias) *bias = build_binary(graph, formula, *bias, factor);
    return true;
}

static bool absorb_scale(struct graph *graph, struct layer *layer, enum formula formula, struct node *operand) {
    if (layer->is_integer) return absorb_integer_scale(graph, layer, formula, operand);
    struct node *scale = as_channel_vector(graph, operand, &layer->node.shape, layer->channel_axis);
    struct node **weight = &layer->inputs[LAYER_WEIGHT], **bias = &layer->inputs[LAYER_BIAS];
    if (!scale || layer->inputs[LAYER_RESIDUAL] || (*weight)->stage == STAGE_RUN) return false;
    struct shape by_filter = {layer->node.op == OP_CONV ? (*weight)->shape.rank : 1, {scale->shape.dim[0], 1, 1, 1, 1}};
    *weight = build_binary(graph, formula, *weight, build_reshape(graph, scale, &by_filter));
    if (*bias) *bias = build_binary(graph, formula, *bias, scale);
    return true;
}

static bool absorb_shift(struct graph *graph, struct layer *layer, enum formula formula, struct node *operand) {
    struct node *shift = as_channel_vector(graph, operand, &layer->node.shape, layer->channel_axis),
                **bias = &layer->inputs[LAYER_BIAS];
    if (!shift) return false;
    if (*bias)
        *bias = build_binary(graph, formula, *bias, shift);
    else
        *bias = formula == FORMULA_ADD ? shift : build_unary(graph, FORMULA_NEGATE, shift);
    return true;
}

static bool absorb_residual(struct layer *layer, struct node *operand) {
    if (layer->inputs[LAYER_RESIDUAL] || !shape_equal(&operand->shape, &layer->node.shape)) return false;
    layer->inputs[LAYER_RESIDUAL] = operand;
    return true;
}

static bool absorb_bound(struct activation *activation, enum formula formula, struct node *operand) {
    double bound;
    if (!node_scalar(operand, &bound) || isnan(bound)) return false;
    if (activation->kind == ACTIVATION_NONE)
        *activation = (struct activation){ACTIVATION_CLIP, .low = -INFINITY, .high = INFINITY};
    if (activation->formula == FORMULA_RELU)
        *activation = (struct activation){ACTIVATION_CLIP, .low = 0, .high = INFINITY};
    if (activation->kind != ACTIVATION_CLIP || bound < activation->low || bound > activation->high) return false;
    graph_pin(operand);
    *(formula == FORMULA_MAXIMUM ? &activation->low : &activation->high) = (float)bound;
    if (activation->low == 0 && activation->high == INFINITY)
        *activation = (struct activation){ACTIVATION_FORMULA, FORMULA_RELU};
    return true;
}

/* A slope that was learned stays a variable. */
static bool absorb_slope(struct activation *activation, const struct node *operand) {
    double slope;
    if (operand->stage != STAGE_CONSTANT || !node_scalar(operand, &slope)) return false;
    *activation = (struct activation){ACTIVATION_FORMULA, FORMULA_LEAKY_RELU, (float)slope};
    return true;
}

/* `side` is where the layer stands among the formula's operands. */
static bool absorb(struct graph *graph, struct layer *layer, enum formula formula, int side, struct node *other) {
    if (formula == FORMULA_MAXIMUM || formula == FORMULA_MINIMUM)
        return absorb_bound(layer->activation, formula, other);
    if (layer->activation->kind != ACTIVATION_NONE) return false;
    switch (formula) {
    case FORMULA_ADD: return absorb_shift(graph, layer, formula, other) || absorb_residual(layer, other);
    case FORMULA_SUBTRACT: return side == 0 && absorb_shift(graph, layer, formula, other);
    case FORMULA_MULTIPLY: return absorb_scale(graph, layer, formula, other);
    case FORMULA_QUOTIENT: return side == 0 && absorb_scale(graph, layer, formula, other);
    case FORMULA_LEAKY_RELU: return side == 0 && absorb_slope(layer->activation, other);
    case FORMULA_RELU:
    case FORMULA_GELU:
    case FORMULA_GELU_TANH:
    case FORMULA_SILU:
    case FORMULA_MISH:
    case FORMULA_HARD_SWISH:
    case FORMULA_SIGMOID:
    case FORMULA_HYPERBOLIC_TANGENT: *layer->activation = (struct activation){ACTIVATION_FORMULA, formula}; return true;
    default: return false;
    }
}

/* Gemm takes a matrix, so exporters flatten around it. Reshaping first puts the layer next to what follows. */
static struct node *reshape_first(struct graph *graph, const struct node *node) {
    struct layer layer;
    int last = node->shape.rank - 1;
    if (!open_layer(node->inputs[0], &layer) || layer.is_conv || last < 0 ||
        node->shape.dim[last] != layer.node.shape.dim[layer.channel_axis])
        return NULL;
    struct shape rows = node->shape;
    rows.dim[last] = layer.inputs[LAYER_WEIGHT]->shape.dim[0];
    layer.inputs[LAYER_X] = build_reshape(graph, layer.inputs[LAYER_X], &rows);
    if (layer.inputs[LAYER_RESIDUAL])
        layer.inputs[LAYER_RESIDUAL] = build_reshape(graph, layer.inputs[LAYER_RESIDUAL], &node->shape);
    return rebuild(graph, &layer.node, layer.inputs);
}

/* Likewise for a transpose of its rows, as around attention with the tokens outermost. */
static struct node *transpose_first(struct graph *graph, const struct node *node) {
    struct layer layer;
    int last = node->shape.rank - 1, order[MAX_RANK];
    if (!open_layer(node->inputs[0], &layer) || layer.is_conv || layer.channel_axis != last ||
        node->as.view.axis[last] != last)
        return NULL;
    unsigned seen = 0;
    for (int i = 0; i <= last; i++) {
        order[i] = (int)node->as.view.axis[i];
        if (order[i] < 0 || seen >> order[i] & 1 || node->as.view.step[i] != 1 ||
            node->shape.dim[i] != layer.node.shape.dim[order[i]])
            return NULL;
        seen |= 1U << order[i];
    }
    layer.inputs[LAYER_X] = build_transpose(graph, layer.inputs[LAYER_X], order);
    return layer.inputs[LAYER_RESIDUAL] ? NULL : rebuild(graph, &layer.node, layer.inputs);
}

struct node *fuse_into_layer(struct graph *graph, struct node *node) {
    if (node->op == OP_VIEW) return transpose_first(graph, node);
    if (node->op == OP_RESHAPE) return reshape_first(graph, node);
    enum formula formula = node_formula(node);
    for (int side = 0; formula != FORMULA_COUNT && side < MIN(node->input_count, 2); side++) {
        struct layer layer;
        if (node->inputs[side]->stage == STAGE_RUN && open_layer(node->inputs[side], &layer) &&
            shape_equal(&layer.node.shape, &node->shape) &&
            absorb(graph, &layer, formula, side, node->inputs[node->input_count - 1 - side]))
            return rebuild(graph, &layer.node, layer.inputs);
    }
    return NULL;
}
