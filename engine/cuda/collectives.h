/* engine/cuda/collectives.h: exchanges between GPUs, over NCCL. They are queued outside CUDA graphs, each rank by its
 * own thread. */
#pragma once
#include "engine/cuda/gpu.h"

extern const struct collectives nccl_collectives;

/* On the lane's thread, before it waits for its stream: sees out any collectives that it has queued. If they fail or
 * take too long, it aborts them and marks the device lost. */
MUST_USE bool collectives_await(struct lane *lane, struct error *err);
