#include "server/http/internal.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char json_media_type[] = "application/json";

static int status_of(enum error_code code) {
    switch (code) {
    case ERR_NONE: return 200;
    case ERR_INVALID:
    case ERR_UNSUPPORTED: return 400;
    case ERR_UNAUTHORIZED: return 401;
    case ERR_NOT_FOUND: return 404;
    case ERR_WRONG_METHOD: return 405;
    case ERR_CONFLICT: return 409;
    case ERR_TOO_LARGE: return 413;
    case ERR_BUSY:
    case ERR_UNAVAILABLE: return 503;
    case ERR_NO_MEMORY: return 507;
    default: return 500;
    }
}

bool http_add_header(struct http_request *request, const char *name, const char *value, struct error *err) {
    struct pool *pool = &request->pool;
    char *copy = pool_copy(pool, value, strlen(value) + 1);
    struct field header = {pool_copy(pool, name, strlen(name) + 1), copy};
    for (char *at = copy; at && *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f) *at = '?';
    return (header.name && copy && POOL_APPEND(pool, request->headers, request->header_count, header)) ||
           error_no_memory(err);
}

/* To the response in hand, and not to an error that takes its place. */
static bool attach_header(struct http_request *request, const char *name, const char *value, struct error *err) {
    return MHD_add_response_header(request->response, name, value) == MHD_YES || error_no_memory(err);
}

static bool set_response(struct http_request *request, struct MHD_Response *response, const char *type, size_t bytes,
                         struct error *err) {
    if (request->response) MHD_destroy_response(request->response);
    request->response = response;
    request->reply_bytes = bytes;
    return response ? attach_header(request, MHD_HTTP_HEADER_CONTENT_TYPE, type, err) : error_no_memory(err);
}

static bool set_bytes(struct http_request *request, const char *type, void *data, size_t size, struct error *err) {
    struct MHD_Response *response = data ? MHD_create_response_from_buffer_with_free_callback(size, data, free) : NULL;
    if (!response) free(data);
    return set_response(request, response, type, size, err);
}

static bool set_compressed(struct http_request *request, const char *type, const struct iovec pieces[], int count,
                           struct error *err) {
    struct buffer packed = {0};
    coding_compress(request->reply_coding, pieces, count, &packed);
    size_t size = packed.size;
    return set_bytes(request, type, buffer_take(&packed), size, err) &&
           attach_header(request, MHD_HTTP_HEADER_CONTENT_ENCODING, coding_name(request->reply_coding), err);
}

/* zlib is slower than a local network, so a client that has not really chosen it is spared a long wait. */
static bool should_compress(const struct http_request *request, size_t size) {
    enum { LARGEST_COMPRESSED_BY_HABIT = 16 << 10 };
    return request->reply_coding != CODING_IDENTITY &&
           (!request->coding_is_habit || size <= LARGEST_COMPRESSED_BY_HABIT);
}

static bool reply_with_bytes(struct http_request *request, const char *type, void *data, size_t size,
                             struct error *err) {
    if (!data || !should_compress(request, size)) return set_bytes(request, type, data, size, err);
    bool ok = set_compressed(request, type, &(struct iovec){data, size}, 1, err);
    free(data);
    return ok;
}

bool http_reply_buffer(struct http_request *request, const char *type, struct buffer *body, struct error *err) {
    size_t size = body->size;
    return reply_with_bytes(request, type, buffer_take(body), size, err);
}

bool http_reply_pieces(struct http_request *request, const char *type, const struct iovec pieces[], int count,
                       struct error *err) {
    enum { LARGEST_JOINED = 64 << 10 }; /* The library sends one buffer with its headers, but pieces after them. */
    size_t size = 0;
    for (int i = 0; i < count; i++) size += pieces[i].iov_len;
    if (should_compress(request, size)) return set_compressed(request, type, pieces, count, err);
    if (size <= LARGEST_JOINED) {
        struct buffer joined = {0};
        buffer_reserve(&joined, size);
        for (int i = 0; i < count; i++) buffer_add(&joined, pieces[i].iov_base, pieces[i].iov_len);
        return set_bytes(request, type, buffer_take(&joined), size, err);
    }
    struct MHD_IoVec *vectors = POOL_NEW(&request->pool, struct MHD_IoVec, count);
    if (!vectors) return error_no_memory(err);
    for (int i = 0; i < count; i++) vectors[i] = (struct MHD_IoVec){pieces[i].iov_base, pieces[i].iov_len};
    return set_response(request, MHD_create_response_from_iovec(vectors, (unsigned)count, NULL, NULL), type, size, err);
}

bool http_reply_json(struct http_request *request, json_t *body, struct error *err) {
    char *text = json_write(body, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(body);
    return reply_with_bytes(request, json_media_type, text, text ? strlen(text) : 0, err);
}

bool http_reply_file(struct http_request *request, const char *type, int descriptor, struct error *err) {
    struct stat file;
    bool known = fstat(descriptor, &file) == 0 || error_from_errno(err, errno, "cannot read the file");
    struct MHD_Response *response = known ? MHD_create_response_from_fd64((uint64_t)file.st_size, descriptor) : NULL;
    if (!response) close(descriptor);
    request->reply_is_file = true;
    return known && set_response(request, response, type, (size_t)file.st_size, err);
}

static bool set_error(struct http_request *request, struct error *err) {
    enum error_code code = request->error.code;
    if (status_of(code) == 500) log_error("%s %s: %s", request->method, request->path, request->error.message);
    struct buffer body = {0};
    bool is_nested = request->match.route && request->match.route->flags & ROUTE_OPENAI;
    buffer_add_text(&body, is_nested ? "{\"error\":{\"message\":" : "{\"error\":");
    buffer_add_quoted(&body, request->error.message);
    if (is_nested)
        buffer_format(&body, ",\"type\":\"%s\",\"param\":null,\"code\":null}",
                      status_of(code) < 500 ? "invalid_request_error" : "server_error");
    buffer_add_text(&body, "}");
    size_t size = body.size;
    return set_bytes(request, json_media_type, buffer_take(&body), size, err) &&
           (status_of(code) != 503 || http_add_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1", err)) &&
           (code != ERR_UNAUTHORIZED || http_add_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer", err)) &&
           (code != ERR_WRONG_METHOD || http_add_header(request, MHD_HTTP_HEADER_ALLOW, request->match.allowed, err));
}

enum MHD_Result reply_send(struct http_request *request) {
    struct error err;
    if (!request->error.code && !request->response) error_set(&request->error, ERR_INTERNAL, "no reply was made");
    if (request->error.code && !set_error(request, &err)) return MHD_NO;
    if (request->service->draining && !http_add_header(request, MHD_HTTP_HEADER_CONNECTION, "close", &err))
        return MHD_NO;
    for (int i = 0; i < request->header_count; i++)
        if (!attach_header(request, request->headers[i].name, request->headers[i].value, &err)) return MHD_NO;
    if (!request->status) request->status = status_of(request->error.code);
    /* From here on, a client that reads slowly holds only its reply. */
    body_release(request);
    if (!request->reply_is_file) memory_hold(request, request->reply_bytes);
    return MHD_queue_response(request->connection->handle, (unsigned)request->status, request->response);
}
