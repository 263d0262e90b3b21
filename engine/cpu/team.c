#include "engine/cpu/team.h"
#include "engine/runtime/plan.h"
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* What repays an item, another thread for a step, and waking the team for a run. */
    ITEM_CYCLES = 3000,
    THREAD_CYCLES = 5000,
    TEAM_CYCLES = 100000,
    /* Two cache lines, which processors fetch together. */
    APART = 128,
    SPINS_BEFORE_YIELDING = 1000,
};

struct member {
    _Alignas(APART) _Atomic int64_t next;
    int64_t end;
    _Atomic bool inside; /* it may be reading the posted work */
};

struct team {
    /* Odd while work is posted. The fields beside it change only when it is even and no member is inside. */
    _Alignas(APART) _Atomic uint64_t epoch;
    _Atomic bool dismissed;
    bool present;
    int threads;
    work_function *work;
    const void *context;
    char *scratch;
    size_t thread_bytes;
    struct member members[];
};

void *share_plan(struct step *step, size_t bytes, double cycles, struct error *err) {
    struct share *share = step->state = calloc(1, bytes);
    if (!share) return error_no_memory(err), NULL;
    share->cycles = cycles;
    share->threads = (int)MAX(MIN(cycles / THREAD_CYCLES, step->threads), 1);
    return share;
}

void share_scratch(struct step *step, size_t common_bytes, size_t thread_bytes) {
    struct share *share = step->state;
    share->common_bytes = ROUND_UP(common_bytes, APART);
    share->thread_bytes = ROUND_UP(thread_bytes, APART);
    step->scratch_bytes = share->common_bytes + share->thread_bytes * (size_t)share->threads;
}

void share_release(struct step *step) { free(step->state); }

int64_t share_items(const struct share *share, int per_thread) {
    if (share->threads == 1) return 1;
    return share->threads * (int64_t)MIN(share->cycles / ITEM_CYCLES / share->threads, per_thread);
}

struct team *team_create(int threads) {
    size_t bytes = sizeof(struct team) + (size_t)threads * sizeof(struct member);
    struct team *team = aligned_alloc(APART, bytes);
    return team ? memset(team, 0, bytes) : NULL;
}

void team_destroy(struct team *team) { free(team); }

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
    struct worker worker = {team->thread_bytes ? team->scratch + team->thread_bytes * (size_t)thread : NULL, {-1, -1}};
    for (int i = 0; i < team->threads; i++) {
        struct member *owner = &team->members[(thread + i) % team->threads];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t item = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (item < owner->end) team->work(team->context, item, &worker);
        }
    }
}

static void follow(struct team *team, int thread) {
    uint64_t done = 0;
    for (int spins = 0; !atomic_load(&team->dismissed);) {
        uint64_t epoch = atomic_load(&team->epoch);
        if (epoch % 2 == 0 || epoch == done) {
            relax(&spins);
            continue;
        }
        /* Either the leader sees us inside, or we see that it has moved on. */
        atomic_store(&team->members[thread].inside, true);
        if (atomic_load(&team->epoch) == epoch && thread < team->threads) take_items(team, thread);
        atomic_store_explicit(&team->members[thread].inside, false, memory_order_release);
        done = epoch;
        spins = 0;
    }
}

void team_run(const struct step *step, const struct launch *launch, work_function *work, const void *context,
              int64_t items) {
    const struct share *share = step->state;
    struct team *team = launch->lane->state;
    char *scratch = share->thread_bytes ? (char *)launch->scratch + share->common_bytes : NULL;
    if (!team->present || share->threads == 1 || items == 1) {
        struct worker worker = {scratch, {-1, -1}};
        for (int64_t item = 0; item < items; item++) work(context, item, &worker);
        return;
    }
    team->threads = MIN(share->threads, launch->lane->threads);
    team->work = work, team->context = context;
    team->scratch = scratch, team->thread_bytes = share->thread_bytes;
    for (int i = 0; i < team->threads; i++) {
        atomic_store_explicit(&team->members[i].next, share_start(items, team->threads, i), memory_order_relaxed);
        team->members[i].end = share_start(items, team->threads, i + 1);
    }
    atomic_fetch_add(&team->epoch, 1);
    take_items(team, 0);
    atomic_fetch_add(&team->epoch, 1);
    for (int i = 1, spins = 0; i < launch->lane->threads; i++)
        while (atomic_load(&team->members[i].inside)) relax(&spins);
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

/* Always with every thread, since OpenMP ends those that a smaller region leaves out. */
static bool run_together(const struct run *run, int first, int end, struct error *err) {
    struct team *team = run->lane->state;
    bool ok = false;
    team->present = true;
    atomic_store(&team->dismissed, false);
#pragma omp parallel num_threads(run->lane->threads)
    if (omp_get_thread_num() == 0) {
        ok = run_steps(run, first, end, err);
        atomic_store(&team->dismissed, true);
    } else {
        follow(team, omp_get_thread_num());
    }
    team->present = false;
    return ok;
}

bool team_launch(const struct run *run, int first, int end, struct error *err) {
    if (run->lane->threads == 1) return run_steps(run, first, end, err);
    double shared_cycles = 0;
    for (int at = first; at <= end; at++) {
        const struct share *share = at < end ? run->plan->steps[at].step.state : NULL;
        if (share && share->threads > 1 && !share->uses_openmp) shared_cycles += share->cycles;
        if (at < end && !(share && share->uses_openmp)) continue;
        /* A part of a plan is judged as the whole is, since the team is awake for the other parts. */
        bool together = shared_cycles >= (at - first == run->plan->step_count ? TEAM_CYCLES : 4 * THREAD_CYCLES);
        if (!(together ? run_together : run_steps)(run, first, at, err)) return false;
        if (at < end && !run_steps(run, at, at + 1, err)) return false;
        first = at + 1, shared_cycles = 0;
    }
    return true;
}
