/* TF Serving's REST API, and the few additions that KServe's V1 client needs. */
#include "server/api/images.h"
#include "server/api/v1_predict.h"
#include <string.h>

static json_t *quoted_number(int64_t number) { return json_sprintf("%lld", (long long)number); }

struct version_statuses {
    int64_t version; /* VERSION_DEFAULT for all */
    json_t *statuses;
    bool ready;
};

static void list_status(void *context, const struct version_status *status) {
    static const char *const states[] = {[MODEL_NEVER_LOADED] = "START",
                                         [MODEL_LOADING] = "LOADING",
                                         [MODEL_READY] = "AVAILABLE",
                                         [MODEL_UNAVAILABLE] = "END"};
    struct version_statuses *listing = context;
    if (listing->version != VERSION_DEFAULT && listing->version != status->version) return;
    bool failed = status->state == MODEL_UNAVAILABLE && strcmp(status->reason, "unloaded") != 0;
    listing->ready |= status->state == MODEL_READY;
    json_t *entry = json_pack("{s:o,s:s,s:{s:s,s:o}}", "version", quoted_number(MAX(status->version, 0)), "state",
                              states[status->state], "status", "error_code", failed ? "UNKNOWN" : "OK", "error_message",
                              json_text(failed ? status->reason : ""));
    if (json_array_insert_new(listing->statuses, 0, entry) != 0) json_push(&listing->statuses, NULL); /* newest first */
}

static bool handle_status(struct http_request *request, struct error *err) {
    const char *model = http_parameter(request, "model");
    struct version_statuses listing = {0};
    if (!requested_version(request, &listing.version, err)) return false;
    if (http_parameter(request, "label")) {
        struct lease lease;
        if (!lease_requested(request, &lease, err)) return false;
        listing.version = lease.version;
        lease_release(&lease);
    }
    listing.statuses = json_array();
    bool known = repository_visit(http_server(request)->repository, model, list_status, &listing);
    if (!listing.statuses || json_array_size(listing.statuses))
        return http_reply_json(request,
                               json_pack("{s:o,s:o,s:b}", "model_version_status", listing.statuses, "name",
                                         json_text(model), "ready", listing.ready),
                               err);
    json_decref(listing.statuses);
    return error_set(err, ERR_NOT_FOUND, "Servable not found for request: %s '%s'",
                     known ? "that version of model" : "model", model);
}

static json_t *describe_tensor_info(const struct port_info *port) {
    static const char *const reals[] = {
        [DTYPE_F32] = "FLOAT", [DTYPE_F64] = "DOUBLE", [DTYPE_F16] = "HALF", [DTYPE_BF16] = "BFLOAT16"};
    json_t *dimensions = json_array();
    for (int axis = 0; axis < port->shape.rank; axis++)
        json_push(&dimensions, json_pack("{s:o,s:s}", "size", quoted_number(port->shape.dim[axis]), "name", ""));
    return json_pack("{s:s+,s:{s:o,s:b},s:o}", "dtype", "DT_",
                     dtype_is_real(port->dtype) ? reals[port->dtype] : dtype_name(port->dtype), "tensor_shape", "dim",
                     dimensions, "unknown_rank", false, "name", json_text(port->name));
}

static json_t *describe_side(const struct signature *signature, const struct triton_config *config, enum side side) {
    int count;
    const struct port_info *ports = signature_ports(signature, side, &count);
    json_t *described = json_object();
    for (int i = 0; i < count; i++) {
        struct port_info port = shown_port(config, side, &ports[i]);
        if (triton_shows(config, side, port.name)) json_put(&described, port.name, describe_tensor_info(&port));
    }
    return described;
}

static json_t *describe_signature(const struct signature *signature, const struct triton_config *config) {
    return json_pack("{s:o,s:o,s:s}", "inputs", describe_side(signature, config, SIDE_INPUT), "outputs",
                     describe_side(signature, config, SIDE_OUTPUT), "method_name", "tensorflow/serving/predict");
}

static json_t *describe_metadata(struct http_request *request, const struct lease *lease) {
    (void)request;
    int count;
    const struct job_info *jobs = snapshot_jobs(lease->snapshot, &count);
    json_t *signatures =
        json_pack("{s:o}", DEFAULT_SIGNATURE, describe_signature(&jobs->signature, lease->settings->triton));
    for (int i = 0; i < count; i++)
        if (jobs[i].job && strcmp(jobs[i].name, DEFAULT_JOB) != 0)
            json_put(&signatures, jobs[i].name,
                     describe_signature(&jobs[i].signature, i ? NULL : lease->settings->triton));
    return json_pack("{s:{s:o,s:s,s:o},s:{s:{s:o}}}", "model_spec", "name", json_text(lease->model), "signature_name",
                     "", "version", quoted_number(lease->version), "metadata", "signature_def", "signature_def",
                     signatures);
}

static bool handle_metadata(struct http_request *request, struct error *err) {
    return reply_about_model(request, describe_metadata, err);
}

static bool handle_predict(struct http_request *request, struct error *err) {
    return invoke(request, &v1_predict, err);
}

static void list_name(void *names, const struct version_status *status) {
    if (status->is_default && status->state == MODEL_READY) json_push(names, json_text(status->model));
}

static bool handle_models(struct http_request *request, struct error *err) {
    json_t *names = json_array();
    repository_visit(http_server(request)->repository, NULL, list_name, &names);
    return http_reply_json(request, json_pack("{s:o}", "models", names), err);
}

// clang-format off
static const char predict_schema[] = JSON_LITERAL({
    "type": "object", "oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}],
    "properties": {
        "signature_name": {"type": "string"},
        "instances": {"type": "array", "minItems": 1, "description": "Rows: values, or objects of them by input name"},
        "inputs": {"description": "A nested array, or an object of them by input name"}}});
// clang-format on

#define BY_VERSION "/v1/models/{model}[/versions/{version}]"
#define BY_LABEL "/v1/models/{model}/labels/{label}"

static const struct route routes[] = {
    {"POST", BY_VERSION ":predict", handle_predict, ROUTE_COMPRESS, "Run a model, as TF Serving does", predict_schema},
    {"POST", BY_LABEL ":predict", handle_predict, ROUTE_COMPRESS, "Run a labelled version or snapshot", predict_schema},
    {"POST", BY_VERSION ":classify", handle_classify, 0, "Label the JPEG or PNG in the body", .query = {"top"}},
    {"POST", BY_LABEL ":classify", handle_classify, 0, "Label an image with a labelled version", .query = {"top"}},
    {"GET", BY_VERSION, handle_status, 0, "The state of a model's versions"},
    {"GET", BY_LABEL, handle_status, 0, "The state of a labelled version"},
    {"GET", BY_VERSION "/metadata", handle_metadata, 0, "A model's signature"},
    {"GET", BY_LABEL "/metadata", handle_metadata, 0, "A labelled version's signature"},
    {"GET", "/v1/models", handle_models, ROUTE_HEAVY, "The models that serve"},
};

const struct route_table v1_routes = {routes, COUNT(routes)};
