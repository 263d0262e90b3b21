/* engine/cpu/direct.h: a convolution of one group whose windows are multiplied where they lie in the image. */
#pragma once
#include "engine/cpu/geometry.h"

struct direct {
    struct geometry geometry;
    int64_t filters;
    int64_t bands, pieces; /* that a plane's rows, and a row, are cut into */
    int64_t items;         /* 0 where gathering the windows is quicker */
    size_t thread_bytes;
};

struct direct direct_plan(const struct isa *isa, const struct share *share, const struct geometry *geometry,
                          int64_t filters);
/* `whole` has the operands and the output. */
void direct_run(const struct step *step, const struct launch *launch, const struct direct *direct,
                const struct gemm *whole);
