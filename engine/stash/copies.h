/* engine/stash/copies.h: finds the constants that were sliced, gathered or joined from parameters, by short runs of
 * elements from all over each. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/source.h"

struct copies { /* Starts zeroed. */
    struct pool pool;
    struct run_index *index;
};

struct copy {
    const struct stored *tensor;
    unsigned sampled, found; /* a bit for each place in it; they start at 0 */
};

/* Borrows `copy`, which the searches update. */
MUST_USE bool copies_add(struct copies *copies, struct copy *copy, struct error *err);
/* *out is one that has a run of this parameter's, or NULL. */
MUST_USE bool copies_search(struct copies *copies, const struct stored *parameter, const struct copy **out,
                            struct error *err);
static inline bool copy_is_explained(const struct copy *copy) { return copy->sampled && copy->found == copy->sampled; }
