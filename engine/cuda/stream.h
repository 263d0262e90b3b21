/* engine/cuda/stream.h: a lane's stream, and recording and timing the work on it. One thread at a time uses a lane. */
#pragma once
#include "engine/cuda/gpu.h"

/* Sets `state` on a lane that has its `device`. After a failure there is nothing to close. */
MUST_USE bool stream_open(struct lane *lane, struct error *err);
void stream_close(struct lane *lane);
/* A stream that goes on failing has lost its device, whatever the error. */
MUST_USE bool stream_wait(struct lane *lane, struct error *err);

typedef bool stream_work(void *context, struct error *err);
/* Turns what `work` queues on the lane into a CUDA graph that is ready to launch, and runs none of it. */
MUST_USE bool stream_record(struct lane *lane, stream_work *work, void *context, cudaGraphExec_t *out,
                            struct error *err);
/* On any thread. A launch of it may still be running. Accepts NULL. */
void stream_discard(struct device *device, cudaGraphExec_t graph);
/* Launches a graph, and waits to say how long the device took over it. */
MUST_USE bool stream_time(struct lane *lane, cudaGraphExec_t graph, double *seconds, struct error *err);
