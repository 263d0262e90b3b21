/* Quantised layers, spelled as importers spell them, against the interpreter on that FP32 spelling. */
#include "tests/unit/cpu/rig.h"
#include <string.h>

enum spelling { DEQUANTIZED, SCALED_AFTER, DYNAMIC };

static const struct layer {
    struct shape x, weight;
    enum spelling spelling;
    enum dtype x_type, weight_type;
    bool symmetric, transposed, extreme;
    int64_t stride, padding;
    bool depthwise;
} layers[] = {
    {{2, {1, 1}}, {2, {1, 1}}, DEQUANTIZED, DTYPE_U8, DTYPE_I8},
    {{2, {1, 301}}, {2, {301, 130}}, DYNAMIC, DTYPE_U8, DTYPE_I8, true},
    {{3, {3, 41, 67}}, {2, {67, 99}}, DYNAMIC, DTYPE_U8, DTYPE_U8},
    {{2, {11, 38}}, {2, {38, 53}}, DEQUANTIZED, DTYPE_I8, DTYPE_I8, false, true},
    {{2, {4, 9}}, {2, {9, 27}}, SCALED_AFTER, DTYPE_I8, DTYPE_U8, true},
    {{2, {700, 20}}, {2, {20, 40}}, SCALED_AFTER, DTYPE_U8, DTYPE_I8},
    {{2, {9, 4000}}, {2, {4000, 17}}, SCALED_AFTER, DTYPE_U8, DTYPE_I8, true, false, true},
    {{4, {2, 3, 21, 23}}, {4, {24, 3, 7, 7}}, DEQUANTIZED, DTYPE_U8, DTYPE_I8, true, .stride = 2, .padding = 3},
    {{4, {1, 37, 9, 10}}, {4, {70, 37, 3, 3}}, SCALED_AFTER, DTYPE_I8, DTYPE_U8, .stride = 1, .padding = 1},
    {{4, {3, 64, 7, 7}}, {4, {66, 64, 1, 1}}, DYNAMIC, DTYPE_U8, DTYPE_I8, .stride = 1},
    {{3, {2, 1, 90}}, {3, {5, 1, 2}}, DEQUANTIZED, DTYPE_U8, DTYPE_I8, .stride = 3, .padding = 4},
    {{4, {2, 37, 9, 17}}, {4, {37, 1, 3, 3}}, DEQUANTIZED, DTYPE_U8, DTYPE_I8, true, .stride = 1, .padding = 1, true},
    {{4, {1, 16, 20, 19}}, {4, {16, 1, 5, 5}}, DYNAMIC, DTYPE_I8, DTYPE_U8, .stride = 2, .padding = 2, true},
    {{3, {2, 5, 500}}, {3, {5, 1, 7}}, SCALED_AFTER, DTYPE_U8, DTYPE_I8, true, false, true, 1, 3, true},
};

/* All of the type's range, or just its end. */
static struct node *bytes(struct trial *trial, struct shape shape, enum dtype dtype, bool extreme) {
    double center = extreme ? -128.5 : dtype == DTYPE_U8 ? 128 : 0;
    return build_cast(trial->graph, trial_weight(trial, shape, center, extreme ? 0.25 : 127.9), dtype);
}

static struct node *centered(struct graph *graph, struct node *integers, struct node *zero) {
    struct node *real = build_cast(graph, integers, DTYPE_F32);
    return zero ? build_binary(graph, FORMULA_SUBTRACT, real, build_cast(graph, zero, DTYPE_F32)) : real;
}

static void build(struct trial *trial, const void *context) {
    const struct layer *layer = context;
    struct graph *graph = trial->graph;
    const bool is_conv = layer->weight.rank > 2, dynamic = layer->spelling == DYNAMIC;
    const int64_t filters = layer->weight.dim[is_conv ? 0 : 1];
    struct shape stored = layer->transposed ? SHAPE(filters, layer->weight.dim[0]) : layer->weight;
    struct shape by_filter = {is_conv || layer->transposed ? stored.rank : 1, {filters, 1, 1, 1}};
    struct shape by_channel = {is_conv ? stored.rank - 1 : 1, {filters, 1, 1}}, scalar = {0};
    struct node *x = trial_input(trial, layer->x_type, layer->x);
    x = centered(graph, x,
                 dynamic          ? trial_input(trial, layer->x_type, scalar)
                 : layer->extreme ? NULL
                                  : bytes(trial, scalar, layer->x_type, false));
    struct node *weight = bytes(trial, stored, layer->weight_type, layer->extreme);
    weight = centered(graph, weight, layer->symmetric ? NULL : bytes(trial, by_filter, layer->weight_type, false));
    struct node *x_scale = dynamic ? trial_input(trial, DTYPE_F32, scalar) : trial_weight(trial, scalar, 0.02, 0.01);
    struct node *scales = trial_weight(trial, by_filter, 0.002, 0.001);
    if (layer->spelling == DEQUANTIZED) {
        x = build_binary(graph, FORMULA_MULTIPLY, x, x_scale);
        weight = build_binary(graph, FORMULA_MULTIPLY, weight, scales);
    }
    if (layer->transposed) weight = build_transpose(graph, weight, (int[]){1, 0});
    struct window window = {0};
    for (int i = 0; i < stored.rank - 2; i++) {
        window.size[i] = stored.dim[2 + i], window.stride[i] = layer->stride, window.dilation[i] = 1;
        window.before[i] = window.after[i] = layer->padding;
    }
    struct node *y = is_conv ? build_conv(graph, x, weight, NULL, &window, layer->depthwise ? filters : 1)
                             : build_matmul(graph, x, weight);
    if (dynamic) y = build_cast(graph, build_cast(graph, y, DTYPE_I32), DTYPE_F32);
    if (layer->spelling != DEQUANTIZED)
        y = build_binary(graph, FORMULA_MULTIPLY, y,
                         build_binary(graph, FORMULA_MULTIPLY, x_scale, build_reshape(graph, scales, &by_channel)));
    y = build_binary(graph, FORMULA_ADD, y, trial_weight(trial, by_channel, 0, 1));
    y = build_binary(graph, FORMULA_ADD, y, trial_input(trial, DTYPE_F32, y->shape));
    trial_output(trial, layer->extreme ? y : build_unary(graph, dynamic ? FORMULA_GELU : FORMULA_RELU, y));
}

