#include "engine/cuda/replay.h"
#include "engine/base/log.h"
#include "engine/cuda/stream.h"
#include "engine/cuda/tuner.h"
#include "engine/runtime/plan.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    MOST_ENTRIES = 512,
    BUSY_RUNS = 3,            /* launches step by step before recording is worth its cost */
    RUNS_AFTER_FAILURE = 1000 /* and before another attempt */
};

/* Steps first to end - 1 of a run. */
struct stretch {
    struct run run;
    int first, end;
};

struct entry {
    struct stretch stretch; /* which it does not hold: it is dropped before any part is freed */
    cudaGraphExec_t graph;
    const void *arena; /* whose addresses the graph has */
    uint64_t tunings;  /* the tuner's count when it was recorded */
    bool provisional, queued;
    int misses;
    TAILQ_ENTRY(entry) by_use, in_queue;
};

/* A serving lane, and a copy of it that other threads may read. */
struct seat {
    const struct lane *lane;
    struct lane copy;
    LIST_ENTRY(seat) link;
};

struct replay {
    pthread_mutex_t desk_mutex; /* taken first */
    struct lane desk;           /* lends its stream to whoever is recording */
    pthread_mutex_t mutex;      /* guards the rest */
    pthread_cond_t changed;
    struct digest_table table;
    TAILQ_HEAD(entries, entry) entries, queue; /* the first is ordered by use, oldest first */
    LIST_HEAD(, seat) seats;
    const struct entry *recording;
    pthread_t recorder;
    bool started, stopping;
};

static struct digest key_of(const struct stretch *stretch) {
    const struct run *run = &stretch->run;
    uintptr_t words[] = {(uintptr_t)run->lane, (uintptr_t)run->plan, (uintptr_t)run->weights, (uintptr_t)stretch->first,
                         (uintptr_t)stretch->end};
    return digest_of(words, sizeof words);
}

static struct seat *seat_of(struct replay *replay, const struct lane *lane) {
    struct seat *seat;
    LIST_FOREACH (seat, &replay->seats, link)
        if (seat->lane == lane) break;
    return seat;
}

static void dequeue(struct replay *replay, struct entry *entry) {
    if (entry->queued) TAILQ_REMOVE(&replay->queue, entry, in_queue);
    entry->queued = false;
}

/* Moves it to `dropped`, to be freed once the mutex is let go. */
static void drop(struct replay *replay, struct entry *entry, struct entries *dropped) {
    dequeue(replay, entry);
    digest_table_remove(&replay->table, key_of(&entry->stretch));
    TAILQ_REMOVE(&replay->entries, entry, by_use);
    TAILQ_INSERT_TAIL(dropped, entry, by_use);
}

static void unlock_and_free(struct replay *replay, struct entries *dropped) {
    pthread_mutex_unlock(&replay->mutex);
    for (struct entry *entry = TAILQ_FIRST(dropped), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, by_use);
        stream_discard(replay->desk.device, entry->graph);
        free(entry);
    }
}

/* Finds or adds it, as the most recently used. NULL when memory runs out. */
static struct entry *touch(struct replay *replay, const struct stretch *stretch, struct entries *dropped) {
    struct digest key = key_of(stretch);
    struct entry *entry = digest_table_find(&replay->table, key);
    if (entry) {
        TAILQ_REMOVE(&replay->entries, entry, by_use);
    } else {
        struct entry *oldest = TAILQ_FIRST(&replay->entries);
        if (replay->table.count >= MOST_ENTRIES)
            drop(replay, oldest == replay->recording ? TAILQ_NEXT(oldest, by_use) : oldest, dropped);
        entry = calloc(1, sizeof *entry);
        if (!entry || !digest_table_put(&replay->table, key, entry)) return free(entry), NULL;
        entry->stretch = *stretch;
    }
    TAILQ_INSERT_TAIL(&replay->entries, entry, by_use);
    return entry;
}

static bool queue_stretch(void *context, struct error *err) {
    const struct stretch *stretch = context;
    return run_steps(&stretch->run, stretch->first, stretch->end, err);
}

static bool record_stretch(struct stretch stretch, cudaGraphExec_t *out, bool *provisional, struct error *err) {
    struct gpu_lane *state = gpu_lane_of(stretch.run.lane);
    state->recording = true, state->provisional = false;
    bool ok = stream_record(stretch.run.lane, queue_stretch, &stretch, out, err);
    state->recording = false, *provisional = state->provisional;
    return ok;
}

