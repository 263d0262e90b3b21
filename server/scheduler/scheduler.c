#include "server/scheduler/queue.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEVICES = 32,
    MAX_LANES = 16,
    TINY_OPERATIONS = 1000000,
    TINY_NS = 200000, /* a model whose tiny tasks take longer than this goes through its queue after all */
    /* Operations for each weight. With fewer, runs side by side only compete for memory. */
    SPARE_LANE_INTENSITY = 32,
    SWEEP_NS = 1000000,
    SHORT_QUEUE = 64,
    LONGEST_NAP_NS = 5000000, /* while a batch gathers: how late a timeout can be noticed */
};

struct runner { /* a device and its threads */
    struct scheduler *scheduler;
    struct device *device;
    struct digest key; /* of its name, or of its placement */
    pthread_cond_t wake, wake_spare;
    int busy_lanes;          /* that are not spare */
    pthread_key_t side_lane; /* each thread's own, for tiny tasks */
    int64_t fair_clock;      /* the lane time of the queue that was last served */
    struct serving_lane {
        struct runner *runner;
        struct lane *lane;
        pthread_t thread;
        bool is_spare;
    } lanes[MAX_LANES];
    int lane_count;
    bool stopping;
};

struct scheduler {
    struct scheduler_options options;
    pthread_mutex_t lock; /* guards every queue */
    TAILQ_HEAD(, queue) waiting;
    pthread_mutex_t opening;
    struct runner runners[MAX_DEVICES], *default_runner;
    atomic_int runner_count;
    double host_batch_operations;
};

static void run_batch(struct runner *runner, struct lane *lane, struct task *const batch[], int count) {
    struct call *calls[MAX_BATCH_CALLS];
    struct queue *queue = batch[0]->queue;
    int64_t rows = 0, started_at = clock_ns();
    for (int i = 0; i < count; i++) calls[i] = &batch[i]->call;
    if (batch[0]->run)
        batch[0]->run(batch[0]);
    else
        lane_run(lane, snapshot_job_weights(batch[0]->snapshot, batch[0]->job), calls, count);
    int64_t finished_at = clock_ns(), spent = finished_at - started_at;
    bool failed = false;
    for (int i = 0; i < count; i++) {
        batch[i]->started_at = started_at;
        batch[i]->finished_at = finished_at;
        batch[i]->reason = FAILED_BACKEND;
        failed |= calls[i]->error.code != ERR_NONE;
        rows += calls[i]->error.code ? 0 : MAX(batch[i]->rows, 1);
    }
    if (rows) statistics_add_run(&queue->statistics, rows, spent);
    if (batch[0]->is_tiny) { /* A sample is capped, so that losing the core once does not count as being slow. */
        int64_t usual = atomic_load_explicit(&queue->tiny_run_ns, memory_order_relaxed);
        usual += (MIN(spent / count, 4 * TINY_NS) - usual) / 8;
        atomic_store_explicit(&queue->tiny_run_ns, usual, memory_order_relaxed);
    }
    if (failed) scheduler_lost_device(runner->scheduler);
}

