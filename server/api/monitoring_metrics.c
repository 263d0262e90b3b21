/* Prometheus's text format, with Triton's names where Triton has the measure. */
#include "server/api/invocation.h"
#include "server/api/monitoring.h"
#include "server/api/monitoring_gpu.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The stages, and the measures of a GPU, are in the order of their own enums. */
#define FAMILIES(X)                                                                                           \
    X(SUCCESS, "nv_inference_request_success", "counter", "Requests that succeeded")                          \
    X(FAILURE, "nv_inference_request_failure", "counter", "Requests that failed")                             \
    X(ROWS, "nv_inference_count", "counter", "Rows inferred")                                                 \
    X(RUNS, "nv_inference_exec_count", "counter", "Runs of the model")                                        \
    X(REQUEST_US, "nv_inference_request_duration_us", "counter", "Microseconds of successful requests")       \
    X(INPUT_US, "nv_inference_compute_input_duration_us", "counter", "Microseconds reading inputs")           \
    X(QUEUE_US, "nv_inference_queue_duration_us", "counter", "Microseconds in the queue")                     \
    X(INFER_US, "nv_inference_compute_infer_duration_us", "counter", "Microseconds running the model")        \
    X(OUTPUT_US, "nv_inference_compute_output_duration_us", "counter", "Microseconds writing outputs")        \
    X(PENDING, "nv_inference_pending_request_count", "gauge", "Requests in the queue")                        \
    X(LATENCY, "hearth_request_duration_seconds", "histogram", "From a whole request to its reply")           \
    X(BATCH, "hearth_batch_rows", "histogram", "Rows in each run")                                            \
    X(READY, "hearth_model_ready", "gauge", "Whether the version serves")                                     \
    X(LIVE, "hearth_snapshot_live", "gauge", "Whether the resident snapshot is the live one")                 \
    X(TRAFFIC, "hearth_snapshot_traffic_ratio", "gauge", "Its share of the requests that choose no snapshot") \
    X(SNAPSHOT_REQUESTS, "hearth_snapshot_requests_total", "counter", "Requests that it answered")            \
    X(SNAPSHOT_FAILURES, "hearth_snapshot_failures_total", "counter", "Those of them that failed")            \
    X(SNAPSHOT_SECONDS, "hearth_snapshot_request_seconds_total", "counter", "The time of those requests")     \
    X(SNAPSHOT_MEMORY, "hearth_snapshot_own_bytes", "gauge", "Memory that it shares with no other snapshot")  \
    X(SWAPS, "hearth_swap_duration_seconds", "summary", "From asking for a snapshot until it serves")         \
    X(LAST_SWAP, "hearth_last_swap_duration_seconds", "gauge", "The same, for the latest swap")               \
    X(STASH, "hearth_stash_bytes", "gauge", "Memory of all weights, with shared tensors counted once")        \
    X(GPU_UTILIZATION, "nv_gpu_utilization", "gauge", "The share of time that the GPU is busy")               \
    X(GPU_TOTAL, "nv_gpu_memory_total_bytes", "gauge", "Memory of the GPU")                                   \
    X(GPU_USED, "nv_gpu_memory_used_bytes", "gauge", "The part of it in use, by any process")                 \
    X(GPU_POWER, "nv_gpu_power_usage", "gauge", "Watts that the GPU draws")                                   \
    X(GPU_LIMIT, "nv_gpu_power_limit", "gauge", "Watts that the GPU may draw")                                \
    X(GPU_ENERGY, "nv_energy_consumption", "counter", "Joules that the GPU has used")                         \
    X(MEMORY_TOTAL, "nv_cpu_memory_total_bytes", "gauge", "Memory of the machine")                            \
    X(MEMORY_USED, "nv_cpu_memory_used_bytes", "gauge", "The part of it that the process cannot take")        \
    X(RESIDENT, "process_resident_memory_bytes", "gauge", "Resident memory of the process")                   \
    X(CPU, "process_cpu_seconds_total", "counter", "User and system time of the process")

enum family {
#define X(id, name, type, help) FAMILY_##id,
    FAMILIES(X)
#undef X
        FAMILY_COUNT
};

static const struct {
    const char *name, *type, *help;
} families[] = {
#define X(id, name, type, help) {name, type, help},
    FAMILIES(X)
#undef X
};

struct page {
    struct buffer samples[FAMILY_COUNT]; /* a family's samples must stand together */
    struct buffer labels;                /* of the samples being written, each with a comma before it */
};

static void add_label(struct buffer *labels, const char *name, const char *value) {
    buffer_format(labels, ",%s=\"", name);
    for (size_t length; *value; value += MAX(length, 1)) {
        length = utf8_length(value);
        if (*value == '"' || *value == '\\' || *value == '\n') buffer_add_text(labels, "\\");
        buffer_add(labels, !length ? "?" : *value == '\n' ? "n" : value, MAX(length, 1));
    }
    buffer_add_text(labels, "\"");
}

/* `extra` is one more label, with its comma, or "". */
static void add_sample(struct page *page, enum family family, const char *suffix, const char *extra, double value) {
    struct buffer *out = &page->samples[family];
    buffer_add_text(out, families[family].name);
    buffer_add_text(out, suffix);
    size_t opening = out->size;
    buffer_add(out, page->labels.data, page->labels.size);
    buffer_add_text(out, extra);
    if (out->size > opening) {
        out->data[opening] = '{';
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, " ");
    if (value == (double)(int64_t)value)
        buffer_add_integer(out, (int64_t)value);
    else
        buffer_format(out, "%.9f", value);
    buffer_add_text(out, "\n");
}

static void add(struct page *page, enum family family, double value) { add_sample(page, family, "", "", value); }

