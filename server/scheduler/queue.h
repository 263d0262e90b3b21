/* server/scheduler/queue.h: one model version's waiting tasks, and which of them go together.
 * These calls need the scheduler's lock. */
#pragma once
#include "server/scheduler/scheduler.h"
#include <stdatomic.h>

TAILQ_HEAD(task_list, queued_task);
enum { MAX_BATCH_CALLS = 256 };

struct queue {
    struct task_list tasks; /* by priority, then by age */
    atomic_int length;
    int64_t served_ns; /* the lane time that it has had, on the scheduler's fair clock */
    int64_t swept_at;
    TAILQ_ENTRY(queue) link;         /* among those with tasks */
    atomic_int_fast64_t tiny_run_ns; /* what its tiny tasks have really taken of late */
    struct statistics statistics;
};

/* Whether they can share a run, if it has room. */
bool tasks_merge(const struct queued_task *a, const struct queued_task *b);
void queue_add(struct queue *queue, struct queued_task *task);
/* Moves tasks that have expired or been abandoned to `dropped`, with their errors set. */
void queue_sweep(struct queue *queue, int64_t now, struct task_list *dropped);
/* When the first task has waited as long as it should for others to join it. */
int64_t queue_ready_at(const struct queue *queue);
/* Takes the first task and those that can share its run, and counts them. */
int queue_take_batch(struct queue *queue, double most_share, struct queued_task *batch[MAX_BATCH_CALLS]);
