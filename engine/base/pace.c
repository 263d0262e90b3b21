#include "engine/base/pace.h"
#include "engine/base/host.h"
#include <pthread.h>
#include <time.h>

enum {
    STINT_NS = 200000,       /* the least work between two pauses */
    PAUSE_PER_WORK = 3,      /* so the work keeps a quarter of a core */
    MAX_PAUSE_NS = 10000000, /* a longer stint was mostly a wait, for a disk or a core */
};

static _Thread_local struct {
    const struct activity *activity;
    uint64_t ended; /* at the last look */
    int64_t resumed;
} pacer;

void pace_begin(const struct activity *activity) {
    pacer.activity = activity;
    pacer.ended = activity->ended;
    pacer.resumed = clock_ns();
}

void pace_end(void) { pacer.activity = NULL; }

void pace(void) {
    int64_t worked = pacer.activity ? clock_ns() - pacer.resumed : 0;
    if (worked < STINT_NS) return;
    bool served_since = pacer.activity->begun != pacer.ended;
    pacer.ended = pacer.activity->ended;
    if (served_since) nanosleep(&(struct timespec){.tv_nsec = MIN(worked * PAUSE_PER_WORK, MAX_PAUSE_NS)}, NULL);
    pacer.resumed = clock_ns();
}

static bool is_quiet(const struct activity *activity) { return activity->ended == activity->begun; }

int pace_workers(void) {
    return pacer.activity && is_quiet(pacer.activity) ? MIN(MAX(pacer.activity->cores, 1), MAX_PACE_WORKERS) : 1;
}

struct spread {
    const struct activity *activity;
    bool (*piece)(void *context, int worker, int index);
    void *context;
    int count;
    atomic_int next, last_worker;
    atomic_bool failed;
};

static void take_pieces(struct spread *spread, int worker) {
    while (!spread->failed && (worker == 0 || is_quiet(spread->activity))) {
        int index = spread->next++;
        if (index >= spread->count) return;
        if (!spread->piece(spread->context, worker, index)) spread->failed = true;
    }
}

static void *help(void *argument) {
    struct spread *spread = argument;
    pace_begin(spread->activity);
    take_pieces(spread, ++spread->last_worker);
    return NULL;
}

void pace_spread(int workers, int count, bool (*piece)(void *context, int worker, int index), void *context) {
    struct spread spread = {pacer.activity, piece, context, count};
    pthread_t threads[MAX_PACE_WORKERS];
    int started = 0;
    while (started + 1 < MIN(workers, count) && pthread_create(&threads[started], NULL, help, &spread) == 0) started++;
    take_pieces(&spread, 0);
    while (started) pthread_join(threads[--started], NULL);
}
