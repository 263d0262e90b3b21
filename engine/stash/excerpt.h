/* engine/stash/excerpt.h: finds the constants that an exporter made from part of a matrix, such as `table[1:]`,
 * `table[-1]`, `table.mean(0)` and `table.norm(dim=1)`. The model may hold the matrix too, and a change to that would
 * leave them stale. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/source.h"

struct excerpts { /* Starts zeroed. */
    struct pool pool;
    struct excerpt *items;
    int count;
};

struct shape shape_without_ones(const struct shape *shape);
/* Notes a tensor of the model that equals no tensor of the checkpoint. */
MUST_USE bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, struct error *err);
/* Whether one of them seems to come from the rows of `parameter`. */
MUST_USE bool excerpts_come_from(const struct excerpts *excerpts, const struct stored *parameter, bool *out,
                                 struct error *err);
