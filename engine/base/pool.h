/* engine/base/pool.h: memory that is freed all at once, with its owner. One thread at a time. */
#pragma once
#include "engine/base/macros.h"

struct pool { /* Starts zeroed. */
    struct pool_block *blocks;
    size_t used, capacity;
};

/* Zeroed and aligned for any scalar. Like the others, NULL when memory runs out. */
void *pool_allocate(struct pool *pool, size_t count, size_t size);
void *pool_copy(struct pool *pool, const void *data, size_t bytes);
char *pool_format(struct pool *pool, const char *format, ...) PRINTF_LIKE(2);
/* Makes room for one more element in a pool array that only this call has grown, and returns where the array now is. */
MUST_USE void *pool_grow(struct pool *pool, void *array, size_t count, size_t size);
void pool_free(struct pool *pool);

#define POOL_NEW(pool, type, count) ((type *)pool_allocate(pool, (size_t)(count), sizeof(type)))
/* Appends to a pool array; false, with nothing changed, when memory runs out. */
#define POOL_APPEND(pool, array, count, ...)                                                              \
    ({                                                                                                    \
        __typeof__(array) grown_ = pool_grow(pool, array, (size_t)(count), sizeof(__typeof__(*(array)))); \
        if (grown_) (array) = grown_, grown_[count] = (__VA_ARGS__), (count)++;                           \
        grown_ != NULL;                                                                                   \
    })
