/* engine/cpu/crossed.h: FP32 products that also keep a processor's adders busy, by Winograd's identity of 1968:
 *
 *     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
 *
 * The last two products belong to one row or one column, and are summed beforehand. So a crossed pair of terms takes
 * two additions and one multiply-add, and a plain third term goes beside it on the other multiplier. Every other pair
 * has its signs turned, so that the a0 a1 of a row with a mean do not build up.
 *
 * The sums lose the bits of whichever side is much the smaller. So each row is scaled by a power of two to the size of
 * the weights, and rows and panels whose elements are too uneven go to the plain tile. Each is judged by itself, so a
 * row's result still does not depend on the rows beside it. Any thread may call these. */
#pragma once
#include "engine/cpu/isa.h"

enum {
    /* What repays preparing a row. */
    CROSSED_SMALLEST_SIDE = 192,
    /* A row needs as many elements of about its largest size. With fewer, as in a one-hot row, plain sums are exact. */
    CROSSED_FEWEST_TERMS = 8,
    /* A column with more zeros could ignore all of those elements, and yet take on their rounding errors. */
    CROSSED_MOST_ZEROS = CROSSED_FEWEST_TERMS / 2 - 1,
};
bool crossed_repays(const struct isa *isa, int64_t depth, int64_t columns);

/* A matrix's notes follow its panels: an offset for each column, which starts as NaN in a panel that is not to be
 * crossed, and then the weights' root mean square, or 0 if no panel is. */
static inline int64_t crossed_level_index(int64_t columns) { return ROUND_UP(columns, CROSSED_PANEL); }
size_t crossed_notes_bytes(int64_t columns);
MUST_USE bool crossed_write_notes(const struct isa *isa, float *notes, const float *panels, int64_t depth,
                                  int64_t columns, struct error *err);

/* Room for some rows in the form that the tile reads. */
size_t crossed_left_bytes(int64_t rows, int64_t depth);
/* How many tiles those rows are dealt evenly among. */
int64_t crossed_tiles(int64_t rows);
/* Fills one tile of it from the block's left matrix. `level` is the last of the notes. */
void crossed_prepare(const struct isa *isa, void *left, const struct gemm *block, int64_t tile, float level);
/* As the instruction set's `multiply`. `offsets` are the notes of the block's first column. */
void crossed_multiply(const struct isa *isa, const void *left, const struct gemm *block, const float *offsets);
