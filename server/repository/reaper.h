/* server/repository/reaper.h: a thread that frees things, so that no request has to. Any thread may call these. */
#pragma once
#include "engine/engine.h"
#include <pthread.h>

/* The first member of whatever is handed to a reaper. */
struct remains {
    struct remains *next;
    void (*destroy)(struct remains *remains);
};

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
/* The same, and then keeps none of the memory for the next load. */
void reaper_give_back(struct reaper *reaper);
/* Finishes its work first. */
void reaper_stop(struct reaper *reaper);
