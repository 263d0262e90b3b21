#include "engine/stash/scratch.h"
#include "engine/base/host.h"
#include <stdlib.h>

struct scratch *scratch_take(struct scratch **list, size_t bytes, struct error *err) {
    struct scratch *best = NULL, *idle = NULL;
    for (struct scratch *scratch = *list; scratch; scratch = scratch->next) {
        if (scratch->busy) continue;
        idle = scratch;
        if (scratch->data && scratch->bytes >= bytes && (!best || scratch->bytes < best->bytes)) best = scratch;
    }
    if (!idle && (idle = calloc(1, sizeof *idle))) {
        idle->next = *list;
        *list = idle;
    }
    if (!best && idle) {
        host_free(idle->data, idle->bytes);
        idle->bytes = bytes;
        best = (idle->data = host_allocate(bytes)) ? idle : NULL;
    }
    if (best)
        best->busy = true;
    else
        error_no_memory(err);
    return best;
}

void scratch_free_all(struct scratch *list) {
    for (struct scratch *next; list; list = next) {
        next = list->next;
        host_free(list->data, list->bytes);
        free(list);
    }
}
