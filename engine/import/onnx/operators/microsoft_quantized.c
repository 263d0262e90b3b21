/* The ops that ONNX Runtime's quantiser adds. */
#include "engine/import/onnx/operators/quantization.h"
#include "engine/import/onnx/operators/recurrent.h"
#include <string.h>

/* The same op of ONNX's own, as com.microsoft repeats some for more types. */
static struct node *standard(struct step *step) {
    return lower_as(step, step->node->op_type, step->in, step->input_count);
}

static struct node *real_input(const struct step *step, int index) {
    if (!REQUIRE(step->graph, step->in[index] && step->in[index + 1], "an input or its scale is missing")) return NULL;
    return dequantize(step->graph, step->in[index], quantizer_at(step, index + 1, 1));
}

/* QLinearX is X between quantizers. The variant is the number of its inputs. */
static struct node *between_quantizers(struct step *step) {
    struct graph *graph = step->graph;
    struct node *inputs[2] = {0};
    bool channels_last = integer_attribute(step, "channels_last", 0);
    int last = step->in[0]->shape.rank - 1;
    for (int i = 0; i < step->variant; i++) inputs[i] = real_input(step, 3 * i);
    if (channels_last) inputs[0] = move_axis(graph, inputs[0], last, 1);
    step->opset = integer_attribute(step, "opset", 13);
    struct node *y = lower_as(step, step->node->op_type + strlen("QLinear"), inputs, step->variant);
    if (channels_last) y = move_axis(graph, y, 1, last);
    return quantize(graph, y, quantizer_at(step, 3 * step->variant, 1), step->in[0]->dtype);
}

static struct node *quantized_concat(struct step *step) {
    int count = (step->input_count - 2) / 3;
    if (!REQUIRE(step->graph, step->input_count == 2 + 3 * count, "each part needs a scale and a zero point"))
        return NULL;
    struct quantizer out = quantizer_at(step, 0, 1);
    for (int i = 0; i < count; i++) step->in[i] = real_input(step, 2 + 3 * i);
    return quantize(step->graph, lower_as(step, "Concat", step->in, count), out, DTYPE_U8);
}

static struct node *quantized_where(struct step *step) {
    struct node *chosen = build_select(step->graph, step->in[0], real_input(step, 1), real_input(step, 4));
    return quantize(step->graph, chosen, quantizer_at(step, 7, 1), DTYPE_U8);
}

static struct node *quantized_gemm(struct step *step) {
    struct graph *graph = step->graph;
    struct node *a = integer_attribute(step, "transA", 0) ? transpose_matrix(graph, step->in[0]) : step->in[0];
    struct node *b = integer_attribute(step, "transB", 0) ? transpose_matrix(graph, step->in[3]) : step->in[3];
    struct node *sums = quantized_product(graph, a, (struct quantizer){NULL, step->in[2], -2}, b,
                                          (struct quantizer){NULL, step->in[5], -1});
    if (step->in[6]) sums = add(graph, sums, build_cast(graph, step->in[6], DTYPE_F32));
    struct node *y = multiply(
        graph, sums, scaled(graph, multiply(graph, step->in[1], step->in[4]), real_attribute(step, "alpha", 1)));
    return step->in[7] ? quantize(graph, y, quantizer_at(step, 7, -1), step->in[0]->dtype) : y;
}

static struct node *dynamic_matmul(struct step *step) {
    struct graph *graph = step->graph;
    struct quantizer left = quantizer_for(graph, step->in[0]);
    struct node *a = quantize(graph, step->in[0], left, DTYPE_U8);
    return add_optional(graph, quantized_product(graph, a, left, step->in[1], quantizer_at(step, 2, -1)), step->in[4]);
}

static struct node *matmul_to_real(struct step *step) {
    struct quantizer left = {step->in[2], step->in[4], -2}, right = {step->in[3], step->in[5], -1};
    return add_optional(step->graph, quantized_product(step->graph, step->in[0], left, step->in[1], right),
                        step->in[6]);
}

/* The first `count` fields of each of `rows`, from bytes that hold them low bits first. */
static struct node *unpacked(struct graph *graph, struct node *bytes, int64_t rows, int64_t count, int bits) {
    int64_t per_byte = 8 / bits;
    bytes = build_reshape(graph, bytes, &SHAPE(rows, CEIL_DIV(count, per_byte), 1));
    struct node *shifts = build_cast(graph, build_range(graph, 0, bits, per_byte), DTYPE_U8);
    struct node *fields = both(graph, build_binary(graph, FORMULA_SHIFT_RIGHT, bytes, shifts),
                               build_scalar(graph, DTYPE_U8, (1 << bits) - 1));
    return build_cast(graph, build_slice(graph, merge_axes(graph, fields, 1, 3), 1, 0, 1, count), DTYPE_F32);
}

