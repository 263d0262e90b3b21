/* engine/cuda/direct.h: our own kernels around convolution: folding an input, as conv.c describes, and a plain
 * convolution for what cuDNN has no engine for. Any thread may call these. */
#pragma once
#include "engine/cuda/kernels/parameters.h"
#include "engine/cuda/problem.h"

#include "engine/cuda/direct.cuh"

enum { FOLD_GROUP = 8 };

/* Height comes before width. */
struct folding {
    int64_t channels, folded_channels;
    int64_t block[2], size[2]; /* the pixels that become one, and the window over those */
};

MUST_USE bool fold_compile(struct device *device, enum dtype dtype, const struct folding *folding,
                           struct gpu_function *out, struct error *err);
MUST_USE bool fold_launch(struct lane *lane, struct gpu_function function, const struct fold_parameters *parameters,
                          struct error *err);

MUST_USE bool direct_compile(struct device *device, enum dtype dtype, struct gpu_function *out, struct error *err);
void direct_offer(const struct helpers *helpers, struct methods *methods);
