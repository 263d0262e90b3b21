/* engine/cuda/self_check.h: holds one small case of each kernel to the CPU's reference, as a device opens. */
#pragma once
#include "engine/cuda/gpu.h"

/* Bars each kernel that disagrees, so that its ops run on the host. Fails if the copy does, or the device is lost. */
MUST_USE bool self_check(struct device *device, struct error *err);
