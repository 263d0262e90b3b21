/* The statistics extension. perf_analyzer reads every field without looking first, so none is left out. */
#include "server/api/v2.h"
#include <time.h>

struct listing {
    int64_t version; /* VERSION_DEFAULT for all */
    json_t *models;
};

static json_t *duration(int64_t count, int64_t nanoseconds) {
    return json_pack("{s:I,s:I}", "count", (json_int_t)count, "ns", (json_int_t)nanoseconds);
}

static json_int_t epoch_milliseconds(int64_t clock_time) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return clock_time ? now.tv_sec * 1000 + (now.tv_nsec - (clock_ns() - clock_time)) / 1000000 : 0;
}

static json_t *describe_requests(const struct counts *counts) {
    int64_t failures = 0, successes = counts->successes;
    for (int reason = 0; reason < FAILURE_REASONS; reason++) failures += counts->failures[reason];
    return json_pack(
        "{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "success", duration(successes, counts->success_ns), "fail",
        duration(failures, counts->failure_ns), "queue", duration(successes, counts->stage_ns[STAGE_QUEUE]),
        "compute_input", duration(successes, counts->stage_ns[STAGE_INPUT]), "compute_infer",
        duration(successes, counts->stage_ns[STAGE_INFER]), "compute_output",
        duration(successes, counts->stage_ns[STAGE_OUTPUT]), "cache_hit", duration(0, 0), "cache_miss", duration(0, 0));
}

/* Inputs and outputs are read and written for each request, outside any run. */
static json_t *describe_batches(const struct counts *counts) {
    json_t *batches = json_array();
    for (const struct batch_count *size = counts->sizes; size < counts->sizes + counts->size_count; size++)
        json_push(&batches, json_pack("{s:I,s:o,s:o,s:o}", "batch_size", (json_int_t)size->rows, "compute_input",
                                      duration(size->runs, 0), "compute_infer", duration(size->runs, size->ns),
                                      "compute_output", duration(size->runs, 0)));
    return batches;
}

static json_t *describe_memory(const struct version_status *status) {
    struct memory_use all = {0}, own;
    for (int i = 0; i < status->snapshot_count; i++)
        if (status->snapshots[i].live) snapshot_memory(status->snapshots[i].snapshot, &all, &own);
    json_t *uses = json_pack("[{s:s,s:i,s:I}]", "type", "CPU", "id", 0, "byte_size", (json_int_t)all.host);
    if (all.device)
        json_push(&uses, json_pack("{s:s,s:i,s:I}", "type", "GPU", "id", 0, "byte_size", (json_int_t)all.device));
    return uses;
}

static void list_version(void *context, const struct version_status *status) {
    struct listing *listing = context;
    if (!status->attachment || (listing->version != VERSION_DEFAULT && listing->version != status->version)) return;
    struct counts counts;
    statistics_read(queue_statistics(status->attachment), &counts);
    json_push(&listing->models,
              json_pack("{s:o,s:o,s:I,s:I,s:I,s:o,s:{},s:o,s:o}", "name", json_text(status->model), "version",
                        json_sprintf("%lld", (long long)status->version), "last_inference",
                        epoch_milliseconds(counts.last_request_ns), "inference_count", (json_int_t)counts.rows,
                        "execution_count", (json_int_t)counts.runs, "inference_stats", describe_requests(&counts),
                        "response_stats", "batch_stats", describe_batches(&counts), "memory_usage",
                        describe_memory(status)));
}

bool v2_statistics(struct http_request *request, struct error *err) {
    const char *model = http_parameter(request, "model");
    struct listing listing;
    struct lease lease = {0};
    if (!requested_version(request, &listing.version, err) || (model && !lease_requested(request, &lease, err)))
        return false;
    lease_release(&lease);
    listing.models = json_array();
    repository_visit(http_server(request)->repository, model, list_version, &listing);
    return http_reply_json(request, json_pack("{s:o}", "model_stats", listing.models), err);
}