static void add_histogram(struct page *page, enum family family, const double bounds[], const int64_t counts[],
                          int bucket_count, double sum) {
    int64_t total = 0;
    for (int i = 0; i <= bucket_count; i++) {
        char bound[32] = ",le=\"+Inf\"";
        if (i < bucket_count) snprintf(bound, sizeof bound, ",le=\"%g\"", bounds[i]);
        total += counts[i];
        add_sample(page, family, "_bucket", bound, (double)total);
    }
    add_sample(page, family, "_sum", "", sum);
    add_sample(page, family, "_count", "", (double)total);
}

static void add_requests(struct page *page, struct queue *queue) {
    static const char *const reasons[] = {",reason=\"REJECTED\"", ",reason=\"CANCELED\"", ",reason=\"BACKEND\"",
                                          ",reason=\"OTHER\""};
    struct counts counts;
    statistics_read(queue_statistics(queue), &counts);
    add(page, FAMILY_SUCCESS, (double)counts.successes);
    for (int reason = 0; reason < FAILURE_REASONS; reason++)
        add_sample(page, FAMILY_FAILURE, "", reasons[reason], (double)counts.failures[reason]);
    add(page, FAMILY_ROWS, (double)counts.rows);
    add(page, FAMILY_RUNS, (double)counts.runs);
    add(page, FAMILY_REQUEST_US, floor((double)counts.success_ns / 1e3));
    for (enum stage stage = 0; stage < STAGES; stage++)
        add(page, (enum family)(FAMILY_INPUT_US + stage), floor((double)counts.stage_ns[stage] / 1e3));
    add(page, FAMILY_PENDING, queue_length(queue));
    add_histogram(page, FAMILY_LATENCY, latency_bucket_seconds, counts.latencies, LATENCY_BUCKETS,
                  (double)counts.success_ns / 1e9);
    add_histogram(page, FAMILY_BATCH, batch_bucket_rows, counts.batches, BATCH_BUCKETS, (double)counts.run_rows);
}

static void add_memory(struct page *page, enum family family, struct memory_use memory) {
    add_sample(page, family, "", ",memory=\"host\"", (double)memory.host);
    add_sample(page, family, "", ",memory=\"device\"", (double)memory.device);
}

static void add_snapshot(struct page *page, const struct snapshot_status *status) {
    size_t shared_labels = page->labels.size;
    struct memory_use all, own;
    snapshot_memory(status->snapshot, &all, &own);
    add_label(&page->labels, "snapshot", status->name);
    add(page, FAMILY_LIVE, status->live);
    add(page, FAMILY_TRAFFIC, status->traffic);
    add(page, FAMILY_SNAPSHOT_REQUESTS, (double)status->requests);
    add(page, FAMILY_SNAPSHOT_FAILURES, (double)status->failures);
    add(page, FAMILY_SNAPSHOT_SECONDS, (double)status->nanoseconds / 1e9);
    add_memory(page, FAMILY_SNAPSHOT_MEMORY, own);
    page->labels.size = shared_labels;
}

static void add_version(void *context, const struct version_status *status) {
    struct page *page = context;
    page->labels.size = 0;
    add_label(&page->labels, "model", status->model);
    if (status->version != VERSION_DEFAULT) buffer_format(&page->labels, ",version=\"%" PRId64 "\"", status->version);
    add(page, FAMILY_READY, status->state == MODEL_READY);
    if (!status->attachment) return;
    add_requests(page, status->attachment);
    add_sample(page, FAMILY_SWAPS, "_sum", "", (double)status->swap_nanoseconds / 1e9);
    add_sample(page, FAMILY_SWAPS, "_count", "", (double)status->swaps);
    add(page, FAMILY_LAST_SWAP, (double)status->last_swap_nanoseconds / 1e9);
    for (int i = 0; i < status->snapshot_count; i++) add_snapshot(page, &status->snapshots[i]);
}

static void add_process(struct page *page) {
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    add(page, FAMILY_MEMORY_TOTAL, memory);
    add(page, FAMILY_MEMORY_USED, memory - (double)host_memory_available());
    struct timespec time;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) == 0)
        add(page, FAMILY_CPU, (double)time.tv_sec + (double)time.tv_nsec / 1e9);
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file) return;
    char line[128], *second;
    if (fgets(line, sizeof line, file) && (second = strchr(line, ' ')))
        add(page, FAMILY_RESIDENT, strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE));
    fclose(file);
}

static void add_gpus(struct page *page) {
    struct gpu_reading gpus[32];
    for (int gpu = 0, count = gpus_read(gpus, COUNT(gpus)); gpu < count; gpu++) {
        page->labels.size = 0;
        add_label(&page->labels, "gpu_uuid", gpus[gpu].uuid);
        for (int i = 0; i < GPU_MEASURES; i++)
            if (!isnan(gpus[gpu].measures[i]))
                add(page, (enum family)(FAMILY_GPU_UTILIZATION + i), gpus[gpu].measures[i]);
    }
}

bool handle_metrics(struct http_request *request, struct error *err) {
    struct page page = {0};
    add_memory(&page, FAMILY_STASH, stash_memory());
    add_process(&page);
    add_gpus(&page);
    repository_visit(http_server(request)->repository, NULL, add_version, &page);
    struct buffer out = {.failed = page.labels.failed};
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        const char *name = families[family].name;
        if (page.samples[family].size)
            buffer_format(&out, "# HELP %s %s\n# TYPE %s %s\n", name, families[family].help, name,
                          families[family].type);
        buffer_add(&out, page.samples[family].data, page.samples[family].size);
        out.failed |= page.samples[family].failed;
        free(page.samples[family].data);
    }
    free(page.labels.data);
    return http_reply_buffer(request, "text/plain; version=0.0.4; charset=utf-8", &out, err);
}
