/* engine/stash/resident.h: the inside of a snapshot, for the files of the stash. */
#pragma once
#include "engine/stash/schema.h"

/* What a snapshot holds for one job. Jobs that prepare a variable in the same way find the same buffer in the stash. */
struct holding {
    struct variable *variables; /* by position; they borrow their homes from `buffers` */
    struct buffer **buffers;    /* the weights', and then the variables' homes */
    struct weights weights;
};

struct snapshot {
    _Atomic int references;
    struct pool pool;
    struct schema *schema;
    struct holding *holdings; /* for each job */
    struct buffer **buffers;  /* of all the holdings */
    int buffer_count;
    struct digest digest;
};

static inline const struct variable *snapshot_variable(const struct snapshot *snapshot, const struct entry *entry) {
    return &snapshot->holdings[entry->program].variables[entry->position];
}

/* The snapshot's value of a tensor. A large one that its job does not use cannot be read. */
struct source snapshot_source(const struct snapshot *snapshot, int tensor);
/* The same for each tensor; the caller frees the array. NULL when memory runs out. */
struct source *snapshot_sources(const struct snapshot *snapshot);
struct digest snapshot_tensor_digest(const struct snapshot *snapshot, int tensor);

/* Fills the empty holding of one job from a source for each tensor, replaying the prepare program only
 * where the stash lacks its result. `base` is what may vouch for values that are not finite; NULL vouches for all. */
MUST_USE bool snapshot_prepare(struct snapshot *snapshot, int job, const struct source sources[],
                               const struct snapshot *base, struct error *err);
/* Checks, prepares and warms `sources`, which began as those of `from`. */
MUST_USE bool snapshot_derive(struct snapshot *from, const struct source sources[], bool may_change_outputs,
                              struct snapshot **out, struct error *err);
