/* engine/stash/source.h: where the value of one tensor comes from: a file, a resident snapshot, or a resident snapshot
 * with some rows replaced. A source borrows all that it points to, and any thread may read it. */
#pragma once
#include "engine/base/stored.h"
#include "engine/stash/buffer.h"
#include "engine/stash/place.h"

/* A variable of a resident snapshot. */
struct variable {
    struct content content;
    const struct place *place;
    struct buffer *home; /* in host memory, laid out as `place` says */
};

struct source {
    enum dtype dtype; /* of the value; `stored` is converted to it */
    struct shape shape;
    const struct variable *resident;
    const struct stored *stored; /* the value or, along with `resident`, the rows that replace its own */
    const int64_t *rows;         /* which those are, in ascending order */
    bool transposed;             /* `stored` is a matrix, and the value is its transpose */
    enum dtype rounding;         /* if a half type: `stored` is first rounded to it, as an exporter did */
};

static inline bool source_is_resident(const struct source *source) { return !source->stored; }
static inline size_t source_bytes(const struct source *source) {
    return (size_t)shape_elements(&source->shape) * dtype_size(source->dtype);
}
/* Halves become FP32, as they do in a graph. */
static inline struct source source_of(const struct stored *stored) {
    return (struct source){dtype_is_half(stored->dtype) ? DTYPE_F32 : stored->dtype, stored->shape, .stored = stored};
}
/* Whether any of these rows differ from the resident variable's. */
bool source_replaces(const struct source *source, int64_t first, int64_t count);

/* Reads all of it, packed. Unless `content` is NULL, it is worked out on the way. */
MUST_USE bool source_read(const struct source *source, void *out, struct content *content, struct error *err);
/* The same without keeping the elements, and at no cost for a resident variable. */
MUST_USE bool source_content(const struct source *source, struct content *content, struct error *err);

/* Hands `take` a transposed source as it is stored, a band of rows at a time. It has at least one element. */
MUST_USE bool source_read_bands(const struct source *source,
                                void (*take)(void *context, int64_t first, const struct strided *band), void *context,
                                struct error *err);

/* Reads a source a few rows at a time. One that can only be read whole is, at the first call. One thread at a time. */
struct reader {
    const struct source *source; /* the rest starts zeroed */
    void *whole;
};
MUST_USE bool reader_rows(struct reader *reader, int64_t first, int64_t count, void *out, struct error *err);
void reader_close(struct reader *reader);

/* stored_read, which also takes a descriptor of -1 and then opens the path: a folder can hold more tensors than a
 * process may have open files. */
MUST_USE bool stored_fetch(const struct stored *stored, int64_t first, int64_t count, enum dtype as, void *out,
                           struct error *err);
