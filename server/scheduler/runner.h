/* server/scheduler/runner.h: the scheduler's insides. runner.c opens and closes devices; scheduler.c gives them work.
 */
#pragma once
#include "server/scheduler/queue.h"

enum { MAX_DEVICES = 32, MAX_LANES = 16 };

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

/* A lane's thread, given its struct serving_lane. It returns once the runner is stopping. */
void *serve_lane(void *context);
