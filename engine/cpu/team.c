#include "engine/cpu/team.h"
#include "engine/base/host.h"
#include "engine/base/pace.h"
#include "engine/runtime/plan.h"
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEAM_CYCLES = 100000, /* what repays waking the team for a run */
    SPINS_BEFORE_YIELDING = 1000,
    /* Long enough to bridge the gap between the runs of a busy lane. */
    AWAKE_NS = 500000,
};

struct member {
    _Alignas(APART) _Atomic int64_t next;
    int64_t end;
    _Atomic bool inside; /* it may be reading the posted work */
    struct team *team;
    pthread_t thread;
};

struct team {
    /* Odd while work is posted. The fields beside it change only when it is even and no member is inside. */
    _Alignas(APART) _Atomic uint64_t epoch;
    _Atomic bool dismissed;
    _Atomic int allowed; /* its part of the device's threads */
    int threads;         /* that share this work */
    work_function *work;
    const void *context;
    char *scratch;
    size_t thread_bytes;

    _Alignas(APART) pthread_mutex_t lock;
    pthread_cond_t posted;
    _Atomic int first_sleeper; /* or INT_MAX */
    int started;               /* members, the lane's own thread included */
    int core;                  /* that the others are kept off, or -1 */
    bool gathered;             /* the present run may leave the lane's thread */
    uint64_t seat;             /* its bit among the device's leaders, or 0 */
    struct member members[];
};

struct team *team_create(int threads) {
    size_t bytes = sizeof(struct team) + (size_t)threads * sizeof(struct member);
    struct team *team = aligned_alloc(APART, bytes);
    if (!team) return NULL;
    memset(team, 0, bytes);
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->posted, NULL);
    team->started = 1, team->core = -1, team->first_sleeper = INT_MAX;
    return team;
}

static void wake(struct team *team) {
    pthread_mutex_lock(&team->lock);
    atomic_store(&team->first_sleeper, INT_MAX);
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&team->posted);
}

