/* engine/cpu/panels.h: matrices in the packed form that the tile reads, which isa.h describes. Any thread may pack. */
#pragma once
#include "engine/cpu/kernels.h"

/* A matrix with any strides. */
struct matrix {
    const float *data;
    int64_t rows, columns, row_stride, column_stride;
};

static inline int64_t panels_floats(const struct isa *isa, int64_t rows, int64_t columns) {
    return rows * ROUND_UP(columns, isa->lanes);
}
void panels_pack(const struct isa *isa, float *packed, const struct matrix *matrix);

/* A convolution's filters become one matrix for each group, with a column for each filter and a row for each tap and
 * channel, in that order. */
int64_t panels_filter_floats(const struct isa *isa, const struct shape *filters, int64_t groups);
void panels_pack_filters(const struct isa *isa, float *packed, const struct strided *filters, int64_t groups);

/* For the `compile` of a LINEAR, a CONV or a RECURRENCE: asks for its weight in panels, each group of filters or
 * columns by itself. */
void panels_request(struct task *task, int64_t groups);
