/* The double's libnvidia-ml.so.1: one GPU, which holds all of the double's memory. */
#include "tests/cuda/double/double.h"
#include <stdio.h>

/* Graphs, plans and handles take memory on a real device too, so a leak of any shows here. */
enum { OBJECT_BYTES = 64 << 10, REFUSED = 3 };

#define EXPORT(name, ...)        \
    int nvml##name(__VA_ARGS__); \
    int nvml##name(__VA_ARGS__)

EXPORT(Init_v2, void) { return 0; }
EXPORT(DeviceGetHandleByIndex_v2, unsigned index, void **device) { return *device = NULL, index ? REFUSED : 0; }
EXPORT(DeviceGetUUID, void *device, char *text, unsigned room) {
    return (void)device, snprintf(text, room, "GPU-0"), 0;
}

/* Total, free and used. */
EXPORT(DeviceGetMemoryInfo, void *device, unsigned long long bytes[3]) {
    (void)device;
    const struct double_state *now = double_lock();
    bytes[0] = now->memory_bytes;
    bytes[2] = now->bytes_in_use + (size_t)now->objects * OBJECT_BYTES;
    bytes[1] = bytes[0] - bytes[2];
    double_unlock();
    return 0;
}

#define UNMEASURED(name) \
    EXPORT(DeviceGet##name, void *device, void *out) { return (void)device, (void)out, REFUSED; }
UNMEASURED(UtilizationRates)
UNMEASURED(PowerUsage)
UNMEASURED(EnforcedPowerLimit)
UNMEASURED(TotalEnergyConsumption)
