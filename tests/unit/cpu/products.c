#include "tests/unit/cpu/rig.h"
#include <math.h>
#include <string.h>

#define FORMULA(name) \
    { ACTIVATION_FORMULA, FORMULA_##name }

static const struct layer {
    int64_t rows, depth, columns;
    bool bias, residual;
    struct activation activation;
    bool transposed, sliced, poisoned;
} layers[] = {
    {1, 1, 1},
    {1, 64, 333, true, false, FORMULA(RELU)},
    {2, 37, 200, true, true, FORMULA(GELU), .transposed = true},
    {3, 5, 7, false, true},
    {7, 19, 24, true, true, {ACTIVATION_CLIP, 0, -0.25F, 0.5F}},
    {16, 384, 130, true, false, FORMULA(GELU_TANH), .transposed = true},
    {23, 1601, 49, true, true, FORMULA(SILU)},
    {11, 800, 127, false, true, FORMULA(RELU), .sliced = true},
    {257, 130, 291, true, true, FORMULA(GELU)},
    {200, 900, 70, true, false, FORMULA(HARD_SWISH), .transposed = true},
    {1031, 16, 40, true, true, FORMULA(SIGMOID)},
    {4099, 9, 1, true, false, FORMULA(HYPERBOLIC_TANGENT)},
    {1, 700, 1100, true, true},
    {29, 33, 35, true, false, FORMULA(RELU), .poisoned = true},
    {29, 33, 35, true, false, {ACTIVATION_CLIP, 0, 0, 6}, .poisoned = true},
    {29, 33, 35, true, false, FORMULA(GELU), .poisoned = true},
    {40, 200, 300, true, true, FORMULA(GELU), .poisoned = true},
    {13, 1601, 256, true, true, FORMULA(RELU), .sliced = true},
    {400, 193, 192, false, false, .transposed = true},
    {0, 8, 8, true},
};

static void build_layer(struct trial *trial, const void *context) {
    const struct layer *layer = context;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, layer->depth + (layer->sliced ? 5 : 0)));
    if (layer->sliced) x = build_slice(graph, x, 1, 3, 1, layer->depth);
    double spread = 3 / sqrt((double)layer->depth);
    struct node *weight =
        layer->transposed
            ? build_transpose(graph, trial_weight(trial, SHAPE(layer->columns, layer->depth), 0, spread), (int[]){1, 0})
            : trial_weight(trial, SHAPE(layer->depth, layer->columns), 0, spread);
    struct node *bias = layer->bias ? trial_weight(trial, SHAPE(layer->columns), 0, 1) : NULL;
    struct node *residual = layer->residual ? trial_input(trial, DTYPE_F32, SHAPE(-1, layer->columns)) : NULL;
    trial_output(trial, graph_add(graph, OP_LINEAR, (struct node *[]){x, weight, bias, residual}, 4,
                                  &(union attributes){.linear = {layer->activation}}));
}

START_TEST(linear_matches_the_reference) {
    const struct layer *layer = &layers[_i];
    rig_run(&(struct experiment){build_layer,
                                 layer,
                                 layer->rows ? "linear" : NULL,
                                 {layer->rows},
                                 .adjust = layer->poisoned ? rig_poison_first : NULL,
                                 .in_bf16 = true});
}
END_TEST

START_TEST(every_size_of_tile_matches_the_reference) {
    for (int64_t columns = 3; columns < 64 + 16; columns += 13) {
        struct layer layer = {_i, 23, columns, true, true};
        rig_run(&(struct experiment){build_layer, &layer, "linear", {layer.rows}, .in_bf16 = true});
    }
}
END_TEST

/* Batching must never change an answer. */
START_TEST(a_row_does_not_depend_on_its_neighbours) {
    enum { ROWS = 17, DEPTH = 1000, COLUMNS = 192 };
    static float a[ROWS * DEPTH], b[DEPTH * COLUMNS], together[ROWS * COLUMNS], alone[COLUMNS];
    struct trial random = {.random = 1};
    for (size_t i = 0; i < COUNT(a); i++) a[i] = (float)trial_real(&random);
    for (size_t i = 0; i < COUNT(b); i++) b[i] = (float)trial_real(&random);
    for (int i = 0; rig_isa(i); i++) {
        struct gemm block = {ROWS, COLUMNS, DEPTH, a, b, .out = together, .a_stride = DEPTH, .out_stride = COLUMNS};
        rig_isa(i)->multiply(&block);
        block.rows = 1, block.out = alone;
        for (int row = 0; row < ROWS; row++, block.a += DEPTH) {
            rig_isa(i)->multiply(&block);
            ck_assert_mem_eq(alone, together + row * COLUMNS, sizeof alone);
        }
    }
}
END_TEST

