/* engine/runtime/report.h: what a job does for given inputs, step by step. */
#pragma once
#include "engine/parallel/placement.h"
#include "engine/runtime/call.h"

struct step_report {
    const char *kernel; /* "reference" for an op that the device lacks, which runs on the host */
    const char *node, *device;
    const char *sbp;      /* in a sharded job; else NULL */
    size_t boxed_bytes;   /* that a collective brings from other devices */
    struct phrase detail; /* "linear +bias gelu FP32 [1, 128, 3072]" */
    bool runs_source;     /* it does the work of the step before it too, and has its operations and its time */
    double operations;
    double seconds;             /* REPORT_PROFILE */
    double distance, tolerance; /* REPORT_VERIFY: the relative L2 error against the reference, and what is allowed */
};

struct report {
    struct step_report *steps;
    int step_count;
    size_t arena_bytes; /* the largest */
    int device_count;   /* the job's device has several members if it is a placement */
    struct device_report {
        const char *name;
        size_t weight_bytes, arena_bytes;
    } devices[MAX_RANKS];
    double device_seconds; /* of a run without its copies; 0 on a CPU, or if the host has a part in the middle */
};

enum report_kind {
    REPORT_PLAN,    /* runs nothing, unless the plan depends on the data */
    REPORT_PROFILE, /* times each step over several runs */
    REPORT_DEVICE,  /* tunes a GPU for these shapes, and sets only `device_seconds` */
    REPORT_VERIFY,  /* compares each kernel with the reference, on that kernel's own inputs */
};

/* Lends the packed elements of the job's variable at `position` until the report is made. Only verifying asks. */
typedef bool variable_reader(void *context, int position, const void **elements, struct error *err);

/* The report borrows names from the job. */
MUST_USE bool report_make(enum report_kind kind, struct lane *lane, struct weights *weights,
                          const struct tensor inputs[], variable_reader *read, void *context, struct report *out,
                          struct error *err);
void report_free(struct report *report);
