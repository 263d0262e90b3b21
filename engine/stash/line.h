/* engine/stash/line.h: samples a few evenly spaced elements of a stored tensor. */
#pragma once
#include "engine/stash/source.h"

enum { LINES = 4, LONGEST_LINE = 32 }; /* how much of a tensor is sampled */

struct line {
    int64_t first, step;
    int count;
};

static inline struct shape shape_without_ones(const struct shape *shape) {
    struct shape result = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dim[i] != 1) result.dim[result.rank++] = shape->dim[i];
    return result;
}

static inline bool shape_is_matrix(const struct shape *shape) { return shape_without_ones(shape).rank >= 2; }

static inline int64_t step_along(const struct shape *shape, int axis) {
    return shape_span(shape, axis + 1, shape->rank);
}

/* Number `index` of `lines`, spread from the tensor's start to its end. */
static inline struct line line_along(const struct shape *shape, int axis, int longest, int index, int lines) {
    int64_t step = step_along(shape, axis), length = shape->dim[axis], count = MIN(length, longest);
    int64_t across = (shape_elements(shape) / length - 1) * index / MAX(lines - 1, 1);
    int64_t along = (length - count) * index / MAX(lines - 1, 1);
    return (struct line){(across / step * length + along) * step + across % step, step, (int)count};
}

static inline MUST_USE bool line_read(const struct stored *tensor, struct line line, double out[], struct error *err) {
    for (int at = 0, run = line.step == 1 ? line.count : 1; at < line.count; at += run)
        if (!stored_fetch(tensor, line.first + at * line.step, run, DTYPE_F64, out + at, err)) return false;
    return true;
}
