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
