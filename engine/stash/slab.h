/* engine/stash/slab.h: host or device memory, whole or cut into equal slots. One at a time, a table's pages would miss
 * huge pages on the host, and take a slow call each on a GPU. Any thread may call these. */
#pragma once
#include "engine/runtime/device.h"

struct slab;

/* `device` is NULL for host memory. */
MUST_USE bool memory_allocate(struct device *device, size_t bytes, void **out, struct error *err);
void memory_free(struct device *device, void *data, size_t bytes);

/* Where the size does not suit a slab, *slab is NULL and *out comes from memory_allocate. */
MUST_USE bool slab_take(struct device *device, size_t bytes, struct slab **slab, void **out, struct error *err);
/* A slab is freed with its last slot. */
void slab_return(struct slab *slab, void *data);
