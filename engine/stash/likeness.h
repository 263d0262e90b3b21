/* engine/stash/likeness.h: what a few of a constant's values show of where it came from. */
#pragma once
#include "engine/base/pool.h"
#include "engine/stash/source.h"

/* Whether it is a table of positions or frequencies: evenly spaced, geometric or sinusoidal along an axis. */
MUST_USE bool likeness_regular(const struct stored *tensor, bool *out, struct error *err);
/* Whether it holds only numbers that code would spell, such as 0.044715, 1 / sqrt(48) or log(16). */
MUST_USE bool likeness_literal(const struct stored *tensor, bool uniform, bool *out, struct error *err);

/* Whether the constant rises and falls with a parameter of its size, or with the magnitudes, along its first axis
 * or within each row: as `1 + w` does, or filters that a BatchNorm has scaled. *odds are those against that being
 * chance, or 0 if it does not. */
MUST_USE bool likeness_follows(const struct stored *tensor, const struct stored *parameter, bool first_axis,
                               double *odds, struct error *err);

/* Finds the constants that were sliced, gathered or joined from parameters, by short runs from all over each. */
struct copies { /* Starts zeroed. */
    struct pool pool;
    struct snippet *runs;
    int count;
};
MUST_USE bool copies_add(struct copies *copies, const struct stored *tensor, struct error *err);
/* *out is a tensor that has a run of this parameter's, or NULL. */
MUST_USE bool copies_search(struct copies *copies, const struct stored *parameter, const struct stored **out,
                            struct error *err);
/* Whether the searches have found every part of the tensor that was sampled. */
bool copies_explain(const struct copies *copies, const struct stored *tensor);
