/* Gathers a request's body, and keeps count of the memory that all requests hold. */
#include "server/codec/number.h"
#include "server/http/internal.h"
#include <stdlib.h>
#include <string.h>

_Static_assert((int)HTTP_BODY_PADDING >= (int)TEXT_PADDING, "the codec reads past the end of a body");

/* A request's first bytes are not counted: the limit on connections bounds them, and small requests never wait. */
enum { UNCOUNTED_BYTES = 32 << 10 };

static size_t counted(size_t bytes) { return bytes > UNCOUNTED_BYTES ? bytes - UNCOUNTED_BYTES : 0; }

bool memory_fits(const struct http_request *request, size_t bytes, struct error *err) {
    size_t limit = (size_t)request->service->options.settings->max_request_memory;
    size_t more = counted(request->held + bytes) - counted(request->held);
    if (counted(request->held + bytes) > limit)
        return error_set(err, ERR_TOO_LARGE, "the request needs %zu bytes of memory, but max_request_memory is %zu",
                         request->held + bytes, limit);
    return !more || request->service->held_bytes + more <= limit ||
           error_set(err, ERR_BUSY, "other requests hold the %zu bytes that max_request_memory allows", limit);
}

void memory_hold(struct http_request *request, size_t bytes) {
    size_t more = counted(request->held + bytes) - counted(request->held);
    if (more) request->service->held_bytes += more;
    request->held += bytes;
}

bool http_reserve(struct http_request *request, size_t bytes, struct error *err) {
    if (!memory_fits(request, bytes, err)) return false;
    memory_hold(request, bytes);
    return true;
}

void http_unreserve(struct http_request *request, size_t bytes) {
    request->service->held_bytes -= counted(request->held) - counted(request->held - bytes);
    request->held -= bytes;
}

void body_release(struct http_request *request) {
    free(request->body.data);
    request->body = (struct buffer){0};
    if (counted(request->held)) request->service->held_bytes -= counted(request->held);
    request->held = request->body_offset = 0;
}

bool http_parse_size(const char *text, size_t *out) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || text[digits + strspn(text + digits, " \t")]) return false;
    *out = strtoull(text, NULL, 10);
    return *out <= SIZE_MAX / 2;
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
    const char *end = body.data + body.size, *text = body.data;
    text = skip_space(text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0));
    if (text == end) return (*out = json_object()) || error_no_memory(err);
    json_error_t problem;
    json_t *value = json_loadb(text, (size_t)(end - text), JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return error_set(err, ERR_INVALID, "invalid JSON at byte %td: %s", text - body.data + problem.position,
                         problem.text);
    if (json_is_object(value)) return (*out = value);
    json_decref(value);
    return error_set(err, ERR_INVALID, "the body must be a JSON object");
}
