/* engine/cuda/tuner.h: a thread that times the methods of busy plans' problems, on made-up data, in moments when no
 * lane is running. Until there is one, it goes by estimates. Any thread may call these, but for opening and closing. */
#pragma once
#include "engine/cuda/gpu.h"

MUST_USE bool tuner_open(struct device *device, struct error *err);
/* Accepts a device on which it was never opened. */
void tuner_close(struct device *device);

/* Says that problems await tuning. */
void tuner_wake(struct device *device);
/* Tunes on the caller's thread, until none is left or requests leave no quiet moment. */
void tuner_work(struct device *device);
/* Grows after each spell of tuning. */
uint64_t tuner_progress(const struct device *device);
