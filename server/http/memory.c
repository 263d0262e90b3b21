/* Keeps count of the memory that all requests hold. */
#include "server/http/internal.h"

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
    size_t less = counted(request->held) - counted(request->held - bytes);
    if (less) request->service->held_bytes -= less;
    request->held -= bytes;
}
