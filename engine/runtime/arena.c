#include "engine/runtime/arena.h"

/* Takes the lowest gap that fits, in order of execution: it is quick enough for every new shape, and what it reuses is
 * what was freed last, and so is still in the cache. */
size_t arena_place(struct block blocks[], int count, size_t alignment) {
    size_t total = 0;
    int lowest = -1; /* heads the list of live blocks, by offset */
    for (int at = 0; at < count; at++) {
        struct block *block = &blocks[at];
        int *link = &lowest;
        block->offset = 0;
        while (*link >= 0) {
            struct block *other = &blocks[*link];
            if (other->last < block->first) {
                *link = other->above;
                continue;
            }
            if (block->offset + block->bytes <= other->offset) break;
            block->offset = ROUND_UP(other->offset + other->bytes, alignment);
            link = &other->above;
        }
        block->above = *link;
        *link = at;
        total = MAX(total, block->offset + block->bytes);
    }
    return ROUND_UP(total, alignment);
}
