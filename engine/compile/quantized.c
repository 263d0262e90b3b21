/* Finds the layers whose operands are 8-bit integers in FP32's clothing, as importers spell them, and takes it off. */
#include "engine/compile/rewrite.h"
#include <string.h>

/* (integers - zero) * scale. The last two may be NULL. */
struct quantized {
    struct node *integers, *zero, *scale;
};

static bool is_byte(enum dtype dtype) { return dtype == DTYPE_U8 || dtype == DTYPE_I8; }
static bool is_rearrangement(const struct node *node) { return node->op == OP_VIEW || node->op == OP_RESHAPE; }

/* Whether it holds values of `dtype`, whatever the snapshot. */
static bool is_cast_from(const struct node *node, enum dtype dtype) {
    while (is_rearrangement(node)) node = node->inputs[0];
    if (node->op != OP_CONSTANT) return node_formula(node) == FORMULA_CAST && node->inputs[0]->dtype == dtype;
    for (int64_t i = 0; i < shape_elements(&node->shape); i++) {
        uint8_t byte;
        dtype_convert(dtype, &byte, 1, DTYPE_F32, (const float *)node->known + i, 1, 1);
        if (dtype_real_at(dtype, &byte, 0) != dtype_real_at(DTYPE_F32, node->known, i)) return false;
    }
    return true;
}

static struct node *peel(struct node **node, enum formula formula) {
    struct node *outer = *node;
    if (node_formula(outer) != formula || !shape_equal(&outer->inputs[0]->shape, &outer->shape)) return NULL;
    *node = outer->inputs[0];
    return outer->inputs[1];
}

static bool match(struct node *node, struct quantized *out) {
    out->scale = peel(&node, FORMULA_MULTIPLY);
    out->zero = peel(&node, FORMULA_SUBTRACT);
    if (node_formula(node) != FORMULA_CAST || !is_byte(node->inputs[0]->dtype)) return false;
    out->integers = node->inputs[0];
    return !out->zero || is_cast_from(out->zero, out->integers->dtype);
}

static bool is_absent_or_single(const struct node *node) {
    return !node || (shape_is_static(&node->shape) && shape_elements(&node->shape) == 1);
}

/* One zero point and one scale serve all of it, so it may have been rearranged since. */
static bool match_input(struct graph *graph, struct node *node, struct quantized *out) {
    if (!is_rearrangement(node))
        return match(node, out) && is_absent_or_single(out->zero) && is_absent_or_single(out->scale);
    if (!match_input(graph, node->inputs[0], out)) return false;
    out->integers = rebuild(graph, node, &out->integers);
    return out->integers != NULL;
}

static bool is_transposed_matrix(const struct node *node) {
    const struct view_attributes *view = &node->as.view;
    const struct shape *source = node->op == OP_VIEW ? &node->inputs[0]->shape : NULL;
    return source && source->rank == 2 && shape_equal(&node->shape, &SHAPE(source->dim[1], source->dim[0])) &&
           view->axis[0] == 1 && view->axis[1] == 0 && view->step[0] == 1 && view->step[1] == 1;
}

/* Leaves the zero point and the scale as vectors, with an element for each filter. */
static bool match_weight(struct graph *graph, struct node *node, int axis, struct quantized *out) {
    bool transposed = is_transposed_matrix(node);
    struct node *source = transposed ? node->inputs[0] : node, **parameters[] = {&out->zero, &out->scale};
    if (node->stage == STAGE_RUN || !match(source, out)) return false;
    for (size_t i = 0; i < COUNT(parameters); i++)
        if (*parameters[i] &&
            !(*parameters[i] = as_channel_vector(graph, *parameters[i], &source->shape, transposed ? 1 - axis : axis)))
            return false;
    if (transposed) out->integers = rebuild(graph, node, &out->integers);
    return out->integers != NULL;
}

/* Moves the integers and their zero point by 128, if that is what it takes to give them this type. */
static void shift_to(struct graph *graph, struct quantized *operand, enum dtype dtype, int64_t zero_count) {
    if (operand->zero) operand->zero = build_reshape(graph, operand->zero, &SHAPE(zero_count));
    if (operand->integers->dtype == dtype) return;
    struct node *shift = build_scalar(graph, DTYPE_F32, dtype == DTYPE_U8 ? 128 : -128);
    operand->integers = build_cast(
        graph, build_binary(graph, FORMULA_ADD, build_cast(graph, operand->integers, DTYPE_F32), shift), dtype);
    operand->zero = operand->zero ? build_binary(graph, FORMULA_ADD, operand->zero, shift)
                                  : build_expand(graph, shift, &SHAPE(zero_count));
}

static bool has_integer_groups(const struct node *conv) {
    const struct shape *filters = &conv->inputs[LAYER_WEIGHT]->shape;
    enum { MOST_TAPS = 256 }; /* whose sum FP32 holds exactly */
    return conv->as.conv.groups == 1 || (filters->dim[0] == conv->as.conv.groups && filters->dim[1] == 1 &&
                                         shape_span(filters, 2, filters->rank) <= MOST_TAPS &&
                                         is_usual_depthwise(&conv->as.conv.window, filters->rank));
}

