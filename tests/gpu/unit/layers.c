/* Products, convolutions and attention of random shapes against the CPU: on the library's guess, and again once tuned,
 * by when the tuner has held every other method to that guess. $ROUNDS says how many of each. */
#include "engine/cuda/gpu.h"
#include "tests/unit/support/suite.h"
#include "tests/unit/support/trial.h"
#include <math.h>
#include <stdlib.h>

#define ONE_OF(trial, ...) ((int64_t[]){__VA_ARGS__})[trial_below(trial, COUNT(((int64_t[]){__VA_ARGS__})))]

static struct node *finish_layer(struct trial *trial, struct node *y) {
    const struct activation activations[] = {{ACTIVATION_NONE},
                                             {ACTIVATION_FORMULA, FORMULA_RELU},
                                             {ACTIVATION_FORMULA, FORMULA_GELU},
                                             {ACTIVATION_FORMULA, FORMULA_LEAKY_RELU, 0.125F},
                                             {ACTIVATION_CLIP, 0, -0.5F, 1}};
    ck_assert_msg(y, "%s", trial->graph->error.message);
    if (trial_below(trial, 2)) y = build_binary(trial->graph, FORMULA_ADD, y, trial_input(trial, DTYPE_F32, y->shape));
    return build_activation(trial->graph, y, activations[trial_below(trial, COUNT(activations))]);
}

static void build_linear(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    int64_t rows = ONE_OF(trial, 1, 7, 64, 130, 300), depth = ONE_OF(trial, 1, 13, 64, 200, 1032);
    int64_t columns = ONE_OF(trial, 1, 10, 40, 136, 264), skipped = ONE_OF(trial, 0, 0, 3, 8);
    if (rows * columns < 32) rows = 33; /* the relative error of a few sums says little */
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(rows, skipped + depth));
    struct node *y = build_matmul(graph, build_slice(graph, x, 1, skipped, 1, depth),
                                  trial_weight(trial, SHAPE(depth, columns), 0, 3 / sqrt((double)depth)));
    if (trial_below(trial, 4)) y = build_binary(graph, FORMULA_ADD, y, trial_weight(trial, SHAPE(columns), 0, 1));
    trial_output(trial, finish_layer(trial, y));
}

/* Packed, transposed, broadcast, reversed, or with its batch axes apart. */
static struct node *matrices(struct trial *trial, int64_t rows, int64_t columns) {
    struct graph *graph = trial->graph;
    switch (trial_below(trial, 5)) {
    case 0: return trial_input(trial, DTYPE_F32, SHAPE(2, 3, rows, columns));
    case 1:
        return build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(2, 3, columns, rows)), (int[]){0, 1, 3, 2});
    case 2: return trial_input(trial, DTYPE_F32, SHAPE(1, 1, rows, columns));
    case 3: return build_slice(graph, trial_input(trial, DTYPE_F32, SHAPE(2, 3, rows, columns)), 2, rows - 1, -1, rows);
    default:
        return build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(2, rows, 3, columns)), (int[]){0, 2, 1, 3});
    }
}

static void build_product(struct trial *trial, const void *context) {
    (void)context;
    int64_t rows = ONE_OF(trial, 1, 5, 72), depth = ONE_OF(trial, 1, 9, 64), columns = ONE_OF(trial, 1, 3, 40);
    struct node *a = matrices(trial, rows, depth), *b = matrices(trial, depth, columns);
    trial_output(trial, build_matmul(trial->graph, a, b));
}

static void build_convolution(struct trial *trial, const void *context) {
    (void)context;
    int axes = (int)ONE_OF(trial, 1, 2, 2, 2, 2, 3);
    int64_t groups = ONE_OF(trial, 1, 1, 1, 1, 2), depth = ONE_OF(trial, 3, 3, 8, 20, 72, 128);
    int64_t filters = groups * ONE_OF(trial, 5, 8, 40, 136);
    struct shape x = {2 + axes, {ONE_OF(trial, 1, 3), groups * depth}}, weight = {2 + axes, {filters, depth}};
    struct window window = {0};
    bool pointwise = !trial_below(trial, 5), lopsided = !trial_below(trial, 3);
    for (int i = 0; i < axes; i++) {
        window.size[i] = weight.dim[2 + i] = pointwise   ? 1
                                             : axes == 3 ? ONE_OF(trial, 1, 2)
                                                         : ONE_OF(trial, 1, 2, 3, 3, 5);
        window.stride[i] = pointwise ? 1 : ONE_OF(trial, 1, 1, 2, 3);
        window.dilation[i] = ONE_OF(trial, 1, 1, 1, 1, 2);
        window.before[i] = pointwise ? 0 : trial_below(trial, 3);
        window.after[i] = lopsided ? trial_below(trial, 2) : window.before[i];
        x.dim[2 + i] = window.size[i] * window.dilation[i] + trial_below(trial, axes == 3 ? 3 : 11);
    }
    struct node *input = trial_input(trial, DTYPE_F32, x);
    struct node *w = trial_below(trial, 8)
                         ? trial_weight(trial, weight, 0, 3 / sqrt((double)shape_span(&weight, 1, 2 + axes)))
                         : trial_input(trial, DTYPE_F32, weight);
    struct node *bias = trial_below(trial, 4) ? trial_weight(trial, SHAPE(filters), 0, 1) : NULL;
    trial_output(trial, finish_layer(trial, build_conv(trial->graph, input, w, bias, &window, groups)));
}

