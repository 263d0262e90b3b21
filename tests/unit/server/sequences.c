#include "server/media/sequences.h"
#include "tests/unit/support/suite.h"
#include <stdlib.h>

enum { TEXTS = 9 };
static const struct frame bare;

/* INT32_MAX for a group that breaks a rule. */
static int64_t group_cost(const struct sequence sorted[], int first, int end, struct grouping rules) {
    int64_t rows = end - first, length = sequence_length(&sorted[end - 1]);
    bool is_even = length == sequence_length(&sorted[first]);
    bool fits = rows == 1 || (rows <= rules.max_rows && rows * length <= rules.max_tokens && (rules.pads || is_even));
    return fits ? rules.run_tokens + rows * length : INT32_MAX;
}

static int64_t cheapest_cut(const struct sequence sorted[], int first, struct grouping rules) {
    int64_t least = first == TEXTS ? 0 : INT64_MAX;
    for (int end = first + 1; end <= TEXTS; end++) {
        int64_t cost = group_cost(sorted, first, end, rules) + cheapest_cut(sorted, end, rules);
        least = MIN(least, cost);
    }
    return least;
}

START_TEST(groups_cost_as_little_as_any_way_to_cut) {
    srand(1);
    for (int trial = 0; trial < 300; trial++) {
        struct sequence sequences[TEXTS];
        for (int i = 0; i < TEXTS; i++) sequences[i] = (struct sequence){{{NULL, 1 + rand() % 20}}, &bare, i};
        struct grouping rules = {1 + rand() % 6, 10 + rand() % 80, rand() % 30, rand() % 4};
        int ends[TEXTS], seen = 0;
        ck_assert(sequences_group(sequences, TEXTS, rules, ends));
        for (int i = 0; i < TEXTS; i++) seen |= 1 << sequences[i].index;
        for (int i = 1; i < TEXTS; i++) ck_assert(sequence_length(&sequences[i - 1]) <= sequence_length(&sequences[i]));
        ck_assert_int_eq(seen, (1 << TEXTS) - 1);
        int64_t cost = 0;
        for (int first = 0; first < TEXTS; first = ends[first])
            cost += group_cost(sequences, first, ends[first], rules);
        ck_assert_int_eq(cost, cheapest_cut(sequences, 0, rules));
    }
}
END_TEST

TEST_CASE(sequences) { tcase_add_test(tests, groups_cost_as_little_as_any_way_to_cut); }
