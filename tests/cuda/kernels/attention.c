#include "tests/cuda/kernels/cases.h"
#include <float.h>
#include <math.h>

enum { DEPTH, WIDTH, MASK, SKIPPED, ZERO_EMPTY_ROWS, FILLS };
enum { NO_MASK, PADDING, EACH_QUERY, EACH_PAIR, TRANSPOSED };
enum { HEADS = 2 };

/* Batch, queries and keys are the three symbols. Heads lie inside tokens, and k and v side by side, as in a model. */
static void attention(struct trial *trial, const void *context) {
    const int64_t *choice = ((const struct setting *)context)->choice;
    struct graph *graph = trial->graph;
    const int heads_out[] = {0, 2, 1, 3};
    int64_t depth = choice[DEPTH], skipped = choice[SKIPPED];
    struct node *q = build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(-1, -2, HEADS, depth)), heads_out);
    struct node *both = trial_input(trial, DTYPE_F32, SHAPE(-1, -3, HEADS, skipped + depth + choice[WIDTH]));
    both = build_transpose(graph, build_cast(graph, both, ((const struct setting *)context)->dtype), heads_out);
    struct node *inputs[] = {build_cast(graph, q, both->dtype), build_slice(graph, both, 3, skipped, 1, depth),
                             trimmed(trial, both, 3, skipped + depth), NULL};
    struct node **mask = &inputs[ATTENTION_MASK];
    if (choice[MASK] == PADDING) *mask = trial_input(trial, DTYPE_F32, SHAPE(-1, 1, 1, -3));
    if (choice[MASK] == EACH_QUERY) *mask = trial_input(trial, DTYPE_F32, SHAPE(-1, 1, -2, 1));
    if (choice[MASK] == EACH_PAIR) *mask = trial_input(trial, DTYPE_F32, SHAPE(-1, HEADS, -2, -3));
    if (choice[MASK] == TRANSPOSED)
        *mask = build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(-1, 1, -3, -2)), (int[]){0, 1, 3, 2});
    if (*mask) *mask = build_expand(graph, *mask, &SHAPE(q->shape.dim[0], HEADS, q->shape.dim[2], both->shape.dim[2]));
    union attributes as = {.attention = {1 / sqrt((double)depth), choice[ZERO_EMPTY_ROWS], choice[FILLS]}};
    trial_output(trial, graph_add(graph, OP_ATTENTION, inputs, COUNT(inputs), &as));
}

/* Scores spread widely, so that a few keys take most of each row. The mask's rows take turns: padded on the right with
 * the lowest float, on the left with -inf, with holes, hidden all over by each of the two, and a plain bias. */
static void peaked_and_ragged(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i++) set_element(&inputs[0], i, 8 * trial_real(trial));
    if (choice[MASK] == NO_MASK) return;
    int64_t length = inputs[2].shape.dim[3];
    for (int64_t i = 0; i < shape_elements(&inputs[2].shape); i++) {
        int64_t at = i % length, turn = i / length % 6;
        bool hidden = turn == 0   ? at > length / 3
                      : turn == 1 ? at < length * 2 / 3
                      : turn == 2 ? at % 3 == 1
                                  : turn < 5;
        set_element(&inputs[2], i, !hidden ? trial_real(trial) : turn % 3 ? -INFINITY : -FLT_MAX);
    }
}

#define ATTENTION(precision, ...) \
    { attention, precision, __VA_ARGS__, .edit = peaked_and_ragged }
static const struct kernel_case attentions[] = {
    ATTENTION(FP16, {64, 64, PADDING}, {{6, 3, 20}, {2, 17, 130}, {1, 20, 270}, {2, 70, 100}}, {3, 70, 512}),
    ATTENTION(FP16, {64, 64, EACH_QUERY}, {{1, 18, 70}, {2, 97, 70}}, {2, 197, 197}),
    ATTENTION(FP16, {32, 32, NO_MASK}, {{1, 1, 1}, {1, 33, 197}, {1, 2, 0}, {1, 130, 5}}, {2, 197, 197}),
};
KERNEL_CASES(attentions, "attention", "cooperative")

