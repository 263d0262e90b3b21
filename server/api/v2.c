/* The KServe V2 protocol, as Triton speaks it. */
#include "server/api/v2.h"

static bool check_devices(struct http_request *request, struct error *err) {
    return !scheduler_lost_device(http_server(request)->scheduler) ||
           error_set(err, ERR_UNAVAILABLE, "a device has failed, and the server is stopping");
}

static bool is_ready(struct server *server) { return !server->stopping && repository_ready(server->repository); }

static bool handle_live(struct http_request *request, struct error *err) {
    return check_devices(request, err) &&
           http_reply_json(request, json_pack("{s:b,s:b}", "live", true, "ready", is_ready(http_server(request))), err);
}

static bool handle_ready(struct http_request *request, struct error *err) {
    struct server *server = http_server(request);
    if (server->stopping) return error_set(err, ERR_UNAVAILABLE, "the server is shutting down");
    if (!is_ready(server))
        return error_set(err, ERR_UNAVAILABLE, "a model is loading or broken; POST /v2/repository/index says which");
    return handle_live(request, err);
}

static bool handle_server(struct http_request *request, struct error *err) {
    return http_reply_json(request,
                           json_pack("{s:s,s:s,s:[s,s,s,s,s,s,s]}", "name", "hearth", "version", HEARTH_VERSION,
                                     "extensions", "binary_tensor_data", "classification", "model_configuration",
                                     "model_repository", "parameters", "schedule_policy", "statistics"),
                           err);
}

static void list_version(void *versions, const struct version_status *status) {
    if (status->state == MODEL_READY) json_push(versions, json_sprintf("%lld", (long long)status->version));
}

static json_t *with_ports(json_t *described, const struct signature *signature, const struct triton_config *config) {
    json_put(&described, "inputs", describe_ports(signature, config, SIDE_INPUT));
    json_put(&described, "outputs", describe_ports(signature, config, SIDE_OUTPUT));
    return described;
}

static json_t *describe_model(struct http_request *request, const struct lease *lease) {
    json_t *versions = json_array();
    if (http_parameter(request, "version"))
        list_version(&versions, &(struct version_status){.version = lease->version, .state = MODEL_READY});
    else
        repository_visit(http_server(request)->repository, lease->model, list_version, &versions);
    return with_ports(json_pack("{s:o,s:o,s:s}", "name", json_text(lease->model), "versions", versions, "platform",
                                snapshot_platform(lease->snapshot)),
                      lease_signature(lease), lease->settings->triton);
}

static json_t *describe_jobs(struct http_request *request, const struct lease *lease) {
    (void)request;
    int count;
    const struct job_info *jobs = snapshot_jobs(lease->snapshot, &count);
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        json_t *job = json_pack("{s:o,s:b}", "name", json_text(jobs[i].name), "default", i == 0);
        if (jobs[i].job)
            json_put(&job, "batches", json_boolean(!job_batching_obstacle(jobs[i].job)));
        else
            json_put(&job, "error", json_text(jobs[i].problem));
        json_push(&list, with_ports(job, &jobs[i].signature, i ? NULL : lease->settings->triton));
    }
    return json_pack("{s:o,s:o}", "name", json_text(lease->model), "jobs", list);
}

static json_t *describe_readiness(struct http_request *request, const struct lease *lease) {
    (void)request;
    return json_pack("{s:o,s:b}", "name", json_text(lease->model), "ready", true);
}

static bool handle_model(struct http_request *request, struct error *err) {
    return reply_about_model(request, describe_model, err);
}

static bool handle_jobs(struct http_request *request, struct error *err) {
    return reply_about_model(request, describe_jobs, err);
}

static bool handle_model_ready(struct http_request *request, struct error *err) {
    return check_devices(request, err) && reply_about_model(request, describe_readiness, err);
}

static bool handle_infer(struct http_request *request, struct error *err) {
    static const struct protocol v2 = {v2_read_request, v2_write_reply};
    return invoke(request, &v2, err);
}

// clang-format off
static const char infer_schema[] = JSON_LITERAL({
    "type": "object", "required": ["inputs"],
    "properties": {
        "id": {"type": "string"},
        "parameters": {"type": "object", "properties": {
            "snapshot": {"type": "string"},
            "binary_data_output": {"type": "boolean"},
            "tensor_list": {"type": "boolean", "description": "Inputs may repeat, and outputs then do"},
            "watch_non_finite": {"type": "boolean", "description": "Needs the admin token"},
            "priority": {"type": "integer", "minimum": 0},
            "timeout": {"type": "integer", "minimum": 0, "description": "Microseconds in the queue"}}},
        "inputs": {"type": "array", "items": {
            "type": "object", "required": ["name", "datatype", "shape"],
            "properties": {
                "name": {"type": "string"},
                "datatype": {"enum": ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
                                      "FP16", "BF16", "FP32", "FP64"]},
                "shape": {"type": "array", "maxItems": 8, "items": {"type": "integer", "minimum": 0}},
                "data": {"type": "array", "items": {"type": ["number", "boolean", "array"]}},
                "parameters": {"type": "object", "properties": {"binary_data_size": {"type": "integer", "minimum": 0}}}}}},
        "outputs": {"type": "array", "items": {
            "type": "object", "required": ["name"],
            "properties": {
                "name": {"type": "string"},
                "parameters": {"type": "object", "properties": {
                    "binary_data": {"type": "boolean"},
                    "classification": {"type": "integer", "minimum": 0}}}}}}}});
// clang-format on

#define MODEL "/v2/models/{model}[/versions/{version}]"

static const struct route routes[] = {
    {"POST", MODEL "[/jobs/{job}]/infer", handle_infer, ROUTE_COMPRESS, "Run a model", infer_schema,
     .split_header = JSON_LENGTH_HEADER},
    {"GET", "/v2/health/live", handle_live, ROUTE_PROBE, "Whether the server works"},
    {"GET", "/v2/health/ready", handle_ready, ROUTE_PROBE, "Whether the server should get traffic"},
    {"GET", "/health", handle_ready, ROUTE_PROBE, "The same, where clients of Text Embeddings Inference ask"},
    {"GET", "/v2", handle_server, 0, "The server's version and extensions"},
    {"GET", "/v2/models/stats", v2_statistics, ROUTE_HEAVY, "Counts and times of every model"},
    {"GET", MODEL, handle_model, 0, "A model's versions, inputs and outputs"},
    {"GET", MODEL "/ready", handle_model_ready, 0, "Whether a model serves"},
    {"GET", MODEL "/config", v2_model_config, 0, "A model's configuration, as Triton gives it"},
    {"GET", MODEL "/stats", v2_statistics, 0, "Counts and times of a model"},
    {"GET", MODEL "/jobs", handle_jobs, 0, "A model's jobs"},
};

const struct route_table v2_routes = {routes, COUNT(routes)};
