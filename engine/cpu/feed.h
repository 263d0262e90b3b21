/* engine/cpu/feed.h: lets a step make its first input itself, a stretch at a time, in place of the step before it. A
 * large tensor that is read once then never leaves a core's cache. Elements are FP32, and count in memory order. */
#pragma once
#include "engine/cpu/team.h"

/* For `plan`, after share_plan: the step can make any `unit` elements, or a multiple, with that much scratch space. */
void feed_offer(struct step *step, produce_function *produce, int64_t unit, size_t scratch_bytes);
/* For `plan`, after share_plan and before the share is used: takes over the step before, where that repays. The step
 * will ask for at most `longest` elements at once. */
void feed_accept(struct step *step, int64_t longest);
/* Elements first to end - 1 of the first input. They hold good until the worker's next call, which is quickest if it
 * asks for later ones. */
const float *feed_read(const struct step *step, const struct launch *launch, struct worker *worker, int64_t first,
                       int64_t end);