/* Holds both mutexes, and lets the second go while it works. After a failure the lane goes on step by step. */
static void record(struct replay *replay, struct entry *entry) {
    struct device *device = replay->desk.device;
    struct stretch stretch = entry->stretch;
    struct lane stand_in = seat_of(replay, stretch.run.lane)->copy;
    stand_in.state = replay->desk.state;
    stretch.run.lane = &stand_in;
    dequeue(replay, entry);
    replay->recording = entry;
    pthread_mutex_unlock(&replay->mutex);

    struct error err;
    cudaGraphExec_t graph;
    bool provisional;
    uint64_t tunings = tuner_progress(device);
    bool ok = record_stretch(stretch, &graph, &provisional, &err);
    if (ok)
        log_debug("%s: recorded a graph of %d steps%s", device->name, stretch.end - stretch.first,
                  provisional ? ", which awaits tuning" : "");
    if (!ok) log_warning("a plan runs without a CUDA graph: %s", err.message);
    if (ok && provisional) tuner_wake(device);

    pthread_mutex_lock(&replay->mutex);
    cudaGraphExec_t old = entry->graph;
    entry->graph = graph, entry->arena = stand_in.arena, entry->tunings = tunings, entry->provisional = provisional;
    entry->misses = ok ? 0 : -RUNS_AFTER_FAILURE;
    replay->recording = NULL;
    pthread_cond_broadcast(&replay->changed);
    pthread_mutex_unlock(&replay->mutex);
    stream_discard(device, old);
    pthread_mutex_lock(&replay->mutex);
}

static void *keep_recording(void *context) {
    struct replay *replay = context;
    for (;;) {
        pthread_mutex_lock(&replay->mutex);
        while (TAILQ_EMPTY(&replay->queue) && !replay->stopping) pthread_cond_wait(&replay->changed, &replay->mutex);
        bool stopping = replay->stopping;
        pthread_mutex_unlock(&replay->mutex);
        if (stopping) return NULL;
        pthread_mutex_lock(&replay->desk_mutex);
        pthread_mutex_lock(&replay->mutex);
        if (!TAILQ_EMPTY(&replay->queue)) record(replay, TAILQ_FIRST(&replay->queue));
        pthread_mutex_unlock(&replay->mutex);
        pthread_mutex_unlock(&replay->desk_mutex);
    }
}

bool replay_open(struct device *device, struct error *err) {
    struct replay *replay = gpu_of(device)->replay = calloc(1, sizeof *replay);
    if (!replay) return error_no_memory(err);
    pthread_mutex_init(&replay->desk_mutex, NULL);
    pthread_mutex_init(&replay->mutex, NULL);
    pthread_cond_init(&replay->changed, NULL);
    TAILQ_INIT(&replay->entries);
    TAILQ_INIT(&replay->queue);
    replay->desk.device = device;
    if (!stream_open(&replay->desk, err)) return false;
    int failure = pthread_create(&replay->recorder, NULL, keep_recording, replay);
    replay->started = !failure;
    return !failure || error_from_errno(err, failure, "cannot start the thread that records CUDA graphs");
}

void replay_close(struct device *device) {
    struct replay *replay = gpu_of(device)->replay;
    if (!replay) return;
    pthread_mutex_lock(&replay->mutex);
    replay->stopping = true;
    pthread_cond_broadcast(&replay->changed);
    pthread_mutex_unlock(&replay->mutex);
    if (replay->started) pthread_join(replay->recorder, NULL);
    stream_close(&replay->desk);
    digest_table_free(&replay->table);
    pthread_cond_destroy(&replay->changed);
    pthread_mutex_destroy(&replay->mutex);
    pthread_mutex_destroy(&replay->desk_mutex);
    free(replay);
}

bool replay_update_lane(const struct lane *lane, struct error *err) {
    struct replay *replay = gpu_of(lane->device)->replay;
    pthread_mutex_lock(&replay->mutex);
    struct seat *seat = seat_of(replay, lane);
    if (!seat && (seat = malloc(sizeof *seat))) LIST_INSERT_HEAD(&replay->seats, seat, link);
    if (seat) seat->lane = lane, seat->copy = *lane;
    pthread_mutex_unlock(&replay->mutex);
    return seat || error_no_memory(err);
}

