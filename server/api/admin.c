/* The admin routes, and the handlers of those about snapshots. */
#include "server/api/admin.h"
#include "server/codec/json_tree.h"
#include <stdlib.h>
#include <string.h>

bool admin_target(const struct http_request *request, struct version_target *out, struct error *err) {
    *out = (struct version_target){http_server(request)->repository, http_parameter(request, "model"), VERSION_DEFAULT};
    /* Ignored, "load?traffic=0.1" would switch all of it. */
    return http_check_query(request, err) && requested_version(request, &out->version, err);
}

bool admin_report_change(struct http_request *request, json_t *reply, struct error *err) {
    return http_reply_json(request, reply, err) || error_wrap(err, CHANGE_MADE ", but its reply was not");
}

static const char *snapshot_name(const struct http_request *request) { return http_parameter(request, "snapshot"); }

static void release_body(void *body) { json_decref(body); }

/* Reads the body, which the request then owns. A misspelt key is refused: ignored, "trafic" would switch all of it. */
static bool read_body(struct http_request *request, const char *const keys[], const char *expected, json_t **out,
                      struct error *err) {
    if (!http_body_object(request, out, err)) return false;
    http_set_state(request, *out, release_body);
    const char *key;
    json_t *value;
    json_object_foreach (*out, key, value) {
        const char *const *known = keys;
        while (*known && strcmp(*known, key) != 0) known++;
        if (!*known) return error_set(err, ERR_INVALID, "unknown key '%.100s': expected %s", key, expected);
    }
    return true;
}

static bool read_empty_body(struct http_request *request, struct error *err) {
    json_t *body;
    return read_body(request, (const char *const[]){NULL}, "none", &body, err);
}

static bool read_text(const json_t *body, const char *key, const char **out, struct error *err) {
    const json_t *value = json_object_get(body, key);
    *out = json_string_value(value);
    return *out || !value || error_set(err, ERR_INVALID, "'%s' must be a string", key);
}

static bool list_models(struct http_request *request, struct error *err) {
    json_t *reply;
    return control_list_models(http_server(request)->repository, &reply, err) && http_reply_json(request, reply, err);
}

static bool list_snapshots(struct http_request *request, struct error *err) {
    struct version_target target;
    json_t *reply;
    return admin_target(request, &target, err) && control_list_snapshots(target, &reply, err) &&
           http_reply_json(request, reply, err);
}

static void release_history(void *history) { history_free(history); }

static bool list_history(struct http_request *request, struct error *err) {
    struct history *events = POOL_NEW(http_pool(request), struct history, 1);
    if (!events) return error_no_memory(err);
    http_set_state(request, events, release_history);
    struct version_target target;
    json_t *standing;
    if (!admin_target(request, &target, err) || !control_history(target, &standing, events, err)) return false;
    char *members = json_write(standing, JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(15));
    char *opening = members ? pool_format(http_pool(request), "{%s,\"history\":[", members) : NULL;
    free(members);
    json_decref(standing);
    if (!opening) return error_no_memory(err);
    const struct iovec pieces[] = {{opening, strlen(opening)}, {events->text, events->size}, {"]}", 2}};
    return http_reply_pieces(request, "application/json", pieces, COUNT(pieces), err);
}

static bool read_load_request(struct http_request *request, struct load_request *out, struct error *err) {
    static const char *const keys[] = {"traffic", "over", "names", "if_live", NULL};
    json_t *body;
    const char *names;
    if (!read_body(request, keys, "traffic, over, names or if_live", &body, err) ||
        !read_text(body, "over", &out->over, err) || !read_text(body, "if_live", &out->if_live, err) ||
        !read_text(body, "names", &names, err))
        return false;
    if (names && strcmp(names, "job") != 0) return error_set(err, ERR_INVALID, "'names' can only be \"job\"");
    const json_t *traffic = json_object_get(body, "traffic");
    out->job_names = names != NULL;
    out->traffic = traffic ? json_number_value(traffic) : 1;
    return !traffic || (json_is_number(traffic) && out->traffic >= 0 && out->traffic <= 1) ||
           error_set(err, ERR_INVALID, "'traffic' must be a number from 0 to 1");
}

static bool load(struct http_request *request, struct error *err) {
    struct version_target target;
    struct load_request options;
    json_t *reply;
    return admin_target(request, &target, err) && read_load_request(request, &options, err) &&
           control_load(target, snapshot_name(request), &options, &reply, err) &&
           admin_report_change(request, reply, err);
}

static bool roll_back(struct http_request *request, struct error *err) {
    static const char *const keys[] = {"if_live", NULL};
    struct version_target target;
    json_t *body, *reply;
    const char *if_live;
    return admin_target(request, &target, err) && read_body(request, keys, keys[0], &body, err) &&
           read_text(body, "if_live", &if_live, err) && control_rollback(target, if_live, &reply, err) &&
           admin_report_change(request, reply, err);
}

static bool unload(struct http_request *request, struct error *err) {
    struct version_target target;
    json_t *reply;
    return admin_target(request, &target, err) && read_empty_body(request, err) &&
           control_unload(target, snapshot_name(request), &reply, err) && admin_report_change(request, reply, err);
}

static bool delete_snapshot(struct http_request *request, struct error *err) {
    struct version_target target;
    json_t *reply;
    return admin_target(request, &target, err) && read_empty_body(request, err) &&
           control_delete(target, snapshot_name(request), &reply, err) && admin_report_change(request, reply, err);
}

