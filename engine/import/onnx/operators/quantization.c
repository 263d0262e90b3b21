#include "engine/import/onnx/operators/quantization.h"
#include "engine/import/onnx/operators/window.h"
#include <math.h>

struct quantizer quantizer_at(const struct step *step, int index, int axis) {
    return (struct quantizer){step->in[index], step->in[index + 1], axis};
}

/* A scale or a zero point in FP32, ready to broadcast against a tensor of `rank`. */
static struct node *laid_out(struct graph *graph, struct node *parameter, int axis, int rank) {
    if (!parameter) return NULL;
    parameter = build_cast(graph, parameter, DTYPE_F32);
    if (rank_of(parameter) != 1) return parameter;
    if (extent_of(parameter, 0) == 1) return remove_axis(graph, parameter, 0);
    return along_axis(graph, parameter, build_axis(graph, axis, rank), rank);
}

static struct node *centered(struct graph *graph, struct node *x, struct quantizer quantizer) {
    x = build_cast(graph, x, DTYPE_F32);
    return quantizer.zero ? subtract(graph, x, laid_out(graph, quantizer.zero, quantizer.axis, rank_of(x))) : x;
}

static struct node *rescaled(struct graph *graph, struct node *x, struct quantizer quantizer) {
    return quantizer.scale ? multiply(graph, x, laid_out(graph, quantizer.scale, quantizer.axis, rank_of(x))) : x;
}

struct node *dequantize(struct graph *graph, struct node *x, struct quantizer quantizer) {
    return rescaled(graph, centered(graph, x, quantizer), quantizer);
}

struct node *quantize(struct graph *graph, struct node *x, struct quantizer quantizer, enum dtype dtype) {
    if (quantizer.zero) dtype = quantizer.zero->dtype;
    if (dtype_size(dtype) > 2 || dtype_is_real(dtype) || dtype == DTYPE_BOOL)
        return UNSUPPORTED(graph, "quantising to %s is not supported", dtype_name(dtype));
    double levels = ldexp(1, 8 * (int)dtype_size(dtype)),
           lowest = dtype == DTYPE_I8 || dtype == DTYPE_I16 ? -levels / 2 : 0;
    x = divide(graph, build_cast(graph, x, DTYPE_F32), laid_out(graph, quantizer.scale, quantizer.axis, rank_of(x)));
    x = add_optional(graph, build_unary(graph, FORMULA_ROUND_TO_EVEN, x),
                     laid_out(graph, quantizer.zero, quantizer.axis, rank_of(x)));
    return build_cast(graph, clamp(graph, x, scalar_like(graph, x, lowest), scalar_like(graph, x, lowest + levels - 1)),
                      dtype);
}

struct quantizer quantizer_for(struct graph *graph, struct node *x) {
    unsigned all = axes_between(0, rank_of(x));
    struct node *zero = scalar_like(graph, x, 0), *top = scalar_like(graph, x, UINT8_MAX);
    struct node *low = minimum(graph, build_reduce(graph, REDUCE_MIN, x, all, false), zero);
    struct node *high = maximum(graph, build_reduce(graph, REDUCE_MAX, x, all, false), zero);
    struct node *scale = build_select(graph, equal(graph, low, high), scalar_like(graph, x, 1),
                                      divide(graph, subtract(graph, high, low), top));
    struct node *point = clamp(graph, subtract(graph, zero, divide(graph, low, scale)), zero, top);
    return (struct quantizer){scale, build_cast(graph, build_unary(graph, FORMULA_ROUND_TO_EVEN, point), DTYPE_U8)};
}

struct node *quantized_product(struct graph *graph, struct node *a, struct quantizer left, struct node *b,
                               struct quantizer right) {
    struct node *sums = build_matmul(graph, centered(graph, a, left), centered(graph, b, right));
    if (!left.scale || !right.scale) return rescaled(graph, rescaled(graph, sums, left), right);
    return multiply(graph, sums,
                    multiply(graph, laid_out(graph, left.scale, left.axis, rank_of(sums)),
                             laid_out(graph, right.scale, right.axis, rank_of(sums))));
}