static bool mentions(const struct entry *entry, const void *part) {
    const struct run *run = &entry->stretch.run;
    return run->lane == part || run->plan == part || run->weights == part;
}

/* `part` is a lane, a plan or weights. */
static void forget(struct replay *replay, const void *part) {
    struct entries dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&replay->mutex);
    while (replay->recording && mentions(replay->recording, part)) pthread_cond_wait(&replay->changed, &replay->mutex);
    for (struct entry *entry = TAILQ_FIRST(&replay->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, by_use);
        if (mentions(entry, part)) drop(replay, entry, &dropped);
    }
    struct seat *seat = seat_of(replay, part);
    if (seat) LIST_REMOVE(seat, link);
    free(seat);
    unlock_and_free(replay, &dropped);
}

void replay_remove_lane(const struct lane *lane) { forget(gpu_of(lane->device)->replay, lane); }

void replay_forget(struct device *device, const struct plan *plan, const struct weights *weights) {
    forget(gpu_of(device)->replay, plan ? (const void *)plan : weights);
}

static bool is_worth_recording(const struct device *device, int first, int end) {
    return end - first > 1 && !gpu_of(device)->disabled[SHORTCUT_GRAPHS];
}

bool replay_launch(const struct run *run, int first, int end, struct error *err) {
    struct lane *lane = run->lane;
    if (lane->role != LANE_SERVING || !is_worth_recording(lane->device, first, end))
        return run_steps(run, first, end, err);
    struct replay *replay = gpu_of(lane->device)->replay;
    struct entries dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&replay->mutex);
    struct entry *entry = touch(replay, &(struct stretch){*run, first, end}, &dropped);
    bool replays = entry && entry->graph && entry->arena == lane->arena;
    cudaError_t status = replays ? cudaGraphLaunch(entry->graph, gpu_lane_of(lane)->stream) : cudaSuccess;
    if (entry && !entry->queued && entry != replay->recording &&
        (replays ? entry->provisional && entry->tunings != tuner_progress(lane->device)
                 : ++entry->misses >= BUSY_RUNS)) {
        TAILQ_INSERT_TAIL(&replay->queue, entry, in_queue);
        entry->queued = true;
        pthread_cond_broadcast(&replay->changed);
    }
    unlock_and_free(replay, &dropped);
    return replays ? gpu_check(lane->device, status, "launch a graph", err) : run_steps(run, first, end, err);
}

/* The next seat that can hold the plan, in order of address, since the list may change between calls. */
static const struct lane *next_lane(struct replay *replay, const struct plan *plan, uintptr_t after) {
    const struct lane *next = NULL;
    const struct seat *seat;
    LIST_FOREACH (seat, &replay->seats, link)
        if ((uintptr_t)seat->lane > after && (!next || seat->lane < next) &&
            seat->copy.arena_bytes >= plan->arena_bytes)
            next = seat->lane;
    return next;
}

bool replay_warm(struct device *device, struct plan *plan, struct weights *weights, struct error *err) {
    struct replay *replay = gpu_of(device)->replay;
    struct entries dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&replay->desk_mutex);
    pthread_mutex_lock(&replay->mutex);
    for (int first = 0, end = 0; first < plan->step_count; first = ++end) {
        while (end < plan->step_count && !plan->steps[end].on_host) end++;
        if (!is_worth_recording(device, first, end)) continue;
        for (const struct lane *lane = NULL; (lane = next_lane(replay, plan, (uintptr_t)lane));) {
            struct entry *entry =
                touch(replay, &(struct stretch){{(struct lane *)lane, plan, weights}, first, end}, &dropped);
            if (entry && !entry->graph) record(replay, entry);
        }
    }
    unlock_and_free(replay, &dropped);
    pthread_mutex_unlock(&replay->desk_mutex);
    return !device->lost || error_set(err, ERR_DEVICE, "%s has failed", device->name);
}

bool replay_record_tuned(const struct run *run, int first, int end, cudaGraphExec_t *out, struct error *err) {
    struct stretch stretch = {*run, first, end};
    bool provisional;
    if (!record_stretch(stretch, out, &provisional, err)) return false;
    if (!provisional) return true;
    stream_discard(run->lane->device, *out);
    tuner_work(run->lane->device);
    return record_stretch(stretch, out, &provisional, err);
}
