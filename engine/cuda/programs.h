/* engine/cuda/programs.h: the loaded kernels behind gpu_compile. One thread opens and closes them. */
#pragma once
#include "engine/cuda/gpu.h"

MUST_USE bool programs_open(struct device *device, struct error *err);
/* Unloads every function. Accepts a device on which it was never opened. */
void programs_close(struct device *device);
