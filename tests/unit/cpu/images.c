/* What lies between convolutions: concatenations and splits of channels, upsampling, and group norms. */
#include "tests/unit/cpu/rig.h"

static struct window square(int64_t size) {
    return (struct window){{size / 2, size / 2}, {size / 2, size / 2}, {size, size}, {1, 1}, {1, 1}};
}

static struct node *convolve(struct trial *trial, struct node *x, int64_t filters, int64_t groups, int64_t size) {
    const struct shape shape = SHAPE(filters, x->shape.dim[1] / groups, size, size);
    const struct window window = square(size);
    return build_conv(trial->graph, x, trial_weight(trial, shape, 0, 0.3), trial_weight(trial, SHAPE(filters), 0, 1),
                      &window, groups);
}

static struct node *first_layer(struct trial *trial, int64_t filters) {
    return convolve(trial, trial_input(trial, DTYPE_F32, SHAPE(-1, 3, -2, -3)), filters, 1, 1);
}

static struct node *any_layer(struct trial *trial, struct node *x) {
    struct graph *graph = trial->graph;
    const int64_t channels = x->shape.dim[1], filters = 1 + trial_below(trial, 40);
    const struct window window = square(3);
    switch (trial_below(trial, 12)) {
    case 0: return convolve(trial, x, filters, 1, 1);
    case 1: return build_unary(graph, FORMULA_SILU, convolve(trial, x, filters, 1, 3));
    case 2: return convolve(trial, x, filters, 1, 5);
    case 3: return build_unary(graph, FORMULA_SILU, convolve(trial, x, channels, channels, 3));
    case 4: return convolve(trial, x, channels, channels, 9);
    case 5: return build_unary(graph, FORMULA_RELU, convolve(trial, x, 2, 1, 3));
    case 6: return build_pool(graph, x, trial_below(trial, 2) ? POOL_MAX : POOL_MEAN, &window, false);
    case 7: return build_binary(graph, FORMULA_ADD, x, convolve(trial, x, channels, 1, 1));
    case 8: return build_slice(graph, x, 1, channels / 2, 1, channels - channels / 2);
    case 9:
    case 10: return channels % 2 ? convolve(trial, x, 16, 1, 1) : convolve(trial, x, 16, 2, 3);
    default: return build_unary(graph, FORMULA_HYPERBOLIC_TANGENT, x);
    }
}

/* Each new image is a layer on an earlier one, or joins a few. Any may be an output too. */
static void build_web(struct trial *trial, const void *context) {
    enum { IMAGES = 14, MOST_CHANNELS = 150 };
    trial->random += (uint64_t) * (const int *)context << 32;
    struct node *images[IMAGES] = {first_layer(trial, 20)}, *parts[3];
    for (int count = 1; count < IMAGES; count++) {
        const int joined = 2 + (int)trial_below(trial, 2);
        int64_t channels = 0;
        for (int i = 0; i < joined; i++) {
            parts[i] = images[i == joined - 1 ? count - 1 : trial_below(trial, count)];
            channels += parts[i]->shape.dim[1];
        }
        images[count] = count % 3 == 0 && channels < MOST_CHANNELS
                            ? build_concat(trial->graph, parts, joined, 1)
                            : any_layer(trial, parts[trial_below(trial, joined)]);
        if (count >= IMAGES - 3 || trial_below(trial, 4) == 0) trial_output(trial, images[count]);
    }
}

START_TEST(layers_read_and_write_slices_of_channels) {
    static const int64_t sizes[][3] = {{1, 1, 1}, {2, 5, 17}, {3, 1, 1}, {1, 14, 1}, {1, 13, 12}};
    const int64_t *size = sizes[_i % COUNT(sizes)];
    rig_run(&(struct experiment){build_web, &_i, NULL, {size[0], size[1], size[2]}, .tolerance = 1e-5});
}
END_TEST

static void build_dense_block(struct trial *trial, const void *context) {
    (void)context;
    struct node *parts[4] = {first_layer(trial, 16)};
    for (int i = 1; i < 4; i++) parts[i] = convolve(trial, build_concat(trial->graph, parts, i, 1), 16, 1, 3);
    trial_output(trial, convolve(trial, build_concat(trial->graph, parts, 4, 1), 8, 1, 1));
}

