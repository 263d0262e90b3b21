/* engine/stash/scratch.h: one thread's working space in a load, reused because fresh memory costs more to fault in than
 * to fill. */
#pragma once
#include "engine/base/error.h"
#include <stddef.h>

struct scratch {
    void *data;
    size_t bytes;
    bool busy; /* its taker clears this */
    struct scratch *next;
};

/* `list` starts as NULL. */
struct scratch *scratch_take(struct scratch **list, size_t bytes, struct error *err);
void scratch_free_all(struct scratch *list);
