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

size_t arena_place_by_size(struct block blocks[], int count, size_t alignment) {
    enum { FARTHEST_LOOK = 256 };
    size_t total = 0;
    int newest = -1; /* heads the list of each place's latest block */
    for (int at = 0; at < count; at++) {
        struct block *block = &blocks[at];
        int *link = &newest, looked = 0;
        for (; *link >= 0 && looked < FARTHEST_LOOK; link = &blocks[*link].above, looked++)
            if (blocks[*link].bytes == block->bytes && blocks[*link].last < block->first) break;
        if (*link >= 0 && looked < FARTHEST_LOOK) {
            block->offset = blocks[*link].offset;
            *link = blocks[*link].above;
        } else {
            block->offset = total;
            total += ROUND_UP(block->bytes, alignment);
        }
        block->above = newest;
        newest = at;
    }
    return total;
}
