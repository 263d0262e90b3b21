/* Feeds a body to its route's sink, a chunk at a time. */
#include "server/http/internal.h"
#include <errno.h>
#include <string.h>

struct upload {
    struct MHD_PostProcessor *parts; /* NULL unless the body is multipart */
    bool is_open;
    const char *empty_part; /* the name of the part in hand, until its first byte */
    struct error *err;
};

static enum MHD_Result on_part_data(void *context, enum MHD_ValueKind kind, const char *field, const char *file,
                                    const char *type, const char *encoding, const char *data, uint64_t offset,
                                    size_t size) {
    (void)kind, (void)type, (void)encoding;
    struct http_request *request = context;
    struct upload *upload = request->upload;
    const struct http_sink *sink = request->match.route->sink;
    const char *name = file ? file : field ? field : "";
    if (!upload->err || errno == ENOMEM) return MHD_NO;
    /* A part may be announced with no bytes, and then begin again with some. */
    bool starts = offset == 0 && !(upload->empty_part && strcmp(upload->empty_part, name) == 0);
    if (starts && !sink->start_file(request->state, name, upload->err)) return MHD_NO;
    upload->empty_part = offset == 0 && size == 0 ? pool_format(&request->pool, "%s", name) : NULL;
    return !size || sink->write(request->state, data, size, upload->err) ? MHD_YES : MHD_NO;
}

bool upload_create(struct http_request *request, struct error *err) {
    enum { PART_BUFFER = 256 << 10 };
    static const char multipart[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    struct upload *upload = request->upload = POOL_NEW(&request->pool, struct upload, 1);
    if (!upload) return error_no_memory(err);
    const char *type = http_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    if (!type || strncasecmp(type, multipart, strlen(multipart)) != 0) return true;
    errno = 0;
    upload->parts = MHD_create_post_processor(request->connection->handle, PART_BUFFER, on_part_data, request);
    if (!upload->parts && errno == ENOMEM) return error_no_memory(err);
    return upload->parts || error_set(err, ERR_INVALID, "the multipart Content-Type has no usable boundary");
}

bool upload_open(struct http_request *request, struct error *err) {
    const struct http_sink *sink = request->match.route->sink;
    request->upload->is_open = sink->open(request, &request->state, err);
    return request->upload->is_open && (request->upload->parts || sink->start_file(request->state, NULL, err));
}

static bool refuse_parts(struct error *err) {
    return !err->code && error_set(err, ERR_INVALID, "the multipart body is malformed or cut off");
}

bool upload_flush(struct http_request *request, struct error *err) {
    struct upload *upload = request->upload;
    size_t size = request->body.size;
    request->body.size = 0;
    if (!size) return true;
    if (!upload->parts) return request->match.route->sink->write(request->state, request->body.data, size, err);
    upload->err = err;
    errno = 0;
    bool ok = MHD_post_process(upload->parts, request->body.data, size) == MHD_YES;
    upload->err = NULL;
    /* Without memory for a part's name, the library goes on as if it had none. */
    if (errno == ENOMEM && (ok || !err->code)) return error_no_memory(err);
    return ok || refuse_parts(err);
}

/* False if the last boundary never came. */
static bool end_parts(struct upload *upload) {
    bool complete = !upload->parts || MHD_destroy_post_processor(upload->parts) == MHD_YES;
    upload->parts = NULL;
    return complete;
}

bool upload_finish(struct http_request *request, struct error *err) {
    return upload_flush(request, err) && (end_parts(request->upload) || refuse_parts(err)) &&
           body_close(request, err) && request->match.route->handle(request, err);
}

void upload_close(struct http_request *request) {
    if (!request->upload) return;
    end_parts(request->upload);
    if (request->upload->is_open) request->match.route->sink->close(request->state);
    request->upload = NULL;
}
