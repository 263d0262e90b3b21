/* server/http/http.h: routes, and what their handlers may ask of a request.
 * One thread at a time uses a request. Text that it lends lasts until it is answered. */
#pragma once
#include "server/codec/buffer.h"
#include <sys/uio.h>

struct http_request;

/* Answers once, with an http_reply_* call or http_defer, or returns false and leaves the answer to the error. */
typedef bool http_handler(struct http_request *request, struct error *err);

/* Takes a body of any size as it arrives, off the HTTP threads. The route's handler runs after the last write. */
struct http_sink {
    /* Runs before any of the body is read, so a refusal costs no upload. The handler finds *state in http_state. */
    bool (*open)(struct http_request *request, void **state, struct error *err);
    /* Starts a file: each part of a multipart/form-data body, with the client's unchecked name for it, or else the
     * whole body, with NULL. */
    bool (*start_file)(void *state, const char *name, struct error *err);
    bool (*write)(void *state, const void *data, size_t bytes, struct error *err);
    /* Follows every successful open, whether the handler ran or the client left. */
    void (*close)(void *state);
};

enum route_flag {
    ROUTE_ADMIN = 1 << 0,    /* needs the admin token; moves to the admin port if there is one */
    ROUTE_BLOCKING = 1 << 1, /* may wait for disks or locks, so it runs on a worker thread */
    ROUTE_PROBE = 1 << 2,    /* needs no API key, and is answered on every port, also during shutdown */
    ROUTE_COMPRESS = 1 << 3, /* successful replies follow Accept-Encoding */
    ROUTE_METRICS = 1 << 4,  /* also answered on the metrics port, where it needs no API key */
    ROUTE_HEAVY = 1 << 5,    /* may compute for long, so it runs on a worker thread, as any with a large body does */
    ROUTE_OPENAI = 1 << 6,   /* its errors are objects, since OpenAI's client shows no other kind */
};

enum { MOST_QUERY_NAMES = 2 };

struct route {
    const char *method;
    /* "/v2/models/{model}[/versions/{version}]/infer". Brackets are optional, and a parameter takes one segment, up to
     * any character that follows it in the pattern. A last "{name...}" takes the rest, slashes included. */
    const char *pattern;
    http_handler *handle;
    unsigned flags;
    const char *summary;                 /* for /openapi.json, like the next two */
    const char *body_schema;             /* optional: a JSON schema, as text */
    const char *query[MOST_QUERY_NAMES]; /* the parameters that it reads from there */
    const struct http_sink *sink;
    const char *split_header; /* optional: a header that says where in the body its aligned part begins */
};

struct route_table {
    const struct route *routes;
    size_t count;
};

/* The `struct server` of server/api/routes.h. */
struct server *http_server(const struct http_request *request);
/* Percent-decoded, so a value may hold any character but NUL. Each gives NULL for one that is absent. */
const char *http_parameter(const struct http_request *request, const char *name);
const char *http_query(const struct http_request *request, const char *name);
const char *http_header(const struct http_request *request, const char *name);
/* Refuses a query with names that the route does not list. */
MUST_USE bool http_check_query(const struct http_request *request, struct error *err);
/* The client's address, for records. */
struct phrase http_client(const struct http_request *request);
void *http_state(const struct http_request *request);
/* Memory that ends with the request. */
struct pool *http_pool(struct http_request *request);

/* Inflated if need be, and followed by HTTP_BODY_PADDING zeros. */
struct http_body {
    char *data;
    size_t size;
};
enum { HTTP_BODY_PADDING = 64 };
struct http_body http_body(const struct http_request *request);
/* The body as a JSON object, of which the caller owns a reference. An empty body is an empty object. */
MUST_USE bool http_body_object(const struct http_request *request, json_t **out, struct error *err);

/* Reads a header's digits. False for anything else, and for a number past SIZE_MAX / 2. */
bool http_parse_size(const char *text, size_t *out);

/* Adds a header to the reply, be it a success or an error. Both strings are copied. */
MUST_USE bool http_add_header(struct http_request *request, const char *name, const char *value, struct error *err);

/* These answer 200. Each takes what it is given, also when it fails, and takes NULL to mean that memory ran out. */
MUST_USE bool http_reply_json(struct http_request *request, json_t *body, struct error *err);
/* Leaves the buffer empty. `type` is a literal. */
MUST_USE bool http_reply_buffer(struct http_request *request, const char *type, struct buffer *body, struct error *err);
/* Sends pieces of memory that last until the request ends, with no copy. */
MUST_USE bool http_reply_pieces(struct http_request *request, const char *type, const struct iovec pieces[], int count,
                                struct error *err);
/* Sends the whole of an open regular file. */
MUST_USE bool http_reply_file(struct http_request *request, const char *type, int descriptor, struct error *err);

/* Puts the answer off. Once the handler has returned true, some thread must call http_resume, exactly once. */
void http_defer(struct http_request *request);
/* Has `next` run as a further handler of a deferred request: on a worker thread if `slow`, else on its HTTP thread.
 * It may be called before the deferring handler has returned. */
void http_resume(struct http_request *request, http_handler *next, bool slow);
/* Whether the client of a deferred request has gone. Any thread may ask, until http_resume. */
bool http_abandoned(const struct http_request *request);
/* Sets http_state, and a function that releases it when the request ends, however it does. */
void http_set_state(struct http_request *request, void *state, void (*release)(void *state));
/* Counts memory that the request is about to hold against the server's limit, until it is answered. */
MUST_USE bool http_reserve(struct http_request *request, size_t bytes, struct error *err);
/* Stops counting reserved memory that has been freed early. */
void http_unreserve(struct http_request *request, size_t bytes);
