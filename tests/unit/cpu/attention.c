#include "tests/unit/cpu/rig.h"
#include <float.h>
#include <math.h>

enum mask { NO_MASK, BY_KEY, BY_PAIR, TRANSPOSED, BY_QUERY };

static const struct heads {
    int64_t batch, heads, queries, keys, depth, width;
    double scale;
    enum mask mask;
    float hidden; /* what the mask has where it hides a key */
    bool zero_empty_rows, poisoned;
} cases[] = {
    {1, 1, 1, 1, 1, 1, 1},
    {2, 3, 16, 16, 32, 32, 0.2, BY_KEY, -FLT_MAX},
    {3, 2, 37, 53, 19, 23, 0.3, BY_PAIR, -INFINITY},
    {3, 2, 37, 53, 19, 23, 0.3, BY_PAIR, -INFINITY, true},
    {2, 2, 70, 70, 64, 64, 4, TRANSPOSED, -FLT_MAX},
    {1, 2, 197, 197, 64, 64, 0.125},
    {3, 1, 9, 1300, 8, 80, 6, BY_KEY, -INFINITY, true},
    {1, 1, 700, 600, 4, 5, -3, BY_PAIR, -INFINITY},
    {2, 4, 1, 130, 40, 16, 1, BY_KEY, -10000},
    {2, 2, 21, 20, 8, 8, 1, BY_QUERY, -INFINITY, true},
    {2, 2, 21, 20, 8, 8, 1, .poisoned = true},
    {1, 2, 3, 0, 4, 4, 1},
};

/* Heads are views of [batch, tokens, heads, size], as they are in models. */
static struct node *heads_of(struct trial *trial, int64_t tokens, int64_t heads, int64_t size) {
    return build_transpose(trial->graph, trial_input(trial, DTYPE_F32, SHAPE(-1, tokens, heads, size)),
                           (int[]){0, 2, 1, 3});
}

static void build(struct trial *trial, const void *context) {
    const struct heads *c = context;
    struct node *q = heads_of(trial, -2, c->heads, c->depth), *k = heads_of(trial, -3, c->heads, c->depth);
    struct node *v = heads_of(trial, -3, c->heads, c->width), *mask = NULL;
    const struct shape shapes[] = {
        {0}, SHAPE(-1, 1, 1, -3), SHAPE(-1, 1, -2, -3), SHAPE(-1, 1, -3, -2), SHAPE(-1, 1, -2, 1)};
    if (c->mask) mask = trial_input(trial, DTYPE_F32, shapes[c->mask]);
    if (c->mask == TRANSPOSED) mask = build_transpose(trial->graph, mask, (int[]){0, 1, 3, 2});
    if (c->mask)
        mask = build_expand(trial->graph, mask, &SHAPE(q->shape.dim[0], c->heads, q->shape.dim[2], k->shape.dim[2]));
    trial_output(trial, graph_add(trial->graph, OP_ATTENTION, (struct node *[]){q, k, v, mask}, 4,
                                  &(union attributes){.attention = {c->scale, c->zero_empty_rows}}));
}

/* Hides a ragged stretch of each row: its end, its start (so that the first block of keys is empty), or all of it. */
static void adjust(struct tensor inputs[], const void *context) {
    const struct heads *c = context;
    if (c->poisoned) ((float *)inputs[ATTENTION_Q].data)[5] = NAN;
    if (!c->mask) return;
    struct tensor *mask = &inputs[ATTENTION_MASK];
    int64_t length = mask->shape.dim[3];
    for (int64_t row = 0; row < shape_span(&mask->shape, 0, 3); row++) {
        int64_t cut = (length / 2 + row * 7) % length;
        for (int64_t i = 0; i < length; i++)
            if (row % 3 == 0 ? i > cut : row % 3 == 1 ? i < cut : true)
                ((float *)mask->data)[row * length + i] = c->hidden;
    }
}

START_TEST(attention_matches_the_reference) {
    const struct heads *c = &cases[_i];
    /* A score's rounding error is magnified by its size. */
    double tolerance = 2e-6 * fmax(1, fabs(c->scale));
    rig_run(&(struct experiment){build, c, "attention", {c->batch, c->queries, c->keys}, 0, adjust, tolerance});
}
END_TEST

TEST_CASE(attention) { tcase_add_loop_test(tests, attention_matches_the_reference, 0, COUNT(cases)); }
