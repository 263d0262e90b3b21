/* engine/runtime/compiled.h: what is inside a job. For the runtime alone. */
#pragma once
#include "engine/parallel/rows.h"
#include "engine/runtime/plan.h"
#include <pthread.h>

/* They bound what a request puts on the stack. */
enum { MAX_PORTS = 2048, MAX_SYMBOLS = MAX_PORTS * MAX_RANK, MAX_CACHED_PLANS = 256 };

/* How a job computes one node. */
struct compiled_node {
    struct task task;                /* no kernel for a leaf, a view, a concatenation or a reference kernel */
    int weight;                      /* of the node as a row-major tensor, or -1 */
    int packed_weight[MAX_OPERANDS]; /* of each input that its kernel packs, or -1 */
    enum layout wanted;              /* by the last kernel that reads it */
    const struct node *whole;        /* the concatenation of channels in which it may be made, or NULL */
    int part, nesting;               /* its place among that one's inputs, and how many such enclose it */
};

/* A job on one member of its device. */
struct site {
    struct task copy;            /* which has the member and its precision */
    struct compiled_node *nodes; /* by index */
    int weight_end;              /* the job's weights are in order of site */
};

struct plan_cache {
    pthread_mutex_t lock;
    struct digest_table by_key;
    struct plan *plans[MAX_CACHED_PLANS];
    int count;
    uint64_t clock;
    struct key_symbols {
        int *indices, count;
    } * key_symbols; /* for each region, those that its plans depend on */
};

struct job {
    int references; /* guarded by the table of jobs */
    struct digest digest, key;
    struct graph *graph; /* its pool holds the arrays below */
    struct device *device;
    enum precision precision;
    struct signature signature;
    struct row_proof proof;
    double weights_read;
    bool row_by_row; /* it was saved for one row and must stay so, but runs once for each row of a call */
    struct site sites[MAX_RANKS];
    const struct node **variables;
    struct weight *weights;
    int variable_count, weight_count;
    struct plan_cache cache;
};

/* Chooses and compiles the kernels, and lists the weights that they read. */
MUST_USE bool job_bind_kernels(struct job *job, struct error *err);
void job_release_kernels(struct job *job);
/* Whether the planner makes the node from strides and copies alone. */
bool node_is_movement(const struct node *node);

/* `plan` arrives zeroed but for its job, rank, region and threads. After a failure it is fit only to be released. */
MUST_USE bool plan_build(struct plan *plan, const int64_t symbols[], struct error *err);
MUST_USE bool plan_cache_prepare(struct job *job);
/* As plan_acquire, for any rank and region. */
MUST_USE bool plan_for_region(struct job *job, int rank, int region, const int64_t symbols[], int threads,
                              struct plan **out, struct error *err);
void plan_cache_clear(struct plan_cache *cache);
/* Retains the most used plans for serving lanes, and returns how many. */
int plan_cache_busiest(struct job *job, struct plan *plans[], int most);

/* The parts of a run, for lane_run and for reports. */

typedef bool plan_runner(const struct run *run, void *context, struct error *err);
plan_runner run_all_steps;
/* Runs calls that have `rows` between them as one batch of `padded`. */
MUST_USE bool run_together(struct lane *lane, struct weights *weights, struct call *const calls[], int count,
                           int64_t rows, int64_t padded, struct error *err);
/* The same with no padding, into outputs that the calls already have. */
MUST_USE bool run_into(struct lane *lane, struct weights *weights, struct call *const calls[], int count, int64_t rows,
                       struct error *err);
/* The same as run_together, with a part of the rows on each thread. False if that does not suit them, or if it fails.
 */
MUST_USE bool run_spread(struct lane *lane, struct weights *weights, struct call *const calls[], int count,
                         int64_t rows);
/* Rows first to first + count - 1 of a tensor that has `rows` of them, which may each be several of its own. */
struct tensor tensor_rows(const struct tensor *tensor, int64_t rows, int64_t first, int64_t count);
/* Moves the lane's thread to its device's cores, before it starts any others. */
void lane_settle(struct lane *lane);
/* Walks the job's regions for one call, with `steps` running each plan that has begun. */
MUST_USE bool run_alone(struct lane *lane, struct weights *weights, const struct call *call, plan_runner *steps,
                        void *context, struct error *err);
MUST_USE bool run_host_step(const struct run *run, const struct planned_step *planned, struct error *err);
/* Waits for the lane, and reports a fault. */
MUST_USE bool run_finish(const struct run *run, struct error *err);
void *run_address(const struct run *run, struct location place);
/* The first dimension of the inputs, if they all have the same; else 0. */
int64_t job_common_rows(const struct job *job, const struct tensor inputs[]);
int64_t call_deadline(const struct call *call);
/* Roughly, for actual symbols. */
double node_operations(const struct graph *graph, const struct node *node, const int64_t symbols[]);
