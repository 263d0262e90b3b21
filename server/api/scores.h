/* server/api/scores.h: which output holds a classifier's scores or an encoder's states, and scores as replies give
 * them. Any thread may call these. */
#pragma once
#include "server/codec/buffer.h"
#include "server/media/media.h"

/* Each gives a position among the outputs, or -1. States are a vector for each token, or one that is pooled already. */
int find_states(const struct signature *signature);
int find_scores(const struct signature *signature);

/* Copies an output as FP32 [rows, classes], through the function that `scoring` names. */
MUST_USE bool scores_compute(const struct tensor *output, const char *name, int64_t rows, enum scoring scoring,
                             struct tensor *out, struct error *err);

struct ranked {
    double score;
    int64_t index;
};
/* The `top` best, which is from 1 to `count`, best first and NaN last. From malloc; NULL when memory runs out. */
struct ranked *scores_rank(enum dtype dtype, const void *scores, int64_t count, int64_t top);
void score_write(struct buffer *out, float score);
/* [{"label", "score", "index"}], for the `top` best of a row. */
void scores_write(struct buffer *out, const float scores[], int64_t count, int64_t top, const struct text_list *labels);
