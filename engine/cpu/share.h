/* engine/cpu/share.h: plans how many threads a step keeps busy, and their scratch space. Any thread may plan. */
#pragma once
#include "engine/runtime/backend.h"

/* What threads write is kept this far apart: two cache lines, which processors fetch together. */
enum { APART = 128 };

/* Writes elements first to end - 1 of a step's output at `to`, on the calling thread. */
typedef void produce_function(const struct step *step, const struct launch *launch, int64_t first, int64_t end,
                              float *to, void *scratch);

/* The first member of every step's state. */
struct share {
    double cycles; /* roughly, on one core */
    int threads;   /* as many as that keeps busy */
    size_t common_bytes, thread_bytes;
    /* For feed.h: */
    struct offer {
        produce_function *produce;
        int64_t unit;
        size_t scratch_bytes;
    } offer;
    int64_t window;    /* the elements that a thread holds of its source's output */
    size_t feed_bytes; /* at the end of its scratch space */
};

/* Makes a zeroed state of `bytes` that starts with its share. share_release frees it. */
void *share_plan(struct step *step, size_t bytes, double cycles, struct error *err);
/* Asks for scratch space: the common part is at launch->scratch. */
void share_scratch(struct step *step, size_t common_bytes, size_t thread_bytes);
void share_release(struct step *step);
/* How many items are worth making: several for each thread, but none too small. */
int64_t share_items(const struct share *share, int per_thread);
/* Where part `index` starts, of `total` things dealt evenly into `parts`. */
static inline int64_t share_start(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + total % parts * index / parts;
}
