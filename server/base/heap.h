/* server/base/heap.h: keeps freed memory for the next request, and gives it back to the system now and then.
 *
 * glibc has a heap for each thread. Left alone, each would hold on to the most that it ever needed, so the process
 * would grow for as long as any thread could meet a larger request than before. */
#pragma once

/* Often enough that a burst is soon forgotten, and so seldom that taking the pages again costs next to nothing. */
enum { HEAP_SWEEP_SECONDS = 10 };

/* Call before any thread starts. */
void heap_configure(void);
/* A long-lived thread calls this after each piece of work, so that the next sweep reaches its heap. */
void heap_note_use(void);
/* One thread at a time. */
void heap_sweep(void);
