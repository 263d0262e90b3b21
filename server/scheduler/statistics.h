/* server/scheduler/statistics.h: what one model version has served. Any thread may record and read. */
#pragma once
#include "engine/engine.h"
#include <pthread.h>

enum failure_reason { FAILED_REJECTED, FAILED_CANCELED, FAILED_BACKEND, FAILED_OTHER, FAILURE_REASONS };
enum stage { STAGE_INPUT, STAGE_QUEUE, STAGE_INFER, STAGE_OUTPUT, STAGES };
enum { LATENCY_BUCKETS = 18, BATCH_BUCKETS = 11, LISTED_BATCH_SIZES = 128 };

/* The upper bounds of the histograms' buckets. */
extern const double latency_bucket_seconds[LATENCY_BUCKETS], batch_bucket_rows[BATCH_BUCKETS];

struct counts {
    int64_t last_request_ns; /* by clock_ns; 0 for never */
    int64_t successes, success_ns, rows, stage_ns[STAGES];
    int64_t failures[FAILURE_REASONS], failure_ns;
    int64_t runs, run_rows;
    int64_t latencies[LATENCY_BUCKETS + 1], batches[BATCH_BUCKETS + 1]; /* the last takes what is past every bound */
    struct batch_count {
        int64_t rows, runs, ns;
    } sizes[LISTED_BATCH_SIZES]; /* the first that were seen */
    int size_count;
};

struct statistics {
    pthread_mutex_t lock;
    struct counts counts;
};
#define STATISTICS_INITIALIZER \
    { PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP }

/* `marks` holds the time at which each stage began, and then the end. */
void statistics_add_success(struct statistics *statistics, int64_t rows, const int64_t marks[STAGES + 1]);
void statistics_add_failure(struct statistics *statistics, enum failure_reason reason, int64_t nanoseconds);
void statistics_add_run(struct statistics *statistics, int64_t rows, int64_t nanoseconds);
void statistics_read(struct statistics *statistics, struct counts *out);
/* For all reasons together. */
int64_t counts_failures(const struct counts *counts);
