#include "tests/cuda/kernels/cases.h"
#include <math.h>

enum { REDUCTION, TYPE /* 0 for the precision's */ };

static struct node *cube(struct trial *trial, const struct setting *setting) {
    return trial_input(trial, setting->choice[TYPE] ? (enum dtype)setting->choice[TYPE] : setting->dtype,
                       SHAPE(-1, -2, -3));
}

/* Over each set of axes that the reduction takes. */
static void reduce(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    enum reduction reduction = (enum reduction)setting->choice[REDUCTION];
    struct node *x = cube(trial, setting);
    for (unsigned axes = 1; axes < 8; axes++)
        if (reduction < REDUCE_FIRST_MAX || (axes & (axes - 1)) == 0)
            trial_output(trial, build_reduce(trial->graph, reduction, x, axes, axes % 2));
}

/* Sums that do not cancel, so that a relative error means something. */
static void near_one(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)choice;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        set_element(&inputs[0], i, 1 + trial_real(trial) / 8);
}

static void ties_and_nans(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)choice;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        set_element(&inputs[0], i,
                    trial_below(trial, 150) == 0 ? NAN
                    : i < 8                      ? -INFINITY
                                                 : (double)trial_below(trial, 7) - 8);
}

static const struct kernel_case reductions[] = {
    {reduce, FP16, {REDUCE_MEAN}, {{2, 49, 16}, {3, 5, 7}}, {16, 49, 2048}, near_one},
    {reduce, FP32, {REDUCE_SUM}, {{1, 3, 700}, {2, 0, 4}}, {3, 50, 333}, near_one},
    {reduce, 0, {REDUCE_PRODUCT, DTYPE_F64}, {{2, 3, 4}}, .edit = near_one},
    {reduce, BF16, {REDUCE_MAX}, {{3, 9, 12}}, {8, 128, 384}, ties_and_nans},
    {reduce, 0, {REDUCE_MIN, DTYPE_I8}, {{3, 4, 8}, {2, 0, 3}}},
    {reduce, 0, {REDUCE_MEAN, DTYPE_I64}, {{3, 6, 5}}},
    {reduce, FP32, {REDUCE_FIRST_MAX}, {{3, 20, 8}, {2, 3, 131}}, {4, 30, 30522}, ties_and_nans},
    {reduce, FP16, {REDUCE_LAST_MIN}, {{3, 20, 8}, {2, 3, 131}}, {4, 300, 100}, ties_and_nans},
};
KERNEL_CASES(reductions, "reduce", "cooperative")

static void scan(struct trial *trial, const void *context) {
    struct node *x = cube(trial, context);
    for (int i = 0; i < 4; i++) trial_output(trial, build_scan(trial->graph, x, (i + 2) % 3, i % 2, i / 2));
}

static const struct kernel_case scans[] = {
    {scan, FP32, {0}, {{2, 3, 70}}, {5, 40, 1000}, near_one},
    {scan, 0, {0, DTYPE_I32}, {{2, 33, 2}}, {64, 2, 512}},
};
KERNEL_CASES(scans, "scan", "")

enum { WANTED = 2, DESCENDING };

/* With none WANTED, all of a row of 37. */
static void sort(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    const int64_t *choice = setting->choice;
    struct node *x = cube(trial, setting);
    if (!choice[WANTED]) x = build_slice(trial->graph, x, 2, 1, 1, 37);
    union attributes as = {.sort = {choice[WANTED] ? choice[WANTED] : 37, choice[DESCENDING]}};
    trial_output(trial, graph_add(trial->graph, OP_SORT, &x, 1, &as));
}

static void both_signs(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)choice;
    static const double awkward[] = {NAN, -0.0, 0, INFINITY, -INFINITY, -NAN};
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++)
        set_element(&inputs[0], i, i % 700 < 6 ? awkward[i % 700] : rint(trial_real(trial) * 300));
}

static const struct kernel_case sorts[] = {
    {sort, FP32, {[WANTED] = 40, true}, {{2, 1, 40}, {1, 1, 4200}}, {3, 2, 50257}, both_signs},
    {sort, FP16, {0}, {{2, 3, 38}}, .edit = both_signs},
    {sort, 0, {0, DTYPE_I16, 1}, {{3, 1, 1}, {1, 2, 100}}, .edit = both_signs},
};
KERNEL_CASES(sorts, "sort", "cooperative")
