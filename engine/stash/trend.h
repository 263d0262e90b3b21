/* engine/stash/trend.h: finds the parameters that a constant rises and falls with, as `1 + w` does with w, or a mask
 * with its magnitudes, or filters that a BatchNorm has scaled. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/archive.h"

struct trends {
    const struct archive *parameters; /* the rest starts zeroed */
    struct pool pool, shortlist;
    struct digest_table groups;
};

/* *out lists the few parameters that the tensor may follow, some perhaps twice. It lasts until the next call. */
MUST_USE bool trends_shortlist(struct trends *trends, const struct stored *tensor, const int **out, int *count,
                               struct error *err);
void trends_free(struct trends *trends);

/* *odds are those against it being chance that the tensor follows a parameter on its shortlist, or 0 if it does not. */
MUST_USE bool trend_odds(const struct stored *tensor, const struct stored *parameter, double *odds, struct error *err);
