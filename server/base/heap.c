#include "server/base/heap.h"
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The first is glibc's most. A request may have several such tensors, as a decoder's cache is. */
enum { LARGEST_BLOCK = 32 << 20, KEPT_BYTES = 128 << 20 };

/* malloc_trim releases the gaps in every heap, but the free end of only the first. The end of another goes only when a
 * block of 64 KiB or more is freed in it, so each thread leaves one for the sweep to free. */
struct marker {
    struct marker *next;
    char untouched[64 << 10];
};

static _Atomic(struct marker *) markers;
static atomic_uint sweeps = 1;
static _Thread_local unsigned marked_for;

/* By default each large body and tensor goes back to the system when freed, and the next one pays to fault it in. */
void heap_configure(void) {
    mallopt(M_MMAP_THRESHOLD, LARGEST_BLOCK);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

void heap_note_use(void) {
    unsigned sweep = atomic_load_explicit(&sweeps, memory_order_relaxed);
    struct marker *marker = sweep == marked_for ? NULL : malloc(sizeof *marker);
    if (!marker) return;
    marked_for = sweep;
    marker->next = markers;
    while (!atomic_compare_exchange_weak(&markers, &marker->next, marker)) continue;
}

void heap_sweep(void) {
    struct marker *marker = atomic_exchange(&markers, NULL);
    sweeps++;
    mallopt(M_TRIM_THRESHOLD, 0);
    for (struct marker *next; marker; marker = next) {
        next = marker->next;
        free(marker);
    }
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
    malloc_trim(0);
}
