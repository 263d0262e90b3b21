/* server/repository/background.h: keeps loading and freeing out of the way of requests. Any thread may call these.
 *
 * The kernel's idle class would do the first half of that, but it starves under load, and a thread cannot leave it
 * without privileges. So background work pauses itself while requests are in flight, and keeps a fixed share. */
#pragma once
#include "engine/engine.h"
#include <pthread.h>
#include <stdatomic.h>

/* Starts zeroed. */
struct activity {
    atomic_uint_fast64_t begun, ended;
};

/* Lives on the stack of the thread that it paces, from yield_begin to yield_end. */
struct yielder {
    const struct activity *activity;
    uint64_t ended;
    int64_t resumed;
};
void yield_begin(struct yielder *yielder, const struct activity *activity);
void yield_end(void);

/* The first member of whatever is handed to a reaper. */
struct remains {
    struct remains *next;
    void (*destroy)(struct remains *remains);
};

/* A thread that frees things. */
struct reaper {
    const struct activity *activity;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct remains *waiting;
    uint64_t added, destroyed;
    bool stopping;
};
MUST_USE bool reaper_start(struct reaper *reaper, const struct activity *activity, struct error *err);
void reaper_add(struct reaper *reaper, struct remains *remains);
/* Waits until all that has been added so far is gone. */
void reaper_drain(struct reaper *reaper);
/* Finishes its work first. */
void reaper_stop(struct reaper *reaper);
