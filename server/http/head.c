/* What a request says before its body: its path's parameters, its query and its headers. Releases of libmicrohttpd
 * differ in what they check and trim, so this does both. */
#include "server/http/internal.h"
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

bool http_parse_size(const char *text, size_t *out) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || text[digits + strspn(text + digits, " \t")]) return false;
    *out = strtoull(text, NULL, 10);
    return *out <= SIZE_MAX / 2;
}

struct head_reading {
    struct http_request *request;
    struct error *err;
    bool has_length, ok;
};

static enum MHD_Result note_framing(void *context, enum MHD_ValueKind kind, const char *name, const char *value) {
    (void)kind;
    struct head_reading *reading = context;
    struct http_request *request = reading->request;
    bool is_length = strcasecmp(name, MHD_HTTP_HEADER_CONTENT_LENGTH) == 0;
    if (!is_length && strcasecmp(name, MHD_HTTP_HEADER_TRANSFER_ENCODING) != 0) return MHD_YES;
    size_t length = 0;
    if (is_length && !http_parse_size(value, &length)) length = SIZE_MAX / 2;
    /* A proxy in front might believe the other one, and so see different requests. */
    if (request->is_chunked || (reading->has_length && (!is_length || length != request->claimed)))
        reading->ok =
            error_set(reading->err, ERR_INVALID, "the request has more than one Content-Length or Transfer-Encoding");
    else if (!is_length && strcasecmp(value, "chunked") != 0)
        reading->ok =
            error_set(reading->err, ERR_UNSUPPORTED, "Transfer-Encoding can only be chunked, not '%.40s'", value);
    reading->has_length = is_length;
    request->is_chunked = !is_length;
    request->claimed = length;
    return reading->ok ? MHD_YES : MHD_NO;
}

bool head_read_framing(struct http_request *request, struct error *err) {
    struct head_reading reading = {request, err, .ok = true};
    MHD_get_connection_values(request->connection->handle, MHD_HEADER_KIND, note_framing, &reading);
    request->is_misframed = !reading.ok;
    return reading.ok;
}

static enum MHD_Result note_argument(void *context, enum MHD_ValueKind kind, const char *name, const char *value) {
    (void)kind;
    struct head_reading *reading = context;
    struct http_request *request = reading->request;
    struct field field;
    if (!*name) return MHD_YES;
    if (!value) value = "";
    reading->ok =
        percent_decode(&request->pool, name, strlen(name), &field.name, reading->err) &&
        percent_decode(&request->pool, value, strlen(value), &field.value, reading->err) &&
        (POOL_APPEND(&request->pool, request->query, request->query_count, field) || error_no_memory(reading->err));
    return reading->ok ? MHD_YES : MHD_NO;
}

bool head_read_query(struct http_request *request, struct error *err) {
    struct head_reading reading = {request, err, .ok = true};
    MHD_get_connection_values(request->connection->handle, MHD_GET_ARGUMENT_KIND, note_argument, &reading);
    return reading.ok;
}

const char *http_query(const struct http_request *request, const char *name) {
    for (int i = 0; i < request->query_count; i++)
        if (strcmp(request->query[i].name, name) == 0) return request->query[i].value;
    return NULL;
}

bool http_check_query(const struct http_request *request, struct error *err) {
    const struct route *route = request->match.route;
    for (const struct field *field = request->query; field < request->query + request->query_count; field++) {
        bool is_known = false;
        for (int i = 0; i < MOST_QUERY_NAMES && route->query[i]; i++) is_known |= !strcmp(route->query[i], field->name);
        if (!is_known)
            return error_set(err, ERR_INVALID, "this route takes no '%.100s' in its query%s", field->name,
                             route->body_schema && !*route->query ? ": its options go in the JSON body" : "");
    }
    return true;
}

const char *http_parameter(const struct http_request *request, const char *name) {
    size_t length = strlen(name);
    for (int i = 0; i < request->match.count; i++) {
        const struct route_parameter *each = &request->match.parameters[i];
        if (each->name_length == length && memcmp(each->name, name, length) == 0) return each->value;
    }
    return NULL;
}

const char *http_header(const struct http_request *request, const char *name) {
    const char *value = MHD_lookup_connection_value(request->connection->handle, MHD_HEADER_KIND, name);
    size_t length = value ? strlen(value) : 0, kept = length;
    while (kept && (value[kept - 1] == ' ' || value[kept - 1] == '\t')) kept--;
    const char *trimmed = kept < length ? pool_format((struct pool *)&request->pool, "%.*s", (int)kept, value) : NULL;
    return trimmed ? trimmed : value;
}

struct phrase http_client(const struct http_request *request) {
    struct phrase host = {"unknown"};
    getnameinfo((const struct sockaddr *)&request->connection->address, request->connection->address_size, host.text,
                sizeof host.text, NULL, 0, NI_NUMERICHOST);
    return host;
}
