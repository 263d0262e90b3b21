/* server/scheduler/scheduler.h: runs calls on devices, a thread for each lane.
 *
 * Each model version has a bounded queue. A free lane serves the queue that has had the least of its time, and takes
 * from it as many calls as can share a run. While a CPU's lane is busy, its spare lanes take runs of a middling size.
 * Any thread may call anything but scheduler_destroy. */
#pragma once
#include "server/scheduler/statistics.h"
#include <sys/queue.h>

struct scheduler;
struct queue;

struct scheduler_options {
    const char *device; /* for models that ask for none; borrowed */
    int threads;
    void (*on_device_lost)(void); /* runs on any thread, each time that a loss is noticed */
};

MUST_USE bool scheduler_create(struct scheduler_options options, struct scheduler **out, struct error *err);
/* Stops the lanes and closes the devices: call it when no task or snapshot is left. Accepts NULL. */
void scheduler_destroy(struct scheduler *scheduler);
/* Opens a device and starts its lanes when it is first asked for. A placement that names none gets the default one. */
MUST_USE bool scheduler_device(struct scheduler *scheduler, const struct placement *placement, struct device **out,
                               struct error *err);
bool scheduler_lost_device(const struct scheduler *scheduler);

/* NULL when memory runs out. Only an empty queue may be destroyed. */
struct queue *queue_create(void);
void queue_destroy(struct queue *queue);
struct statistics *queue_statistics(struct queue *queue);
int queue_length(const struct queue *queue);

struct queued_task {
    struct call call; /* with inputs that job_check_inputs has passed */
    struct queue *queue;
    struct snapshot *snapshot;
    int job; /* among the snapshot's */
    int64_t max_rows, max_delay_ns, max_queue;
    uint64_t priority;  /* lower goes first */
    int64_t timeout_ns; /* the longest that it may wait; 0 for no limit */
    int64_t queued_at;
    /* Both run on any thread. `abandoned` must be quick, as the scheduler's lock is held. */
    bool (*abandoned)(struct queued_task *task);
    void (*done)(struct queued_task *task);
    /* Optional: runs on a lane's thread in place of the call, alone, and sets the call's error. */
    void (*run)(struct queued_task *task);

    /* The scheduler sets the rest. */
    int64_t rows; /* 0 for a call that must run alone */
    double share; /* of the work that one run should hold at most */
    int64_t started_at, finished_at;
    enum failure_reason reason; /* if the call has an error */
    bool is_tiny, fits_spare_lane, is_intense;
    struct runner *runner;
    TAILQ_ENTRY(queued_task) link;
};

static inline const struct job *task_job(const struct queued_task *task) {
    int count;
    return snapshot_jobs(task->snapshot, &count)[task->job].job;
}

/* Prepares a task. If running it takes less than handing it over would, runs it on this thread and returns true. */
bool scheduler_run_if_tiny(struct scheduler *scheduler, struct queued_task *task);
/* Takes a task that the call above declined, and borrows it until `done`. A full queue gives ERR_BUSY instead. */
MUST_USE bool scheduler_submit(struct scheduler *scheduler, struct queued_task *task, struct error *err);
