/* Crossed products, on the operands that would spoil them. */
#include "engine/cpu/crossed.h"
#include "engine/cpu/panels.h"
#include "tests/unit/cpu/rig.h"
#include <math.h>
#include <stdlib.h>

enum { ROWS = 25, DEPTH = 1010, COLUMNS = 200, LARGE = 1 << 20 };

static float a[ROWS][DEPTH], b[DEPTH][COLUMNS], packed[DEPTH * ROUND_UP(COLUMNS, 16)],
    notes[ROUND_UP(COLUMNS, CROSSED_PANEL) + 1];

static void seed(void) {
    struct trial random = {.random = 1};
    for (int k = 0; k < DEPTH; k++) {
        for (int row = 0; row < ROWS; row++) a[row][k] = (float)trial_real(&random);
        for (int column = 0; column < COLUMNS; column++) b[k][column] = (float)trial_real(&random) / 20;
    }
}

static void pack(const struct isa *isa) {
    struct error err;
    panels_pack(isa, packed, &(struct matrix){&b[0][0], DEPTH, COLUMNS, COLUMNS, 1});
    ck_assert_ok(crossed_write_notes(isa, notes, packed, DEPTH, COLUMNS, &err));
}

static void multiply(const struct isa *isa, int first, int rows, float out[][COLUMNS]) {
    const struct gemm block = {
        rows,           COLUMNS, DEPTH, a[first], packed, .out = out[first], .a_stride = DEPTH, .out_stride = COLUMNS,
        .streams = true};
    void *left = malloc(crossed_left_bytes(rows, DEPTH));
    for (int64_t tile = 0; tile < crossed_tiles(rows); tile++)
        crossed_prepare(isa, left, &block, tile, notes[COUNT(notes) - 1]);
    crossed_multiply(isa, left, &block, notes);
    free(left);
}

enum shape_of_data {
    EVEN,
    SCALED_ROWS,
    POSITIVE,
    ONE_HOT,
    RAW_FEATURES,
    SCALED_COLUMN,
    TWO_BLOCKS,
    FEW_MASKED_FEATURES,
    FEW_DAMPED_FEATURES,
    BF16_WEIGHTS,
    HUGE_WEIGHTS,
    KIND_COUNT
};

static float to_eight_bits(float value) {
    int exponent;
    const float fraction = frexpf(value, &exponent);
    return ldexpf(roundf(fraction * 256), exponent - 8);
}

static void distort(enum shape_of_data kind) {
    for (int k = 0; k < DEPTH; k++) {
        const bool is_one_of_few = (kind == FEW_MASKED_FEATURES || kind == FEW_DAMPED_FEATURES) && k % 80 == 0;
        for (int row = 0; row < ROWS; row++) {
            float *x = &a[row][k];
            if (kind == SCALED_ROWS) *x = row ? ldexpf(*x, (row - ROWS / 2) * 9) : 0;
            if (kind == POSITIVE) *x += 100;
            if (kind == ONE_HOT && row % 3) *x = (float)(k == row);
            if ((kind == RAW_FEATURES || kind == TWO_BLOCKS) && k % 20 == 0) *x *= LARGE;
            if (is_one_of_few) *x *= LARGE;
        }
        for (int column = 0; column < COLUMNS; column++) {
            float *w = &b[k][column];
            if (kind == POSITIVE) *w = fabsf(*w);
            if ((kind == RAW_FEATURES && k % 20 == 0) || (kind == SCALED_COLUMN && column == 70)) *w /= LARGE;
            if (kind == TWO_BLOCKS && k % 20 == 0 && column % 2) *w = 0;
            if (is_one_of_few && column % 2) *w = kind == FEW_MASKED_FEATURES ? 0 : *w / LARGE;
            if (kind == BF16_WEIGHTS) *w = to_eight_bits(*w);
            if (kind == HUGE_WEIGHTS) *w *= 1e30F;
        }
    }
}

/* Each result is held to the size of its own terms, as plain sums are. */
START_TEST(uneven_operands_lose_no_accuracy) {
    static float out[ROWS][COLUMNS];
    static const bool is_crossed[KIND_COUNT] = {[EVEN] = true,    [SCALED_ROWS] = true,   [POSITIVE] = true,
                                                [ONE_HOT] = true, [SCALED_COLUMN] = true, [BF16_WEIGHTS] = true};
    distort(_i);
    for (int i = 0; rig_isa(i); i++) {
        if (!rig_isa(i)->has_spare_adders()) continue;
        pack(rig_isa(i));
        ck_assert_int_eq(!isnan(notes[0]), is_crossed[_i]);
        multiply(rig_isa(i), 0, ROWS, out);
        for (int row = 0; row < ROWS; row++)
            for (int column = 0; column < COLUMNS; column++) {
                double sum = 0, size = 0;
                for (int k = 0; k < DEPTH; k++)
                    sum += (double)a[row][k] * b[k][column], size += fabs((double)a[row][k] * b[k][column]);
                if (!(fabs(out[row][column] - sum) <= 2e-6 * size))
                    ck_abort_msg("[%d, %d] is %.9g, not %.9g", row, column, out[row][column], sum);
            }
    }
}
END_TEST

/* Batching must never change an answer. */
START_TEST(a_row_is_the_same_in_a_tile_of_any_height) {
    static float together[ROWS][COLUMNS], apart[ROWS][COLUMNS];
    a[3][7] = INFINITY, a[4][900] = NAN, a[11][0] = LARGE;
    for (int i = 0; rig_isa(i); i++) {
        if (!rig_isa(i)->has_spare_adders()) continue;
        pack(rig_isa(i));
        multiply(rig_isa(i), 0, ROWS, together);
        ck_assert(isinf(together[3][0]) && isnan(together[4][0]) && isfinite(together[5][0]));
        for (int height = 1; height < ROWS; height++) {
            for (int first = 0; first < ROWS; first += height)
                multiply(rig_isa(i), first, MIN(height, ROWS - first), apart);
            ck_assert_mem_eq(apart, together, sizeof apart);
        }
    }
}
END_TEST

/* A softmax of large and equal scores magnifies any difference. */
START_TEST(equal_columns_give_equal_results) {
    static float out[ROWS][COLUMNS];
    for (int k = 0; k < DEPTH; k++)
        for (int column = COLUMNS - 1; column >= 0; column--) b[k][column] = b[k][0] + copysignf(0.01F, b[k][0]);
    for (int i = 0; rig_isa(i); i++) {
        if (!rig_isa(i)->has_spare_adders()) continue;
        pack(rig_isa(i));
        ck_assert(!isnan(notes[0]));
        multiply(rig_isa(i), 0, ROWS, out);
        for (int row = 0; row < ROWS; row++) ck_assert_mem_eq(out[row], out[row] + 1, sizeof out[row] - sizeof(float));
    }
}
END_TEST

TEST_CASE(crossed) {
    tcase_add_checked_fixture(tests, seed, NULL);
    tcase_add_loop_test(tests, uneven_operands_lose_no_accuracy, 0, KIND_COUNT);
    tcase_add_test(tests, equal_columns_give_equal_results);
    tcase_add_test(tests, a_row_is_the_same_in_a_tile_of_any_height);
}