/* 255 times -128, twice, is past what an instruction that saturates at 16 bits can hold. */
static void saturate(struct tensor inputs[], const void *context) {
    (void)context;
    memset(inputs[0].data, 255, tensor_bytes(&inputs[0]));
}

START_TEST(integer_layers_match_their_spelling) {
    rig_run(&(struct experiment){build,
                                 &layers[_i],
                                 layers[_i].depthwise ? "depthwise" : "integer",
                                 {_i},
                                 256,
                                 layers[_i].extreme ? saturate : NULL});
}
END_TEST

START_TEST(scale_bias_residual_and_activation_are_fused) {
    struct device *device = rig_open(rig_isa(0), 1);
    struct trial trial;
    trial_compile(&trial, build, &layers[2], 1, device, PRECISION_FP32);
    ck_assert_str_eq(trial_kernels(&trial, trial_inputs(&trial, NULL, 256)), "map map integer");
    trial_finish(&trial);
    device_close(device);
}
END_TEST

/* In and out of bytes, beyond their range too. */
static void build_round_trips(struct trial *trial, const void *context) {
    const enum dtype dtype = *(const enum dtype *)context;
    struct graph *graph = trial->graph;
    struct node *x = build_slice(graph, trial_input(trial, dtype, SHAPE(-1, 50)), 1, 0, 1, 37);
    x = build_binary(graph, FORMULA_MULTIPLY, centered(graph, x, trial_input(trial, dtype, SHAPE(-1, 1))),
                     trial_input(trial, DTYPE_F32, SHAPE(37)));
    x = build_cast(graph, build_cast(graph, build_binary(graph, FORMULA_ADD, x, x), dtype), DTYPE_F32);
    trial_output(trial, build_cast(graph, build_unary(graph, FORMULA_NEGATE, x), dtype));
}

START_TEST(bytes_held_as_floats_are_exact) {
    rig_run(&(struct experiment){
        build_round_trips, &(enum dtype){_i ? DTYPE_I8 : DTYPE_U8}, "map", {45}, 256, .tolerance = 1e-30});
}
END_TEST

static struct node *quantize(struct graph *graph, struct node *x, struct node *scale, struct node *zero,
                             enum dtype dtype) {
    const double lowest = dtype == DTYPE_I8 ? INT8_MIN : 0;
    x = build_unary(graph, FORMULA_ROUND_TO_EVEN, scale ? build_binary(graph, FORMULA_QUOTIENT, x, scale) : x);
    if (zero) x = build_binary(graph, FORMULA_ADD, x, zero);
    x = build_binary(graph, FORMULA_MAXIMUM, x, build_scalar(graph, DTYPE_F32, lowest));
    return build_cast(
        graph, build_binary(graph, FORMULA_MINIMUM, x, build_scalar(graph, DTYPE_F32, lowest + UINT8_MAX)), dtype);
}

/* Signed or not; with no zero point and scale, with single ones, or with one for each column; and back again or not. */
static void build_quantizing(struct trial *trial, const void *context) {
    const int variant = *(const int *)context, kind = variant / 2 % 3;
    const struct shape shape = kind == 1 ? (struct shape){0} : SHAPE(37);
    const enum dtype dtype = variant & 1 ? DTYPE_I8 : DTYPE_U8;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 37)),
                *scale = kind ? trial_weight(trial, shape, 2, 0) : NULL;
    struct node *zero = kind ? trial_weight(trial, shape, 0, 20) : NULL, *y = quantize(graph, x, scale, zero, dtype);
    trial_output(trial, y);
    if (variant < 6) return;
    struct node *back = build_binary(graph, FORMULA_MULTIPLY, centered(graph, y, zero),
                                     scale ? scale : build_scalar(graph, DTYPE_F32, 3));
    trial_output(trial, quantize(graph, back, scale, NULL, dtype));
}

