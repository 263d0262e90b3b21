/* Norms, softmaxes, reductions and copies. */
#include "tests/unit/cpu/rig.h"
#include <math.h>

static void poison(struct tensor inputs[], const void *context) {
    (void)context;
    if (shape_elements(&inputs[0].shape) > 1000) rig_poison(&inputs[0]);
}

static const int64_t row_sizes[][2] = {{1, 1}, {3, 7}, {301, 10}, {40, 33}, {130, 384}, {9, 20011}};

struct variant {
    int64_t length;
    bool first, second;
};

static void build_normalization(struct trial *trial, const void *context) {
    const struct variant *variant = context;
    struct node *inputs[4] = {build_slice(trial->graph, trial_input(trial, DTYPE_F32, SHAPE(-1, variant->length + 2)),
                                          1, 1, 1, variant->length)};
    if (variant->second) {
        inputs[NORM_SCALE] = trial_weight(trial, SHAPE(variant->length), 1, 0.5);
        inputs[NORM_SHIFT] = trial_weight(trial, SHAPE(variant->length), 0, 1);
        inputs[NORM_RESIDUAL] = trial_input(trial, DTYPE_F32, SHAPE(-1, variant->length));
    }
    trial_output(trial,
                 graph_add(trial->graph, OP_NORM, inputs, 4, &(union attributes){.norm = {variant->first, 1e-5}}));
}

static void build_softmaxes(struct trial *trial, const void *context) {
    const struct variant *variant = context;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, variant->length));
    if (variant->second)
        x = build_binary(trial->graph, FORMULA_MULTIPLY, x, build_scalar(trial->graph, DTYPE_F32, 128));
    trial_output(trial, build_softmax(trial->graph, x, -1, variant->first));
}

START_TEST(rows_match_the_reference) {
    const int64_t *size = row_sizes[_i / 4];
    struct variant variant = {size[1], _i & 1, _i & 2};
    rig_run(&(struct experiment){build_normalization, &variant, "norm", {size[0]}, .adjust = poison});
    rig_run(
        &(struct experiment){build_softmaxes, &variant, size[1] > 1 ? "softmax" : NULL, {size[0]}, .adjust = poison});
}
END_TEST

static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

struct reduced {
    enum reduction reduction;
    unsigned axes;
    const int *order;
};

static void build_reduction(struct trial *trial, const void *context) {
    const struct reduced *reduced = context;
    struct node *x = build_transpose(trial->graph, trial_input(trial, DTYPE_F32, SHAPE(-1, -2, -3)), reduced->order);
    /* Away from zero, so that sums do not cancel. */
    x = build_binary(trial->graph, FORMULA_ADD, x, build_scalar(trial->graph, DTYPE_F32, 0.5));
    trial_output(trial, build_reduce(trial->graph, reduced->reduction, x, reduced->axes, true));
}

START_TEST(reductions_match_the_reference) {
    static const enum reduction reductions[] = {REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN};
    for (int i = 0; i < (int)COUNT(reductions); i++) {
        struct reduced reduced = {reductions[i], (unsigned)_i, orders[(_i + i) % 6]};
        rig_run(
            &(struct experiment){build_reduction, &reduced, "reduce", {7, 19, 301}, .adjust = _i % 2 ? poison : NULL});
        rig_run(&(struct experiment){build_reduction, &reduced, "reduce", {31, 2, 3}});
        rig_run(&(struct experiment){build_reduction, &reduced, NULL, {2, 0, 3}});
    }
}
END_TEST

static void build_integer_reductions(struct trial *trial, const void *context) {
    static const enum dtype dtypes[] = {DTYPE_I64, DTYPE_I32, DTYPE_I8};
    static const enum reduction reductions[] = {REDUCE_SUM, REDUCE_MAX, REDUCE_MIN};
    const struct reduced *reduced = context;
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        struct node *x =
            build_transpose(trial->graph, trial_input(trial, dtypes[i], SHAPE(-1, -2, -3)), reduced->order);
        for (size_t r = 0; r < COUNT(reductions); r++)
            trial_output(trial, build_reduce(trial->graph, reductions[r], x, reduced->axes, true));
    }
}

START_TEST(integer_reductions_are_exact) {
    static const int64_t sizes[][3] = {{7, 5, 601}, {31, 2, 3}, {2, 0, 3}};
    struct reduced reduced = {.axes = (unsigned)_i, orders[_i % 6]};
    for (size_t i = 0; i < COUNT(sizes); i++)
        rig_run(&(struct experiment){build_integer_reductions,
                                     &reduced,
                                     sizes[i][1] ? "reduce" : NULL,
                                     {sizes[i][0], sizes[i][1], sizes[i][2]},
                                     INT32_MAX,
                                     .tolerance = 1e-30});
}
END_TEST

