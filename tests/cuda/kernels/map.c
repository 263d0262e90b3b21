#include "engine/ops/map.h"
#include "tests/cuda/kernels/cases.h"
#include <math.h>

/* Operands that repeat along either axis, a weight, a condition, and one that is transposed or off its alignment. */
static void broadcasts(struct trial *trial, const void *context) {
    const struct setting *setting = context;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, setting->dtype, SHAPE(-1, -2, -3));
    struct node *column = trial_input(trial, setting->dtype, SHAPE(-1, -2, 1));
    struct node *keep = trial_input(trial, DTYPE_BOOL, SHAPE(-1, 1, -3));
    struct node *other =
        setting->choice[0]
            ? build_transpose(graph, trial_input(trial, setting->dtype, SHAPE(-1, -3, -2)), (int[]){0, 2, 1})
            : x;
    struct node *sum = build_binary(graph, FORMULA_ADD, build_binary(graph, FORMULA_MULTIPLY, x, column), other);
    struct node *y =
        build_select(graph, keep, build_unary(graph, FORMULA_GELU, sum), build_scalar(graph, setting->dtype, 0.25));
    trial_output(trial, y);
}

static void off_alignment(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, ((const struct setting *)context)->dtype, SHAPE(-1, 24));
    trial_output(trial, build_binary(trial->graph, FORMULA_SUBTRACT, build_slice(trial->graph, x, 1, 1, 1, 16),
                                     build_slice(trial->graph, x, 1, 23, -1, 16)));
}

/* Every formula that takes the type. To keep the programs few, a third input picks one of several for each element. */
static void formulas(struct trial *trial, const void *context) {
    enum { AT_ONCE = 6 };
    const struct setting *setting = context;
    struct graph *graph = trial->graph;
    enum dtype dtype = (enum dtype)setting->choice[0];
    struct node *a = trial_input(trial, dtype, SHAPE(-1)), *b = trial_input(trial, dtype, SHAPE(-1));
    struct node *which = trial_input(trial, DTYPE_U8, SHAPE(-1)), *picked = NULL;
    int count = 0;
    for (enum formula formula = FORMULA_SELECT + 1; formula < FORMULA_COUNT; formula++) {
        if (!formula_takes(formula, dtype)) continue;
        struct node *y =
            formula_operands(formula) == 1 ? build_unary(graph, formula, a) : build_binary(graph, formula, a, b);
        struct node *turn = build_binary(graph, FORMULA_EQUAL, which, build_scalar(graph, DTYPE_U8, count));
        y = build_cast(graph, y, dtype);
        picked = count ? build_select(graph, turn, y, picked) : y;
        if (++count == AT_ONCE) trial_output(trial, picked), count = 0;
    }
    if (count) trial_output(trial, picked);
}

/* Every pair of some awkward values, for each choice of formula. */
static void awkward_pairs(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)trial;
    static const double reals[] = {0, -0.75, 0.3, 1, 1.5, 2, -2.5, INFINITY, NAN};
    static const double integers[] = {0, -1, 1, 2, -7, 63, 64, 100, -0x1p63};
    const double *values = dtype_is_real((enum dtype)choice[0]) ? reals : integers;
    for (int64_t i = 0; i < inputs[0].shape.dim[0]; i++) {
        set_element(&inputs[0], i, values[i % 9]);
        set_element(&inputs[1], i, values[i / 9 % 9]);
        set_element(&inputs[2], i, (double)(int)(i / 81));
    }
}

/* choice[0] to each of the types after it. */
static void casts(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct node *x = trial_input(trial, (enum dtype)choice[0], SHAPE(-1));
    for (int i = 1; i < 8 && choice[i]; i++) trial_output(trial, build_cast(trial->graph, x, (enum dtype)choice[i]));
}

static void extremes(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    (void)trial, (void)choice;
    static const double values[] = {NAN, INFINITY, -INFINITY, 0x1p63, 0x1p64, -0x1p63, 300.7, -300.7, 65520, -1};
    for (size_t i = 0; i < COUNT(values); i++) set_element(&inputs[0], (int64_t)i, values[i]);
}

static const struct kernel_case maps[] = {
    {broadcasts, FP16, {0}, {{2, 3, 16}, {1, 1, 1}, {3, 37, 11}}, {16, 128, 768}},
    {broadcasts, FP32, {1}, {{2, 8, 12}, {1, 130, 9}}, {4, 197, 197}},
    {off_alignment, BF16, {0}, {{5}}},
    {formulas, 0, {DTYPE_F32}, {{486}, {488}}, .edit = awkward_pairs},
    {formulas, 0, {DTYPE_I8}, {{488}}, .edit = awkward_pairs},
    {casts, 0, {DTYPE_F32, DTYPE_I64, DTYPE_U64, DTYPE_I8, DTYPE_BOOL}, {{12}}, .edit = extremes},
    {casts, 0, {DTYPE_U64, DTYPE_F64, DTYPE_F16}, {{11}}, .edit = extremes},
    {formulas, 0, {DTYPE_F64}, {{486}}, .edit = awkward_pairs},
    {formulas, 0, {DTYPE_I64}, {{488}}, .edit = awkward_pairs},
    {formulas, 0, {DTYPE_U64}, {{486}}, .edit = awkward_pairs},
};
KERNEL_CASES(maps, "map", "")
