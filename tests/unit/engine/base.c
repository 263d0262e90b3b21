/* Number conversion, strides, the digest table and the arena. */
#include "engine/runtime/arena.h"
#include "tests/unit/engine/fixture.h"
#include <math.h>

START_TEST(every_half_survives_a_round_trip) {
    enum { HALVES = 1 << 16 };
    static uint16_t halves[HALVES], back[HALVES], one_by_one[HALVES];
    static float wide[HALVES];
    enum dtype dtype = _i ? DTYPE_BF16 : DTYPE_F16;
    for (int i = 0; i < HALVES; i++) halves[i] = (uint16_t)i;
    dtype_convert(DTYPE_F32, wide, 1, dtype, halves, 1, HALVES);
    dtype_convert(dtype, back, 1, DTYPE_F32, wide, 1, HALVES);
    int wrong = 0;
    for (int i = 0; i < HALVES; i++) {
        double value = dtype_real_at(dtype, halves, i);
        dtype_convert(dtype, &one_by_one[i], 1, DTYPE_F64, &value, 1, 1);
        wrong += isnan(value) ? !isnan(dtype_real_at(dtype, back, i))
                              : value != wide[i] || back[i] != i || one_by_one[i] != i;
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

static const struct {
    double value;
    enum dtype dtype;
    double expected;
} roundings[] = {
    {2049, DTYPE_F16, 2048}, {2051, DTYPE_F16, 2052},   {65519, DTYPE_F16, 65504}, {65520, DTYPE_F16, INFINITY},
    {0x1p-25, DTYPE_F16, 0}, {257, DTYPE_BF16, 256},    {259, DTYPE_BF16, 260},    {-1.9, DTYPE_I32, -1},
    {NAN, DTYPE_I64, 0},     {1e30, DTYPE_I64, 0x1p63}, {300, DTYPE_U8, 44},       {0.1, DTYPE_BOOL, 1},
};

START_TEST(conversions_round_as_stated) {
    int64_t stored = 0;
    dtype_convert(roundings[_i].dtype, &stored, 1, DTYPE_F64, &roundings[_i].value, 1, 1);
    ck_assert_double_eq(dtype_real_at(roundings[_i].dtype, &stored, 0), roundings[_i].expected);
}
END_TEST

START_TEST(strides_follow_row_major_order) {
    enum { ELEMENTS = 2 * 3 * 4 * 70 };
    struct trial random = {.random = (uint64_t)_i};
    int32_t source[ELEMENTS], copy[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) source[i] = i;
    int order[] = {0, 1, 2, 3}, a = (int)trial_below(&random, 4), b = (int)trial_below(&random, 4);
    order[a] = b;
    order[b] = a;
    struct strided packed = strided_packed(DTYPE_I32, &SHAPE(2, 3, 4, 70), NULL, source),
                   view = strided_permute(&packed, order);
    struct strided target = strided_packed(DTYPE_I32, &view.shape, NULL, copy), reshaped = view;
    strided_copy(&target, &view);
    const int64_t *size = view.shape.dim;
    const struct shape shapes[] = {SHAPE(size[0] * size[1], size[2], 1, size[3]),
                                   SHAPE(size[0], size[1], size[2] * size[3]), SHAPE(6, 4, 7, 10)};
    bool expressible = strided_reshape(&view, &shapes[_i % 3], &reshaped);
    ck_assert(expressible || a != b);
    int64_t index[MAX_RANK] = {0}, other[MAX_RANK] = {0}, wrong = 0;
    for (int i = 0; i < ELEMENTS; i++, shape_next(&view.shape, index), shape_next(&reshaped.shape, other))
        wrong += copy[i] != strided_offset(&view, index) || copy[i] != strided_offset(&reshaped, other);
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(a_table_finds_what_is_left_after_removals) {
    static char values[500];
    struct digest_table table = {0};
    /* Few distinct low words, so that keys collide. */
    for (size_t i = 0; i < COUNT(values); i++)
        ck_assert(digest_table_put(&table, (struct digest){i % 7 - 3, i}, &values[i]));
    for (size_t i = 0; i < COUNT(values); i += 3) digest_table_remove(&table, (struct digest){i % 7 - 3, i});
    for (size_t i = 0; i < COUNT(values); i++)
        ck_assert_ptr_eq(digest_table_find(&table, (struct digest){i % 7 - 3, i}), i % 3 ? &values[i] : NULL);
    digest_table_free(&table);
}
END_TEST

START_TEST(live_blocks_never_overlap) {
    struct trial random = {.random = (uint64_t)_i};
    struct block blocks[200];
    size_t sum = 0, clashes = 0;
    for (int i = 0; i < (int)COUNT(blocks); i++) {
        blocks[i] = (struct block){(size_t)(_i % 2 ? trial_below(&random, 4) * 1250 : trial_below(&random, 5000)),
                                   i / 2, i / 2 + (int)trial_below(&random, 9)};
        sum += blocks[i].bytes;
    }
    size_t total = (_i % 2 ? arena_place_by_size : arena_place)(blocks, COUNT(blocks), 256);
    for (const struct block *a = blocks; a < blocks + COUNT(blocks); a++) {
        clashes += a->offset % 256 != 0 || a->offset + a->bytes > total;
        for (const struct block *b = blocks; b < a; b++)
            clashes +=
                b->last >= a->first && MAX(a->offset, b->offset) < MIN(a->offset + a->bytes, b->offset + b->bytes);
    }
    ck_assert_uint_eq(clashes, 0);
    ck_assert_uint_lt(total, sum / 4);
}
END_TEST

TEST_CASE(base) {
    tcase_add_loop_test(tests, every_half_survives_a_round_trip, 0, 2);
    tcase_add_loop_test(tests, conversions_round_as_stated, 0, COUNT(roundings));
    tcase_add_loop_test(tests, strides_follow_row_major_order, 0, 30);
    tcase_add_test(tests, a_table_finds_what_is_left_after_removals);
    tcase_add_loop_test(tests, live_blocks_never_overlap, 0, 5);
}
