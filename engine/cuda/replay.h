/* engine/cuda/replay.h: a bounded cache of CUDA graphs, keyed by plan, weights and lane.
 *
 * A lane replays what is cached and otherwise launches step by step; it never waits for a graph. One thread records
 * what has become busy, and another tunes it, after which it is recorded again. Any thread may call these. */
#pragma once
#include "engine/cuda/gpu.h"

MUST_USE bool replay_open(struct device *device, struct error *err);
/* Accepts a device on which it was never opened. */
void replay_close(struct device *device);

/* Call on a serving lane's thread when it has opened or its arena has changed, and before it closes. */
MUST_USE bool replay_update_lane(const struct lane *lane, struct error *err);
void replay_remove_lane(const struct lane *lane);

/* As `struct backend` describes them. */
MUST_USE bool replay_launch(const struct run *run, int first, int end, struct error *err);
MUST_USE bool replay_warm(struct device *device, struct plan *plan, struct weights *weights, struct error *err);
void replay_forget(struct device *device, const struct plan *plan, const struct weights *weights);

/* Tunes these steps and records them on their own lane, which is idle and serves no requests meanwhile. The caller
 * discards the graph. */
MUST_USE bool replay_record_tuned(const struct run *run, int first, int end, cudaGraphExec_t *out, struct error *err);
