/* engine/runtime/call.h: a job as its callers see it: a signature, and calls. A job never changes, so any thread may
 * ask about one. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/tensor.h"
#include "engine/runtime/device.h"

struct job;

struct port_info {
    const char *name;
    enum dtype dtype;
    struct shape shape; /* -1 where it is free */
    const char *alias;  /* optional: another name that it answers to */
};
enum side { SIDE_INPUT, SIDE_OUTPUT };
struct signature {
    int input_count, output_count;
    const struct port_info *inputs, *outputs;
    int optional_count;             /* further inputs, after the others, which no output needs */
    struct digest_table by_name[2]; /* by side, to positions; filled by signature_index */
};

const struct port_info *signature_ports(const struct signature *signature, enum side side, int *count);
/* Readies signature_find, as has been done for a snapshot's jobs. Free the index, also after a failure. */
MUST_USE bool signature_index(struct signature *signature, struct error *err);
void signature_free_index(struct signature *signature);
/* The position of the first port with that name or alias, or -1. */
int signature_find(const struct signature *signature, enum side side, const char *name);

const struct signature *job_signature(const struct job *job);
struct device *job_device(const struct job *job);
enum precision job_precision(const struct job *job);
/* NULL if rows are proved independent, so that calls can share a run. Otherwise, what forbids it. */
const char *job_batching_obstacle(const struct job *job);

enum { LOOP_SECONDS = 60 };

/* One request. Both arrays are the caller's, in the order of the signature. */
struct call {
    const struct tensor *inputs;
    struct tensor *outputs; /* filled on success; the caller frees each with tensor_free */
    struct error error;     /* ERR_NONE on success */
    int64_t deadline_ns;    /* by clock_ns, for a model with loops; 0 gives it LOOP_SECONDS from when it starts */
    int64_t max_rows; /* with more it runs in pieces of this many, if that is proved to give the same; 0 for no limit */
};

/* Checks types and shapes. A call that passes can still fail on its values, or for want of memory. */
MUST_USE bool job_check_inputs(const struct job *job, const struct tensor inputs[], struct error *err);
/* How many rows checked inputs add to a batch; 0 if they must run alone. */
int64_t job_rows(const struct job *job, const struct tensor inputs[]);
/* Whether two calls that both have rows can share a run. */
bool job_can_merge(const struct job *job, const struct tensor a[], const struct tensor b[]);
struct cost {
    double operations;    /* roughly; infinite if that depends on the inputs' values */
    double largest_bytes; /* of any one tensor, as far as is known */
};
/* Of checked inputs. Quick enough to ask for each request. */
struct cost job_cost(const struct job *job, const struct tensor inputs[]);
/* A call's max_rows: `batch_rows`, or a multiple of it where rows are so small that such pieces would only waste time.
 */
int64_t job_piece_rows(const struct job *job, const struct tensor inputs[], int64_t batch_rows);
/* How many elements there are in the weights that every run reads whole. */
double job_weights_read(const struct job *job);
/* Makes up valid inputs: seeded random reals, and 1 for integers and booleans. `shapes` has one entry an input, and a
 * rank of -1, like NULL for all, takes the smallest usual shape that the job accepts. The caller frees each tensor. */
MUST_USE bool job_example_inputs(const struct job *job, const struct shape shapes[], struct tensor inputs[],
                                 struct error *err);

/* A job with one snapshot's prepared weights. */
struct weights;
/* Runs checked calls that can all merge, as one batch. One that fails has its own error and fails no other. */
void lane_run(struct lane *lane, struct weights *weights, struct call *const calls[], int count);
