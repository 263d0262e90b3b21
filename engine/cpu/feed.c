#include "engine/cpu/feed.h"
#include "engine/cpu/kernels.h"
#include <string.h>

/* What repays a call of `produce`, and stays in the first-level cache. */
enum { FEWEST_PRODUCED = 4096 };

void feed_offer(struct step *step, produce_function *produce, int64_t unit, size_t scratch_bytes) {
    struct share *share = step->state;
    if (step->out.dtype == DTYPE_F32) share->offer = (struct offer){produce, unit, ROUND_UP(scratch_bytes, APART)};
}

void feed_accept(struct step *step, int64_t longest) {
    struct share *share = step->state;
    const struct share *source = step->source ? step->source->state : NULL;
    if (!source || !source->offer.produce) return;
    const int64_t cached = cpu_cache_bytes() / 2 / (int64_t)sizeof(float), unit = source->offer.unit;
    const int64_t least = ROUND_UP(longest + FEWEST_PRODUCED, unit) + 2 * unit;
    if (shape_elements(&step->in[0].shape) < cached * source->threads || least > cached) return;
    step->runs_source = true;
    share->window = MIN(least + 2 * longest, cached);
    share->feed_bytes = source->offer.scratch_bytes + ROUND_UP((size_t)share->window * sizeof(float), APART);
    share->cycles += source->cycles, share->threads = MAX(share->threads, source->threads);
}

const float *feed_read(const struct step *step, const struct launch *launch, struct worker *worker, int64_t first,
                       int64_t end) {
    if (!step->runs_source) return (const float *)launch->in[0] + first;
    const struct share *share = step->state;
    const struct offer *offer = &((const struct share *)step->source->state)->offer;
    char *scratch = (char *)worker->scratch + share->thread_bytes - share->feed_bytes;
    float *window = (float *)(scratch + offer->scratch_bytes);
    if (first < worker->window_first || first > worker->window_end)
        worker->window_first = worker->window_end = first - first % offer->unit;
    if (end <= worker->window_end) return window + (first - worker->window_first);

    end =
        MIN(ROUND_UP(MAX(end, worker->window_end + FEWEST_PRODUCED), offer->unit), shape_elements(&step->in[0].shape));
    if (end - worker->window_first > share->window || first == worker->window_end) {
        memmove(window, window + (first - worker->window_first),
                sizeof(float) * (size_t)MAX(worker->window_end - first, 0));
        worker->window_first = MIN(first, worker->window_end);
    }
    offer->produce(step->source, launch->source, worker->window_end, end,
                   window + (worker->window_end - worker->window_first), scratch);
    worker->window_end = end;
    return window + (first - worker->window_first);
}