static struct node *integer_layer(struct graph *graph, struct node *node) {
    const bool is_conv = node->op == OP_CONV;
    const struct shape *shape = &node->inputs[LAYER_WEIGHT]->shape;
    struct quantized x, weight;
    if (node->dtype != DTYPE_F32 || !shape_is_static(shape) || shape_elements(shape) == 0 ||
        (is_conv && !has_integer_groups(node)))
        return NULL;
    int64_t filters = shape->dim[is_conv ? 0 : 1];
    if (shape_elements(shape) / filters > INTEGER_MOST_TERMS ||
        !match_weight(graph, node->inputs[LAYER_WEIGHT], is_conv ? 0 : 1, &weight) ||
        !match_input(graph, node->inputs[LAYER_X], &x))
        return NULL;
    graph->scope = node->name;
    shift_to(graph, &x, DTYPE_U8, 1);
    shift_to(graph, &weight, DTYPE_I8, filters);
    struct node *scale =
        x.scale ? build_expand(graph, build_reshape(graph, x.scale, &SHAPE(1)), &SHAPE(filters)) : NULL;
    if (weight.scale) scale = scale ? build_binary(graph, FORMULA_MULTIPLY, scale, weight.scale) : weight.scale;
    struct node *inputs[] = {
        x.integers,  weight.integers, node->inputs[LAYER_BIAS], node->inputs[LAYER_RESIDUAL], scale,
        weight.zero, x.zero};
    return graph_add(graph, is_conv ? OP_INTEGER_CONV : OP_INTEGER_LINEAR, inputs, COUNT(inputs), &node->as);
}

/* NULL unless it is an integer layer that gives FP32. */
static const struct activation *activation_of(const struct node *node) {
    if (node->dtype != DTYPE_F32) return NULL;
    return node->op == OP_INTEGER_CONV     ? &node->as.conv.activation
           : node->op == OP_INTEGER_LINEAR ? &node->as.linear.activation
                                           : NULL;
}

static bool is_whole_sum(const struct node *node) {
    return activation_of(node) && !node->inputs[LAYER_SCALE] && !node->inputs[LAYER_BIAS] &&
           !node->inputs[LAYER_RESIDUAL] && activation_of(node)->kind == ACTIVATION_NONE;
}

struct node *recognize_integer_layer(struct graph *graph, struct node *node) {
    if (node->op == OP_LINEAR || node->op == OP_CONV) return integer_layer(graph, node);
    /* Rounding a whole sum, or casting it to INT32 and back, would only keep its scale from being fused. */
    enum formula formula = node_formula(node);
    if (formula != FORMULA_ROUND_TO_EVEN && (formula != FORMULA_CAST || node->dtype != DTYPE_F32)) return NULL;
    struct node *sum = node->inputs[0];
    if (formula == FORMULA_CAST && (node_formula(sum) != FORMULA_CAST || sum->dtype != DTYPE_I32)) return NULL;
    if (formula == FORMULA_CAST) sum = sum->inputs[0];
    return is_whole_sum(sum) ? sum : NULL;
}

/* The tensor that `node` applies `formula` to, with that number; or NULL. */
static struct node *undo(struct node *node, enum formula formula, double number, struct pins *pins) {
    double scalar;
    struct node *operand = node ? match_with_scalar(node, formula, pins, &scalar) : NULL;
    return operand && scalar == number ? operand : NULL;
}

static struct node *uncast(struct node *node, enum dtype source) {
    return node && node_formula(node) == FORMULA_CAST && node->inputs[0]->dtype == source ? node->inputs[0] : NULL;
}

/* A layer gives and takes UINT8, so between two in an INT8 model there is a shift down and a shift up. */
static struct node *skip_shifts(struct node *node) {
    struct pins pins = {0};
    struct node *shifted = uncast(uncast(undo(node->inputs[0], FORMULA_ADD, 128, &pins), DTYPE_I8), DTYPE_F32);
    struct node *bytes = node->dtype == DTYPE_U8 ? uncast(undo(shifted, FORMULA_SUBTRACT, 128, &pins), DTYPE_U8) : NULL;
    if (bytes) pin_all(&pins);
    return bytes;
}

struct node *fuse_quantizing(struct graph *graph, struct node *node) {
    if (!is_byte(node->dtype) || !uncast(node, DTYPE_F32)) return NULL;
    const double shift = node->dtype == DTYPE_I8 ? 128 : 0;
    struct pins pins = {0};
    struct node *rounded =
        undo(undo(node->inputs[0], FORMULA_MINIMUM, UINT8_MAX - shift, &pins), FORMULA_MAXIMUM, -shift, &pins);
    if (!rounded) return skip_shifts(node);
    struct node *zero = peel(&rounded, FORMULA_ADD);
    if (node_formula(rounded) != FORMULA_ROUND_TO_EVEN || !is_absent_or_single(zero)) return NULL;
    const struct node *layer = rounded->inputs[0];
    const struct activation *activation = activation_of(layer);
    if (!activation || !used_once(layer) || !used_once(rounded) ||
        (activation->kind == ACTIVATION_FORMULA && activation->formula != FORMULA_RELU))
        return NULL;
    pin_all(&pins);
    struct node *inputs[LAYER_Y_ZERO + 1], *offset = build_scalar(graph, DTYPE_F32, shift);
    memcpy(inputs, layer->inputs, sizeof inputs);
    inputs[LAYER_Y_ZERO] =
        build_reshape(graph, zero ? build_binary(graph, FORMULA_ADD, zero, offset) : offset, &SHAPE(1));
    graph->scope = layer->name;
    struct node *bytes = rebuild(graph, layer, inputs);
    if (node->dtype == DTYPE_U8) return bytes;
    return build_cast(graph, build_binary(graph, FORMULA_SUBTRACT, build_cast(graph, bytes, DTYPE_F32), offset),
                      DTYPE_I8);
}
