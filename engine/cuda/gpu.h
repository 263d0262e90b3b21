/* engine/cuda/gpu.h: what the CUDA plug-in's kernels share: the device, a lane's stream, errors, compiling, launching.
 * Any thread may call these, but for gpu_launch, which belongs to the lane's thread. */
#pragma once
#include "engine/runtime/backend.h"
#include <cuda_runtime_api.h>

/* A device's `state`. */
struct gpu {
    int architecture; /* 90 for compute capability 9.0 */
    int multiprocessors;
    size_t shared_bytes; /* the most that a block can ask for */
    struct programs *programs;
    struct libraries *libraries;
    struct control *control;
    struct uploader *uploader;
};
static inline struct gpu *gpu_of(const struct device *device) { return device->state; }

/* A lane's `state`. */
struct gpu_lane {
    cudaStream_t stream;
    struct library_lane *libraries;
    cudaEvent_t done;
    uint64_t generation; /* names the present arena: no two have the same */
};
static inline struct gpu_lane *gpu_lane_of(const struct lane *lane) { return lane->state; }

/* True for cudaSuccess. Otherwise says "cannot <doing>: <why>", and marks the device lost if the error is sticky. */
MUST_USE bool gpu_check(struct device *device, cudaError_t status, const char *doing, struct error *err);
/* Makes this the calling thread's device. It is already so in a kernel's `run`, and the functions here see to it. */
MUST_USE bool gpu_enter(struct device *device, struct error *err);

/* A __global__ function that takes one structure by value. It lives as long as the device. */
struct gpu_function {
    cudaKernel_t kernel;
};

/* Finds the extern "C" function `name` in self-contained CUDA source: among those loaded, in the cache on disk, or by
 * compiling with NVRTC. That takes a while, so never call it from `plan` or `run`. The function may use all of the
 * device's shared memory. */
MUST_USE bool gpu_compile(struct device *device, const char *source, const char *name, struct gpu_function *out,
                          struct error *err);

struct gpu_grid {
    unsigned blocks[3], threads[3]; /* 0 stands for 1 */
    size_t shared_bytes;            /* dynamic */
    /* Programmatic dependent launch, from architecture 90 on: the kernel may start before the one ahead of it has ended.
     * Every block must then execute griddepcontrol.wait before it touches the arena, and before it exits. */
    bool overlaps;
};

/* Queues `function` on the lane's stream, with a copy of the structure at `parameters`. */
MUST_USE bool gpu_launch(struct lane *lane, struct gpu_function function, const struct gpu_grid *grid,
                         const void *parameters, struct error *err);
