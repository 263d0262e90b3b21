#include "engine/import/onnx/operators/attention.h"
#include <math.h>

struct node *split_heads(struct graph *graph, struct node *x, int64_t heads) {
    if (!REQUIRE(graph, rank_of(x) == 3, "an input has %d dimensions, but needs 3", rank_of(x))) return NULL;
    return move_axis(graph, split_axis(graph, x, 2, heads, dim_divide(graph->dims, extent_of(x, 2), heads)), 2, 1);
}

struct node *merge_heads(struct graph *graph, struct node *x) {
    return merge_axes(graph, move_axis(graph, x, 1, 2), 2, 4);
}

struct node *attention_scores(const struct step *step, struct node *q, struct node *k) {
    struct graph *graph = step->graph;
    struct node *products = build_matmul(graph, q, transpose_matrix(graph, k));
    double scale = real_attribute(step, "scale", 0);
    if (scale != 0) return scaled(graph, products, scale);
    struct node *root = build_unary(graph, FORMULA_SQUARE_ROOT, dim_scalar(graph, dtype_of(q), extent_of(q, -1)));
    return multiply(graph, products, divide(graph, scalar_like(graph, q, 1), root));
}

struct node *mask_bias(struct graph *graph, struct node *allowed, enum dtype dtype, double penalty) {
    return build_select(graph, build_cast(graph, allowed, DTYPE_BOOL), build_scalar(graph, dtype, 0),
                        build_scalar(graph, dtype, penalty));
}

struct node *causal_mask(struct graph *graph, int64_t queries, int64_t keys, int64_t past) {
    return at_most(graph, build_range(graph, 0, 1, keys),
                   along_axis(graph, build_range(graph, past, 1, queries), 0, 2));
}

struct node *length_mask(struct graph *graph, struct node *lengths, int64_t keys) {
    return less(graph, build_range(graph, 0, 1, keys), along_axis(graph, build_cast(graph, lengths, DTYPE_I64), 0, 4));
}

enum { Q, K, V, MASK, PAST_K, PAST_V, LENGTHS };

/* All of the masks as one addend, or NULL. */
static struct node *attention_bias(const struct step *step, const struct node *scores) {
    struct graph *graph = step->graph;
    enum dtype dtype = dtype_of(scores);
    int64_t queries = extent_of(scores, 2), keys = extent_of(scores, 3);
    struct node *bias = step->in[MASK], *allowed = NULL;
    if (bias && require_rank(step, MASK, 1, 4)) {
        bias = bias->dtype == DTYPE_BOOL ? mask_bias(graph, bias, dtype, -INFINITY) : build_cast(graph, bias, dtype);
        int64_t missing = dim_subtract(step->dims, keys, extent_of(bias, -1));
        /* From opset 24 a mask may stop short. One whose length is not known here must be whole. */
        if (step->opset >= 24 && missing > 0 && (dim_is_number(missing) || step->in[LENGTHS]))
            bias = pad_axis(graph, bias, rank_of(bias) - 1, 0, missing, build_scalar(graph, dtype, -INFINITY));
    }
    if (integer_attribute(step, "is_causal", 0))
        allowed = causal_mask(graph, queries, keys, step->in[PAST_K] ? extent_of(step->in[PAST_K], 2) : 0);
    if (step->in[LENGTHS]) {
        struct node *within = length_mask(graph, step->in[LENGTHS], keys);
        allowed = allowed ? both(graph, allowed, within) : within;
    }
    return allowed ? add_optional(graph, mask_bias(graph, allowed, dtype, -INFINITY), bias) : bias;
}