/* Every value is a small multiple of a power of two, so each spelling rounds the same numbers, ties among them. */
static void build_chain(struct trial *trial, const void *context) {
    static const int64_t filters[] = {36, 36, 77};
    const enum dtype dtype = *(const enum dtype *)context;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, dtype, SHAPE(-1, 44, 5, 9)),
                *zero = build_cast(graph, bytes(trial, (struct shape){0}, dtype, false), DTYPE_F32);
    for (int i = 0; i < 3; i++) {
        const int64_t size = i == 1 ? 3 : 1, groups = i == 1 ? filters[i] : 1;
        const struct window window = {.size = {size, size}, .stride = {1, 1}, .dilation = {1, 1}};
        struct node *weight = centered(
            graph, bytes(trial, SHAPE(filters[i], x->shape.dim[1] / groups, size, size), DTYPE_I8, false), NULL);
        x = build_conv(graph, centered(graph, x, zero), weight, NULL, &window, groups);
        x = quantize(graph, build_binary(graph, FORMULA_MULTIPLY, x, build_scalar(graph, DTYPE_F32, 0x1p-8)), NULL,
                     zero, dtype);
    }
    trial_output(trial, x);
}

START_TEST(a_layer_quantizes_its_result_for_the_next) {
    const enum dtype dtype = _i ? DTYPE_I8 : DTYPE_U8;
    rig_run(&(struct experiment){build_chain, &dtype, "integer depthwise integer", {3}, 256, .tolerance = 1e-30});
}
END_TEST

/* Every half, which is where rounding must go to the even side. */
static void count_in_halves(struct tensor inputs[], const void *context) {
    (void)context;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++) ((float *)inputs[0].data)[i] = (float)i / 2 - 300;
    rig_poison(&inputs[0]);
}

START_TEST(quantizing_is_exact) {
    rig_run(&(struct experiment){build_quantizing, &_i, "map", {33}, 0, count_in_halves, 1e-30});
}
END_TEST

/* Each of the three types signed or not; and the second term lying as the first, or repeated down its rows. */
static void build_sum(struct trial *trial, const void *context) {
    const int variant = *(const int *)context;
    struct graph *graph = trial->graph;
    struct node *terms[2], *zero = NULL, *scale = NULL;
    enum dtype dtype = DTYPE_U8;
    for (int i = 0; i < 3; i++) {
        dtype = variant >> i & 1 ? DTYPE_I8 : DTYPE_U8;
        zero = build_cast(graph, bytes(trial, (struct shape){0}, dtype, false), DTYPE_F32);
        scale = trial_weight(trial, (struct shape){0}, 0.02, 0.01);
        if (i == 2) break;
        struct node *term = trial_input(trial, dtype, i && variant & 8 ? SHAPE(-2) : SHAPE(-1, -2));
        terms[i] = build_binary(graph, FORMULA_MULTIPLY, centered(graph, term, zero), scale);
    }
    trial_output(trial, quantize(graph, build_binary(graph, FORMULA_ADD, terms[0], terms[1]), scale, zero, dtype));
}

START_TEST(quantized_sums_are_exact) {
    rig_run(&(struct experiment){build_sum, &_i, "map", {301, 77}, 256, .tolerance = 1e-30});
}
END_TEST

static void build_sliced_depthwise(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    const struct window window = {{1, 1}, {1, 1}, {3, 3}, {1, 1}, {1, 1}};
    struct node *x = build_transpose(graph, trial_input(trial, DTYPE_U8, SHAPE(-1, 6, 17, 50)), (int[]){0, 3, 1, 2}),
                *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] =
            build_conv(graph, centered(graph, build_slice(graph, x, 1, 3 + 25 * i, 1, 21), NULL),
                       centered(graph, bytes(trial, SHAPE(21, 1, 3, 3), DTYPE_I8, false), NULL), NULL, &window, 21);
    trial_output(trial, build_concat(graph, parts, 2, 1));
}

START_TEST(a_depthwise_layer_reads_and_writes_slices_of_channels) {
    rig_run(
        &(struct experiment){build_sliced_depthwise, NULL, "depthwise depthwise copy", {2}, 256, .tolerance = 1e-30});
}
END_TEST

TEST_CASE(integers) {
    tcase_add_test(tests, a_depthwise_layer_reads_and_writes_slices_of_channels);
    tcase_add_loop_test(tests, quantized_sums_are_exact, 0, 16);
    tcase_add_loop_test(tests, quantizing_is_exact, 0, 12);
    tcase_add_loop_test(tests, a_layer_quantizes_its_result_for_the_next, 0, 2);
    tcase_add_loop_test(tests, integer_layers_match_their_spelling, 0, COUNT(layers));
    tcase_add_test(tests, scale_bias_residual_and_activation_are_fused);
    tcase_add_loop_test(tests, bytes_held_as_floats_are_exact, 0, 2);
}
