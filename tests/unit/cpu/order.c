/* Sorts and running sums. */
#include "tests/unit/cpu/rig.h"
#include <math.h>

enum values { RANDOM, TIED, RISING, MOSTLY_NAN };

static const struct ranking {
    int64_t rows, length, count;
    enum values values;
} rankings[] = {
    {1, 1, 1},           {300, 7, 2, TIED},   {3, 5000, 1, TIED},       {3, 5000, 16},
    {2, 5000, 17, TIED}, {2, 3001, 100},      {2, 3001, 100, RISING},   {5, 700, 700, TIED},
    {4, 40, 33},         {2, 999, 5, RISING}, {2, 999, 30, MOSTLY_NAN}, {2, 999, 9, MOSTLY_NAN},
};

static void build_sorts(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, -2));
    for (int descending = 0; descending < 2; descending++)
        trial_output(trial,
                     graph_add(trial->graph, OP_SORT, &x, 1,
                               &(union attributes){.sort = {((const struct ranking *)context)->count, descending}}));
}

static void arrange(struct tensor inputs[], const void *context) {
    const enum values values = ((const struct ranking *)context)->values;
    float *x = inputs[0].data;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        x[i] = values == TIED                         ? truncf(x[i] * 3)
               : values == RISING                     ? (float)i
               : values == MOSTLY_NAN && i % 50 != 49 ? NAN
                                                      : x[i];
    if (values == TIED) rig_poison(&inputs[0]);
}

START_TEST(sorts_are_exact) {
    const struct ranking *ranking = &rankings[_i];
    rig_run(&(struct experiment){build_sorts, ranking, "sort", {ranking->rows, ranking->length}, 0, arrange, 1e-30});
}
END_TEST

static void build_scans(struct trial *trial, const void *context) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_I32, DTYPE_I64};
    const int variant = *(const int *)context;
    for (size_t i = 0; i < COUNT(dtypes); i++)
        trial_output(trial, build_scan(trial->graph, trial_input(trial, dtypes[i], SHAPE(-1, -2, -3)), variant / 4,
                                       variant & 1, variant & 2));
}

START_TEST(running_sums_match_the_reference) {
    rig_run(&(struct experiment){build_scans, &_i, "scan", {3, 17, 601}, INT32_MAX});
    rig_run(&(struct experiment){build_scans, &_i, "scan", {1, 2, 1}, 9});
}
END_TEST

TEST_CASE(order) {
    tcase_add_loop_test(tests, sorts_are_exact, 0, COUNT(rankings));
    tcase_add_loop_test(tests, running_sums_match_the_reference, 0, 12);
}
