/* engine/stash/content.h: what identifies a tensor's value. It is worked out page by page, so that a change to a few
 * rows of a table rehashes only those. State folders keep these digests: neither they nor the pages may ever change. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/tensor.h"

struct content {
    struct digest digest;
    uint64_t first;       /* the bits of the first element */
    bool finite, uniform; /* whether no element is NaN or infinite; whether all are the same */
};

/* How a tensor divides along its first axis. Each page has 2^shift rows, but the last may have fewer. */
struct paging {
    int shift;
    int64_t rows, row_elements, pages;
    size_t row_bytes, page_bytes, bytes;
};

struct paging paging_of(enum dtype dtype, const struct shape *shape);
static inline int64_t paging_rows(const struct paging *paging, int64_t page) {
    return MIN(INT64_C(1) << paging->shift, paging->rows - (page << paging->shift));
}

/* A tensor's content is its start, joined with that of each page in order. */
struct content content_start(enum dtype dtype, const struct shape *shape);
struct content content_of_page(enum dtype dtype, const void *elements, size_t bytes);
void content_join(struct content *whole, int64_t page, const struct content *part);
