/* engine/cuda/dnn.h: convolution and attention through cuDNN's graph API. Any thread may ask for methods, and run
 * them. */
#pragma once
#include "engine/cuda/problem.h"

/* `described` is NULL for the device itself, or cuDNN's JSON for one that is only planned for. */
MUST_USE bool dnn_open(struct device *device, const char *described, struct error *err);
MUST_USE bool dnn_open_lane(struct lane *lane, struct error *err);
/* Both accept what was never opened. */
void dnn_close(struct device *device);
void dnn_close_lane(struct lane *lane);
/* Adds methods for a convolution or for attention, if it has any. */
void dnn_offer(struct device *device, const struct statement *statement, struct methods *methods);
