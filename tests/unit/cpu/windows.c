#include "tests/unit/cpu/rig.h"
#include <math.h>

#define RELU \
    { ACTIVATION_FORMULA, FORMULA_RELU }
#define SILU \
    { ACTIVATION_FORMULA, FORMULA_SILU }

#define LEAKY \
    { ACTIVATION_FORMULA, FORMULA_LEAKY_RELU, 0.125F }

/* The window is the same along each axis, but for `skew` more padding after the last. */
struct sweep {
    int64_t batch, channels, space[MAX_SPACE], size, stride, dilation, padding, skew;
};

static struct window window_of(const struct sweep *sweep) {
    struct window window = {0};
    int axes = 0;
    for (; axes < MAX_SPACE && sweep->space[axes]; axes++) {
        window.size[axes] = sweep->size, window.stride[axes] = sweep->stride, window.dilation[axes] = sweep->dilation;
        window.before[axes] = window.after[axes] = sweep->padding;
    }
    window.after[axes - 1] += sweep->skew;
    return window;
}

static struct node *image_of(struct trial *trial, const struct sweep *sweep) {
    struct shape shape = SHAPE(-1, sweep->channels);
    for (int i = 0; i < MAX_SPACE && sweep->space[i]; i++) shape.dim[shape.rank++] = -2 - i;
    return trial_input(trial, DTYPE_F32, shape);
}

static void run_sweep(trial_builder *build, const struct sweep *sweep, const char *kernel,
                      void (*adjust)(struct tensor[], const void *)) {
    rig_run(&(struct experiment){build,
                                 sweep,
                                 sweep->batch ? kernel : NULL,
                                 {sweep->batch, sweep->space[0], sweep->space[1], sweep->space[2]},
                                 .adjust = adjust,
                                 .in_bf16 = true});
}

