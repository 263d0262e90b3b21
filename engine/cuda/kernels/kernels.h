/* engine/cuda/kernels/kernels.h: the plug-in's own kernels for everything but matrix products. They store FP32, FP16 or
 * BF16, work in FP32, and are compiled by NVRTC for the types and attributes of a node, whatever its shapes. */
#pragma once
#include "engine/cuda/gpu.h"

extern const struct kernel cuda_copy, cuda_map, cuda_norm, cuda_softmax, cuda_attention, cuda_depthwise, cuda_pool,
    cuda_gather, cuda_gather_nd, cuda_reduce, cuda_scan, cuda_sort;

/* For the back end's table. The copy has a place of its own. */
#define OWN_KERNELS                                                                                                    \
    &cuda_map, &cuda_norm, &cuda_softmax, &cuda_attention, &cuda_depthwise, &cuda_pool, &cuda_gather, &cuda_gather_nd, \
        &cuda_reduce, &cuda_scan, &cuda_sort

/* Compiles the copies, which belong to no job, and sets the GPU's `own`. Close it even after a failure. */
MUST_USE bool own_kernels_open(struct device *device, struct error *err);
void own_kernels_close(struct device *device);

/* An activation in place, over packed elements that start on a multiple of 16 bytes. */
MUST_USE bool activation_compile(struct device *device, enum dtype dtype, const struct activation *activation,
                                 struct gpu_function *out, struct error *err);
MUST_USE bool activation_launch(struct lane *lane, struct gpu_function function, enum dtype dtype, void *data,
                                int64_t count, struct error *err);