static bool save(struct http_request *request, struct error *err) {
    static const char *const keys[] = {"format", NULL};
    struct version_target target;
    json_t *body, *reply;
    const char *format;
    if (!admin_target(request, &target, err) || !read_body(request, keys, keys[0], &body, err) ||
        !read_text(body, "format", &format, err))
        return false;
    bool oneflow = format && strcmp(format, "oneflow") == 0;
    if (format && !oneflow && strcmp(format, "safetensors") != 0)
        return error_set(err, ERR_INVALID, "unknown format '%.100s': expected safetensors or oneflow", format);
    return control_save(target, snapshot_name(request), oneflow ? SNAPSHOT_ONEFLOW : SNAPSHOT_SAFETENSORS, &reply,
                        err) &&
           admin_report_change(request, reply, err);
}

static bool download(struct http_request *request, struct error *err) {
    struct version_target target;
    int descriptor;
    bool is_archive;
    return admin_target(request, &target, err) &&
           control_download(target, snapshot_name(request), &descriptor, &is_archive, err) &&
           http_reply_file(request, is_archive ? "application/x-tar" : "application/octet-stream", descriptor, err);
}

static bool open_upload(struct http_request *request, void **state, struct error *err) {
    const char *length = http_header(request, "Content-Length");
    struct version_target target;
    struct intake *intake = NULL;
    bool ok = admin_target(request, &target, err) &&
              intake_open(target, snapshot_name(request), length ? strtoll(length, NULL, 10) : 0, &intake, err);
    *state = intake;
    return ok;
}

static bool start_upload_file(void *state, const char *name, struct error *err) {
    return intake_start_file(state, name, err);
}

static bool write_upload(void *state, const void *data, size_t bytes, struct error *err) {
    return intake_write(state, data, bytes, err);
}

static void close_upload(void *state) { intake_close(state); }

static bool finish_upload(struct http_request *request, struct error *err) {
    json_t *reply;
    return intake_finish(http_state(request), &reply, err) && admin_report_change(request, reply, err);
}

static const struct http_sink upload_sink = {open_upload, start_upload_file, write_upload, close_upload};

#define MODEL "/admin/models/{model}[/versions/{version}]"
#define SNAPSHOT MODEL "/snapshots/{snapshot}"
#define ADMIN (ROUTE_ADMIN | ROUTE_BLOCKING)

/* clang-format off */
static const char load_body[] = JSON_LITERAL({"type": "object", "additionalProperties": false, "properties": {
    "traffic": {"type": "number", "minimum": 0, "maximum": 1},
    "over": {"type": "string"},
    "names": {"enum": ["job"]},
    "if_live": {"type": "string"}}});
static const char rollback_body[] = JSON_LITERAL({"type": "object", "additionalProperties": false, "properties": {
    "if_live": {"type": "string"}}});
static const char save_body[] = JSON_LITERAL({"type": "object", "additionalProperties": false, "properties": {
    "format": {"enum": ["safetensors", "oneflow"]}}});
static const char tensor_body[] = JSON_LITERAL({"type": "object", "required": ["datatype", "shape", "data"],
    "properties": {
        "name": {"type": "string"},
        "datatype": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "data": {"type": "array", "items": {}}}});
static const char index_body[] = JSON_LITERAL({"type": "object", "properties": {"ready": {"type": "boolean"}}});
static const char model_body[] = JSON_LITERAL({"type": "object", "properties": {"parameters": {"type": "object"}}});
/* clang-format on */

static const struct route routes[] = {
    {"GET", "/admin/models", list_models, ADMIN, "Every version, with its resident snapshots, memory and traffic"},
    {"GET", MODEL "/snapshots", list_snapshots, ADMIN, "The snapshots that are on disk, resident and live"},
    {"GET", MODEL "/history", list_history, ADMIN | ROUTE_COMPRESS, "The changes that have been made, oldest first"},
    {"PUT", SNAPSHOT, finish_upload, ADMIN, "Upload a snapshot: one file, or several as multipart/form-data",
     .sink = &upload_sink},
    {"DELETE", SNAPSHOT, delete_snapshot, ADMIN, "Remove an upload"},
    {"POST", SNAPSHOT "/load", load, ADMIN, "Check, prepare and warm a snapshot, and give it traffic", load_body},
    {"POST", SNAPSHOT "/unload", unload, ADMIN, "Free a resident snapshot"},
    {"POST", SNAPSHOT "/save", save, ADMIN, "Save the live variables under this name", save_body},
    {"GET", SNAPSHOT "/file", download, ADMIN, "Download a snapshot; several files come as a tar archive"},
    {"POST", MODEL "/rollback", roll_back, ADMIN, "Go one step back in the history", rollback_body},
    {"GET", MODEL "/variables", admin_list_variables, ADMIN, "The live snapshot's variables"},
    {"GET", MODEL "/variables/{name...}", admin_read_variable, ADMIN | ROUTE_COMPRESS, "Read a variable, or a slice",
     .query = {"slice"}},
    {"PUT",
     MODEL "/variables/{name...}",
     admin_assign_variable,
     ADMIN,
     "Assign to a variable or a slice, which makes a new live snapshot",
     tensor_body,
     {"slice", "if_live"}},
    {"POST", "/v2/repository/index", admin_index, 0, "The state of every model version", index_body},
    {"POST", "/v2/repository/models/{model}/load", admin_load_model, ADMIN, "Load a model, or read it afresh",
     model_body},
    {"POST", "/v2/repository/models/{model}/unload", admin_unload_model, ADMIN, "Stop serving a model", model_body},
};

const struct route_table admin_routes = {routes, COUNT(routes)};
