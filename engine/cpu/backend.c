/* The CPU as a device: its memory, its lanes and its table of kernels. */
#include "engine/base/host.h"
#include "engine/cpu/kernels.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LANES = 8 }; /* each may come to have an arena, and a whole team */

static int64_t cache_bytes;

/* Virtual machines and some processors report no size, or that of a cache which several cores share. */
static void find_cache_bytes(void) { cache_bytes = MIN(MAX(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10), 2 << 20); }

int64_t cpu_cache_bytes(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_cache_bytes);
    return cache_bytes;
}

bool cpu_accepts_floats(const struct device *device, const struct node *node) {
    (void)device;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype != DTYPE_F32) return false;
    return node->dtype == DTYPE_F32;
}

static bool open_device(struct device *device, struct error *err) {
    const struct isa *isa;
    if (!isa_choose(&isa, err)) return false;
    device->state = (void *)isa;
    device->lanes = 1;
    if (device->threads <= 0) device->threads = host_cores();
    device->spare_lanes = MIN(device->threads, MOST_LANES) - 1;
    snprintf(device->description, sizeof device->description, "%s, %d thread%s", isa->name, device->threads,
             device->threads == 1 ? "" : "s");
    return true;
}

static void close_device(struct device *device) { (void)device; }

static enum precision precision(const struct device *device, enum precision wanted) {
    const struct isa *isa = device->state;
    return wanted == PRECISION_BF16 && isa->has_pairs() ? wanted : PRECISION_FP32;
}

static size_t memory_available(struct device *device) {
    (void)device;
    return host_memory_available();
}

static bool allocate(struct device *device, size_t bytes, void **out, struct error *err) {
    (void)device;
    *out = host_allocate(bytes);
    return *out || error_no_memory(err);
}

static void release(struct device *device, void *data, size_t bytes) {
    (void)device;
    host_free(data, bytes);
}

static void close_lane(struct lane *lane) {
    host_free(lane->arena, lane->arena_bytes);
    free(lane->fault);
    team_destroy(lane->state);
}

static bool open_lane(struct lane *lane, struct error *err) {
    lane->fault = calloc(1, sizeof *lane->fault);
    lane->state = team_create(lane->threads);
    if (lane->fault && lane->state) return true;
    close_lane(lane);
    return error_no_memory(err);
}

static bool reserve(struct lane *lane, size_t arena_bytes, size_t staging_bytes, struct error *err) {
    (void)staging_bytes;
    if (lane->arena && arena_bytes <= lane->arena_bytes) return true;
    host_free(lane->arena, lane->arena_bytes);
    lane->arena = host_allocate(arena_bytes);
    lane->arena_bytes = lane->arena ? arena_bytes : 0;
    return lane->arena || error_no_memory(err);
}

static bool copy_bytes(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err) {
    (void)lane, (void)err;
    if (bytes) memcpy(to, from, bytes);
    return true;
}

static const struct kernel *const kernels[] = {&cpu_linear,
                                               &cpu_matmul,
                                               &cpu_double_linear,
                                               &cpu_double_matmul,
                                               &cpu_attention,
                                               &cpu_winograd,
                                               &cpu_depthwise,
                                               &cpu_narrow_conv,
                                               &cpu_grouped,
                                               &cpu_conv,
                                               &cpu_pool,
                                               &cpu_integer_linear,
                                               &cpu_integer_depthwise,
                                               &cpu_integer_conv,
                                               &cpu_recurrence,
                                               &cpu_norm,
                                               &cpu_softmax,
                                               &cpu_reduce,
                                               &cpu_forest,
                                               &cpu_scan,
                                               &cpu_sort,
                                               &cpu_gather,
                                               &cpu_gather_nd,
                                               &cpu_blend,
                                               &cpu_scatter,
                                               &cpu_map,
                                               NULL};

const struct backend cpu_backend = {
    .version = BACKEND_VERSION,
    .name = "cpu",
    .kernels = kernels,
    .copy = &cpu_copy,
    .host_memory = true,
    .merges_projections = true,
    .open = open_device,
    .close = close_device,
    .precision = precision,
    .memory_available = memory_available,
    .allocate = allocate,
    .free = release,
    .open_lane = open_lane,
    .close_lane = close_lane,
    .reserve = reserve,
    .copy_in = copy_bytes,
    .copy_out = copy_bytes,
    .launch = team_launch,
    .spread = team_spread,
};
