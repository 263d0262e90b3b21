/* engine/stash/mapping.h: which tensor of an archive goes where. What cannot be mapped exactly is refused. */
#pragma once
#include "engine/stash/archive.h"
#include "engine/stash/resident.h"

/* A large table's changes are two tensors, named after it: which rows, and their values. */
#define ROWS_SUFFIX "@rows"
#define VALUES_SUFFIX "@values"

struct mapping {
    struct archive *archive;
    const struct snapshot *from;
    const struct load_options *options;
    struct source *sources; /* for each tensor; they start as those of `from`, and come to borrow from the archive */
};

MUST_USE bool map_archive(const struct mapping *mapping, struct error *err);
/* By what the model's own checkpoint has taught. */
MUST_USE bool map_checkpoint(const struct mapping *mapping, struct error *err);
/* Whether the checkpoint has a tensor of each name in the archive. */
bool checkpoint_knows_names(const struct mapping *mapping);

/* Whether every value of one type is also one of the other. */
bool dtype_widens(enum dtype from, enum dtype to);
MUST_USE bool refuse_missing(const char *name, int count, struct error *err);