/* Heads side by side in one tensor, as a merged projection leaves them. */
static void build_attention(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    int64_t batch = ONE_OF(trial, 1, 2), tokens = ONE_OF(trial, 17, 64, 133), depth = ONE_OF(trial, 32, 64);
    struct node *all = trial_input(trial, DTYPE_F32, SHAPE(batch, tokens, 6, depth)), *parts[4] = {0};
    for (int i = 0; i < 3; i++)
        parts[i] = build_transpose(graph, build_slice(graph, all, 2, 2 * i, 1, 2), (int[]){0, 2, 1, 3});
    trial_output(trial,
                 graph_add(graph, OP_ATTENTION, parts, COUNT(parts), &(union attributes){.attention = {.scale = 1}}));
}

static const struct {
    trial_builder *build;
    int share; /* of ten rounds */
} layers[] = {{build_linear, 5}, {build_product, 3}, {build_convolution, 10}, {build_attention, 1}};

static void check_layers(enum precision precision, double tolerance) {
    struct error err = {0};
    struct device *device;
    ck_assert_ok(device_open("cuda:0", 0, &device, &err));
    ck_assert_uint_eq(device->barred, 0);
    long rounds = getenv("ROUNDS") ? strtol(getenv("ROUNDS"), NULL, 10) : 40;
    for (size_t i = 0; i < COUNT(layers); i++)
        for (int round = 0; round < CEIL_DIV(rounds * layers[i].share, 10); round++) {
            struct trial trial;
            struct report report;
            trial_compile(&trial, layers[i].build, NULL, 1000U * precision + (unsigned)round, device, precision);
            struct tensor *inputs = trial_inputs(&trial, NULL, 1);
            ck_assert_ptr_null(strstr(trial_kernels(&trial, inputs), "reference"));
            trial_compare(&trial, inputs, tolerance);
            ck_assert_ok(report_make(REPORT_DEVICE, trial_lane(&trial), trial_weights(&trial), inputs, NULL, NULL,
                                     &report, &err));
            ck_assert_double_gt(report.device_seconds, 0);
            report_free(&report);
            trial_compare(&trial, inputs, tolerance);
            trial_finish(&trial);
        }
    ck_assert_int_eq(gpu_of(device)->disagreements, 0);
    device_close(device);
}

#define LAYERS_IN(name, precision, tolerance)                                  \
    START_TEST(layers_agree_in_##name) { check_layers(precision, tolerance); } \
    END_TEST                                                                   \
    TEST_CASE(layers_##name) { tcase_add_test(tests, layers_agree_in_##name); }
LAYERS_IN(fp32, PRECISION_FP32, 2e-5)
LAYERS_IN(tf32, PRECISION_TF32, 3e-3)
LAYERS_IN(fp16, PRECISION_FP16, 3e-3)
LAYERS_IN(bf16, PRECISION_BF16, 2e-2)

static void many_products(struct trial *trial, const void *context) {
    (void)context;
    struct node *a = trial_input(trial, DTYPE_F32, SHAPE(-1, 2, 3)),
                *b = trial_input(trial, DTYPE_F32, SHAPE(-1, 3, 1));
    trial_output(trial, build_matmul(trial->graph, a, b));
}

/* A grid has at most 65,535 blocks along z. cuBLASLt's manual promises to divide such a batch itself. */
START_TEST(a_batch_may_be_longer_than_a_grid) {
    struct error err = {0};
    struct device *device;
    struct trial trial;
    ck_assert_ok(device_open("cuda:0", 0, &device, &err));
    trial_compile(&trial, many_products, NULL, 1, device, PRECISION_FP32);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){70000}, 1), 2e-5);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

TEST_CASE(long_batch) { tcase_add_test(tests, a_batch_may_be_longer_than_a_grid); }
