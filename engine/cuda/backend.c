/* The plug-in's one export: its table, and opening and closing a device. */
#include "engine/base/log.h"
#include "engine/cuda/blas.h"
#include "engine/cuda/collectives.h"
#include "engine/cuda/dnn.h"
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/lanes.h"
#include "engine/cuda/layers.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/programs.h"
#include "engine/cuda/replay.h"
#include "engine/cuda/self_check.h"
#include "engine/cuda/tuner.h"
#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_ARCHITECTURE = 75, SERVING_LANES = 2 };

static bool read_switches(struct gpu *gpu, struct error *err) {
    static const char *const names[SHORTCUT_COUNT] = {"graphs", "tuning", "overlap", "tiles", "copiers"};
    const char *list = getenv("HEARTH_CUDA_DISABLE");
    for (size_t length; list && *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ", ");
        int i = 0;
        while (i < SHORTCUT_COUNT && (strlen(names[i]) != length || memcmp(names[i], list, length) != 0)) i++;
        if (i == SHORTCUT_COUNT)
            return error_set(err, ERR_INVALID,
                             "HEARTH_CUDA_DISABLE names '%.*s': expected graphs, tuning, overlap, tiles or copiers",
                             (int)length, list);
        gpu->disabled[i] = true;
    }
    return true;
}

static bool find_device(struct device *device, struct error *err) {
    int count = 0, driver = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&driver);
    if (status && !driver) return error_set(err, ERR_NOT_FOUND, "no NVIDIA driver is installed");
    if (status) return error_set(err, ERR_NOT_FOUND, "CUDA finds no GPU: %s", cudaGetErrorString(status));
    if (device->ordinal >= count)
        return error_set(err, ERR_NOT_FOUND, "there is no GPU %d: CUDA finds %d", device->ordinal, count);
    struct cudaDeviceProp properties;
    if (!gpu_check(device, cudaGetDeviceProperties(&properties, device->ordinal), "describe the device", err))
        return false;
    struct gpu *gpu = gpu_of(device);
    gpu->architecture = 10 * properties.major + properties.minor;
    gpu->multiprocessors = properties.multiProcessorCount;
    gpu->cache_bytes = (size_t)properties.l2CacheSize;
    gpu->shared_bytes = properties.sharedMemPerBlockOptin;
    gpu->has_pool = properties.memoryPoolsSupported;
    if (gpu->architecture < OLDEST_ARCHITECTURE)
        return error_set(err, ERR_UNSUPPORTED, "%s has compute capability %d.%d, and CUDA 13 needs 7.5",
                         properties.name, properties.major, properties.minor);
    snprintf(device->description, sizeof device->description, "%.80s, %zu MB, compute capability %d.%d",
             properties.name, properties.totalGlobalMem >> 20, properties.major, properties.minor);
    return gpu_enter(device, err);
}

static void log_versions(const struct device *device) {
    int driver = 0, runtime = 0, nvrtc[2] = {0};
    cudaDriverGetVersion(&driver);
    cudaRuntimeGetVersion(&runtime);
    nvrtcVersion(&nvrtc[0], &nvrtc[1]);
    size_t cudnn = cudnnGetVersion(), cublas = cublasLtGetVersion();
    log_info("%s: driver for CUDA %d.%d, runtime %d.%d, NVRTC %d.%d, cuBLASLt %zu.%zu.%zu, cuDNN %zu.%zu.%zu",
             device->name, driver / 1000, driver % 1000 / 10, runtime / 1000, runtime % 1000 / 10, nvrtc[0], nvrtc[1],
             cublas / 10000, cublas / 100 % 100, cublas % 100, cudnn / 10000, cudnn / 100 % 100, cudnn % 100);
}

static void close_device(struct device *device) {
    struct error err;
    if (gpu_of(device)->memory) (void)!gpu_enter(device, &err);
    replay_close(device);
    tuner_close(device);
    lanes_free_spares(device);
    problems_close(device);
    dnn_close(device);
    blas_close(device);
    if (gpu_of(device)->own) own_kernels_close(device);
    programs_close(device);
    memory_close(device);
    free(device->state);
    device->state = NULL;
}

static bool open_parts(struct device *device, struct error *err) {
    if (!read_switches(gpu_of(device), err) || !find_device(device, err)) return false;
    log_versions(device);
    return memory_open(device, err) && programs_open(device, err) && own_kernels_open(device, err) &&
           blas_open(device, err) && dnn_open(device, NULL, err) && problems_open(device, err) &&
           tuner_open(device, err) && replay_open(device, err) && self_check(device, err);
}

static bool open_device(struct device *device, struct error *err) {
    if (!(device->state = calloc(1, sizeof(struct gpu)))) return error_no_memory(err);
    device->lanes = SERVING_LANES, device->threads = 1;
    /* The driver's threads and ours inherit this mask, and so leave the process's signals to its own. */
    sigset_t stopping, before;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT), sigaddset(&stopping, SIGTERM), sigaddset(&stopping, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stopping, &before);
    bool ok = open_parts(device, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!ok) close_device(device);
    return ok;
}

static enum precision choose_precision(const struct device *device, enum precision wanted) {
    if (wanted == PRECISION_AUTO) wanted = PRECISION_TF32;
    bool needs_ampere = wanted == PRECISION_TF32 || wanted == PRECISION_BF16;
    return needs_ampere && gpu_of(device)->architecture < 80 ? PRECISION_FP32 : wanted;
}

static const struct kernel *const kernels[] = {&unmasked_attention, OWN_KERNELS, &cuda_linear,
                                               &cuda_matmul,        &cuda_conv,  NULL};

const struct backend hearth_backend = {
    .version = BACKEND_VERSION,
    .name = "cuda",
    .kernels = kernels,
    .copy = &cuda_copy,
    .collectives = &nccl_collectives,
    .merges_projections = true,
    .stores_halves = true,
    .pads_rows = true,
    .open = open_device,
    .close = close_device,
    .precision = choose_precision,
    .memory_available = memory_available,
    .allocate = memory_allocate,
    .free = memory_free,
    .upload = memory_upload,
    .open_lane = lanes_open,
    .close_lane = lanes_close,
    .reserve = lanes_reserve,
    .copy_staged = lanes_copy_staged,
    .copy_in = lanes_copy_in,
    .copy_out = lanes_copy_out,
    .launch = lanes_launch,
    .finish = lanes_finish,
    .time = lanes_time,
    .warm = replay_warm,
    .forget = replay_forget,
};
