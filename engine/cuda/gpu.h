/* engine/cuda/gpu.h: what the CUDA plug-in's kernels share: the device, a lane's stream, errors, compiling, launching.
 * Any thread may call these, but for gpu_launch, which belongs to the lane's thread. */
#pragma once
#include "engine/runtime/backend.h"
#include <cuda_runtime_api.h>

/* The fast paths that HEARTH_CUDA_DISABLE can switch off. */
enum shortcut { SHORTCUT_GRAPHS, SHORTCUT_TUNING, SHORTCUT_OVERLAP, SHORTCUT_TILES, SHORTCUT_COPIERS, SHORTCUT_COUNT };

enum { GPU_ZERO_BYTES = 1 << 20 };

/* A device's `state`. */
struct gpu {
    int architecture; /* 90 for compute capability 9.0 */
    int multiprocessors;
    size_t shared_bytes; /* the most that a block can ask for */
    size_t cache_bytes;  /* L2 */
    bool has_pool;       /* for allocating in a stream's order, which virtual GPUs may lack */
    bool disabled[SHORTCUT_COUNT];
    _Atomic int running;       /* lanes with work on the device */
    _Atomic uint64_t runs;     /* how often one has begun */
    _Atomic int disagreements; /* methods that the tuner has refused for their results */
    void *zeros;               /* GPU_ZERO_BYTES of them, on the device */
    struct memory *memory;
    struct programs *programs;
    struct own_kernels *own;
    struct blas *blas;
    struct dnn *dnn;
    struct problems *problems;
    struct tuner *tuner;
    struct replay *replay;
    struct gpu_lane *spare_lanes;
};
static inline struct gpu *gpu_of(const struct device *device) { return device->state; }

/* A lane's `state`. */
struct gpu_lane {
    cudaStream_t stream;
    struct cudnnContext *cudnn;
    struct fault *fault;
    struct copier *copier; /* of a serving lane */
    struct gpu_lane *next_spare;
    struct communicator *exchanging; /* if it has collectives in flight */
    bool running;
    bool recording;   /* its work goes into a CUDA graph */
    bool provisional; /* some of that work has yet to be tuned */
};
static inline struct gpu_lane *gpu_lane_of(const struct lane *lane) { return lane->state; }

/* True for cudaSuccess. Otherwise says "cannot <doing>: <why>", and marks the device lost if the error is sticky. */
MUST_USE bool gpu_check(struct device *device, cudaError_t status, const char *doing, struct error *err);
/* Marks it lost, and returns false. */
bool gpu_lose(struct device *device, const struct error *why);
/* Makes this the calling thread's device. It is already so in a kernel's `run`, and the functions here see to it.
 * Without it even a call that only frees something would open a context on GPU 0. */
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
    /* Programmatic dependent launch, from architecture 90 on: the kernel may start before the one ahead of it has
     * ended. Every block must then execute griddepcontrol.wait before it touches the arena, and before it exits. */
    bool overlaps;
    bool clustered; /* the blocks along y form a cluster */
};

/* Queues `function` on the lane's stream, with a copy of the structure at `parameters`. */
MUST_USE bool gpu_launch(struct lane *lane, struct gpu_function function, const struct gpu_grid *grid,
                         const void *parameters, struct error *err);
