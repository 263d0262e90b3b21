#include "server/scheduler/queue.h"
#include <inttypes.h>
#include <stdlib.h>

struct queue *queue_create(void) {
    struct queue *queue = malloc(sizeof *queue);
    if (queue) *queue = (struct queue){TAILQ_HEAD_INITIALIZER(queue->tasks), .statistics = STATISTICS_INITIALIZER};
    return queue;
}

void queue_destroy(struct queue *queue) { free(queue); }
struct statistics *queue_statistics(struct queue *queue) {
    return &queue->statistics;
}
int queue_length(const struct queue *queue) { return queue->length; }

void queue_add(struct queue *queue, struct queued_task *task) {
    struct queued_task *before = TAILQ_LAST(&queue->tasks, task_list);
    while (before && before->priority > task->priority) before = TAILQ_PREV(before, task_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->tasks, before, task, link);
    else
        TAILQ_INSERT_HEAD(&queue->tasks, task, link);
    queue->length++;
}

static void remove_task(struct queue *queue, struct queued_task *task) {
    TAILQ_REMOVE(&queue->tasks, task, link);
    queue->length--;
}

void queue_sweep(struct queue *queue, int64_t now, struct task_list *dropped) {
    /* A client that closes only its sending half looks as if it had left, so a request that has not waited is run. */
    enum { GRACE_NS = 5000000 };
    queue->swept_at = now;
    for (struct queued_task *task = TAILQ_FIRST(&queue->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        int64_t waited = now - task->queued_at;
        if (task->timeout_ns && waited > task->timeout_ns) {
            task->reason = FAILED_REJECTED;
            error_set(&task->call.error, ERR_UNAVAILABLE,
                      "Request timeout expired: it allowed %" PRId64 " us in the queue", task->timeout_ns / 1000);
        } else if (waited > GRACE_NS && task->abandoned(task)) {
            task->reason = FAILED_CANCELED;
            error_set(&task->call.error, ERR_INVALID, "the client closed its connection while the request waited");
        } else {
            continue;
        }
        remove_task(queue, task);
        TAILQ_INSERT_TAIL(dropped, task, link);
    }
}

bool tasks_merge(const struct queued_task *a, const struct queued_task *b) {
    return a->snapshot == b->snapshot && a->job == b->job && a->rows && b->rows &&
           job_can_merge(task_job(a), a->call.inputs, b->call.inputs);
}

/* Lists the first task and those that can share its run. `is_full` says that waiting for more would gain nothing. */
static int gather(const struct queue *queue, double most_share, struct queued_task *batch[MAX_BATCH_CALLS],
                  bool *is_full) {
    enum { MOST_PASSED_OVER = 256 }; /* bounds the time that the lock is held */
    struct queued_task *first = batch[0] = TAILQ_FIRST(&queue->tasks), *task = TAILQ_NEXT(first, link);
    int count = 1, passed_over = 0;
    int64_t room = first->rows ? first->max_rows - first->rows : 0;
    double share = first->share;
    *is_full = false;
    for (; task && room > 0 && count < MAX_BATCH_CALLS && passed_over < MOST_PASSED_OVER;
         task = TAILQ_NEXT(task, link)) {
        bool merges = tasks_merge(first, task);
        if (merges && task->rows <= room && share + task->share <= most_share) {
            batch[count++] = task;
            room -= task->rows;
            share += task->share;
        } else {
            passed_over++;
            *is_full |= merges;
        }
    }
    *is_full |= task || room <= 0 || count == MAX_BATCH_CALLS;
    return count;
}

int64_t queue_ready_at(const struct queue *queue) {
    struct queued_task *first = TAILQ_FIRST(&queue->tasks), *batch[MAX_BATCH_CALLS];
    bool is_full = true;
    if (first->max_delay_ns) gather(queue, 1, batch, &is_full);
    return is_full ? 0 : first->queued_at + first->max_delay_ns;
}

int queue_take_batch(struct queue *queue, double most_share, struct queued_task *batch[MAX_BATCH_CALLS]) {
    bool is_full;
    int count = gather(queue, most_share, batch, &is_full);
    for (int i = 0; i < count; i++) remove_task(queue, batch[i]);
    return count;
}
