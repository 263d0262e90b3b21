#include "server/scheduler/runner.h"
#include <stdlib.h>
#include <string.h>

static void close_side_lane(void *lane) { lane_close(lane); }

static void stop_runner(struct runner *runner) {
    pthread_mutex_lock(&runner->scheduler->lock);
    runner->stopping = true;
    pthread_cond_broadcast(&runner->wake);
    pthread_cond_broadcast(&runner->wake_spare);
    pthread_mutex_unlock(&runner->scheduler->lock);
    for (int i = 0; i < runner->lane_count; i++) {
        pthread_join(runner->lanes[i].thread, NULL);
        lane_close(runner->lanes[i].lane);
    }
    lane_close(pthread_getspecific(runner->side_lane));
    pthread_key_delete(runner->side_lane);
    device_close(runner->device);
}

static bool start_lane(struct runner *runner, struct error *err) {
    struct serving_lane *self = &runner->lanes[runner->lane_count];
    self->runner = runner;
    self->is_spare = runner->lane_count >= device_lanes(runner->device);
    if (!lane_open(runner->device, LANE_SERVING, &self->lane, err)) return false;
    int problem = pthread_create(&self->thread, NULL, serve_lane, self);
    if (!problem) return ++runner->lane_count;
    lane_close(self->lane);
    return error_from_errno(err, problem, "cannot start a thread");
}

/* Takes the device, also when it fails. */
static bool start_runner(struct scheduler *scheduler, struct runner *runner, struct device *device, struct error *err) {
    *runner = (struct runner){scheduler, device};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&runner->wake, &attributes);
    pthread_cond_init(&runner->wake_spare, &attributes);
    int problem = pthread_key_create(&runner->side_lane, close_side_lane);
    if (problem) {
        device_close(device);
        return error_from_errno(err, problem, "cannot make a thread key");
    }
    while (runner->lane_count < MIN(device_lanes(device) + device_spare_lanes(device), MAX_LANES))
        if (!start_lane(runner, err)) {
            stop_runner(runner);
            return false;
        }
    log_info("device %s: %s", device_name(device), device_description(device));
    return true;
}

static struct runner *find_runner(struct scheduler *scheduler, struct digest key) {
    for (int i = 0; i < scheduler->runner_count; i++)
        if (digest_equal(scheduler->runners[i].key, key)) return &scheduler->runners[i];
    return NULL;
}

static struct digest key_of_name(const char *name) { return digest_of(name, strlen(name)); }

static struct runner *open_runner(struct scheduler *scheduler, const struct placement *placement, struct error *err) {
    const char *name;
    bool plain = placement_is_plain(placement, &name);
    struct digest key = plain ? key_of_name(name ? name : "") : placement_digest(placement);
    struct runner *runner = find_runner(scheduler, key);
    struct device *device;
    if (runner || !device_open_placement(placement, scheduler->options.threads, &device, err)) return runner;
    if (plain) key = key_of_name(device_name(device));
    runner = find_runner(scheduler, key); /* It may have been open under its proper name. */
    if (runner || scheduler->runner_count == MAX_DEVICES) {
        device_close(device);
        if (!runner)
            error_set(err, ERR_TOO_LARGE,
                      "the server has opened %d different devices and placements; restart it to use another",
                      MAX_DEVICES);
        return runner;
    }
    runner = &scheduler->runners[scheduler->runner_count];
    if (!start_runner(scheduler, runner, device, err)) return NULL;
    runner->key = key;
    scheduler->runner_count++;
    return runner;
}

bool scheduler_device(struct scheduler *scheduler, const struct placement *placement, struct device **out,
                      struct error *err) {
    struct placement chosen = *placement;
    bool is_default = chosen.device_count == 0 && chosen.part_count == 0;
    if (chosen.device_count == 0) {
        chosen.devices = &scheduler->options.device;
        chosen.device_count = scheduler->options.device != NULL;
    }
    pthread_mutex_lock(&scheduler->opening);
    struct runner *runner =
        is_default && scheduler->default_runner ? scheduler->default_runner : open_runner(scheduler, &chosen, err);
    if (is_default) scheduler->default_runner = runner;
    pthread_mutex_unlock(&scheduler->opening);
    *out = runner ? runner->device : NULL;
    return runner;
}

bool scheduler_lost_device(const struct scheduler *scheduler) {
    bool lost = false;
    for (int i = 0; i < scheduler->runner_count; i++) lost = lost || device_lost(scheduler->runners[i].device);
    if (lost) scheduler->options.on_device_lost();
    return lost;
}

bool scheduler_create(struct scheduler_options options, struct scheduler **out, struct error *err) {
    struct scheduler *scheduler = *out = malloc(sizeof *scheduler);
    if (!scheduler) return error_no_memory(err);
    *scheduler = (struct scheduler){options, PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                    TAILQ_HEAD_INITIALIZER(scheduler->waiting), PTHREAD_MUTEX_INITIALIZER};
    /* A CPU is at full speed long before this. A larger batch would only hold up its first requests, and other models.
     */
    scheduler->host_batch_operations = 20e9 * (options.threads ? options.threads : host_cores());
    return true;
}

void scheduler_destroy(struct scheduler *scheduler) {
    if (!scheduler) return;
    for (int i = 0; i < scheduler->runner_count; i++) stop_runner(&scheduler->runners[i]);
    free(scheduler);
}
