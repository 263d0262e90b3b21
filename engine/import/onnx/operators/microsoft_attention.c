/* Attention as ONNX Runtime's transformer optimizer writes it. */
#include "engine/import/onnx/operators/attention.h"
#include "engine/import/onnx/operators/quantization.h"
#include <math.h>

struct heads {
    struct node *q, *k, *v; /* [batch, heads, tokens, size] */
    struct node *mask, *bias;
};

/* A padding mask is each sequence's length, [batch, keys], or [batch, queries, keys]. */
static struct node *padding_mask(struct graph *graph, struct node *mask, const struct node *scores) {
    if (mask->shape.rank < 1 || mask->shape.rank > 3)
        return UNSUPPORTED(graph, "a mask of rank %d is not supported", mask->shape.rank);
    if (mask->shape.rank == 1) {
        graph_require(graph, mask->shape.dim[0], RELATION_EQUAL, extent_of(scores, 0),
                      "a mask of lengths, against the batch");
        return length_mask(graph, mask, extent_of(scores, 3));
    }
    mask = insert_axis(graph, less(graph, scalar_like(graph, mask, 0), mask), 1);
    return rank_of(mask) == 3 ? insert_axis(graph, mask, 1) : mask;
}

static struct node *attend(const struct step *step, const struct heads *heads) {
    struct graph *graph = step->graph;
    struct node *scores = attention_scores(step, heads->q, heads->k), *bias = heads->bias;
    int64_t queries = extent_of(scores, 2), keys = extent_of(scores, 3);
    if (heads->mask) {
        struct node *allowed = padding_mask(graph, heads->mask, scores);
        bias = add_optional(
            graph, mask_bias(graph, allowed, dtype_of(scores), real_attribute(step, "mask_filter_value", -10000)),
            bias);
    }
    if (integer_attribute(step, "unidirectional", 0)) {
        struct node *allowed = causal_mask(graph, queries, keys, dim_subtract(step->dims, keys, queries));
        bias = add_optional(graph, mask_bias(graph, allowed, dtype_of(scores), -INFINITY), bias);
    }
    return merge_heads(
        graph, build_matmul(graph, build_softmax(graph, add_optional(graph, scores, bias), -1, false), heads->v));
}

static struct node *part_of(struct graph *graph, struct node *x, int64_t start, int64_t count) {
    graph_require(graph, dim_add(graph->dims, start, count), RELATION_AT_MOST, extent_of(x, -1), "the hidden sizes");
    return build_slice(graph, x, -1, start, 1, count);
}

/* `projected` has the queries, keys and values side by side, and `past` the earlier keys and values. */
static struct node *attend_to_self(struct step *step, struct node *projected, struct node *past, struct heads heads) {
    struct graph *graph = step->graph;
    if (integer_attribute(step, "do_rotary", 0) || integer_attribute(step, "past_present_share_buffer", 0))
        return UNSUPPORTED(graph, "Attention with do_rotary or a shared cache is not supported");
    struct list sizes = list_attribute(step, "qkv_hidden_sizes");
    struct node **parts[] = {&heads.q, &heads.k, &heads.v};
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        int64_t size = sizes.count == 3 ? MAX(sizes.at[i], 0) : dim_divide(step->dims, extent_of(projected, -1), 3);
        *parts[i] = split_heads(graph, part_of(graph, projected, start, size), count_attribute(step, "num_heads", 0));
        if (past && i) *parts[i] = join(graph, pick(graph, past, 0, i - 1), *parts[i], 2);
        start = dim_add(step->dims, start, size);
    }
    if (wants_output(step, 1))
        set_output(step, 1, join(graph, insert_axis(graph, heads.k, 0), insert_axis(graph, heads.v, 0), 0));
    return attend(step, &heads);
}

static struct node *attention(struct step *step) {
    struct node *projected =
        add_optional(step->graph, build_matmul(step->graph, step->in[0], step->in[1]), step->in[2]);
    return attend_to_self(step, projected, step->in[4], (struct heads){.mask = step->in[3], .bias = step->in[5]});
}

static struct node *quantized_attention(struct step *step) {
    struct quantizer left = {step->in[3], step->in[6], -2}, right = {step->in[4], step->in[7], -1};
    struct node *projected =
        add(step->graph, quantized_product(step->graph, step->in[0], left, step->in[1], right), step->in[2]);
    return attend_to_self(step, projected, step->in[8], (struct heads){.mask = step->in[5]});
}

static struct node *multi_head_attention(struct step *step) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST };
    struct graph *graph = step->graph;
    struct heads heads = {.mask = step->in[MASK], .bias = step->in[SCORE_BIAS]};
    struct node **parts[] = {&heads.q, &heads.k, &heads.v};
    if (!step->in[1] || !step->in[2] || step->in[PAST + 2] || step->in[PAST + 3])
        return UNSUPPORTED(graph, "MultiHeadAttention with packed inputs or a shared cache is not supported");
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        struct node *x = step->in[i];
        if (x->shape.rank != 4 || i == 0) { /* Keys and values that are already in heads have had their bias. */
            int64_t size = extent_of(x, -1);
            if (step->in[BIAS]) x = add(graph, x, part_of(graph, step->in[BIAS], start, size));
            x = split_heads(graph, x, count_attribute(step, "num_heads", 0));
            start = dim_add(step->dims, start, size);
        }
        if (i && step->in[PAST + i - 1]) x = join(graph, step->in[PAST + i - 1], x, 2);
        if (i) set_output(step, i, x);
        *parts[i] = x;
    }
    return attend(step, &heads);
}

static struct node *rotary_embedding(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *at = step->in[1];
    if (integer_attribute(step, "is_packed_batching", 0) || real_attribute(step, "scale", 1) != 1)
        return UNSUPPORTED(graph, "RotaryEmbedding with packed batches or a scale is not supported");
    if (!require_rank(step, 0, 3, 4)) return NULL;
    if (at->shape.rank < 2) /* where the sequence starts */
        at = insert_axis(graph, add(graph, scalar_input(step, 1), build_range(graph, 0, 1, extent_of(x, -2))), 0);
    int64_t heads = integer_attribute(step, "num_heads", 0);
    if (heads <= 0)
        heads = dim_divide(step->dims, extent_of(x, -1), dim_multiply(step->dims, extent_of(step->in[2], -1), 2));
    return rotate_heads(step, x, heads, build_gather(graph, step->in[2], at, 0),
                        build_gather(graph, step->in[3], at, 0));
}

#define SHARED "mask_filter_value num_heads scale unidirectional"
#define MASKS "Masks of rank 2 or 3, or lengths. "

const struct onnx_operator onnx_microsoft_attention_operators[] = {
    {"Attention", 1, 2, 7, attention, 0,
     SHARED " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
     MASKS "No `do_rotary` or shared cache"},
    {"MultiHeadAttention", 1, 1, 10, multi_head_attention, 0, SHARED,
     MASKS "No packed inputs, shared cache or `qk` output"},
    {"QAttention", 1, 5, 9, quantized_attention, 0, SHARED " do_rotary past_present_share_buffer",
     "As Attention. " SUMS_IN_FP32},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding, 0,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale", "No packed batches or `scale`"},
    {0},
};