static struct node *attention(struct step *step) {
    struct graph *graph = step->graph;
    int rank = step->in[Q]->shape.rank;
    if (!require_rank(step, Q, 3, 4) || !require_rank(step, K, rank, rank) || !require_rank(step, V, rank, rank))
        return NULL;
    struct node *part[3];
    for (int i = Q; i <= V; i++) {
        part[i] = step->in[i];
        if (rank == 3)
            part[i] = split_heads(graph, part[i], count_attribute(step, i == Q ? "q_num_heads" : "kv_num_heads", 0));
        if (i == Q) continue;
        if (step->in[PAST_K + i - K]) part[i] = join(graph, step->in[PAST_K + i - K], part[i], 2);
        set_output(step, i, part[i]);
        part[i] = repeat_each(graph, part[i], 1, dim_divide(step->dims, extent_of(part[Q], 1), extent_of(part[i], 1)));
    }
    struct node *stages[4] = {attention_scores(step, part[Q], part[K])}, *bias = attention_bias(step, stages[0]);
    double cap = real_attribute(step, "softcap", 0);
    stages[1] =
        cap > 0 ? scaled(graph, build_unary(graph, FORMULA_HYPERBOLIC_TANGENT, scaled(graph, stages[0], 1 / cap)), cap)
                : stages[0];
    /* Up to onnx 1.21 the text had the cap after the mask, which brings back what that shut out. */
    stages[2] = add_optional(graph, stages[1], bias);
    stages[3] = build_softmax(graph, stages[2], -1, false);
    if (step->in[MASK] || step->in[LENGTHS]) /* As in PyTorch, a query that may see nothing gives zeros. */
        stages[3] = build_select(graph, logical_not(graph, equal(graph, stages[3], stages[3])),
                                 scalar_like(graph, stages[3], 0), stages[3]);
    int64_t shown = integer_attribute(step, "qk_matmul_output_mode", 0);
    if (REQUIRE(graph, shown >= 0 && shown < 4, "'qk_matmul_output_mode' is out of range"))
        set_output(step, 3, stages[shown]);
    /* With the order, ONNX swapped what these two modes show, and a file does not say which it means. */
    if (step->output_count > 3 && ((shown == 1 && (bias || cap > 0)) || (shown == 2 && bias && cap > 0)))
        UNSUPPORTED(graph, "releases of ONNX disagree on 'qk_matmul_output_mode' %d with a mask or 'softcap'",
                    (int)shown);
    struct node *y = build_matmul(graph, stages[3], part[V]);
    return rank == 3 ? merge_heads(graph, y) : y;
}

struct node *rotate_heads(const struct step *step, struct node *x, int64_t heads, struct node *cosine,
                          struct node *sine) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    bool merged = rank_of(x) == 3, interleaved = integer_attribute(step, "interleaved", 0);
    if (merged) x = split_heads(graph, x, heads);
    int64_t size = extent_of(x, 3), turned = integer_attribute(step, "rotary_embedding_dim", 0);
    if (turned <= 0) turned = size;
    int64_t pairs = dim_divide(dims, turned, 2);
    graph_require(graph, turned, RELATION_AT_MOST, size, "the rotated features");
    graph_require(graph, pairs, RELATION_AT_MOST, dim_min(dims, extent_of(cosine, 2), extent_of(sine, 2)),
                  "the rotated pairs");
    cosine = insert_axis(graph, build_slice(graph, cosine, 2, 0, 1, pairs), 1);
    sine = insert_axis(graph, build_slice(graph, sine, 2, 0, 1, pairs), 1);
    struct node *a = build_slice(graph, x, 3, 0, 1 + interleaved, pairs);
    struct node *b = build_slice(graph, x, 3, interleaved ? 1 : pairs, 1 + interleaved, pairs);
    struct node *real = subtract(graph, multiply(graph, a, cosine), multiply(graph, b, sine));
    struct node *imaginary = add(graph, multiply(graph, a, sine), multiply(graph, b, cosine));
    struct node *y =
        interleaved
            ? merge_axes(graph, join(graph, insert_axis(graph, real, 4), insert_axis(graph, imaginary, 4), 4), 3, 5)
            : join(graph, real, imaginary, 3);
    if (turned != size) y = join(graph, y, build_slice(graph, x, 3, turned, 1, dim_subtract(dims, size, turned)), 3);
    return merged ? merge_heads(graph, y) : y;
}

static struct node *rotary_embedding(struct step *step) {
    struct node *cosine = step->in[1], *sine = step->in[2];
    if (!require_rank(step, 0, 3, 4)) return NULL;
    if (step->in[3]) {
        cosine = build_gather(step->graph, cosine, step->in[3], 0);
        sine = build_gather(step->graph, sine, step->in[3], 0);
    }
    int64_t heads = step->in[0]->shape.rank == 3 ? count_attribute(step, "num_heads", 0) : 0;
    return rotate_heads(step, step->in[0], heads, cosine, sine);
}

const struct onnx_operator onnx_attention_operators[] = {
    {"Attention", 23, 3, 7, attention, 0,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     "A query whose keys are all masked gives zeros. `softcap` comes before the mask. A `qk_matmul_output_mode` that "
     "depends on that order is refused"},
    {"RotaryEmbedding", 23, 3, 4, rotary_embedding, 0, "interleaved num_heads rotary_embedding_dim"},
    {0},
};