void team_destroy(struct team *team) {
    if (!team) return;
    atomic_store(&team->dismissed, true);
    wake(team);
    for (int i = 1; i < team->started; i++) pthread_join(team->members[i].thread, NULL);
    pthread_cond_destroy(&team->posted);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

/* A long wait may be for a thread that needs this very core. */
static void relax(int *spins) {
    if (*spins >= SPINS_BEFORE_YIELDING) {
        sched_yield();
        return;
    }
    ++*spins;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void take_items(struct team *team, int thread) {
    struct worker worker = {
        team->thread_bytes ? team->scratch + team->thread_bytes * (size_t)thread : NULL, {-1, -1}, thread};
    for (int i = 0; i < team->threads; i++) {
        struct member *owner = &team->members[(thread + i) % team->threads];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t item = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (item < owner->end) team->work(team->context, item, &worker);
        }
    }
}

/* Work that is posted just as a thread lies down is done without it, and the next wakes it. */
static void sleep_until_posted(struct team *team, int thread) {
    pthread_mutex_lock(&team->lock);
    if (thread < team->first_sleeper) atomic_store(&team->first_sleeper, thread);
    if (!atomic_load(&team->dismissed)) pthread_cond_wait(&team->posted, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

/* Returns the epoch of work later than `done`, or 0 once the team is dismissed. */
static uint64_t await_work(struct team *team, int thread, uint64_t done) {
    int64_t since = 0;
    for (int spins = 0; !atomic_load(&team->dismissed); relax(&spins)) {
        if (thread < atomic_load_explicit(&team->allowed, memory_order_relaxed)) {
            uint64_t epoch = atomic_load(&team->epoch);
            if (epoch % 2 && epoch != done) return epoch;
            if (spins < SPINS_BEFORE_YIELDING) continue;
            if (!since) since = clock_ns();
            if (clock_ns() - since < AWAKE_NS) continue;
        }
        sleep_until_posted(team, thread);
        since = spins = 0;
    }
    return 0;
}

static void *follow(void *context) {
    struct member *member = context;
    struct team *team = member->team;
    int thread = (int)(member - team->members);
    pthread_setname_np(pthread_self(), "hearth-team");
    for (uint64_t epoch = 0; (epoch = await_work(team, thread, epoch));) {
        /* Either the leader sees us inside, or we see that it has moved on. */
        atomic_store(&member->inside, true);
        if (atomic_load(&team->epoch) == epoch && thread < team->threads) take_items(team, thread);
        atomic_store_explicit(&member->inside, false, memory_order_release);
    }
    return NULL;
}

/* The kernel tends to wake a thread on its waker's core, and is slow to move it from there to an idle one. */
static void keep_others_off_this_core(struct team *team) {
    int core = sched_getcpu();
    cpu_set_t others;
    if (core == team->core || core < 0 || sched_getaffinity(0, sizeof others, &others) != 0) return;
    team->core = core;
    if (CPU_COUNT(&others) < team->started) return;
    CPU_CLR(core, &others);
    for (int i = 1; i < team->started; i++) pthread_setaffinity_np(team->members[i].thread, sizeof others, &others);
}

/* The serving runs in progress on a device divide its threads, anew at each step. */
static int fair_share(const struct team *team, const struct lane *lane) {
    if (lane->role == LANE_PACED) return MIN(pace_workers(), lane->threads);
    const uint64_t leaders = atomic_load_explicit(&lane->device->leaders, memory_order_relaxed);
    const int count = __builtin_popcountll(leaders), before = __builtin_popcountll(leaders & (team->seat - 1));
    return MAX(lane->threads / count + (before < lane->threads % count), 1);
}

static int take_allowance(struct team *team, const struct lane *lane) {
    const int allowed = fair_share(team, lane);
    if (allowed != team->allowed) team->allowed = allowed;
    /* Started here, they inherit the priority and affinity of the lane's thread. Any that the system refuses are not
     * missed, since the rest take their items. */
    for (; team->started < allowed; team->started++, team->core = -1) {
        struct member *member = &team->members[team->started];
        member->team = team;
        if (pthread_create(&member->thread, NULL, follow, member) != 0) break;
    }
    return MIN(allowed, team->started);
}

static void share_out(struct team *team, int threads, work_function *work, const void *context, int64_t items,
                      char *scratch, size_t thread_bytes) {
    if (threads == 1) {
        struct worker worker = {scratch, {-1, -1}};
        for (int64_t item = 0; item < items; item++) work(context, item, &worker);
        return;
    }
    keep_others_off_this_core(team);
    team->threads = threads;
    team->work = work, team->context = context;
    team->scratch = scratch, team->thread_bytes = thread_bytes;
    for (int i = 0; i < team->threads; i++) {
        atomic_store_explicit(&team->members[i].next, share_start(items, team->threads, i), memory_order_relaxed);
        team->members[i].end = share_start(items, team->threads, i + 1);
    }
    atomic_fetch_add(&team->epoch, 1);
    if (atomic_load(&team->first_sleeper) < team->threads) wake(team);
    take_items(team, 0);
    atomic_fetch_add(&team->epoch, 1);
    for (int i = 1, spins = 0; i < team->started; i++)
        while (atomic_load(&team->members[i].inside)) relax(&spins);
}

void team_run(const struct step *step, const struct launch *launch, work_function *work, const void *context,
              int64_t items) {
    const struct share *share = step->state;
    struct team *team = launch->lane->state;
    const int allowed = team->gathered && share->threads > 1 && items > 1 ? take_allowance(team, launch->lane) : 1;
    share_out(team, MIN(share->threads, allowed), work, context, items,
              share->thread_bytes ? (char *)launch->scratch + share->common_bytes : NULL, share->thread_bytes);
}

struct spans {
    span_function *span;
    const void *context;
    int64_t total, items;
};

static void run_span(const void *context, int64_t item, struct worker *worker) {
    const struct spans *spans = context;
    spans->span(spans->context, share_start(spans->total, spans->items, item),
                share_start(spans->total, spans->items, item + 1), worker);
}

void team_split(const struct step *step, const struct launch *launch, span_function *span, const void *context,
                int64_t total) {
    struct spans spans = {span, context, total, MIN(total, share_items(step->state, 16))};
    team_run(step, launch, run_span, &spans, spans.items);
}

static bool repays_waking(const struct plan *plan) {
    double cycles = 0;
    for (int at = 0; at < plan->step_count && cycles < TEAM_CYCLES; at++) {
        const struct share *share = plan->steps[at].step.state;
        if (share && share->threads > 1) cycles += share->cycles;
    }
    return cycles >= TEAM_CYCLES;
}

/* 0 if all 64 are taken. */
static uint64_t take_seat(struct device *device) {
    uint64_t leaders = atomic_load(&device->leaders), seat;
    do seat = ~leaders & (leaders + 1);
    while (!atomic_compare_exchange_weak(&device->leaders, &leaders, leaders | seat));
    return seat;
}

static void gather(struct team *team, const struct lane *lane) {
    team->gathered = lane->role == LANE_PACED || (team->seat = take_seat(lane->device));
}

static void disperse(struct team *team, struct device *device) {
    if (team->seat) atomic_fetch_and(&device->leaders, ~team->seat);
    team->seat = 0, team->gathered = false;
}

struct spreading {
    void (*work)(void *context, int64_t item, int thread);
    void *context;
    int64_t first;
};

static void run_spread_item(const void *context, int64_t item, struct worker *worker) {
    const struct spreading *spreading = context;
    spreading->work(spreading->context, spreading->first + item, worker->thread);
}

void team_spread(struct lane *lane, void (*work)(void *context, int64_t item, int thread), void *context,
                 int64_t items) {
    struct team *team = lane->state;
    gather(team, lane);
    /* Items are long, so they go in waves, between which the lane's part of the threads can change. */
    for (int64_t first = 0, wave; first < items; first += wave) {
        const int allowed = team->gathered ? take_allowance(team, lane) : 1;
        wave = MIN(items - first, allowed == lane->threads ? 4 * allowed : allowed);
        share_out(team, allowed, run_spread_item, &(struct spreading){work, context, first}, wave, NULL, 0);
    }
    disperse(team, lane->device);
}

bool team_launch(const struct run *run, int first, int end, struct error *err) {
    struct team *team = run->lane->state;
    if (run->lane->threads > 1 && repays_waking(run->plan)) gather(team, run->lane);
    bool ok = run_steps(run, first, end, err);
    disperse(team, run->lane->device);
    return ok;
}