static const struct conv {
    struct sweep sweep;
    const char *kernel;
    int64_t filters, groups;
    struct activation activation;
    bool residual, filters_in_request, poisoned;
} convs[] = {
    {{2, 3, {37, 41}, 7, 2, 1, 3}, "conv", 24, 1, RELU},
    {{3, 40, {9, 11}, 1, 1, 1}, "conv", 70, 1, RELU, true},
    {{1, 33, {15, 14}, 1, 2, 1}, "conv", 17, 1},
    {{1, 8, {5, 5}, 1, 1, 1, 1}, "conv", 8, 1},
    {{2, 200, {5, 7}, 1, 1, 1}, "conv", 260, 1, RELU, true},
    {{1, 192, {9, 8}, 1, 2, 1, 1}, "conv", 192, 1, SILU},
    {{2, 3, {32, 48}, 16, 16, 1}, "conv", 50, 1},
    {{1, 96, {13, 14}, 3, 2, 1, 1}, "conv", 65, 1, SILU, true},
    {{2, 6, {12, 13}, 3, 1, 3, 2, 1}, "conv", 10, 1, .poisoned = true},
    {{2, 40, {16, 17}, 3, 1, 12, 12}, "conv", 70, 1, RELU, true},
    {{1, 32, {9, 11}, 3, 2, 24, 24, 3}, "conv", 150, 2, SILU, .poisoned = true},
    {{2, 16, {3, 4, 9}, 3, 1, 4, 4}, "conv", 9, 1},
    {{1, 4, {3, 2}, 2, 1, 1, 4}, "conv", 5, 1},
    {{2, 5, {700}, 5, 3, 2, 4, 3}, "conv", 19, 1, RELU},
    {{1, 4, {6, 7, 8}, 3, 2, 1, 1, 1}, "conv", 9, 1, RELU, true},
    {{2, 48, {8, 9}, 3, 1, 1, 1}, "conv", 132, 2, RELU, true},
    {{1, 36, {7, 7}, 1, 1, 1}, "conv", 60, 3},
    {{2, 5, {40, 15}, 5, 1, 1, 2}, "conv", 70, 1, SILU, true},
    {{1, 3, {30, 420}, 3, 2, 2, 5, 1}, "conv", 130, 1, RELU, .poisoned = true},
    {{1, 6, {4, 14, 15}, 3, 1, 1, 1}, "conv", 20, 1, RELU, true},
    {{1, 130, {2, 20}, 1, 1, 1, 2}, "conv", 5, 1},
    /* Which kernel takes narrow groups depends on the processor and on oneDNN's version. */
    {{2, 32, {10, 9}, 3, 1, 1, 1}, NULL, 32, 8, RELU, true},
    {{1, 24, {11, 12}, 3, 2, 1, 1}, NULL, 24, 3, SILU},
    {{1, 7, {9, 9}, 3, 1, 1, 1}, NULL, 14, 7},
    {{3, 64, {20, 17}, 3, 1, 1, 1}, NULL, 64, 4, RELU, true},
    {{1, 64, {20, 17}, 3, 1, 1, 1}, NULL, 64, 4, {ACTIVATION_CLIP, 0, 0, 1}, .poisoned = true},
    {{1, 32, {1, 1}, 3, 2, 1, 1}, NULL, 32, 2},
    {{1, 32, {3, 2}, 3, 1, 4, 4}, NULL, 32, 2},
    {{1, 32, {2, 1}, 9, 1, 1, 4}, NULL, 32, 2, RELU},
    {{2, 32, {6, 2}, 7, 2, 1, 3}, NULL, 32, 2},
    {{2, 32, {300}, 16, 1, 1, 7, 1}, NULL, 64, 2, SILU},
    {{1, 32, {5, 6, 7}, 3, 1, 1, 1}, NULL, 32, 2, RELU},
    {{2, 6, {9, 8}, 3, 1, 1, 1}, "conv", 8, 2, .filters_in_request = true},
    {{0, 6, {9, 8}, 3, 1, 1, 1}, "conv", 8, 1},
    {{2, 37, {19, 23}, 3, 1, 1, 1}, "narrow", 3, 1, SILU, true},
    {{1, 64, {9, 14}, 1, 1, 1}, "narrow", 4, 1, RELU, .poisoned = true},
    {{2, 32, {700}, 7, 2, 3, 30, 1}, "narrow", 1, 1},
    {{1, 8, {5, 6, 7}, 3, 1, 1, 1}, "narrow", 2, 1, RELU, true},
    {{1, 16, {1, 1}, 3, 1, 1, 1}, "winograd", 16, 1},
    {{1, 64, {14, 14}, 3, 1, 1, 1}, "winograd", 64, 1, RELU, true},
    {{3, 19, {29, 31}, 3, 1, 1, 1}, "winograd", 37, 1, SILU, true},
    {{2, 70, {23, 26}, 3, 1, 1, 0, 1}, "winograd", 17, 1},
    {{1, 16, {4, 5}, 3, 1, 1, 7}, "winograd", 20, 1},
    {{1, 264, {5, 7}, 3, 1, 1, 1}, "winograd", 270, 1, RELU, true},
    {{2, 17, {13, 12}, 3, 1, 1, 1}, "winograd", 3900, 1},
    {{2, 19, {5, 13, 14}, 3, 1, 1, 1}, "winograd", 21, 1, RELU, true},
    {{1, 16, {4, 3, 6}, 3, 1, 1, 0}, "winograd", 16, 1},
    {{1, 150, {1, 4, 5}, 3, 1, 1, 4}, "winograd", 150, 1},
    {{2, 12, {9, 10}, 7, 2, 1, 3}, "depthwise", 24, 12, SILU, true},
    {{1, 5, {4, 5, 6}, 3, 1, 1, 1}, "depthwise", 15, 5},
    {{2, 51, {29, 31}, 3, 1, 1, 1}, "winograd", 240, 3, RELU, true},
    {{1, 40, {6, 7}, 3, 1, 1, 1}, "winograd", 128, 2, LEAKY},
    {{1, 520, {5, 7}, 3, 1, 1, 1}, "winograd", 288, 2},
    {{2, 40, {9, 11}, 1, 1, 1}, "conv", 70, 1, LEAKY, true, .poisoned = true},
    {{1, 20, {11, 17}, 3, 1, 1, 1}, "depthwise", 20, 20, LEAKY},
    {{2, 37, {19, 23}, 3, 1, 1, 1}, "depthwise", 37, 37, {ACTIVATION_CLIP, 0, 0, 0.5F}, true},
    {{1, 96, {30, 31}, 3, 2, 1, 1}, "depthwise", 96, 96, RELU},
    {{1, 144, {7, 7}, 3, 1, 1, 1}, "depthwise", 144, 144, RELU, .poisoned = true},
    {{2, 24, {9, 10}, 3, 2, 1, 0, 1}, "depthwise", 24, 24, SILU, true},
    {{1, 16, {2, 1}, 3, 1, 1, 3}, "depthwise", 16, 16},
    {{1, 20, {11, 17}, 7, 1, 1, 3}, "depthwise", 20, 20, SILU},
    {{1, 33, {11, 17}, 7, 2, 1, 3}, "depthwise", 33, 33},
    {{2, 9, {6, 15}, 5, 1, 1, 2}, "depthwise", 9, 9, RELU, true},
    {{1, 40, {3, 30}, 5, 2, 1, 25}, "depthwise", 40, 40},
    {{2, 17, {500}, 3, 1, 1, 1}, "depthwise", 17, 17, RELU, true},
    {{3, 3, {900}, 4, 1, 3, 2, 5}, "depthwise", 3, 3},
    {{1, 70, {5, 6, 9}, 3, 1, 2, 2}, "depthwise", 70, 70, RELU, true},
};

