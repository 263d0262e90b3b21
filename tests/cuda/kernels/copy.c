#include "tests/cuda/kernels/cases.h"

/* From type choice[0] to choice[1]: as it is, with channels last, and backwards with gaps. */
static void rearranges(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, (enum dtype)choice[0], SHAPE(-1, -2, 5, -3));
    struct node *views[] = {build_transpose(graph, x, (int[]){0, 2, 3, 1}), build_slice(graph, x, 2, 4, -2, 3),
                            build_concat(graph, (struct node *[]){x, trimmed(trial, x, 3, 1)}, 2, 3)};
    for (size_t i = 0; i < COUNT(views); i++) trial_output(trial, build_cast(graph, views[i], (enum dtype)choice[1]));
}

static void repeats(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, ((const struct setting *)context)->dtype, SHAPE(-1, 1, 3, 1));
    trial_output(trial, build_expand(trial->graph, x, &SHAPE(1, 2, 3, 16)));
}

/* A channels-last image, enlarged straight into its place among the channels of another. */
static void upsamples(struct trial *trial, const void *context) {
    const enum dtype dtype = ((const struct setting *)context)->dtype;
    struct graph *graph = trial->graph;
    struct node *small =
        build_transpose(graph, trial_input(trial, dtype, SHAPE(2, 3, 1, 5, 1, 8)), (int[]){0, 5, 1, 2, 3, 4});
    struct node *parts[] = {
        build_transpose(graph, trial_input(trial, dtype, SHAPE(2, 6, 10, 3)), (int[]){0, 3, 1, 2}),
        build_reshape(graph, build_expand(graph, small, &SHAPE(2, 8, 3, 2, 5, 2)), &SHAPE(2, 8, 6, 10))};
    trial_output(trial, build_concat(graph, parts, 2, 1));
}

static void all_axes(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, ((const struct setting *)context)->dtype, SHAPE(2, 3, 2, 3, 2, 9, 2, 10));
    trial_output(trial, build_transpose(trial->graph, x, (int[]){7, 6, 1, 4, 3, 2, 0, 5}));
}

#define PAIR(from, to)                                                                      \
    {                                                                                       \
        rearranges, 0, {DTYPE_##from, DTYPE_##to}, {{2, 3, 8}, {1, 35, 7}}, { 4, 96, 1000 } \
    }
static const struct kernel_case copies[] = {
    PAIR(F32, F32),
    PAIR(F16, F16),
    PAIR(BOOL, BOOL),
    PAIR(I64, I64),
    PAIR(F32, F16),
    PAIR(F16, F32),
    PAIR(F32, BF16),
    PAIR(BF16, F32),
    PAIR(F16, BF16),
    PAIR(BF16, F16),
    PAIR(F32, F64),
    PAIR(F64, F32),
    PAIR(F16, F64),
    PAIR(F64, F16),
    PAIR(BF16, F64),
    PAIR(F64, BF16),
    {repeats, FP16, {0}, {{3}}},
    {upsamples, FP16},
    {all_axes, FP32},
};
KERNEL_CASES(copies, "copy", "cooperative")