static void finish_all(struct task_list *tasks) {
    for (struct task *task = TAILQ_FIRST(tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task->done(task);
    }
}

/* The largest run of a spare lane. Their arenas then add up to about that of a full batch. */
static double spare_share(const struct runner *runner) { return 1.0 / runner->lane_count; }

static bool is_for_spare_lane(const struct task *task) { return task->suits_spare_lane && task->runner->busy_lanes; }

static pthread_cond_t *waker_of(const struct queue *queue) {
    const struct task *first = TAILQ_FIRST(&queue->tasks);
    return is_for_spare_lane(first) ? &first->runner->wake_spare : &first->runner->wake;
}

/* After tasks have left a queue: takes it off the list, or wakes a lane for what is left. */
static void relist(struct scheduler *scheduler, struct queue *queue) {
    if (queue->length)
        pthread_cond_signal(waker_of(queue));
    else
        TAILQ_REMOVE(&scheduler->waiting, queue, link);
}

static void sweep(struct scheduler *scheduler, struct queue *queue, int64_t now, struct task_list *dropped) {
    int before = queue->length;
    if (before > SHORT_QUEUE && now - queue->swept_at < SWEEP_NS) return;
    queue_sweep(queue, now, dropped);
    if (queue->length < before) relist(scheduler, queue);
}

/* The ready queue that has had the least time. Where there is none, `wake_at` is when to look again, or 0. */
static struct queue *choose_queue(const struct serving_lane *lane, struct task_list *dropped, int64_t *wake_at) {
    const struct runner *runner = lane->runner;
    struct queue *chosen = NULL;
    int64_t now = clock_ns();
    *wake_at = 0;
    for (struct queue *queue = TAILQ_FIRST(&runner->scheduler->waiting), *next; queue; queue = next) {
        next = TAILQ_NEXT(queue, link);
        sweep(runner->scheduler, queue, now, dropped);
        if (!queue->length || TAILQ_FIRST(&queue->tasks)->runner != runner) continue;
        if (lane->is_spare && !is_for_spare_lane(TAILQ_FIRST(&queue->tasks))) continue;
        int64_t ready_at = queue_ready_at(queue);
        if (ready_at > now)
            *wake_at = MIN(ready_at, *wake_at ? *wake_at : now + LONGEST_NAP_NS);
        else if (!chosen || queue->served_ns < chosen->served_ns)
            chosen = queue;
    }
    return chosen;
}

/* Waits for work: a batch, tasks to drop, or both. `count` comes in as that of the last batch.
 * False once the runner is stopping. */
static bool take_work(const struct serving_lane *lane, struct task *batch[], int *count, struct task_list *dropped) {
    struct runner *runner = lane->runner;
    pthread_cond_t *wake = lane->is_spare ? &runner->wake_spare : &runner->wake;
    struct scheduler *scheduler = runner->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    runner->busy_lanes -= *count && !lane->is_spare;
    *count = 0;
    while (!runner->stopping) {
        int64_t wake_at;
        struct queue *queue = choose_queue(lane, dropped, &wake_at);
        if (queue) {
            runner->fair_clock = MAX(runner->fair_clock, queue->served_ns);
            *count = queue_take_batch(queue, lane->is_spare ? spare_share(runner) : 1, batch);
            runner->busy_lanes += !lane->is_spare;
            relist(scheduler, queue);
        }
        if (queue || !TAILQ_EMPTY(dropped)) break;
        if (wake_at)
            pthread_cond_timedwait(wake, &scheduler->lock,
                                   &(struct timespec){wake_at / 1000000000, wake_at % 1000000000});
        else
            pthread_cond_wait(wake, &scheduler->lock);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return *count || !TAILQ_EMPTY(dropped);
}

static void *serve_lane(void *context) {
    struct serving_lane *self = context;
    struct runner *runner = self->runner;
    pthread_setname_np(pthread_self(), "hearth-lane");
    for (int count = 0;;) {
        struct task *batch[MAX_BATCH_CALLS];
        struct task_list dropped = TAILQ_HEAD_INITIALIZER(dropped);
        if (!take_work(self, batch, &count, &dropped)) return NULL;
        finish_all(&dropped);
        if (!count) continue;
        run_batch(runner, self->lane, batch, count);
        pthread_mutex_lock(&runner->scheduler->lock);
        batch[0]->queue->served_ns += batch[0]->finished_at - batch[0]->started_at;
        pthread_mutex_unlock(&runner->scheduler->lock);
        for (int i = 0; i < count; i++) batch[i]->done(batch[i]);
    }
}

static struct lane *side_lane(struct runner *runner) {
    struct lane *lane = pthread_getspecific(runner->side_lane);
    struct error unused; /* Without one, the task takes the usual way. */
    if (lane || !lane_open(runner->device, LANE_SIDE, &lane, &unused)) return lane;
    if (pthread_setspecific(runner->side_lane, lane) == 0) return lane;
    lane_close(lane);
    return NULL;
}

bool scheduler_run_if_tiny(struct scheduler *scheduler, struct task *task) {
    const struct job *job = task_job(task);
    struct runner *runner = scheduler->runners;
    while (runner->device != job_device(job)) runner++;
    task->runner = runner;
    task->rows = task->run ? 0 : job_rows(job, task->call.inputs);
    bool by_cost = device_is_host(runner->device) && !task->max_delay_ns && !task->run;
    double cost = by_cost ? job_cost(job, task->call.inputs) : INFINITY;
    task->is_tiny = cost <= TINY_OPERATIONS;
    task->share = isfinite(cost) ? cost / scheduler->host_batch_operations : 0;
    task->suits_spare_lane = device_spare_lanes(runner->device) && !task->is_tiny && isfinite(cost) &&
                             task->share <= spare_share(runner) && cost >= SPARE_LANE_INTENSITY * job_weights_read(job);
    if (!task->is_tiny || atomic_load_explicit(&task->queue->tiny_run_ns, memory_order_relaxed) > TINY_NS) return false;
    struct lane *lane = side_lane(runner);
    if (lane) run_batch(runner, lane, &task, 1);
    return lane;
}

bool scheduler_submit(struct scheduler *scheduler, struct task *task, struct error *err) {
    struct queue *queue = task->queue;
    struct runner *runner = task->runner;
    struct task_list dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&scheduler->lock);
    if (queue->length >= task->max_queue) sweep(scheduler, queue, task->queued_at, &dropped);
    bool fits = queue->length < task->max_queue;
    if (fits && !queue->length) {
        queue->served_ns = MAX(queue->served_ns, runner->fair_clock); /* Being idle earns no credit. */
        TAILQ_INSERT_TAIL(&scheduler->waiting, queue, link);
    }
    if (fits) queue_add(queue, task);
    pthread_cond_t *wake = fits ? waker_of(queue) : NULL;
    pthread_mutex_unlock(&scheduler->lock);
    if (fits) pthread_cond_signal(wake);
    finish_all(&dropped);
    if (fits) return true;
    task->reason = FAILED_REJECTED;
    return error_set(err, ERR_BUSY, "Exceeds maximum queue size of %" PRId64 " requests", task->max_queue);
}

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
        if (!runner) error_set(err, ERR_TOO_LARGE, "more than %d devices are in use", MAX_DEVICES);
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