START_TEST(rounding_to_bf16_is_to_the_nearest_even) {
    static const float values[] = {257, 259, -257.01F, 1, 3.4e38F, INFINITY, -0.0F},
                       rounded[] = {256, 260, -258, 1, INFINITY, INFINITY, -0.0F};
    for (int i = 0; rig_isa(i); i++) {
        if (!rig_isa(i)->has_pairs()) continue;
        uint16_t halves[COUNT(values)];
        float widened[COUNT(values)];
        rig_isa(i)->narrow_matrix(halves, 0, values, 0, 1, COUNT(values));
        dtype_convert(DTYPE_F32, widened, 1, DTYPE_BF16, halves, 1, COUNT(values));
        ck_assert_mem_eq(widened, rounded, sizeof rounded);
    }
}
END_TEST

static const struct matmul {
    int64_t batches, rows, depth, columns;
    bool left_transposed, right_transposed, right_shared;
} matmuls[] = {
    {1, 1, 1, 1},
    {3, 5, 7, 9, true},
    {2, 1, 300, 270, false, true},
    {12, 65, 32, 67, false, true},
    {5, 33, 50, 18, true, true, true},
    {1, 150, 1000, 210, true},
    {2, 500, 20, 3},
    {2, 4, 0, 5},
};

static void build_product(struct trial *trial, const void *context) {
    const struct matmul *matmul = context;
    const int swap[] = {0, 2, 1};
    int64_t batches = matmul->right_shared ? 1 : -1;
    struct node *a = trial_input(trial, DTYPE_F32, matmul->left_transposed ? SHAPE(-1, -3, -2) : SHAPE(-1, -2, -3));
    struct node *b =
        trial_input(trial, DTYPE_F32, matmul->right_transposed ? SHAPE(batches, -4, -3) : SHAPE(batches, -3, -4));
    trial_output(trial, build_matmul(trial->graph, matmul->left_transposed ? build_transpose(trial->graph, a, swap) : a,
                                     matmul->right_transposed ? build_transpose(trial->graph, b, swap) : b));
}

START_TEST(matmul_matches_the_reference) {
    const struct matmul *m = &matmuls[_i];
    rig_run(&(struct experiment){build_product, m, "matmul", {m->batches, m->rows, m->depth, m->columns}});
}
END_TEST

static void build_doubles(struct trial *trial, const void *context) {
    const struct layer *layer = context;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, DTYPE_F64, SHAPE(3, -1, layer->depth));
    struct node *weight = build_cast(graph, trial_weight(trial, SHAPE(layer->depth, layer->columns), 0, 1), DTYPE_F64);
    trial_output(trial, build_matmul(graph, x, weight));
    trial_output(trial, build_matmul(graph, x, trial_input(trial, DTYPE_F64, SHAPE(3, layer->depth, layer->columns))));
}

START_TEST(doubles_keep_their_precision) {
    rig_run(&(struct experiment){build_doubles, &layers[_i], "doubles doubles", {layers[_i].rows}, .tolerance = 1e-14});
}
END_TEST

TEST_CASE(products) {
    tcase_add_loop_test(tests, doubles_keep_their_precision, 0, 8);
    tcase_add_loop_test(tests, linear_matches_the_reference, 0, COUNT(layers));
    tcase_add_loop_test(tests, every_size_of_tile_matches_the_reference, 1, TILE_ROWS + 2);
    tcase_add_test(tests, rounding_to_bf16_is_to_the_nearest_even);
    tcase_add_test(tests, a_row_does_not_depend_on_its_neighbours);
    tcase_add_loop_test(tests, matmul_matches_the_reference, 0, COUNT(matmuls));
}
