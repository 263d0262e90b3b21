/* engine/base/pace.h: long work, such as making a snapshot, that takes its pace from the requests being served.
 *
 * While requests are in flight it pauses, and keeps a fixed share of one core. The kernel's idle class would starve
 * under load instead, and a thread cannot leave that without privileges. While none is, it may use more cores. */
#pragma once
#include "engine/base/macros.h"
#include <stdatomic.h>

/* Any thread may count. */
struct activity {
    atomic_uint_fast64_t begun, ended; /* requests */
    int cores;                         /* that work may use while none is in flight */
};

/* Paces this thread's work by `activity`, until pace_end. */
void pace_begin(const struct activity *activity);
void pace_end(void);
/* Long work calls this between pieces of well under a millisecond, holding no lock. It may sleep. */
void pace(void);

enum { MAX_PACE_WORKERS = 8 };
/* How many threads pace_spread could use just now: 1 on a thread that is not paced, or while requests are in flight. */
int pace_workers(void);
/* Runs `piece` for each index below `count`, starting them in order, and no more once one has returned false. The
 * caller is worker 0. The others are threads that leave as soon as they find a request in flight. */
void pace_spread(int workers, int count, bool (*piece)(void *context, int worker, int index), void *context);
