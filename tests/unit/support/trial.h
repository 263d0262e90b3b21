/* tests/unit/support/trial.h: builds a graph with seeded weights, and holds a device to the eager interpreter on it. */
#pragma once
#include "engine/graph/build.h"
#include "engine/runtime/report.h"

struct trial {
    struct graph *graph; /* build on this, then call trial_compile */
    uint64_t random;
    /* The rest is the trial's own. */
    struct pool pool;
    const void **variables;
    int variable_count;
    struct graph *original;
    struct job *job;
    struct compiled_trial *compiled;
};

/* Builds a trial's graph. It is called twice with the same seed: for the compiler, and for the interpreter. */
typedef void trial_builder(struct trial *trial, const void *context);

/* Seeded: 0 to bound - 1, and -1 to 1. */
int64_t trial_below(struct trial *trial, int64_t bound);
double trial_real(struct trial *trial);
/* An input named after its position. Each negative dimension -n is the symbol "n". */
struct node *trial_input(struct trial *trial, enum dtype dtype, struct shape shape);
/* An FP32 variable named after its position, uniform within center +- spread. */
struct node *trial_weight(struct trial *trial, struct shape shape, double center, double spread);
void trial_output(struct trial *trial, struct node *node);

/* Each of these fails the test on an error. */
void trial_compile(struct trial *trial, trial_builder *build, const void *context, uint64_t seed, struct device *device,
                   enum precision precision);
struct weights *trial_weights(struct trial *trial);
struct lane *trial_lane(struct trial *trial);
/* Seeded inputs, in which symbol "n" is sizes[n - 1]: reals within +-1, integers below `bound`. The trial owns them. */
struct tensor *trial_inputs(struct trial *trial, const int64_t sizes[], int64_t bound);
/* Runs on a serving lane. The outputs must be within `tolerance` of the interpreter's, and each step must verify. */
void trial_compare(struct trial *trial, const struct tensor inputs[], double tolerance);
/* The kernels of the plan for these inputs, in order, with a space between, or a + where the second runs the first. The
 * trial owns the text. */
const char *trial_kernels(struct trial *trial, const struct tensor inputs[]);
/* How many nodes of the compiled graph are this op, and run for each request. */
int trial_count(const struct trial *trial, enum op_kind op);
void trial_finish(struct trial *trial);
