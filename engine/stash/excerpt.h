/* engine/stash/excerpt.h: finds by value the constants that were made from one parameter, such as `table[1:]`,
 * `table.mean(0)` and `table.abs().max()`. That is all the evidence there is where a tracer took one for a literal. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/source.h"

struct excerpts { /* Starts zeroed. */
    struct pool pool;
    struct excerpt *items;
    int count;
    bool sorted;
    const struct stored *latest; /* found by the search under way */
};

/* Notes a tensor of the model that equals no tensor of the checkpoint. A search that finds a row of it sets *found.
 * One number is too little to settle where a tensor came from, so it sets nothing. */
MUST_USE bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, bool *found, struct error *err);
/* *out is one of them that seems to come from `parameter`, or NULL. */
MUST_USE bool excerpts_search(struct excerpts *excerpts, const struct stored *parameter, const struct stored **out,
                              struct error *err);
