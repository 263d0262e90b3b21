#include "engine/cuda/tuner.h"
#include "engine/base/log.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/probe.h"
#include "engine/cuda/stream.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { REST_US = 50 * 1000 /* between looks at a busy device */ };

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

/* False if the device is busy. A method that fails takes for ever. */
static bool judge(struct device *device, struct probe *probe, const struct problem *problem, struct method *method,
                  double to_beat) {
    struct error err;
    double seconds;
    bool ok = probe_check(probe, method, &err) && probe_time(probe, method, to_beat, &seconds, &err);
    if (!ok && err.code == ERR_BUSY) return false;
    bool disagrees = !ok && err.code == ERR_INTERNAL;
    gpu_of(device)->disagreements += disagrees;
    if (!ok)
        log_write(disagrees ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "%s is not used for a %s: %s", method->name,
                  statement_text(problem_statement(problem)).text, err.message);
    method->seconds = ok ? seconds : INFINITY;
    if (ok && getenv("HEARTH_CUDA_TRACE"))
        log_info("  %s: %s %.2f", statement_text(problem_statement(problem)).text, method->name, seconds * 1e6);
    return true;
}

static void log_choice(const struct problem *problem, const struct methods *methods, const struct method *best) {
    const struct statement *statement = problem_statement(problem);
    log_debug("tuned %s %s: %s takes %.1f us, the first of %d takes %.1f", dtype_name(statement->dtype),
              statement_text(statement).text, best->name, best->seconds * 1e6, methods->count,
              methods->at[0].seconds * 1e6);
}

/* False if no problem waits, or if the first must wait on. */
static bool tune_next(struct lane *lane) {
    struct device *device = lane->device;
    struct error err;
    struct methods *methods;
    if (gpu_of(device)->running || !gpu_enter(device, &err)) return false;
    struct problem *problem = problems_next(device, &methods);
    if (!problem) return false;

    struct probe *probe = NULL;
    const struct method *best = NULL;
    bool quiet = true;
    if (methods && methods->count > 1 && !probe_open(lane, problem, &probe, &err))
        log_debug("a %s stays untuned: %s", statement_text(problem_statement(problem)).text, err.message);
    for (int i = 0; probe && quiet && i < methods->count && !device->lost; i++) {
        struct method *method = &methods->at[i];
        double to_beat = best ? best->seconds : INFINITY;
        quiet = method->seconds > 0 || judge(device, probe, problem, method, to_beat);
        if (quiet && method->seconds < to_beat) best = method;
    }
    probe_close(probe);
    if (quiet && best) log_choice(problem, methods, best);
    if (quiet) problem_settle(problem, best);
    problem_release(problem);
    return quiet;
}

void tuner_work(struct device *device) {
    struct tuner *tuner = gpu_of(device)->tuner;
    bool progressed = false;
    pthread_mutex_lock(&tuner->working);
    while (!tuner->stopping && tune_next(&tuner->lane)) progressed = true;
    if (progressed) tuner->progress++;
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
    if (tuner->lane.fault) cudaFreeHost(tuner->lane.fault);
    pthread_cond_destroy(&tuner->changed);
    pthread_mutex_destroy(&tuner->mutex);
    pthread_mutex_destroy(&tuner->working);
    free(tuner);
}
