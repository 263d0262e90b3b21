#include "engine/cuda/gpu.h"
#include "engine/base/log.h"
#include <stdatomic.h>

/* After one of these every call fails, until the process ends. */
static bool is_sticky(cudaError_t status) {
    switch (status) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice: return true;
    default: return false;
    }
}

bool gpu_lose(struct device *device, const struct error *why) {
    if (!atomic_exchange(&device->lost, true))
        log_error("%s; only a new process can use the device again", why->message);
    return false;
}

bool gpu_check(struct device *device, cudaError_t status, const char *doing, struct error *err) {
    if (status == cudaSuccess) return true;
    (void)cudaGetLastError(); /* or the libraries would take it for their own */
    error_set(err, status == cudaErrorMemoryAllocation ? ERR_NO_MEMORY : ERR_DEVICE, "%s: cannot %s: %s", device->name,
              doing, cudaGetErrorString(status));
    return is_sticky(status) && gpu_lose(device, err);
}

bool gpu_enter(struct device *device, struct error *err) {
    return gpu_check(device, cudaSetDevice(device->ordinal), "select the device", err);
}

static dim3 extent_of(const unsigned counts[3]) {
    return (dim3){MAX(counts[0], 1), MAX(counts[1], 1), MAX(counts[2], 1)};
}

bool gpu_launch(struct lane *lane, struct gpu_function function, const struct gpu_grid *grid, const void *parameters,
                struct error *err) {
    const struct gpu *gpu = gpu_of(lane->device);
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {extent_of(grid->blocks), extent_of(grid->threads), grid->shared_bytes,
                                 gpu_lane_of(lane)->stream, attributes};
    if (grid->overlaps && gpu->architecture >= 90 && !gpu->disabled[SHORTCUT_OVERLAP])
        attributes[config.numAttrs++] = (cudaLaunchAttribute){cudaLaunchAttributeProgrammaticStreamSerialization,
                                                              .val.programmaticStreamSerializationAllowed = 1};
    if (grid->clustered)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){cudaLaunchAttributeClusterDimension, .val.clusterDim = {1, grid->blocks[1], 1}};
    void *arguments[] = {(void *)parameters};
    return gpu_check(lane->device, cudaLaunchKernelExC(&config, function.kernel, arguments), "launch a kernel", err);
}
