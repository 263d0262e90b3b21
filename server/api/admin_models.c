/* V2's repository extension: the index, and the loading and unloading of whole models. */
#include "server/api/admin.h"
#include "server/api/members.h"
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>

#define FILE_PREFIX "file:"

static bool reply_with_index(struct http_request *request, struct error *err) {
    json_t *body, *reply;
    if (!http_body_object(request, &body, err)) return false;
    bool ready = false;
    bool ok = read_flag_member(body, "ready", &ready, err) &&
              control_index(http_server(request)->repository, ready, &reply, err);
    json_decref(body);
    return ok && http_reply_json(request, reply, err);
}

/* Probes use the index, so it waits for a worker only where it reads the disk. */
bool admin_index(struct http_request *request, struct error *err) {
    if (http_server(request)->settings->control_mode != CONTROL_EXPLICIT) return reply_with_index(request, err);
    http_defer(request);
    http_resume(request, reply_with_index, true);
    return true;
}

static bool find_parameters(const json_t *body, json_t **out, struct error *err) {
    *out = json_object_get(body, "parameters");
    return !*out || json_is_object(*out) || error_set(err, ERR_INVALID, "'parameters' must be an object");
}

static bool add_file(struct overrides *overrides, const char *key, const json_t *value, struct error *err) {
    gnutls_datum_t text = {(unsigned char *)json_string_value(value), (unsigned)json_string_length(value)}, bytes = {0};
    int problem = text.size ? gnutls_base64_decode2(&text, &bytes) : 0;
    if (problem == GNUTLS_E_MEMORY_ERROR) return error_no_memory(err);
    if (problem) return error_set(err, ERR_INVALID, "parameter '%.200s' is not base64", key);
    overrides->files[overrides->file_count++] =
        (struct override_file){key + strlen(FILE_PREFIX), bytes.data, bytes.size};
    return true;
}

static bool read_overrides(json_t *parameters, struct overrides *out, struct error *err) {
    out->files = calloc(json_object_size(parameters) + 1, sizeof *out->files);
    if (!out->files) return error_no_memory(err);
    const char *key;
    json_t *value;
    json_object_foreach (parameters, key, value) {
        bool is_file = strncmp(key, FILE_PREFIX, strlen(FILE_PREFIX)) == 0;
        if (!is_file && strcmp(key, "config") != 0)
            return error_set(err, ERR_INVALID, "unknown parameter '%.200s': expected config or file:PATH", key);
        if (!json_is_string(value)) return error_set(err, ERR_INVALID, "parameter '%.200s' must be a string", key);
        if (is_file && !add_file(out, key, value, err)) return false;
        if (!is_file && json_string_length(value)) out->config = json_string_value(value);
    }
    return true;
}

bool admin_load_model(struct http_request *request, struct error *err) {
    json_t *body, *parameters;
    struct overrides overrides = {0};
    if (!http_body_object(request, &body, err)) return false;
    bool ok = find_parameters(body, &parameters, err) && read_overrides(parameters, &overrides, err) &&
              control_load_model(http_server(request)->repository, http_parameter(request, "model"), &overrides, err);
    for (int i = 0; i < overrides.file_count; i++) gnutls_free(overrides.files[i].data);
    free(overrides.files);
    json_decref(body);
    return ok && admin_report_change(request, json_object(), err);
}

/* `unload_dependents` is about ensembles, which do not load here. A tenant holds what it needs of its model. */
bool admin_unload_model(struct http_request *request, struct error *err) {
    json_t *body, *parameters;
    if (!http_body_object(request, &body, err)) return false;
    bool ok = find_parameters(body, &parameters, err) &&
              control_unload_model(http_server(request)->repository, http_parameter(request, "model"), err);
    json_decref(body);
    return ok && admin_report_change(request, json_object(), err);
}
