#include "server/api/monitoring_gpu.h"
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>

/* NVML comes with the driver, so it is loaded at run time. Its calls return 0 on success. */

struct nvml_utilization {
    unsigned gpu_percent, memory_percent;
};
struct nvml_memory {
    unsigned long long total, free, used;
};

static struct {
    int (*handle)(unsigned index, void **device);
    int (*uuid)(void *device, char *text, unsigned room);
    int (*utilization)(void *device, struct nvml_utilization *out);
    int (*memory)(void *device, struct nvml_memory *out);
    int (*milliwatts)(void *device, unsigned *out);
    int (*limit_milliwatts)(void *device, unsigned *out);
    int (*millijoules)(void *device, unsigned long long *out);
    bool usable;
} nvml;

static void load(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*start)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;
    nvml.usable = start && start() == 0 && (nvml.handle = dlsym(library, "nvmlDeviceGetHandleByIndex_v2")) &&
                  (nvml.uuid = dlsym(library, "nvmlDeviceGetUUID")) &&
                  (nvml.utilization = dlsym(library, "nvmlDeviceGetUtilizationRates")) &&
                  (nvml.memory = dlsym(library, "nvmlDeviceGetMemoryInfo")) &&
                  (nvml.milliwatts = dlsym(library, "nvmlDeviceGetPowerUsage")) &&
                  (nvml.limit_milliwatts = dlsym(library, "nvmlDeviceGetEnforcedPowerLimit")) &&
                  (nvml.millijoules = dlsym(library, "nvmlDeviceGetTotalEnergyConsumption"));
}

static void measure(void *device, double out[GPU_MEASURES]) {
    struct nvml_utilization utilization;
    struct nvml_memory memory;
    unsigned milliwatts;
    unsigned long long millijoules;
    bool has_memory = nvml.memory(device, &memory) == 0;
    out[GPU_UTILIZATION] = nvml.utilization(device, &utilization) == 0 ? utilization.gpu_percent / 100.0 : NAN;
    out[GPU_TOTAL_BYTES] = has_memory ? (double)memory.total : NAN;
    out[GPU_USED_BYTES] = has_memory ? (double)memory.used : NAN;
    out[GPU_WATTS] = nvml.milliwatts(device, &milliwatts) == 0 ? milliwatts / 1e3 : NAN;
    out[GPU_LIMIT_WATTS] = nvml.limit_milliwatts(device, &milliwatts) == 0 ? milliwatts / 1e3 : NAN;
    out[GPU_JOULES] = nvml.millijoules(device, &millijoules) == 0 ? (double)millijoules / 1e3 : NAN;
}

int gpus_read(struct gpu_reading readings[], int room) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    int count = 0;
    for (unsigned index = 0; nvml.usable && index < (unsigned)room; index++) {
        void *device; /* An index past the last is refused, like that of a GPU which is not ours to see. */
        if (nvml.handle(index, &device) == 0 && nvml.uuid(device, readings[count].uuid, sizeof readings->uuid) == 0)
            measure(device, readings[count++].measures);
    }
    return count;
}
