/* engine/ops/coordinates.h: the indices of a GATHER_ND or a SCATTER. */
#pragma once
#include "engine/ops/op.h"

/* If the first coordinate just counts along the next axis that could be shared, as in x[arange(rows), columns], gives
 * the other coordinates. Otherwise NULL. */
struct node *coordinates_after_count(struct graph *graph, const struct node *indices, int shared);

/* Takes `row` from a batch's number to that of the slice which the coordinates at `position` name in it. */
static inline bool coordinates_resolve(const struct tensor *indices, int64_t position, const int64_t extents[],
                                       int64_t *row, struct error *err) {
    int64_t width = indices->shape.dim[indices->shape.rank - 1];
    for (int64_t c = 0, at = position * width; c < width; c++, at++) {
        int64_t index =
            indices->dtype == DTYPE_I64 ? ((const int64_t *)indices->data)[at] : ((const int32_t *)indices->data)[at];
        if (!index_resolve(&index, extents[c], err)) return false;
        *row = *row * extents[c] + index;
    }
    return true;
}
