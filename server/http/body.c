/* Gathers a request's body. */
#include "server/codec/number.h"
#include "server/http/internal.h"
#include <stdlib.h>
#include <string.h>

_Static_assert((int)HTTP_BODY_PADDING >= (int)TEXT_PADDING, "the codec reads past the end of a body");

void body_release(struct http_request *request) {
    free(request->body.data);
    request->body = (struct buffer){0};
    request->body_offset = 0;
    http_unreserve(request, request->held);
}

static bool is_upload(const struct http_request *request) { return request->match.route && request->match.route->sink; }

size_t body_limit(const struct http_request *request) {
    const struct settings *settings = request->service->options.settings;
    return (size_t)(is_upload(request) ? settings->max_upload_bytes : settings->max_body_bytes);
}

bool body_refuse_size(const struct http_request *request, struct error *err) {
    return error_set(err, ERR_TOO_LARGE, "the body is larger than the limit of %zu bytes (%s)", body_limit(request),
                     is_upload(request) ? "max_upload_bytes" : "max_body_bytes");
}

bool body_open(struct http_request *request, struct error *err) {
    enum { ALIGNMENT = _Alignof(max_align_t) };
    const struct route *route = request->match.route;
    if (request->claimed > body_limit(request)) return body_refuse_size(request, err);
    if (route->sink) return true;
    /* Memory is counted as it fills, so a client that announces much and sends little holds little. */
    if (!memory_fits(request, request->claimed, err)) return false;
    const char *split_text = route->split_header ? http_header(request, route->split_header) : NULL;
    size_t split;
    if (split_text && http_parse_size(split_text, &split)) request->body_offset = -split % ALIGNMENT;
    if (!buffer_reserve(&request->body, request->body_offset + request->claimed + HTTP_BODY_PADDING))
        return error_no_memory(err);
    request->body.size = request->body_offset;
    return true;
}

bool body_add(struct http_request *request, const char *data, size_t size, struct error *err) {
    if (request->received > body_limit(request)) return body_refuse_size(request, err);
    if (!is_upload(request) && !http_reserve(request, size, err)) return false;
    buffer_add(&request->body, data, size);
    return !request->body.failed || error_no_memory(err);
}

bool body_close(struct http_request *request, struct error *err) {
    if (request->body_coding != CODING_IDENTITY && request->received && !body_inflate(request, err)) return false;
    char *end = buffer_reserve(&request->body, HTTP_BODY_PADDING);
    if (!end) return error_no_memory(err);
    memset(end, 0, HTTP_BODY_PADDING);
    return true;
}

struct http_body http_body(const struct http_request *request) {
    return (struct http_body){request->body.data + request->body_offset, request->body.size - request->body_offset};
}

bool http_body_object(const struct http_request *request, json_t **out, struct error *err) {
    enum { LARGEST_OPEN_OBJECT = 1 << 20 }; /* A tree takes many times the memory of its text. */
    struct http_body body = http_body(request);
    *out = NULL;
    if (body.size > LARGEST_OPEN_OBJECT && !(request->match.route->flags & ROUTE_ADMIN))
        return error_set(err, ERR_TOO_LARGE, "this route takes a body of at most %d bytes", LARGEST_OPEN_OBJECT);
    if (skip_space(body.data) == body.data + body.size) return (*out = json_object()) || error_no_memory(err);
    json_t *value;
    if (!json_read(body.data, body.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &value, NULL, err)) return false;
    if (json_is_object(value)) return (*out = value);
    json_decref(value);
    return error_set(err, ERR_INVALID, "the body must be a JSON object");
}
