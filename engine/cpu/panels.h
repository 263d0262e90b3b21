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
void panels_pack_filters(const struct isa *isa, float *packed, const struct strided *filters, int64_t groups);

/* For the `compile` of a LINEAR, a CONV or a RECURRENCE: asks for its weight in panels, each group of filters or
 * columns by itself. */
void panels_request(struct task *task, int64_t groups);

/* Whether a task's weight has the notes of crossed.h. */
bool panels_are_crossed(const struct task *task);
/* Whether a task's weight is in pairs of BF16: where that is its precision, and repays rounding the other side. */
bool panels_are_paired(const struct task *task);
/* The elements that a product's terms take. */
static inline int64_t panels_depth(bool paired, int64_t terms) { return paired ? CEIL_DIV(terms, 2) : terms; }
/* Before rows of pairs are gathered: gives an odd term a zero for its partner. */
static inline void panels_end_pairs(float *pairs, int64_t rows, int64_t terms) {
    for (int64_t row = 1; terms % 2 && row <= rows; row++) pairs[row * panels_depth(true, terms) - 1] = 0;
}
