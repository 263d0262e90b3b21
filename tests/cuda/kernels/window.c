#include "tests/cuda/kernels/cases.h"
#include <math.h>

enum { CHANNELS, AXES, SIZE, STRIDE, DILATION, BEFORE, KIND, OPTION };

/* Axes differ a little in padding and stride, so that mixing them up shows. */
static struct window window_of(const int64_t choice[]) {
    struct window window = {0};
    for (int i = 0; i < choice[AXES]; i++) {
        window.size[i] = choice[SIZE], window.dilation[i] = choice[DILATION];
        window.stride[i] = i == 0 && choice[AXES] == 3 ? 1 : choice[STRIDE];
        window.before[i] = choice[BEFORE], window.after[i] = i == 1 ? 0 : choice[BEFORE];
    }
    return window;
}

static struct node *image(struct trial *trial, enum dtype dtype, const int64_t choice[]) {
    struct shape shape = SHAPE(-1, choice[CHANNELS], -2, -3, 4);
    shape.rank = 2 + (int)choice[AXES];
    return trial_input(trial, dtype, shape);
}

/* KIND is a formula, or 0 for ReLU6; OPTION adds a residual and drops the bias. */
static void depthwise(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct graph *graph = trial->graph;
    struct window window = window_of(choice);
    struct shape taps = SHAPE(choice[CHANNELS], 1, choice[SIZE], choice[SIZE], choice[SIZE]);
    taps.rank = 2 + (int)choice[AXES];
    struct node *x = image(trial, DTYPE_F32, choice), *weight = trial_weight(trial, taps, 0, 3);
    struct node *bias = choice[OPTION] ? NULL : trial_weight(trial, SHAPE(choice[CHANNELS]), 1, 1);
    struct node *y = build_conv(graph, x, weight, bias, &window, choice[CHANNELS]);
    if (choice[OPTION]) y = build_binary(graph, FORMULA_ADD, y, x);
    struct activation activation = {choice[KIND] ? ACTIVATION_FORMULA : ACTIVATION_CLIP, (int32_t)choice[KIND],
                                    choice[KIND] == FORMULA_LEAKY_RELU ? 0.125F : 0, choice[KIND] ? 0 : 6};
    trial_output(trial, build_activation(graph, y, activation));
}

static const struct kernel_case depthwises[] = {
    {depthwise, FP16, {16, 2, 3, 1, 1, 1}, {{2, 7, 7}, {1, 1, 2}}, {8, 112, 112}},
    {depthwise, BF16, {24, 2, 3, 2, 1, 1}, {{1, 9, 14}}, {8, 57, 56}},
    {depthwise, FP32, {6, 2, 7, 1, 2, 6, FORMULA_SILU}, {{1, 5, 13}}, {4, 28, 28}},
    {depthwise, FP16, {8, 2, 3, 1, 1, 1, FORMULA_LEAKY_RELU}, {{1, 5, 6}}},
    {depthwise, FP32, {5, 1, 5, 1, 1, 2, FORMULA_RELU, true}, {{3, 11}}, {4, 1000}},
    {depthwise, FP16, {8, 3, 2, 2, 1, 1, FORMULA_HARD_SWISH}, {{2, 3, 5}}},
};
KERNEL_CASES(depthwises, "depthwise", "")

/* KIND is the pooling, and OPTION rounds up. */
static void pool(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    const int64_t *choice = setting->choice;
    struct window window = window_of(choice);
    trial_output(trial, build_pool(trial->graph, image(trial, setting->dtype, choice), (enum pooling)choice[KIND],
                                   &window, choice[OPTION]));
}

/* Padding that counted as 0 would win. */
static void negative(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)choice;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        set_element(&inputs[0], i, i == 40 ? NAN : trial_real(trial) - 2);
}

static const struct kernel_case pools[] = {
    {pool, FP16, {16, 2, 3, 2, 1, 1, POOL_MAX}, {{2, 9, 8}}, {8, 112, 112}, negative},
    {pool, FP32, {6, 2, 3, 2, 1, 1, POOL_MEAN_WITH_PADDING, true}, {{1, 8, 9}}, {4, 35, 35}},
    {pool, BF16, {3, 3, 2, 2, 2, 1, POOL_MEAN, true}, {{2, 4, 6}}},
    {pool, FP32, {8, 1, 11, 3, 1, 2, POOL_MEAN}, {{2, 30}}},
};
KERNEL_CASES(pools, "pool", "")
