/* engine/stash/excerpt.h: finds by value the constants that were made from one parameter, such as `table[1:]`,
 * `table.mean(0)` and `table.abs().max()`. That is all the evidence there is where a tracer took one for a literal. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/source.h"

struct excerpts { /* Starts zeroed. */
    struct pool pool;
    struct excerpt *items;
    int count;
    const struct stored *latest; /* found by the search under way */
};

struct shape shape_without_ones(const struct shape *shape);
/* Notes a tensor of the model that equals no tensor of the checkpoint. */
MUST_USE bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, struct error *err);
/* *out is one of them that seems to come from `parameter`, or NULL. */
MUST_USE bool excerpts_search(struct excerpts *excerpts, const struct stored *parameter, const struct stored **out,
                              struct error *err);
/* Whether a search has found where the tensor came from. One number is too little to settle that. */
bool excerpts_explain(const struct excerpts *excerpts, const struct stored *tensor);
