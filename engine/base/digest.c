#include "engine/base/digest.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* picks AVX2 or AVX-512 at run time */
#endif

struct digest digest_of(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
#ifdef __x86_64__
    /* Debian's build leaves the wide registers in use, and then SSE code on this thread runs several times slower. */
    if (bytes > 240 && __builtin_cpu_supports("avx")) __asm__ volatile("vzeroupper");
#endif
    return (struct digest){hash.low64, hash.high64};
}

struct digest digest_of_text(const char *text) {
    return digest_of(text, strlen(text));
}

void digest_add(struct digest *digest, const void *data, size_t bytes) {
    struct digest pair[] = {*digest, digest_of(data, bytes)};
    *digest = digest_of(pair, sizeof pair);
}

void digest_add_number(struct digest *digest, int64_t number) {
    uint64_t words[] = {digest->low, digest->high, (uint64_t)number};
    *digest = digest_of(words, sizeof words);
}

void digest_add_text(struct digest *digest, const char *text) { digest_add(digest, text, strlen(text)); }

struct phrase digest_text(struct digest digest) {
    struct phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return phrase;
}

struct digest_slot {
    struct digest key;
    void *value;
};

/* Linear probing: the slot that holds `key`, or the empty one where it belongs. */
static struct digest_slot *probe(const struct digest_table *table, struct digest key) {
    size_t at = key.low & (table->capacity - 1);
    while (table->slots[at].value && !digest_equal(table->slots[at].key, key)) at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

void *digest_table_find(const struct digest_table *table, struct digest key) {
    return table->count ? probe(table, key)->value : NULL;
}

bool digest_table_put(struct digest_table *table, struct digest key, void *value) {
    if (2 * table->count >= table->capacity) {
        struct digest_table grown = {.count = table->count, .capacity = MAX(2 * table->capacity, 16)};
        grown.slots = calloc(grown.capacity, sizeof *grown.slots);
        if (!grown.slots) return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].value) *probe(&grown, table->slots[i].key) = table->slots[i];
        free(table->slots);
        *table = grown;
    }
    struct digest_slot *slot = probe(table, key);
    table->count += !slot->value;
    *slot = (struct digest_slot){key, value};
    return true;
}

void digest_table_remove(struct digest_table *table, struct digest key) {
    if (!digest_table_find(table, key)) return;
    size_t at = (size_t)(probe(table, key) - table->slots);
    table->slots[at].value = NULL;
    table->count--;
    /* Those behind the hole may have probed past it. */
    while (table->slots[at = (at + 1) & (table->capacity - 1)].value) {
        struct digest_slot moved = table->slots[at];
        table->slots[at].value = NULL;
        *probe(table, moved.key) = moved;
    }
}

void digest_table_replace(struct digest_table *table, struct digest key, void *value) {
    if (value)
        probe(table, key)->value = value;
    else
        digest_table_remove(table, key);
}

void digest_table_free(struct digest_table *table) {
    free(table->slots);
    *table = (struct digest_table){0};
}
