/* Symbolic arithmetic must agree with plain arithmetic, and what it proves must be true. */
#include "tests/unit/engine/fixture.h"

enum { SYMBOLS = 3, POINTS = 24, STEPS = 40 };

/* A dim, and its value at each of some points, worked out without it. */
struct tracked {
    int64_t dim, value[POINTS];
};

static int64_t floored(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

static struct tracked combine(struct trial *random, struct dims *dims, const struct tracked *a,
                              const struct tracked *b) {
    int64_t (*const functions[])(struct dims *, int64_t, int64_t) = {dim_add, dim_subtract, dim_min,
                                                                     dim_max, dim_less,     dim_equal};
    int64_t choice = trial_below(random, 9), number = 1 + trial_below(random, 7);
    if (trial_below(random, 6) == 0) number = -number;
    struct tracked result = {choice < 6    ? functions[choice](dims, a->dim, b->dim)
                             : choice == 6 ? dim_multiply(dims, a->dim, number)
                             : choice == 7 ? dim_divide(dims, a->dim, number)
                                           : dim_ceil_divide(dims, a->dim, number)};
    for (int i = 0; i < POINTS; i++) {
        int64_t x = a->value[i], y = b->value[i];
        int64_t values[] = {x + y,  x - y,      MIN(x, y),          MAX(x, y),           x < y,
                            x == y, x * number, floored(x, number), -floored(-x, number)};
        result.value[i] = values[choice];
    }
    return result;
}

START_TEST(expressions_keep_their_values) {
    struct trial random = {.random = (uint64_t)_i};
    struct dims *dims = dims_create();
    struct tracked pool[SYMBOLS + 2 + STEPS];
    int64_t points[POINTS][SYMBOLS];
    int count = 0;
    for (; count < SYMBOLS; count++) {
        pool[count].dim = dim_symbol(dims, NULL);
        for (int i = 0; i < POINTS; i++)
            pool[count].value[i] = points[i][count] = trial_below(&random, i % 2 ? 4 : 600);
    }
    pool[count].dim = dim_multiply(dims, pool[0].dim, pool[1].dim);
    pool[count + 1].dim = trial_below(&random, 20);
    for (int i = 0; i < POINTS; i++) {
        pool[count].value[i] = points[i][0] * points[i][1];
        pool[count + 1].value[i] = pool[count + 1].dim;
    }
    for (count += 2; count < (int)COUNT(pool); count++) {
        const struct tracked *a = &pool[trial_below(&random, count)], *b = &pool[trial_below(&random, count)];
        pool[count] = combine(&random, dims, a, b);
        bool ordered = dim_proves_at_most(dims, a->dim, b->dim), right = true;
        for (int i = 0; i < POINTS; i++)
            right &= dim_evaluate(dims, pool[count].dim, points[i]) == pool[count].value[i] &&
                     (!ordered || a->value[i] <= b->value[i]);
        ck_assert_msg(right, "%s from %s", dim_text(dims, pool[count].dim).text, dim_text(dims, a->dim).text);
    }
    ck_assert(!dims_failed(dims));
    dims_destroy(dims);
}
END_TEST

START_TEST(exporters_arithmetic_simplifies) {
    struct dims *dims = dims_create();
    int64_t batch = dim_symbol(dims, "batch"), length = dim_symbol(dims, "length"), quotient;
    int64_t tokens = dim_multiply(dims, batch, dim_add(dims, length, 1));
    ck_assert(dim_divides(dims, dim_multiply(dims, tokens, 768), dim_add(dims, length, 1), &quotient));
    ck_assert_str_eq(dim_text(dims, quotient).text, "768*batch");
    ck_assert_int_eq(dim_equal(dims, batch, -1), 0);
    ck_assert_int_eq(dim_min(dims, length, dim_number(INT64_MAX)), length);
    ck_assert_int_eq(dim_broadcast(dims, dim_min(dims, length, 512), length), length);
    ck_assert_int_eq(dim_ceil_divide(dims, dim_ceil_divide(dims, length, 2), 2), dim_ceil_divide(dims, length, 4));
    ck_assert_int_eq(dim_substitute(dims, dim_broadcast(dims, batch, length), (int64_t[]){batch, batch}), batch);
    ck_assert(
        !dim_mentions(dims, dim_divide(dims, dim_multiply(dims, batch, length), dim_multiply(dims, batch, 7)), batch));
    dims_destroy(dims);
}
END_TEST

TEST_CASE(dims) {
    tcase_add_loop_test(tests, expressions_keep_their_values, 0, 100);
    tcase_add_test(tests, exporters_arithmetic_simplifies);
}
