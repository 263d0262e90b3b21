/* tests/cuda/double/double.h: stands in for the CUDA runtime, NVRTC, cuBLASLt and cuDNN, over host memory.
 * NCCL and NVML, which are loaded by name, are tests/cuda/nccl.c and nvml.c.
 *
 * It is as awkward as the real ones may be: queued work waits until something waits for it, graphs keep the addresses
 * that they were captured with, and new memory is full of NaNs. Misuse that a GPU would let pass in silence aborts.
 * Any thread may call it. Its environment:
 *   DOUBLE_SOURCES     a folder that gets a copy of each kernel's text
 *   DOUBLE_FAULTS      a folder. Once it holds a file "sticky", the device has failed for good. While it holds "full",
 *                      allocations of over 64 kB fail, as if another process had just taken the memory
 * A process that ends with any of its objects alive fails, unless the device has. */
#pragma once
#include "engine/base/macros.h"

struct double_state {
    /* For tests to set, while nothing runs: */
    int architecture, devices;
    size_t memory_bytes;
    const char *broken; /* kernels whose names begin with this do nothing. The libraries' are "cublas" and "cudnn" */
    bool failed;        /* a sticky error */
    bool unexplained;   /* which CUDA calls unknown */
    bool without_pool;  /* as on a virtual GPU */
    bool link_failed;   /* NCCL reports an error. With "nccl send" broken, its peers wait for ever */
    /* For tests to read: */
    size_t bytes_in_use; /* on the device */
    int objects;         /* allocations, streams, events, graphs, modules, handles and descriptors that are alive */
    int launches, captures, replays, compilations, collectives;
};

/* Returns the state, which is the caller's alone until it unlocks. */
struct double_state *double_lock(void);
void double_unlock(void);
#define DOUBLE(member)                                \
    ({                                                \
        __auto_type value_ = (double_lock()->member); \
        double_unlock();                              \
        value_;                                       \
    })
