/* engine/base/digest.h: 128-bit content hashes (XXH3), by which jobs and buffers are found. */
#pragma once
#include "engine/base/tensor.h"

struct digest {
    uint64_t low, high;
};

struct digest digest_of(const void *data, size_t bytes);
struct digest digest_of_text(const char *text);
/* Folds more bytes into a running digest, which may start zeroed. Order and boundaries both count. */
void digest_add(struct digest *digest, const void *data, size_t bytes);
void digest_add_number(struct digest *digest, int64_t number);
void digest_add_text(struct digest *digest, const char *text);
struct phrase digest_text(struct digest digest); /* 32 hexadecimal digits */
static inline bool digest_equal(struct digest a, struct digest b) { return a.low == b.low && a.high == b.high; }

/* A hash table from digests to pointers that it does not own. One thread at a time; starts zeroed. */
struct digest_table {
    struct digest_slot *slots;
    size_t count, capacity;
};

void *digest_table_find(const struct digest_table *table, struct digest key);
/* Adds or replaces. `value` is not NULL. False when memory runs out. */
MUST_USE bool digest_table_put(struct digest_table *table, struct digest key, void *value);
/* For a key that is there. A NULL value removes it. */
void digest_table_replace(struct digest_table *table, struct digest key, void *value);
void digest_table_remove(struct digest_table *table, struct digest key);
void digest_table_free(struct digest_table *table);
