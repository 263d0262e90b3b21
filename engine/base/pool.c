#include "engine/base/pool.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pool_block {
    struct pool_block *next;
    max_align_t data[];
};

void *pool_allocate(struct pool *pool, size_t count, size_t size) {
    enum { SMALLEST_BLOCK = 4096, LARGEST_BLOCK = 256 * 1024 };
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) return NULL;
    bytes = ROUND_UP(bytes, _Alignof(max_align_t));
    if (!pool->blocks || bytes > pool->capacity - pool->used) {
        size_t capacity = MAX(bytes, MIN(SMALLEST_BLOCK + 2 * pool->capacity, LARGEST_BLOCK));
        struct pool_block *block = calloc(1, sizeof *block + capacity);
        if (!block) return NULL;
        block->next = pool->blocks;
        *pool = (struct pool){block, 0, capacity};
    }
    pool->used += bytes;
    return (char *)pool->blocks->data + pool->used - bytes;
}

void *pool_copy(struct pool *pool, const void *data, size_t bytes) {
    void *copy = pool_allocate(pool, bytes, 1);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *pool_format(struct pool *pool, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) return NULL;
    char *copy = pool_copy(pool, text, (size_t)length + 1);
    free(text);
    return copy;
}

void *pool_grow(struct pool *pool, void *array, size_t count, size_t size) {
    /* The capacity is the next power of two, so it needs no field of its own. */
    if (count & (count - 1)) return array;
    void *grown = pool_allocate(pool, MAX(2 * count, 1), size);
    return grown && count ? memcpy(grown, array, count * size) : grown;
}

void pool_free(struct pool *pool) {
    for (struct pool_block *block = pool->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *pool = (struct pool){0};
}
