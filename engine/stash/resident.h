/* engine/stash/resident.h: the inside of a snapshot, for the files of the stash. */
#pragma once
#include "engine/stash/schema.h"

struct snapshot {
    _Atomic int references;
    struct pool pool;
    struct schema *schema;
    struct variable *variables; /* by position; they borrow their homes from `buffers` */
    struct buffer **buffers;    /* the weights', and then the variables' homes */
    struct weights weights;
    struct digest digest;
};

/* The snapshot's value of a tensor. A large one that its job does not use cannot be read. */
struct source snapshot_source(const struct snapshot *snapshot, int tensor);
/* The same for each tensor; the caller frees the array. NULL when memory runs out. */
struct source *snapshot_sources(const struct snapshot *snapshot);
struct digest snapshot_tensor_digest(const struct snapshot *snapshot, int tensor);

/* Fills an empty snapshot's variables and buffers from a source for each tensor, replaying the prepare program only
 * where the stash lacks its result. `base` is what may vouch for values that are not finite; NULL vouches for all. */
MUST_USE bool snapshot_prepare(struct snapshot *snapshot, const struct source sources[], const struct snapshot *base,
                               struct error *err);
/* Checks, prepares and warms `sources`, which began as those of `from`. */
MUST_USE bool snapshot_derive(struct snapshot *from, const struct source sources[], bool may_change_outputs,
                              struct snapshot **out, struct error *err);
