#include "engine/cpu/share.h"
#include <stdlib.h>

/* What repays an item, and another thread for a step. */
enum { ITEM_CYCLES = 3000, THREAD_CYCLES = 5000 };

void *share_plan(struct step *step, size_t bytes, double cycles, struct error *err) {
    struct share *share = step->state = calloc(1, bytes);
    if (!share) return error_no_memory(err), NULL;
    share->cycles = cycles;
    share->threads = (int)MAX(MIN(cycles / THREAD_CYCLES, step->threads), 1);
    return share;
}

void share_scratch(struct step *step, size_t common_bytes, size_t thread_bytes) {
    struct share *share = step->state;
    share->common_bytes = ROUND_UP(common_bytes, APART);
    share->thread_bytes = ROUND_UP(thread_bytes, APART) + share->feed_bytes;
    step->scratch_bytes = share->common_bytes + share->thread_bytes * (size_t)share->threads;
}

void share_release(struct step *step) { free(step->state); }

int64_t share_items(const struct share *share, int per_thread) {
    if (share->threads == 1) return 1;
    return share->threads * (int64_t)MIN(share->cycles / ITEM_CYCLES / share->threads, per_thread);
}
