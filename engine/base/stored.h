/* engine/base/stored.h: a tensor that has been found in a file, but not yet read. Any thread may read one. */
#pragma once
#include "engine/base/file.h"
#include "engine/base/tensor.h"

/* Whoever lists stored tensors owns what they point to. */
struct stored {
    const char *name;
    enum dtype dtype;
    struct shape shape;
    bool unnamed;      /* the exporter made the name up: a Constant node, say */
    const void *bytes; /* the packed elements, perhaps unaligned, if they are in memory; otherwise: */
    int descriptor;
    uint64_t offset;
    const char *path; /* for messages */
};

/* Reads elements first to first + count - 1, converted to `as`. */
MUST_USE bool stored_read(const struct stored *stored, int64_t first, int64_t count, enum dtype as, void *out,
                          struct error *err);
