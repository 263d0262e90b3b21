/* engine/import/onnx/operators/attention.h: the parts of attention, spelt plainly for the compiler to fuse. */
#pragma once
#include "engine/import/onnx/step.h"

/* From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back. */
struct node *split_heads(struct graph *graph, struct node *x, int64_t heads);
struct node *merge_heads(struct graph *graph, struct node *x);
/* q k', times the step's `scale`, or else 1 / sqrt(size). */
struct node *attention_scores(const struct step *step, struct node *q, struct node *k);
/* An addend for the scores: 0 where `allowed`, and otherwise `penalty`. */
struct node *mask_bias(struct graph *graph, struct node *allowed, enum dtype dtype, double penalty);
/* [queries, keys]: query i sees the keys up to i + past. */
struct node *causal_mask(struct graph *graph, int64_t queries, int64_t keys, int64_t past);
/* [batch, 1, 1, keys], from each sequence's length. */
struct node *length_mask(struct graph *graph, struct node *lengths, int64_t keys);
/* Rotates pairs of the leading features of x, by angles whose cosines and sines are [batch, tokens, pairs]. */
struct node *rotate_heads(const struct step *step, struct node *x, int64_t heads, struct node *cosine,
                          struct node *sine);
