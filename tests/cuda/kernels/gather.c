#include "tests/cuda/kernels/cases.h"
#include <string.h>

/* choice[0] rows of choice[1] elements. A table of 4 MB or more is in pages. */
static void embedding(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct node *table = trial_weight(trial, SHAPE(choice[0], choice[1]), 0, 1);
    trial_output(trial, build_gather(trial->graph, table, trial_input(trial, DTYPE_I64, SHAPE(-1, -2)), 0));
}

static void anywhere(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        set_element(&inputs[0], i,
                    (double)(i < 2 ? (i ? choice[0] - 1 : -choice[0]) : trial_below(trial, 2 * choice[0]) - choice[0]));
}

/* Along each axis of a transposed tensor. */
static void along_axes(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, ((const struct setting *)context)->dtype, SHAPE(6, 5, 8));
    struct node *indices = trial_input(trial, DTYPE_I32, SHAPE(-1, 8));
    x = build_transpose(trial->graph, x, (int[]){1, 0, 2});
    for (int axis = 0; axis < 3; axis++) trial_output(trial, build_gather(trial->graph, x, indices, axis));
}

static const struct kernel_case gathers[] = {
    {embedding, 0, {11000, 96}, {{2, 9}}, {64, 128}, anywhere},
    {embedding, 0, {100, 7}, {{3, 5}}, .edit = anywhere},
    {along_axes, FP16, {0}, {{2}}, {300}},
};
KERNEL_CASES(gathers, "gather", "")

/* Two coordinates, after choice[0] shared axes. */
static void coordinates(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    struct node *x = trial_input(trial, setting->dtype, SHAPE(5, 6, 7, 8));
    trial_output(trial, build_gather_nd(trial->graph, x, trial_input(trial, DTYPE_I64, SHAPE(5, 6, -1, 2)),
                                        (int)setting->choice[0]));
}

static const struct kernel_case coordinate_gathers[] = {
    {coordinates, FP32, {0}, {{1}}, {50}},
    {coordinates, FP32, {1}, {{3}}},
    {coordinates, FP32, {2}, {{4}}},
};
KERNEL_CASES(coordinate_gathers, "gather_nd", "")

static const struct {
    int64_t rows, index;
} bad_indices[] = {{100, 100},     {100, -101},       {100, INT64_MIN}, {100, INT64_C(1) << 32},
                   {11000, 11000}, {11000, INT64_MAX}};

START_TEST(a_bad_index_fails_its_own_call_alone) {
    struct trial trial;
    struct setting setting = {(int64_t[]){bad_indices[_i].rows, 96}};
    trial_compile(&trial, embedding, &setting, 1, the_gpu(), PRECISION_FP32);
    struct tensor *good = trial_inputs(&trial, (int64_t[]){1, 4}, 100),
                  *bad = trial_inputs(&trial, (int64_t[]){1, 4}, 100);
    ((int64_t *)bad->data)[2] = bad_indices[_i].index;
    struct tensor outputs[2];
    struct call calls[] = {{bad, &outputs[0]}, {good, &outputs[1]}};
    lane_run(trial_lane(&trial), trial_weights(&trial), (struct call *[]){&calls[0], &calls[1]}, 2);
    ck_assert_int_eq(calls[0].error.code, ERR_INVALID);
    ck_assert_msg(strstr(calls[0].error.message, pool_format(&trial.pool, "%ld", bad_indices[_i].index)), "%s",
                  calls[0].error.message);
    ck_assert_int_eq(calls[1].error.code, ERR_NONE);
    tensor_free(&outputs[1]);
    trial_compare(&trial, good, 0);
    ck_assert(!device_lost(the_gpu()));
    trial_finish(&trial);
}
END_TEST

TEST_CASE(bad_indices) { tcase_add_loop_test(tests, a_bad_index_fails_its_own_call_alone, 0, COUNT(bad_indices)); }
