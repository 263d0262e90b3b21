#include "tests/unit/cpu/rig.h"
#include <math.h>

enum { STEPS = 7 };

struct variant {
    enum cell cell;
    bool elaborate; /* reversed and clipped, with every optional input */
    int64_t hidden;
};

static void build(struct trial *trial, const void *context) {
    const struct variant *variant = context;
    const int64_t n = variant->hidden, gates = cell_gates(variant->cell) * n;
    const bool lstm = variant->cell == CELL_LSTM;
    struct node *inputs[5] = {trial_input(trial, DTYPE_F32, SHAPE(STEPS, -1, gates))};
    inputs[RECURRENCE_WEIGHT] = trial_weight(trial, SHAPE(n, gates), 0, 1 / sqrt((double)n));
    inputs[RECURRENCE_INITIAL] = trial_input(trial, DTYPE_F32, SHAPE(-1, lstm ? 2 * n : n));
    if (variant->elaborate && variant->cell != CELL_PLAIN)
        inputs[RECURRENCE_EXTRA] = trial_weight(trial, SHAPE(lstm ? 3 * n : n), 0, 1);
    if (variant->elaborate) inputs[RECURRENCE_LENGTHS] = trial_input(trial, DTYPE_I64, SHAPE(-1));
    union attributes as = {.recurrence = {variant->cell,
                                          variant->elaborate,
                                          {FORMULA_SIGMOID, FORMULA_HYPERBOLIC_TANGENT, FORMULA_HYPERBOLIC_TANGENT},
                                          variant->elaborate ? 0.75 : INFINITY}};
    trial_output(trial, graph_add(trial->graph, OP_RECURRENCE, inputs, 5, &as));
}

START_TEST(recurrence_matches_the_reference) {
    rig_run(&(struct experiment){build, &(struct variant){_i / 2, _i % 2, 70}, "recurrence", {1}, STEPS + 1});
    rig_run(&(struct experiment){build, &(struct variant){_i / 2, _i % 2, 19}, "recurrence", {53}, STEPS + 1});
    rig_run(&(struct experiment){build, &(struct variant){_i / 2, _i % 2, 270}, "recurrence", {2}, STEPS + 1});
}
END_TEST

TEST_CASE(recurrence) { tcase_add_loop_test(tests, recurrence_matches_the_reference, 0, 2 * (CELL_LSTM + 1)); }
