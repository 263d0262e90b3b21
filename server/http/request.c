/* The life of a request: headers, body, handlers on whichever thread suits them, reply, end. */
#include "server/http/internal.h"
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_QUICK_BODY = 128 << 10, /* parses in about a tenth of a millisecond */
    LARGEST_DROPPED_BODY = 1 << 20, /* after a refusal, reading this much keeps the connection open */
    MOST_DROPPED_PAST_LIMIT = 256 << 20,
    UPLOAD_CHUNK = 2 << 20,
};

static struct http_request *request_of(struct work *work) { return CONTAINER_OF(work, struct http_request, work); }

static void suspend(struct http_request *request) {
    if (request->suspended) return;
    request->suspended = true;
    MHD_suspend_connection(request->connection->handle);
}

static void continue_on_loop(struct work *work);
static void continue_on_worker(struct work *work);

static void pass_to_loop(struct http_request *request) {
    request->work.run = continue_on_loop;
    loop_post(request->connection->loop, &request->work);
}

static void pass_to_worker(struct http_request *request) {
    const struct route *route = request->match.route;
    bool blocks = route->sink || route->flags & ROUTE_BLOCKING;
    request->work.run = continue_on_worker;
    workers_submit(blocks ? request->service->blocking : request->service->computing, &request->work);
}

/* Whichever of the deferring handler's return and http_resume comes second moves the request on. */
static void arrive(struct http_request *request) {
    if (atomic_fetch_sub(&request->awaited, 1) != 1) return;
    if (request->next_is_slow)
        pass_to_worker(request);
    else
        pass_to_loop(request);
}

void http_defer(struct http_request *request) {
    request->deferred = true;
    request->awaited = 2;
}

void http_resume(struct http_request *request, http_handler *next, bool slow) {
    request->next = next;
    request->next_is_slow = slow;
    arrive(request);
}

/* False if the handler deferred, after which the request belongs to another thread. */
static bool run_next(struct http_request *request) {
    http_handler *handler = request->next;
    request->next = NULL;
    request->deferred = false;
    struct error err;
    err.code = ERR_NONE;
    if (handler && !handler(request, &err)) {
        if (!err.code) error_set(&err, ERR_INTERNAL, "the handler failed without a reason");
        request->error = err;
        return true;
    }
    if (!request->deferred) return true;
    suspend(request);
    arrive(request);
    return false;
}

static void continue_on_loop(struct work *work) {
    struct http_request *request = request_of(work);
    if (!run_next(request)) return;
    request->suspended = false;
    MHD_resume_connection(request->connection->handle);
}

static void continue_on_worker(struct work *work) {
    struct http_request *request = request_of(work);
    if (!run_next(request)) return;
    if (request->phase == PHASE_ANSWERING || request->error.code) upload_close(request);
    pass_to_loop(request);
}

static enum MHD_Result run_slowly(struct http_request *request, http_handler *handler) {
    request->next = handler;
    suspend(request);
    pass_to_worker(request);
    return MHD_YES;
}

static bool handle_body(struct http_request *request, struct error *err) {
    return body_close(request, err) && request->match.route->handle(request, err);
}

static enum MHD_Result on_body_end(struct http_request *request) {
    const struct route *route = request->match.route;
    request->phase = PHASE_ANSWERING;
    if (request->error.code) return reply_send(request);
    if (route->sink) return run_slowly(request, upload_finish);
    bool is_large = request->received > LARGEST_QUICK_BODY || request->body_coding != CODING_IDENTITY;
    if (is_large || route->flags & (ROUTE_BLOCKING | ROUTE_HEAVY)) return run_slowly(request, handle_body);
    request->next = handle_body;
    return run_next(request) ? reply_send(request) : MHD_YES;
}

static enum MHD_Result on_body_data(struct http_request *request, const char *data, size_t *size) {
    if (!request->error.code && request->upload && request->body.size >= UPLOAD_CHUNK)
        return run_slowly(request, upload_flush); /* The library offers this data again. */
    request->received += *size;
    if (!request->error.code && !body_add(request, data, *size, &request->error)) body_release(request);
    *size = 0;
    /* The library cannot answer in the middle of a body, so one that never ends has to be cut off. */
    return request->received <= body_limit(request) + MOST_DROPPED_PAST_LIMIT ? MHD_YES : MHD_NO;
}

static enum MHD_Result on_headers_judged(struct http_request *request) {
    request->phase = PHASE_BODY;
    if (!request->error.code) return MHD_YES;
    bool is_small = request->claimed <= LARGEST_DROPPED_BODY && !request->is_chunked && !request->is_misframed;
    if (is_small && request->error.code != ERR_TOO_LARGE && !http_header(request, MHD_HTTP_HEADER_EXPECT))
        return MHD_YES;
    request->connection->unread_body = true;
    request->phase = PHASE_ANSWERING;
    return reply_send(request);
}

static enum MHD_Result on_headers(struct http_loop *loop, struct MHD_Connection *handle, const char *path,
                                  const char *method, void **slot) {
    struct http_request *request = malloc(sizeof *request);
    if (!request) return MHD_NO;
    memset(request, 0, offsetof(struct http_request, error.message));
    *slot = request;
    request->service = loop->service;
    request->connection = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    request->method = method;
    request->path = path;
    request->started = clock_ns();
    loop->request_count++;
    if (!request_admit(request, &request->error)) return on_headers_judged(request);
    if (request->match.route->sink && upload_create(request, &request->error)) return run_slowly(request, upload_open);
    return on_headers_judged(request);
}

enum MHD_Result request_step(void *loop, struct MHD_Connection *handle, const char *path, const char *method,
                             const char *version, const char *data, size_t *size, void **slot) {
    (void)version;
    struct http_request *request = *slot;
    if (!request) return on_headers(loop, handle, path, method, slot);
    if (request->suspended) return MHD_YES;
    if (request->phase == PHASE_HEADERS) return on_headers_judged(request);
    if (request->phase == PHASE_ANSWERING) return reply_send(request);
    return *size ? on_body_data(request, data, size) : on_body_end(request);
}

static void destroy(struct work *work) {
    struct http_request *request = request_of(work);
    upload_close(request);
    if (request->response) MHD_destroy_response(request->response);
    if (request->release_state) request->release_state(request->state);
    body_release(request);
    pool_free(&request->pool);
    free(request);
}

void request_end(void *loop, struct MHD_Connection *handle, void **slot, enum MHD_RequestTerminationCode reason) {
    (void)handle;
    struct http_request *request = *slot;
    if (!request) return;
    *slot = NULL;
    if (request->id)
        log_info("request id=%s client=%s method=%.20s path=%.400s status=%d received=%zu sent=%zu ms=%.3f",
                 request->id, http_client(request).text, request->method, request->path,
                 reason == MHD_REQUEST_TERMINATED_COMPLETED_OK ? request->status : 499, request->received,
                 request->reply_bytes, (double)(clock_ns() - request->started) / 1e6);
    request->work.run = destroy;
    if (request->upload)
        workers_submit(request->service->blocking, &request->work);
    else
        destroy(&request->work);
    ((struct http_loop *)loop)->request_count--;
}

struct server *http_server(const struct http_request *request) {
    return request->service->options.server;
}
struct pool *http_pool(struct http_request *request) {
    return &request->pool;
}
void *http_state(const struct http_request *request) { return request->state; }
bool http_abandoned(const struct http_request *request) { return request->connection->hung_up; }

void http_set_state(struct http_request *request, void *state, void (*release)(void *state)) {
    request->state = state;
    request->release_state = release;
}