static const struct kernel_case masked_attentions[] = {
    ATTENTION(BF16, {32, 32, EACH_PAIR, 0, true}, {{1, 40, 66}, {1, 9, 165}, {2, 66, 64}}, {3, 128, 128}),
    ATTENTION(FP16, {26, 10, TRANSPOSED}, {{2, 11, 70}, {1, 35, 70}}, {2, 77, 77}),
    ATTENTION(FP16, {64, 64, PADDING, 1}, {{2, 5, 7}, {3, 5, 7}}, {2, 100, 100}),
};
KERNEL_CASES(masked_attentions, "attention", "cooperative")

static const struct kernel_case odd_attentions[] = {
    ATTENTION(BF16, {40, 128, NO_MASK}, {{1, 5, 20}, {3, 5, 20}}, {1, 100, 260}),
    ATTENTION(TF32, {64, 64, PADDING}, {{2, 9, 70}, {3, 9, 70}}, {3, 128, 128}),
    ATTENTION(FP32, {20, 12, EACH_PAIR}, {{1, 18, 34}, {2, 18, 34}}, {2, 65, 1000}),
    ATTENTION(FP32, {128, 128, NO_MASK}, {{1, 2, 9}, {3, 2, 9}}, {1, 130, 130}),
    ATTENTION(FP16, {3, 130, EACH_PAIR, 0, true}, {{1, 7, 40}}, {2, 50, 300}),
};
KERNEL_CASES(odd_attentions, "attention", "cooperative")

/* In each batch one key or one value is not finite, and the mask hides that position, or all, or others. The two
 * infinities have the same sign in every score, since the first element of each query is 1. */
static void spoiled(struct trial *trial, struct tensor inputs[], const int64_t choice[]) {
    static const double spoilers[] = {NAN, INFINITY, -INFINITY}, fills[] = {-INFINITY, -FLT_MAX, -1e30};
    const int64_t *dim = inputs[1].shape.dim, keys = dim[1], key = keys - 2;
    const int64_t each_mask = shape_span(&inputs[2].shape, 1, 4);
    for (int64_t i = 0; i < shape_elements(&inputs[0].shape); i += choice[DEPTH]) set_element(&inputs[0], i, 1);
    for (int64_t batch = 0; batch < dim[0]; batch++) {
        int64_t hides = batch / 3 % 3, column = batch == dim[0] - 1 ? choice[DEPTH] : 0;
        set_element(&inputs[1], (batch * keys + key) * dim[2] * dim[3] + column,
                    column ? INFINITY : spoilers[batch % 3]);
        for (int64_t i = 0; i < each_mask; i++) {
            bool hidden = hides == 1 || (hides == 0) == (i % keys == key);
            set_element(&inputs[2], batch * each_mask + i,
                        hidden ? fills[(batch + batch / 3 + batch / 9 + i / keys) % 3] : trial_real(trial));
        }
    }
}

#define SPOILED(precision, ...) \
    { attention, precision, __VA_ARGS__, .edit = spoiled }
static const struct kernel_case spoiled_attentions[] = {
    SPOILED(FP16, {64, 64, PADDING, [FILLS] = true}, {{27, 2, 5}, {9, 1, 66}}, {27, 70, 130}),
    SPOILED(FP32, {8, 8, EACH_PAIR, 0, true, true}, {{9, 3, 5}, {9, 3, 32}}, {27, 70, 130}),
    SPOILED(FP32, {20, 12, EACH_PAIR}, {{9, 3, 5}}, {27, 70, 130}),
    SPOILED(FP16, {3, 130, EACH_PAIR, 0, true, true}, {{9, 3, 5}}, {27, 7, 70}),
    SPOILED(FP16, {3, 130, EACH_PAIR, 0, true}, {{9, 3, 5}}),
};
KERNEL_CASES(spoiled_attentions, "attention", "")
