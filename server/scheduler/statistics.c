#include "server/scheduler/statistics.h"

const double latency_bucket_seconds[LATENCY_BUCKETS] = {5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                                        0.05, 0.1,  0.25,   0.5,  1,    2.5,    5,    10,   30};

const double batch_bucket_rows[BATCH_BUCKETS] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024};

void statistics_add_success(struct statistics *statistics, int64_t rows, const int64_t marks[STAGES + 1]) {
    struct counts *counts = &statistics->counts;
    int64_t nanoseconds = marks[STAGES] - marks[0];
    int bucket = 0;
    while (bucket < LATENCY_BUCKETS && (double)nanoseconds > latency_bucket_seconds[bucket] * 1e9) bucket++;
    pthread_mutex_lock(&statistics->lock);
    counts->last_request_ns = marks[STAGES];
    counts->successes++;
    counts->success_ns += nanoseconds;
    counts->rows += rows;
    for (int stage = 0; stage < STAGES; stage++) counts->stage_ns[stage] += marks[stage + 1] - marks[stage];
    counts->latencies[bucket]++;
    pthread_mutex_unlock(&statistics->lock);
}

void statistics_add_failure(struct statistics *statistics, enum failure_reason reason, int64_t nanoseconds) {
    pthread_mutex_lock(&statistics->lock);
    statistics->counts.failures[reason]++;
    statistics->counts.failure_ns += nanoseconds;
    pthread_mutex_unlock(&statistics->lock);
}

void statistics_add_run(struct statistics *statistics, int64_t rows, int64_t nanoseconds) {
    struct counts *counts = &statistics->counts;
    int bucket = 0, size = 0;
    while (bucket < BATCH_BUCKETS && (double)rows > batch_bucket_rows[bucket]) bucket++;
    pthread_mutex_lock(&statistics->lock);
    counts->runs++;
    counts->run_rows += rows;
    counts->batches[bucket]++;
    while (size < counts->size_count && counts->sizes[size].rows != rows) size++;
    if (size < LISTED_BATCH_SIZES) {
        counts->size_count = MAX(counts->size_count, size + 1);
        counts->sizes[size].rows = rows;
        counts->sizes[size].runs++;
        counts->sizes[size].ns += nanoseconds;
    }
    pthread_mutex_unlock(&statistics->lock);
}

void statistics_read(struct statistics *statistics, struct counts *out) {
    pthread_mutex_lock(&statistics->lock);
    *out = statistics->counts;
    pthread_mutex_unlock(&statistics->lock);
}

int64_t counts_failures(const struct counts *counts) {
    int64_t failures = 0;
    for (int reason = 0; reason < FAILURE_REASONS; reason++) failures += counts->failures[reason];
    return failures;
}
