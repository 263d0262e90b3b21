/* engine/runtime/plan.h: a region of a job, usually its only one, fitted to one set of shapes: its steps, and where
 * each tensor lies in the arena. Plans are counted, never change, and any thread may use one. */
#pragma once
#include "engine/runtime/job.h"

/* Where a tensor is: `offset` bytes into the arena, a weight or a port. */
struct location {
    int weight; /* PLACE_ARENA, PLACE_NOWHERE, an index in job_weights or, counting on from those, in run->ports */
    int64_t offset;
};
enum { PLACE_ARENA = -1, PLACE_NOWHERE = -2 };

struct planned_step {
    struct step step;
    const struct node *node; /* for a copy, the node that needs it */
    bool on_host;            /* it runs the reference kernel, and so ends a stretch of launches */
    struct location *in, out, scratch;
    size_t staging; /* on the host: the offset of its output and inputs in a lane's staging area */
};

/* An input or output, row-major. */
struct planned_port {
    struct tensor tensor; /* without data */
    struct location place;
    size_t staging; /* its offset in a lane's staging area */
    bool movable;   /* an output that steps find through run->ports, so that it need not be at its place */
};

struct plan {
    struct pool pool;
    _Atomic int references;
    struct job *job;
    struct digest key;
    struct device *device; /* the member at */
    int rank, region, threads;
    int64_t *symbols;
    struct planned_step *steps;
    int step_count;
    struct planned_port *inputs, *outputs; /* the region's imports and exports */
    int input_count, output_count;
    size_t arena_bytes, staging_bytes;
    uint64_t runs, last_used; /* guarded by the job's cache */
};

/* Finds the first region's plan in the job's bounded cache, or makes it. The caller releases it, while it still holds
 * the job. */
MUST_USE bool plan_acquire(struct job *job, const struct shape shapes[], int threads, struct plan **out,
                           struct error *err);
/* Accepts NULL. */
void plan_release(struct plan *plan);
/* The batch size that `rows` is run at, on a back end that pads rows. */
int64_t plan_padded_rows(int64_t rows);
