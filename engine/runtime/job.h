/* engine/runtime/job.h: a graph compiled for a device, with no weights in it. Jobs are counted and found by content,
 * and any thread may use one. */
#pragma once
#include "engine/runtime/backend.h"
#include "engine/runtime/call.h"

/* A value that is settled before any request, in the form that the run wants. */
struct weight {
    const struct node *node; /* in job_graph; eager_evaluate computes it from variables and constants */
    const struct task *task; /* with `input`, what to pass to its packing; NULL for a row-major tensor */
    int input;
    /* Covers the computation and the packing, and not which variables they read: with the contents of those, in order,
     * it identifies the result across jobs. */
    struct digest recipe;
    const int *variables; /* their positions */
    int variable_count;
    struct device *device; /* where it lives: the job's own, or a member of that */
};

/* What one model file's graph has that its job does not: which stored tensor is which. */
struct binding {
    int *stored; /* for each of the job's variables, in order of position */
    int *pinned; /* stored tensors whose values are part of the job. Those in neither list are unused */
    int pinned_count;
};
void binding_free(struct binding *binding);

/* Optimises and compiles `graph`, or finds the equal job that exists. Takes the graph, even on failure. */
MUST_USE bool job_compile(struct graph *graph, struct device *device, enum precision precision, struct job **out,
                          struct binding *binding, struct error *err);
/* Accepts NULL. */
void job_release(struct job *job);

const struct graph *job_graph(const struct job *job);
/* The VARIABLE nodes, by position. Their `stored` may be another file's: use the binding. */
const struct node *const *job_variables(const struct job *job, int *count);
const struct weight *job_weights(const struct job *job, int *count);

/* The stash fills one for each snapshot, and keeps it unchanged until weights_retire. */
struct weights {
    struct job *job;
    void *const *data; /* on the device, one for each of job_weights */
};
/* Runs example inputs on a side lane, then readies the job's busy shapes. Inputs that we cannot make up, or that the
 * job refuses, are no failure. It takes a while: call it on a thread that serves no requests. */
MUST_USE bool weights_warm(struct weights *weights, struct error *err);
/* Call before freeing the data, once no run uses it. */
void weights_retire(struct weights *weights);