static struct quantizer declared_quantizer(const struct step *step) {
    struct graph *graph = step->graph;
    int64_t axis = integer_attribute(step, "axis", 1);
    struct quantizer quantizer = quantizer_at(step, 1, (int)MAX(MIN(axis, MAX_RANK), -MAX_RANK - 1));
    if (!integer_attribute(step, "block_size", 0)) return quantizer;
    int64_t block = count_attribute(step, "block_size", 0);
    int along = build_axis(graph, axis, step->in[0]->shape.rank);
    struct node **parts[] = {&quantizer.scale, &quantizer.zero};
    for (size_t i = 0; i < COUNT(parts) && *parts[i]; i++) {
        if (dim_span(step->dims, &(*parts[i])->shape, 0, rank_of(*parts[i])) == 1) continue;
        struct node *spread = repeat_each(graph, *parts[i], along, block);
        graph_require(graph, extent_of(step->in[0], along), RELATION_AT_MOST, extent_of(spread, along), "the blocks");
        *parts[i] = build_slice(graph, spread, along, 0, 1, extent_of(step->in[0], along));
    }
    return quantizer;
}

static struct node *quantize_linear(struct step *step) {
    return quantize(step->graph, step->in[0], declared_quantizer(step),
                    dtype_attribute(step, "output_dtype", DTYPE_U8));
}

static struct node *dequantize_linear(struct step *step) {
    step->declared = dtype_attribute(step, "output_dtype", step->inputs[1].declared);
    return dequantize(step->graph, step->in[0], declared_quantizer(step));
}

static struct node *dynamic_quantize(struct step *step) {
    struct quantizer quantizer = quantizer_for(step->graph, step->in[0]);
    set_output(step, 1, quantizer.scale);
    set_output(step, 2, quantizer.zero);
    return quantize(step->graph, step->in[0], quantizer, DTYPE_U8);
}

static struct node *integer_matmul(struct step *step) {
    struct quantizer left = {NULL, step->in[2], -2}, right = {NULL, step->in[3], -1};
    return build_cast(step->graph, quantized_product(step->graph, step->in[0], left, step->in[1], right), DTYPE_I32);
}

static struct node *quantized_matmul(struct step *step) {
    struct node *product =
        quantized_product(step->graph, step->in[0], quantizer_at(step, 1, -2), step->in[3], quantizer_at(step, 4, -1));
    return quantize(step->graph, product, quantizer_at(step, 6, -1), DTYPE_U8);
}

static struct node *integer_conv(struct step *step) {
    struct graph *graph = step->graph;
    struct node *inputs[] = {centered(graph, step->in[0], (struct quantizer){NULL, step->in[2], 1}),
                             centered(graph, step->in[1], (struct quantizer){NULL, step->in[3], 0})};
    return build_cast(graph, build_unary(graph, FORMULA_ROUND_TO_EVEN, lower_as(step, "Conv", inputs, 2)), DTYPE_I32);
}

static struct node *quantized_conv(struct step *step) {
    struct graph *graph = step->graph;
    struct node *inputs[] = {centered(graph, step->in[0], quantizer_at(step, 1, 1)),
                             centered(graph, step->in[3], quantizer_at(step, 4, 0)),
                             step->in[8] ? build_cast(graph, step->in[8], DTYPE_F32) : NULL};
    struct quantizer sums = {multiply(graph, step->in[1], step->in[4]), NULL, 1};
    return quantize(graph, rescaled(graph, lower_as(step, "Conv", inputs, 3), sums), quantizer_at(step, 6, 1),
                    DTYPE_U8);
}

const struct onnx_operator onnx_quantization_operators[] = {
    {"ConvInteger", 10, 2, 4, integer_conv, 0, CONV_ATTRIBUTES,
     SUMS_IN_INTEGERS ". A result past 2^24 is rounded as in FP32"},
    {"DequantizeLinear", 10, 2, 3, dequantize_linear, 0, "axis block_size output_dtype", "Integers of 8 to 32 bits"},
    {"DynamicQuantizeLinear", 11, 1, 1, dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, integer_matmul, 0, NULL, SUMS_IN_INTEGERS ". A result past 2^24 is rounded as in FP32"},
    {"QLinearConv", 10, 8, 9, quantized_conv, 0, CONV_ATTRIBUTES, SUMS_IN_INTEGERS},
    {"QLinearMatMul", 10, 8, 8, quantized_matmul, 0, NULL, SUMS_IN_INTEGERS},
    {"QuantizeLinear", 10, 2, 3, quantize_linear, 0, "axis block_size output_dtype precision saturate",
     "Integers of 8 or 16 bits"},
    {0},
};