static void build_convolution(struct trial *trial, const void *context) {
    const struct conv *conv = context;
    struct node *x = image_of(trial, &conv->sweep);
    struct shape shape = {x->shape.rank, {conv->filters, conv->sweep.channels / conv->groups}};
    for (int axis = 2; axis < shape.rank; axis++) shape.dim[axis] = conv->sweep.size;
    double spread = 3 / sqrt((double)shape_span(&shape, 1, shape.rank));
    struct node *inputs[4] = {x, conv->filters_in_request ? trial_input(trial, DTYPE_F32, shape)
                                                          : trial_weight(trial, shape, 0, spread)};
    union attributes as = {.conv = {window_of(&conv->sweep), conv->groups}};
    /* The plain convolution has the right shape for a residual. */
    if (conv->residual)
        inputs[LAYER_RESIDUAL] =
            build_unary(trial->graph, FORMULA_ABSOLUTE, graph_add(trial->graph, OP_CONV, inputs, 4, &as));
    inputs[LAYER_BIAS] = trial_weight(trial, SHAPE(conv->filters), 0, 1);
    as.conv.activation = conv->activation;
    trial_output(trial, graph_add(trial->graph, OP_CONV, inputs, 4, &as));
}

START_TEST(convolution_matches_the_reference) {
    run_sweep(build_convolution, &convs[_i].sweep, convs[_i].kernel, convs[_i].poisoned ? rig_poison_first : NULL);
}
END_TEST

static const struct pooled {
    struct sweep sweep;
    enum pooling pooling;
    bool round_up, poisoned;
} pools[] = {
    {{2, 64, {28, 29}, 3, 2, 1, 1}, POOL_MAX},
    {{1, 19, {10, 21}, 3, 2, 1, 1}, POOL_MAX, true, true},
    {{1, 5, {50}, 4, 3, 2, 1, 1}, POOL_MAX, true},
    {{2, 33, {9, 14}, 3, 2, 1, 1}, POOL_MEAN, true, true},
    {{2, 33, {10, 14}, 3, 2, 1, 1}, POOL_MEAN_WITH_PADDING, true},
    {{1, 8, {5, 6, 7}, 2, 1, 1, 1}, POOL_MEAN_WITH_PADDING},
    {{3, 100, {7, 7}, 7, 1, 1}, POOL_MEAN},
    {{2, 1, {20, 150}, 9, 1, 1, 4}, POOL_MAX, false, true},
    {{1, 3, {90}, 5, 1, 2, 2}, POOL_MEAN},
    {{1, 20, {9, 10, 11}, 5, 1, 2, 3, 1}, POOL_MAX, true},
};

static void build_pooling(struct trial *trial, const void *context) {
    const struct pooled *pool = context;
    struct window window = window_of(&pool->sweep);
    trial_output(trial,
                 build_pool(trial->graph, image_of(trial, &pool->sweep), pool->pooling, &window, pool->round_up));
}

START_TEST(pooling_matches_the_reference) {
    run_sweep(build_pooling, &pools[_i].sweep, "pool", pools[_i].poisoned ? rig_poison_first : NULL);
}
END_TEST

TEST_CASE(windows) {
    tcase_add_loop_test(tests, convolution_matches_the_reference, 0, COUNT(convs));
    tcase_add_loop_test(tests, pooling_matches_the_reference, 0, COUNT(pools));
}
