/* engine/runtime/arena.h: lays blocks out in one buffer, so that those alive together never overlap. */
#pragma once
#include "engine/base/macros.h"

struct block {
    size_t bytes;
    int first, last; /* the steps that write it and last read it */
    size_t offset;   /* the result */
    int above;       /* the planner's own */
};

/* `blocks` is in order of `first`. Returns the size of the arena. */
size_t arena_place(struct block blocks[], int count, size_t alignment);
/* The same, but only blocks of one size share a place. That takes more room, but threads that split each
 * block alike then keep to their own cache lines, and need not take them from each other. */
size_t arena_place_by_size(struct block blocks[], int count, size_t alignment);
