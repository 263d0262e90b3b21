#include "engine/cuda/tuner.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/probe.h"
#include "engine/cuda/stream.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SPELL_NS = 1000 * 1000 * 1000,
    LULL_US = 1000,     /* without a run, after which timing is worth a try */
    REST_US = 50 * 1000 /* between looks at a busy device */
};

struct tuner {
    pthread_mutex_t working; /* guards the lane, and the problem in hand */
    struct lane lane;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool woken, started;
    _Atomic bool stopping;
    _Atomic uint64_t progress;
    pthread_t thread;
};

struct contest {
    struct device *device;
    struct problem *problem;
    struct methods *methods;
    struct probe *probe;
};

/* It then counts as taking for ever. */
static void refuse(const struct contest *contest, struct method *method, const struct error *err) {
    bool disagrees = err->code == ERR_INTERNAL;
    gpu_of(contest->device)->disagreements += disagrees;
    log_write(disagrees ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "%s is not used for a %s: %s", method->name,
              statement_text(problem_statement(contest->problem)).text, err->message);
    method->seconds = INFINITY;
}

/* False if requests leave no quiet moment. What has been timed by then is kept. */
static bool find_fastest(const struct contest *contest, const struct method **best) {
    struct error err;
    for (int i = 0; i < contest->methods->count && !contest->device->lost; i++) {
        struct method *method = &contest->methods->at[i];
        double to_beat = *best ? (*best)->seconds : INFINITY, seconds = method->seconds;
        if (seconds > 0 ||
            (probe_check(contest->probe, method, &err) && probe_time(contest->probe, method, to_beat, &seconds, &err)))
            method->seconds = seconds;
        else if (err.code == ERR_BUSY)
            return false;
        else
            refuse(contest, method, &err);
        if (method->seconds < to_beat) *best = method;
    }
    return true;
}

/* By the estimates, which takes no quiet. NULL if that is the first method. */
static struct method *find_likeliest(const struct contest *contest) {
    struct method *likely = NULL;
    for (struct method *method = contest->methods->at; method < contest->methods->at + contest->methods->count;
         method++)
        if (method->estimate > 0 && isfinite(method->seconds) && (!likely || method->estimate < likely->estimate))
            likely = method;
    struct error err;
    if (!likely || probe_check(contest->probe, likely, &err)) return likely;
    refuse(contest, likely, &err);
    return NULL;
}

static bool is_in_a_lull(const struct gpu *gpu) {
    uint64_t runs = gpu->runs;
    if (gpu->running) return false;
    usleep(LULL_US);
    return gpu->runs == runs;
}

static void log_choice(const struct problem *problem, const struct methods *methods, const struct method *best) {
    const struct statement *statement = problem_statement(problem);
    log_debug("tuned %s %s: %s takes %.1f us, the first of %d takes %.1f", dtype_name(statement->dtype),
              statement_text(statement).text, best->name, best->seconds * 1e6, methods->count,
              methods->at[0].seconds * 1e6);
}

/* False if no problem waits, or if all must wait on for quiet. */
static bool tune_next(struct lane *lane, bool *changed) {
    struct contest contest = {lane->device};
    struct error err;
    if (!problems_await_tuning(lane->device) || !gpu_enter(lane->device, &err)) return false;
    bool quiet = is_in_a_lull(gpu_of(lane->device));
    struct problem *problem = contest.problem = problems_next(lane->device, !quiet, &contest.methods);
    if (!problem) return false;
    if (contest.methods && contest.methods->count > 1 && !probe_open(lane, problem, &contest.probe, &err))
        log_debug("a %s stays untuned: %s", statement_text(problem_statement(problem)).text, err.message);
    const struct method *best = NULL, *before = problem_method(problem, lane);
    bool settles = !contest.probe || (quiet && find_fastest(&contest, &best));
    if (settles && best) log_choice(problem, contest.methods, best);
    if (settles)
        problem_settle(problem, best);
    else
        problem_postpone(problem, find_likeliest(&contest));
    *changed |= settles || problem_method(problem, lane) != before;
    probe_close(contest.probe);
    problem_release(problem);
    return true;
}

void tuner_work(struct device *device) {
    struct tuner *tuner = gpu_of(device)->tuner;
    bool changed = false;
    pthread_mutex_lock(&tuner->working);
    /* Graphs are recorded anew after each spell, and now and then during a long one. */
    for (int64_t since = clock_ns(); !tuner->stopping && tune_next(&tuner->lane, &changed);) {
        if (!changed || clock_ns() - since < SPELL_NS) continue;
        tuner->progress++;
        changed = false, since = clock_ns();
    }
    tuner->progress += changed;
    pthread_mutex_unlock(&tuner->working);
}

static void *keep_tuning(void *context) {
    struct tuner *tuner = context;
    struct device *device = tuner->lane.device;
    while (!tuner->stopping) {
        tuner_work(device);
        if (problems_await_tuning(device) && !device->lost) {
            usleep(REST_US);
            continue;
        }
        log_debug("%s: all busy plans are tuned", device->name);
        pthread_mutex_lock(&tuner->mutex);
        while (!tuner->woken) pthread_cond_wait(&tuner->changed, &tuner->mutex);
        tuner->woken = false;
        pthread_mutex_unlock(&tuner->mutex);
    }
    return NULL;
}

void tuner_wake(struct device *device) {
    struct tuner *tuner = gpu_of(device)->tuner;
    pthread_mutex_lock(&tuner->mutex);
    tuner->woken = true;
    pthread_cond_signal(&tuner->changed);
    pthread_mutex_unlock(&tuner->mutex);
}

uint64_t tuner_progress(const struct device *device) { return gpu_of(device)->tuner->progress; }

bool tuner_open(struct device *device, struct error *err) {
    struct tuner *tuner = gpu_of(device)->tuner = calloc(1, sizeof *tuner);
    if (!tuner) return error_no_memory(err);
    pthread_mutex_init(&tuner->working, NULL);
    pthread_mutex_init(&tuner->mutex, NULL);
    pthread_cond_init(&tuner->changed, NULL);
    tuner->lane.device = device;
    if (!stream_open(&tuner->lane, err) || !memory_pin(device, sizeof(struct fault), (void **)&tuner->lane.fault, err))
        return false;
    int failure = pthread_create(&tuner->thread, NULL, keep_tuning, tuner);
    tuner->started = !failure;
    return !failure || error_from_errno(err, failure, "cannot start the thread that tunes kernels");
}

void tuner_close(struct device *device) {
    struct tuner *tuner = gpu_of(device)->tuner;
    if (!tuner) return;
    tuner->stopping = true;
    tuner_wake(device);
    if (tuner->started) pthread_join(tuner->thread, NULL);
    stream_close(&tuner->lane);
    memory_unpin(device, tuner->lane.fault);
    pthread_cond_destroy(&tuner->changed);
    pthread_mutex_destroy(&tuner->mutex);
    pthread_mutex_destroy(&tuner->working);
    free(tuner);
}