static void build_wide_reductions(struct trial *trial, const void *context) {
    static const enum reduction reductions[] = {REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN};
    const struct reduced *reduced = context;
    struct node *x = build_cast(trial->graph, trial_input(trial, DTYPE_F32, SHAPE(-1, -2, -3)), DTYPE_F64);
    x = build_unary(trial->graph, FORMULA_EXPONENTIAL, build_transpose(trial->graph, x, reduced->order));
    for (size_t i = 0; i < COUNT(reductions); i++)
        trial_output(trial, build_reduce(trial->graph, reductions[i], x, reduced->axes, true));
}

START_TEST(fp64_reductions_keep_their_precision) {
    struct reduced reduced = {.axes = (unsigned)_i, orders[_i % 6]};
    rig_run(&(struct experiment){
        build_wide_reductions, &reduced, "reduce", {7, 5, 601}, .adjust = _i % 2 ? poison : NULL, .tolerance = 1e-13});
    rig_run(&(struct experiment){build_wide_reductions, &reduced, "reduce", {31, 2, 3}, .tolerance = 1e-13});
    rig_run(&(struct experiment){build_wide_reductions, &reduced, NULL, {2, 0, 3}, .tolerance = 1e-13});
}
END_TEST

START_TEST(products_match_the_reference) {
    struct reduced reduced = {REDUCE_PRODUCT, 1U << _i % 3, orders[_i]};
    rig_run(&(struct experiment){build_reduction, &reduced, "reduce", {7, 19, 31}, .adjust = _i % 2 ? poison : NULL});
    rig_run(&(struct experiment){build_reduction, &reduced, NULL, {2, 0, 3}});
}
END_TEST

/* Few distinct values, so that there are ties. */
static void make_ties(struct tensor inputs[], const void *context) {
    float *data = inputs[0].data;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++) data[i] = floorf(data[i] * 8);
    poison(inputs, context);
}

START_TEST(positions_of_extremes_are_exact) {
    for (int i = 0; i < 6; i++) {
        struct reduced reduced = {_i, 1U << i % 3, orders[i]};
        rig_run(&(struct experiment){
            build_reduction, &reduced, "reduce", {7, 19, 601}, .adjust = make_ties, .tolerance = 1e-30});
        rig_run(&(struct experiment){
            build_reduction, &reduced, "reduce", {3, 170, 53}, .adjust = make_ties, .tolerance = 1e-30});
    }
}
END_TEST

static void build_permutation(struct trial *trial, const void *context) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_I64, DTYPE_U8};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        struct node *x = trial_input(trial, dtypes[i], SHAPE(-1, -2, -3));
        trial_output(trial, build_transpose(trial->graph, x, context));
        trial_output(trial, build_slice(trial->graph, x, 2, dim_subtract(trial->graph->dims, x->shape.dim[2], 1), -1,
                                        x->shape.dim[2]));
        trial_output(trial, build_concat(trial->graph, (struct node *[]){x, x}, 2, ((const int *)context)[0]));
    }
}

START_TEST(copies_are_exact) {
    static const int64_t sizes[][3] = {{2, 3, 5},  {3, 131, 77}, {1, 3, 9000}, {1, 9000, 3},
                                       {2, 37, 4}, {4, 2, 37},   {3, 17, 2}};
    for (size_t i = 0; i < COUNT(sizes); i++)
        rig_run(&(struct experiment){
            build_permutation, orders[_i], "copy", {sizes[i][0], sizes[i][1], sizes[i][2]}, 200, .tolerance = 1e-30});
}
END_TEST

TEST_CASE(rows) {
    tcase_add_loop_test(tests, rows_match_the_reference, 0, 4 * COUNT(row_sizes));
    tcase_add_loop_test(tests, reductions_match_the_reference, 1, 8);
    tcase_add_loop_test(tests, integer_reductions_are_exact, 1, 8);
    tcase_add_loop_test(tests, fp64_reductions_keep_their_precision, 1, 8);
    tcase_add_loop_test(tests, products_match_the_reference, 0, COUNT(orders));
    tcase_add_loop_test(tests, positions_of_extremes_are_exact, REDUCE_FIRST_MAX, REDUCE_LAST_MIN + 1);
    tcase_add_loop_test(tests, copies_are_exact, 0, COUNT(orders));
}
