#include "server/base/heap.h"
#include "server/scheduler/runner.h"
#include <inttypes.h>
#include <math.h>

enum {
    TINY_OPERATIONS = 1000000,
    TINY_NS = 200000, /* a model whose tiny tasks take longer than this goes through its queue after all */
    /* Operations for each weight. With fewer, runs side by side only compete for memory. */
    SPARE_LANE_INTENSITY = 32,
    HOST_BATCH_BYTES = 512 << 20, /* of a batch's largest tensor */
    SWEEP_NS = 1000000,
    SHORT_QUEUE = 64,
    LONGEST_NAP_NS = 5000000, /* while a batch gathers: how late a timeout can be noticed */
};

static void run_batch(struct runner *runner, struct lane *lane, struct queued_task *const batch[], int count) {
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
    for (struct queued_task *task = TAILQ_FIRST(tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task->done(task);
    }
}

/* The largest run of a spare lane. Their arenas then add up to about that of a full batch. */
static double spare_share(const struct runner *runner) { return 1.0 / runner->lane_count; }

/* One that mostly reads weights is better off waiting for a batch, unless the next could not join it. */
static bool is_for_spare_lane(const struct queued_task *task) {
    const struct queued_task *next = TAILQ_NEXT(task, link);
    return task->fits_spare_lane && task->runner->busy_lanes &&
           (task->is_intense || (next && !tasks_merge(task, next)));
}

static pthread_cond_t *waker_of(const struct queue *queue) {
    const struct queued_task *first = TAILQ_FIRST(&queue->tasks);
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
static bool take_work(const struct serving_lane *lane, struct queued_task *batch[], int *count,
                      struct task_list *dropped) {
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

void *serve_lane(void *context) {
    struct serving_lane *self = context;
    struct runner *runner = self->runner;
    pthread_setname_np(pthread_self(), "hearth-lane");
    for (int count = 0;;) {
        struct queued_task *batch[MAX_BATCH_CALLS];
        struct task_list dropped = TAILQ_HEAD_INITIALIZER(dropped);
        if (!take_work(self, batch, &count, &dropped)) return NULL;
        finish_all(&dropped);
        if (!count) continue;
        run_batch(runner, self->lane, batch, count);
        pthread_mutex_lock(&runner->scheduler->lock);
        batch[0]->queue->served_ns += batch[0]->finished_at - batch[0]->started_at;
        pthread_mutex_unlock(&runner->scheduler->lock);
        for (int i = 0; i < count; i++) batch[i]->done(batch[i]);
        heap_note_use();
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

bool scheduler_run_if_tiny(struct scheduler *scheduler, struct queued_task *task) {
    const struct job *job = task_job(task);
    struct runner *runner = scheduler->runners;
    while (runner->device != job_device(job)) runner++;
    task->runner = runner;
    task->rows = task->run ? 0 : job_rows(job, task->call.inputs);
    bool by_cost = device_is_host(runner->device) && !task->max_delay_ns && !task->run;
    const struct cost cost = by_cost ? job_cost(job, task->call.inputs) : (struct cost){INFINITY};
    const bool is_known = isfinite(cost.operations);
    task->is_tiny = cost.operations <= TINY_OPERATIONS;
    task->share =
        is_known ? MAX(cost.operations / scheduler->host_batch_operations, cost.largest_bytes / HOST_BATCH_BYTES) : 0;
    task->fits_spare_lane =
        device_spare_lanes(runner->device) && !task->is_tiny && is_known && task->share <= spare_share(runner);
    task->is_intense = cost.operations >= SPARE_LANE_INTENSITY * job_weights_read(job);
    if (!task->is_tiny || atomic_load_explicit(&task->queue->tiny_run_ns, memory_order_relaxed) > TINY_NS) return false;
    struct lane *lane = side_lane(runner);
    if (lane) run_batch(runner, lane, &task, 1);
    return lane;
}

bool scheduler_submit(struct scheduler *scheduler, struct queued_task *task, struct error *err) {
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
