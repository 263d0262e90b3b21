/* engine/cuda/tile.h: our own products and convolutions on Hopper's matrix units, with any activation fused. They are
 * compiled for the tuner, which holds each to the library's result before it is used. */
#pragma once
#include "engine/cuda/problem.h"

/* Adds methods if the device and the statement suit. Any thread that serves no requests. */
void tile_offer(struct device *device, const struct statement *statement, struct methods *methods);

struct tile_size {
    int rows, columns;
};
extern const struct tile_size tile_sizes[6];
MUST_USE bool tile_compile(struct device *device, const struct statement *statement, struct tile_size size,
                           struct gpu_function *out, struct error *err);
