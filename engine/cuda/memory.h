/* engine/cuda/memory.h: device memory and uploads, as `struct backend` describes them. Any thread may call these, but
 * for opening and closing. They use a stream of their own, so that no lane and no capture ever waits for them. */
#pragma once
#include "engine/cuda/gpu.h"

MUST_USE bool memory_open(struct device *device, struct error *err);
/* Accepts a device on which it was never opened. */
void memory_close(struct device *device);

size_t memory_available(struct device *device);
MUST_USE bool memory_allocate(struct device *device, size_t bytes, void **out, struct error *err);
/* No queued work may still use `data`. Accepts NULL. */
void memory_free(struct device *device, void *data, size_t bytes);
MUST_USE bool memory_upload(struct device *device, void *to, const void *from, size_t bytes, struct error *err);

/* Host memory that the device can reach at the same address. */
MUST_USE bool memory_pin(struct device *device, size_t bytes, void **out, struct error *err);
/* It waits for the whole device. Accepts NULL. */
void memory_unpin(struct device *device, void *data);
