/* engine/cuda/lanes.h: lanes, as `struct backend` describes them. */
#pragma once
#include "engine/cuda/gpu.h"

MUST_USE bool lanes_open(struct lane *lane, struct error *err);
void lanes_close(struct lane *lane);
/* When the device closes: frees what closed lanes have left for later ones. */
void lanes_free_spares(struct device *device);

MUST_USE bool lanes_reserve(struct lane *lane, size_t arena_bytes, size_t staging_bytes, struct error *err);
void lanes_copy_staged(struct lane *lane, void *to, const void *from, size_t bytes);
MUST_USE bool lanes_copy_in(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err);
MUST_USE bool lanes_copy_out(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err);
MUST_USE bool lanes_launch(const struct run *run, int first, int end, struct error *err);
MUST_USE bool lanes_finish(struct lane *lane, struct error *err);
MUST_USE bool lanes_time(const struct run *run, int first, int end, double budget, double *seconds, struct error *err);
