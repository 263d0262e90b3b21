#include "engine/stash/content.h"
#include "engine/base/pace.h"
#include "engine/cpu/isa.h"
#include <string.h>

struct paging paging_of(enum dtype dtype, const struct shape *shape) {
    struct paging paging = {.shift = tensor_page_shift(dtype, shape),
                            .rows = shape->rank ? shape->dim[0] : 1,
                            .row_elements = shape_span(shape, 1, shape->rank)};
    paging.row_bytes = (size_t)paging.row_elements * dtype_size(dtype);
    paging.bytes = (size_t)paging.rows * paging.row_bytes;
    paging.page_bytes = MIN(paging.row_bytes << paging.shift, paging.bytes);
    paging.pages = paging.bytes ? CEIL_DIV(paging.rows, INT64_C(1) << paging.shift) : 0;
    return paging;
}

struct content content_start(enum dtype dtype, const struct shape *shape) {
    struct content content = {.finite = true, .uniform = true};
    digest_add_text(&content.digest, dtype_name(dtype));
    digest_add(&content.digest, shape->dim, (size_t)shape->rank * sizeof shape->dim[0]);
    return content;
}

struct content content_of_page(enum dtype dtype, const void *elements, size_t bytes) {
    if (bytes > LARGEST_PAGE / 4) pace();
    size_t size = dtype_size(dtype);
    struct content content = {.digest = digest_of(elements, bytes),
                              .finite = true,
                              .uniform = memcmp(elements, (const char *)elements + size, bytes - size) == 0};
    if (dtype_is_real(dtype)) isa_best()->check_finite(dtype, elements, bytes, &content.finite);
    digest_add_text(&content.digest, dtype_name(dtype));
    memcpy(&content.first, elements, size);
    return content;
}

void content_join(struct content *whole, int64_t page, const struct content *part) {
    if (page == 0) whole->first = part->first;
    digest_add(&whole->digest, &part->digest, sizeof part->digest);
    whole->finite &= part->finite;
    whole->uniform &= part->uniform && part->first == whole->first;
}