static struct node *matmul_in_blocks(struct step *step) {
    struct graph *graph = step->graph;
    int64_t inner = count_attribute(step, "K", 0), columns = count_attribute(step, "N", 0);
    int64_t block = count_attribute(step, "block_size", 0), blocks = CEIL_DIV(inner, block);
    int bits = (int)count_attribute(step, "bits", 4);
    if ((bits != 2 && bits != 4 && bits != 8) || step->in[4] || integer_attribute(step, "weight_prepacked", 0))
        return UNSUPPORTED(graph, "MatMulNBits is supported only for 2, 4 or 8 bits, in plain order and with no g_idx");
    struct shape per_block = SHAPE(columns, blocks, 1);
    struct node *zero = step->in[3];
    if (zero && !dtype_is_real(zero->dtype)) zero = unpacked(graph, zero, columns, blocks, bits);
    zero = zero ? build_reshape(graph, zero, &per_block) : build_scalar(graph, DTYPE_F32, 1 << (bits - 1));
    struct node *weight =
        split_axis(graph, unpacked(graph, step->in[1], columns, blocks * block, bits), 1, blocks, block);
    weight = multiply(graph, subtract(graph, weight, zero), build_reshape(graph, step->in[2], &per_block));
    weight = build_slice(graph, merge_axes(graph, weight, 1, 3), 1, 0, 1, inner);
    return add_optional(graph, build_matmul(graph, step->in[0], transpose_matrix(graph, weight)), step->in[5]);
}

/* Its two weights are [directions, inputs, gates], with a scale for each direction or for each of its gates. */
static struct node *quantized_lstm(struct step *step) {
    enum { FIRST_SCALE = 8 };
    struct graph *graph = step->graph;
    for (int i = 0; i < 2; i++) {
        struct node *parts[2];
        for (int j = 0; j < 2; j++) {
            struct node *part = build_cast(graph, step->in[FIRST_SCALE + 2 * i + j], DTYPE_F32);
            parts[j] = insert_axis(graph, rank_of(part) == 1 ? insert_axis(graph, part, 1) : part, 1);
        }
        struct node *levels = subtract(graph, build_cast(graph, step->in[1 + i], DTYPE_F32), parts[1]);
        step->in[1 + i] = transpose_matrix(graph, multiply(graph, levels, parts[0]));
    }
    return lower_recurrent(step);
}

const struct onnx_operator onnx_microsoft_quantized_operators[] = {
    {"DequantizeLinear", 1, 2, 3, standard, 0, "axis", "Integers of 8 to 32 bits"},
    {"DynamicQuantizeLSTM", 1, 3, 12, quantized_lstm, CELL_LSTM, RECURRENT_ATTRIBUTES " input_forget",
     "As LSTM. Only its weights are rounded, and not its inputs or its state"},
    {"DynamicQuantizeMatMul", 1, 3, 5, dynamic_matmul, 0, NULL, SUMS_IN_INTEGERS},
    {"MatMulIntegerToFloat", 1, 4, 7, matmul_to_real, 0, NULL, SUMS_IN_INTEGERS},
    {"MatMulNBits", 1, 3, 6, matmul_in_blocks, 0, "K N accuracy_level bits block_size weight_prepacked",
     SUMS_IN_FP32 ". No `g_idx`"},
    {"QGemm", 1, 6, 9, quantized_gemm, 0, "alpha transA transB", SUMS_IN_INTEGERS},
    {"QLinearAdd", 1, 2, 8, between_quantizers, 2, NULL, SUMS_IN_FP32},
    {"QLinearAveragePool", 1, 2, 5, between_quantizers, 1,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", SUMS_IN_FP32},
    {"QLinearConcat", 1, 5, ANY_NUMBER, quantized_concat, 0, "axis", SUMS_IN_FP32},
    {"QLinearGlobalAveragePool", 1, 2, 5, between_quantizers, 1, "channels_last", SUMS_IN_FP32},
    {"QLinearLeakyRelu", 1, 2, 5, between_quantizers, 1, "alpha", SUMS_IN_FP32},
    {"QLinearMul", 1, 2, 8, between_quantizers, 2, NULL, SUMS_IN_FP32},
    {"QLinearSigmoid", 1, 2, 5, between_quantizers, 1, NULL, SUMS_IN_FP32},
    {"QLinearSoftmax", 1, 2, 5, between_quantizers, 1, "axis opset", SUMS_IN_FP32},
    {"QLinearWhere", 1, 9, 9, quantized_where, 0, NULL, SUMS_IN_FP32},
    {"QuantizeLinear", 1, 2, 3, standard, 0, "axis", "Integers of 8 or 16 bits"},
    {0},
};
