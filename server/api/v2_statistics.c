/* The statistics extension. perf_analyzer reads every field without looking first, so none is left out. */
#include "server/api/v2.h"
#include <time.h>

/* Written as text: for thousands of models, a tree would take twenty times the memory, and far longer. */
struct statistics_report {
    int64_t version; /* VERSION_DEFAULT for all */
    struct buffer text;
    bool has_models;
};

/* `before` is all that goes in front of the number. */
static void write_number(struct buffer *out, const char *before, int64_t number) {
    buffer_add_text(out, before);
    buffer_add_integer(out, number);
}

static void write_duration(struct buffer *out, const char *before, int64_t count, int64_t nanoseconds) {
    buffer_add_text(out, before);
    write_number(out, "{\"count\":", count);
    write_number(out, ",\"ns\":", nanoseconds);
    buffer_add_text(out, "}");
}

static int64_t epoch_milliseconds(int64_t clock_time) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return clock_time ? now.tv_sec * 1000 + (now.tv_nsec - (clock_ns() - clock_time)) / 1000000 : 0;
}

static void write_requests(struct buffer *out, const struct counts *counts) {
    int64_t successes = counts->successes;
    write_duration(out, ",\"inference_stats\":{\"success\":", successes, counts->success_ns);
    write_duration(out, ",\"fail\":", counts_failures(counts), counts->failure_ns);
    write_duration(out, ",\"queue\":", successes, counts->stage_ns[STAGE_QUEUE]);
    write_duration(out, ",\"compute_input\":", successes, counts->stage_ns[STAGE_INPUT]);
    write_duration(out, ",\"compute_infer\":", successes, counts->stage_ns[STAGE_INFER]);
    write_duration(out, ",\"compute_output\":", successes, counts->stage_ns[STAGE_OUTPUT]);
    write_duration(out, ",\"cache_hit\":", 0, 0);
    write_duration(out, ",\"cache_miss\":", 0, 0);
    buffer_add_text(out, "},\"response_stats\":{}");
}

/* Inputs and outputs are read and written for each request, outside any run. */
static void write_batches(struct buffer *out, const struct counts *counts) {
    buffer_add_text(out, ",\"batch_stats\":[");
    for (int i = 0; i < counts->size_count; i++) {
        const struct batch_count *size = &counts->sizes[i];
        if (i) buffer_add_text(out, ",");
        write_number(out, "{\"batch_size\":", size->rows);
        write_duration(out, ",\"compute_input\":", size->runs, 0);
        write_duration(out, ",\"compute_infer\":", size->runs, size->ns);
        write_duration(out, ",\"compute_output\":", size->runs, 0);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
}

static void write_memory(struct buffer *out, const struct version_status *status) {
    struct memory_use all = {0}, own;
    for (int i = 0; i < status->snapshot_count; i++)
        if (status->snapshots[i].live) snapshot_memory(status->snapshots[i].snapshot, &all, &own);
    write_number(out, ",\"memory_usage\":[{\"type\":\"CPU\",\"id\":0,\"byte_size\":", (int64_t)all.host);
    if (all.device) write_number(out, "},{\"type\":\"GPU\",\"id\":0,\"byte_size\":", (int64_t)all.device);
    buffer_add_text(out, "}]");
}

static void write_version(void *context, const struct version_status *status) {
    struct statistics_report *report = context;
    struct buffer *out = &report->text;
    if (!status->attachment || (report->version != VERSION_DEFAULT && report->version != status->version)) return;
    struct counts counts;
    statistics_read(queue_statistics(status->attachment), &counts);
    buffer_add_text(out, report->has_models ? ",{\"name\":" : "{\"name\":");
    report->has_models = true;
    buffer_add_quoted(out, status->model);
    write_number(out, ",\"version\":\"", status->version);
    write_number(out, "\",\"last_inference\":", epoch_milliseconds(counts.last_request_ns));
    write_number(out, ",\"inference_count\":", counts.rows);
    write_number(out, ",\"execution_count\":", counts.runs);
    write_requests(out, &counts);
    write_batches(out, &counts);
    write_memory(out, status);
    buffer_add_text(out, "}");
}

bool v2_statistics(struct http_request *request, struct error *err) {
    const char *model = http_parameter(request, "model");
    struct statistics_report report = {0};
    struct lease lease = {0};
    if (!requested_version(request, &report.version, err) || (model && !lease_requested(request, &lease, err)))
        return false;
    lease_release(&lease);
    buffer_add_text(&report.text, "{\"model_stats\":[");
    repository_visit(http_server(request)->repository, model, write_version, &report);
    buffer_add_text(&report.text, "]}");
    return http_reply_buffer(request, "application/json", &report.text, err);
}
