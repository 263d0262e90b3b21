#include "tests/cuda/kernels/cases.h"
#include <math.h>

enum { WIDTH, RMS, BARE, RESIDUAL, SKIPPED };

/* With a residual, a second norm adds the FP32 input to what the first has stored in the job's precision. */
static void norm(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct graph *graph = trial->graph;
    int64_t width = choice[WIDTH];
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, -2, width + choice[SKIPPED]));
    struct node *first = x = trimmed(trial, build_transpose(graph, x, (int[]){1, 0, 2}), 2, choice[SKIPPED]);
    for (int turn = 0; turn <= choice[RESIDUAL]; turn++) {
        struct node *scale = choice[BARE] ? NULL : trial_weight(trial, SHAPE(width), 1, 0.5);
        struct node *shift = choice[BARE] || choice[RMS] ? NULL : trial_weight(trial, SHAPE(width), 0, 0.5);
        if (turn) x = build_binary(graph, FORMULA_ADD, x, first);
        x = build_norm(graph, x, scale, shift, -1, 1e-5, !choice[RMS]);
    }
    trial_output(trial, x);
}

/* A variance taken as the mean square less the squared mean would be lost here. */
static void far_from_zero(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)choice;
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++) set_element(&inputs[0], i, 40 + trial_real(trial));
}

static const struct kernel_case norms[] = {
    {norm, FP16, {768, [RESIDUAL] = 1}, {{1, 1}, {3, 3}}, {8, 128}},
    {norm, BF16, {384, [RMS] = 1}, {{1, 3}, {5, 5}}, {8, 197}},
    {norm, FP32, {768}, {{2, 1}}, {8, 128}, far_from_zero},
    {norm, FP32, {37, [BARE] = 1}, {{3, 7}}},
    {norm, FP16, {768, [SKIPPED] = 1}, {{2, 2}}},
    {norm, FP32, {8200, [RMS] = 1, [BARE] = 1}, {{1, 2}}, {3, 50}},
};
KERNEL_CASES(norms, "norm", "cooperative")

static void softmax(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    struct node *x = trial_input(trial, setting->dtype, SHAPE(-1, setting->choice[WIDTH], -3));
    if (setting->choice[WIDTH] > 0) x = build_transpose(trial->graph, x, (int[]){0, 2, 1});
    trial_output(trial, build_softmax(trial->graph, x, -1, setting->choice[1]));
}

/* Large enough to overflow if the maximum is not taken off, with some masked, and the last row masked all over. */
static void peaked(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    int64_t count = shape_elements(&inputs[0].shape), last = choice[WIDTH] < 0 ? inputs[0].shape.dim[2] : 0;
    for (int64_t i = 0; i < count; i++)
        set_element(&inputs[0], i, i % 7 == 3 || i >= count - last ? -INFINITY : 100 + 12 * trial_real(trial));
}

static const struct kernel_case softmaxes[] = {
    {softmax, FP16, {-2}, {{2, 3, 128}, {1, 2, 1}, {1, 5, 197}, {1, 2, 2500}}, {2, 3, 50257}, peaked},
    {softmax, FP32, {-2, true}, {{2, 20, 10}, {1, 2, 8208}}, {64, 12, 512}, peaked},
    {softmax, BF16, {1000}, {{2, 0, 2}}, {64, 0, 1}, peaked},
};
KERNEL_CASES(softmaxes, "softmax", "cooperative")
