/* server/http/internal.h: what the files of this folder share.
 *
 * The listener's thread accepts connections and deals them to loops. A loop is one thread with a libmicrohttpd daemon
 * of its own, and only that thread acts on its connections. Others reach it through its mailbox, and at most read the
 * headers of a request that is suspended. */
#pragma once
#include "server/codec/buffer.h"
#include "server/http/route.h"
#include "server/http/service.h"
#include "server/http/workers.h"
#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum port_role { PORT_MAIN, PORT_ADMIN, PORT_METRICS, PORT_ROLES };

struct http_service {
    struct http_options options;
    struct listener *listener;
    struct http_loop *loops;
    int loop_count;
    int64_t max_connections;   /* the setting, or less if there are not that many descriptors */
    struct workers *computing; /* as many as there are cores: for large bodies and replies */
    struct workers *blocking;  /* for handlers that wait */
    char *certificate, *key;
    struct pool pool;
    atomic_size_t held_bytes;
    atomic_uint_fast64_t next_request_id;
    atomic_bool draining;
};

struct http_loop {
    _Alignas(64) struct http_service *service;
    struct MHD_Daemon *daemon;
    int epoll, doorbell;
    pthread_t thread;
    bool running;
    _Atomic(struct work *) mailbox; /* newest first */
    atomic_int connection_count, request_count;
    atomic_int posting; /* threads in loop_post, which may still ring after their work is done */
    atomic_bool stopping;
    LIST_HEAD(, http_connection) arriving, connections;
    bool is_brisk; /* its last wait was short */
};

struct http_connection {
    struct work arrival;
    struct http_loop *loop;
    int socket;
    enum port_role role;
    struct sockaddr_storage address;
    socklen_t address_size;
    struct MHD_Connection *handle;
    atomic_bool hung_up;
    bool unread_body; /* it was answered while its client may still be sending */
    LIST_ENTRY(http_connection) link;
};

enum coding { CODING_IDENTITY, CODING_GZIP, CODING_DEFLATE };
enum phase {
    PHASE_HEADERS,   /* a refusal can still go out before the body */
    PHASE_BODY,      /* after an error, the body is read and dropped */
    PHASE_ANSWERING, /* the next call from the library sends the reply */
};

struct field {
    const char *name, *value;
};

struct http_request {
    struct work work;
    struct http_service *service;
    struct http_connection *connection;
    const char *method, *path, *id;
    struct route_match match;
    struct field *query; /* decoded */
    int query_count;
    bool is_chunked, is_misframed;
    struct pool pool;
    int64_t started;
    enum phase phase;

    struct buffer body; /* the text starts `body_offset` bytes in; of an upload, only what the sink has yet to take */
    size_t body_offset, received, claimed, held;
    enum coding body_coding, reply_coding;
    bool coding_is_habit; /* Accept-Encoding is a plain list, as HTTP libraries send without being asked */
    struct upload *upload;

    http_handler *next;
    bool next_is_slow, suspended, deferred;
    atomic_int awaited; /* of the deferring handler's return and http_resume, how many are still to come */
    void *state;
    void (*release_state)(void *state);

    struct MHD_Response *response;
    size_t reply_bytes;
    bool reply_is_file;
    int status;
    struct field *headers;
    int header_count;
    struct error error;
};

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* listener.c */
MUST_USE bool listener_create(struct http_service *service, struct error *err);
MUST_USE bool listener_start(struct listener *listener, struct error *err);
/* Takes a socket whose client may still be sending. A plain close would reset it, and lose the reply on its way. */
void listener_linger(struct listener *listener, int socket);
void listener_stop(struct listener *listener);
void listener_destroy(struct listener *listener);

/* loop.c */
MUST_USE bool loop_start(struct http_loop *loop, struct http_service *service, struct error *err);
/* Any thread may call the next two. The loop takes the connection. */
void loop_post(struct http_loop *loop, struct work *work);
void loop_adopt(struct http_loop *loop, struct http_connection *connection);
void loop_wake(struct http_loop *loop);
void loop_stop(struct http_loop *loop);

/* request.c: the library's callbacks */
enum MHD_Result request_step(void *loop, struct MHD_Connection *handle, const char *path, const char *method,
                             const char *version, const char *data, size_t *size, void **slot);
void request_end(void *loop, struct MHD_Connection *handle, void **slot, enum MHD_RequestTerminationCode reason);

/* admission.c: finds the route, and checks all that the headers allow. */
MUST_USE bool request_admit(struct http_request *request, struct error *err);

/* head.c: learns how the body is framed, and decodes the query. */
MUST_USE bool head_read_framing(struct http_request *request, struct error *err);
MUST_USE bool head_read_query(struct http_request *request, struct error *err);

/* body.c */
MUST_USE bool body_open(struct http_request *request, struct error *err);
MUST_USE bool body_add(struct http_request *request, const char *data, size_t size, struct error *err);
MUST_USE bool body_close(struct http_request *request, struct error *err);
bool body_refuse_size(const struct http_request *request, struct error *err);
size_t body_limit(const struct http_request *request);
/* Frees the body, and gives back all that was reserved. */
void body_release(struct http_request *request);

/* memory.c */
/* Whether `bytes` more would fit in the memory that all requests share. */
MUST_USE bool memory_fits(const struct http_request *request, size_t bytes, struct error *err);
void memory_hold(struct http_request *request, size_t bytes);

/* upload.c: all but the first run on a worker. */
MUST_USE bool upload_create(struct http_request *request, struct error *err);
http_handler upload_open, upload_flush, upload_finish;
void upload_close(struct http_request *request);

/* coding.c */
MUST_USE bool coding_parse(const char *content_encoding, enum coding *out);
enum coding coding_choose(const char *accept_encoding);
const char *coding_name(enum coding coding);
MUST_USE bool body_inflate(struct http_request *request, struct error *err);
/* Sets `out->failed` if it fails. */
void coding_compress(enum coding coding, const struct iovec pieces[], int count, struct buffer *out);

/* reply.c: sends the handler's reply, or the request's error. */
enum MHD_Result reply_send(struct http_request *request);
