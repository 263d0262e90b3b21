#include "engine/stash/slab.h"
#include "engine/runtime/backend.h"
#include "engine/stash/spare.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

enum { SLAB_BYTES = 8 << 20, SMALLEST_SLOT = SLAB_BYTES / 64, LARGEST_SLOT = SLAB_BYTES / 16 };

struct slab {
    LIST_ENTRY(slab) link;
    struct device *device;
    char *data;
    size_t slot_bytes;
    uint64_t taken, all; /* a bit for each slot */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, slab) with_room;

bool memory_allocate(struct device *device, size_t bytes, void **out, struct error *err) {
    if (device) return device->backend->allocate(device, MAX(bytes, 1), out, err);
    return (*out = spare_allocate(bytes)) || error_no_memory(err);
}

void memory_free(struct device *device, void *data, size_t bytes) {
    if (device)
        device->backend->free(device, data, MAX(bytes, 1));
    else
        spare_free(data, bytes);
}

static struct slab *find_or_add(struct device *device, size_t slot_bytes, struct error *err) {
    struct slab *slab;
    LIST_FOREACH (slab, &with_room, link)
        if (slab->device == device && slab->slot_bytes == slot_bytes) return slab;
    void *data;
    if (!memory_allocate(device, SLAB_BYTES, &data, err)) return NULL;
    slab = malloc(sizeof *slab);
    if (!slab) {
        memory_free(device, data, SLAB_BYTES);
        error_no_memory(err);
        return NULL;
    }
    uint64_t all = UINT64_MAX >> (64 - SLAB_BYTES / slot_bytes);
    *slab = (struct slab){.device = device, .data = data, .slot_bytes = slot_bytes, .all = all};
    LIST_INSERT_HEAD(&with_room, slab, link);
    return slab;
}

bool slab_take(struct device *device, size_t bytes, struct slab **slab, void **out, struct error *err) {
    *slab = NULL;
    if (bytes < SMALLEST_SLOT || bytes > LARGEST_SLOT) return memory_allocate(device, bytes, out, err);
    pthread_mutex_lock(&lock);
    struct slab *found = find_or_add(device, ROUND_UP(bytes, DEVICE_ALIGNMENT), err);
    if (found) {
        int slot = __builtin_ctzll(~found->taken);
        found->taken |= UINT64_C(1) << slot;
        if (found->taken == found->all) LIST_REMOVE(found, link);
        *out = found->data + (size_t)slot * found->slot_bytes;
    }
    pthread_mutex_unlock(&lock);
    *slab = found;
    return found != NULL;
}

void slab_return(struct slab *slab, void *data) {
    pthread_mutex_lock(&lock);
    if (slab->taken == slab->all) LIST_INSERT_HEAD(&with_room, slab, link);
    slab->taken &= ~(UINT64_C(1) << (size_t)((char *)data - slab->data) / slab->slot_bytes);
    bool empty = slab->taken == 0;
    if (empty) LIST_REMOVE(slab, link);
    pthread_mutex_unlock(&lock);
    if (!empty) return;
    memory_free(slab->device, slab->data, SLAB_BYTES);
    free(slab);
}