static void build_split_block(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    struct node *x = first_layer(trial, 32),
                *parts[3] = {build_slice(graph, x, 1, 0, 1, 16), build_slice(graph, x, 1, 16, 1, 16)};
    parts[2] = build_binary(graph, FORMULA_ADD, parts[1],
                            build_unary(graph, FORMULA_SILU, convolve(trial, parts[1], 16, 1, 3)));
    trial_output(trial, convolve(trial, build_concat(graph, parts, 3, 1), 8, 1, 1));
}

static void build_upsampling(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    struct node *large = convolve(trial, trial_input(trial, DTYPE_F32, SHAPE(-1, 3, 6, 10)), 9, 1, 1);
    struct node *small = convolve(trial, trial_input(trial, DTYPE_F32, SHAPE(-1, 3, 3, 5)), 7, 1, 1);
    const int64_t batch = small->shape.dim[0];
    small =
        build_expand(graph, build_reshape(graph, small, &SHAPE(batch, 7, 3, 1, 5, 1)), &SHAPE(batch, 7, 3, 2, 5, 2));
    small = build_reshape(graph, small, &SHAPE(batch, 7, 6, 10));
    trial_output(trial, convolve(trial, build_concat(graph, (struct node *[]){small, large}, 2, 1), 8, 1, 1));
}

/* As PyTorch exports it: a norm of each group with factors of its own, and then those of the channels. */
static void build_group_norm(struct trial *trial, const void *context) {
    const int64_t groups = *(const int64_t *)context;
    struct graph *graph = trial->graph;
    struct node *x = first_layer(trial, 24), *y;
    const int64_t size = dim_multiply(graph->dims, 24 / groups, dim_span(graph->dims, &x->shape, 2, 4));
    y = build_norm(graph, build_reshape(graph, x, &SHAPE(x->shape.dim[0], groups, size)), NULL, NULL, 2, 1e-3, true);
    for (int i = 0; i < 2; i++) {
        const struct shape shape = i ? SHAPE(24, 1, 1) : SHAPE(groups, 1);
        y = build_binary(graph, FORMULA_MULTIPLY, y, trial_weight(trial, shape, 1, 0.5));
        y = build_reshape(graph, build_binary(graph, FORMULA_ADD, y, trial_weight(trial, shape, 0, 1)), &x->shape);
    }
    trial_output(trial, convolve(trial, build_unary(graph, FORMULA_RELU, y), 8, 1, 1));
}

START_TEST(group_norms_match_the_reference) {
    static const int64_t groups[] = {1, 4, 24};
    rig_run(&(struct experiment){build_group_norm, &groups[_i], "reduce", {3, 5, 7}});
    rig_run(&(struct experiment){build_group_norm, &groups[_i], "reduce", {1, 90, 70}});
    rig_run(&(struct experiment){build_group_norm, &groups[_i], NULL, {0, 5, 7}});
}
END_TEST

/* The copies at either end are between row-major and channels-last. */
static const struct {
    trial_builder *build;
    const char *kernels;
} blocks[] = {
    {build_dense_block, "copy conv winograd winograd winograd conv copy"},
    {build_split_block, "copy conv winograd map conv copy"},
    {build_upsampling, "copy conv copy copy conv conv copy"},
};

START_TEST(parts_are_made_in_their_concatenation) {
    struct device *device = rig_open(rig_isa(0), 2);
    struct trial trial;
    trial_compile(&trial, blocks[_i].build, NULL, 1, device, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){2, 9, 11}, 2);
    ck_assert_str_eq(trial_kernels(&trial, inputs), blocks[_i].kernels);
    trial_compare(&trial, inputs, 2e-6);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

TEST_CASE(images) {
    tcase_add_loop_test(tests, layers_read_and_write_slices_of_channels, 0, 40);
    tcase_add_loop_test(tests, group_norms_match_the_reference, 0, 3);
    tcase_add_loop_test(tests, parts_are_made_in_their_concatenation, 0, COUNT(blocks));
}
