/* The CPU as a device: its memory, its lanes and its table of kernels. */
#include "engine/runtime/backend.h"
#include "engine/base/host.h"
#include <stdio.h>
#include <stdlib.h>

static bool open_device(struct device *device, struct error *err) {
    (void)err;
    device->lanes = 1;
    if (device->threads <= 0) device->threads = host_cores();
    snprintf(device->description, sizeof device->description, "%d threads", device->threads);
    return true;
}

static void close_device(struct device *device) { (void)device; }

static enum precision precision(const struct device *device, enum precision wanted) {
    (void)device, (void)wanted;
    return PRECISION_FP32;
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

static bool open_lane(struct lane *lane, struct error *err) {
    lane->fault = calloc(1, sizeof *lane->fault);
    return lane->fault || error_no_memory(err);
}

static void close_lane(struct lane *lane) {
    host_free(lane->arena, lane->arena_bytes);
    free(lane->fault);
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
    if (bytes) __builtin_memcpy(to, from, bytes);
    return true;
}

static bool run_copy(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    struct strided to = step->out, from = step->in[0];
    to.data = launch->out, from.data = (void *)launch->in[0];
    strided_copy(&to, &from);
    return true;
}

static const struct kernel copy_kernel = {.name = "copy", .op = OP_VIEW, .run = run_copy};
static const struct kernel *const kernels[] = {NULL};

const struct backend cpu_backend = {
    .version = BACKEND_VERSION,
    .name = "cpu",
    .kernels = kernels,
    .copy = &copy_kernel,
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
    .launch = run_steps,
};
