/* engine/stash/likeness.h: whether a constant looks like the work of a model's code, and not of its training. */
#pragma once
#include "engine/stash/source.h"

/* Whether it is a table of positions or frequencies: evenly spaced, geometric or sinusoidal along an axis. */
MUST_USE bool likeness_regular(const struct stored *tensor, bool *out, struct error *err);
/* Whether it holds only numbers that code would spell, such as 0.044715, 1 / sqrt(48) or log(16). */
MUST_USE bool likeness_literal(const struct stored *tensor, bool uniform, bool *out, struct error *err);
