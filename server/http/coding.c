/* gzip and deflate, both ways. */
#define ZLIB_CONST
#include "server/http/internal.h"
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { STEP = 256 << 10, GZIP_WRAPPER = 16, EITHER_WRAPPER = 32 };

static const char *const names[] = {"identity", "gzip", "deflate"};
const char *coding_name(enum coding coding) { return names[coding]; }

static bool parse_name(const char *text, size_t length, enum coding *out) {
    for (enum coding coding = 0; coding < COUNT(names); coding++)
        if (strlen(names[coding]) == length && strncasecmp(text, names[coding], length) == 0) {
            *out = coding;
            return true;
        }
    return false;
}

bool coding_parse(const char *content_encoding, enum coding *out) {
    return !*content_encoding || parse_name(content_encoding, strlen(content_encoding), out);
}

enum coding coding_choose(const char *accept_encoding) {
    enum coding best = CODING_IDENTITY, coding;
    double best_weight = 0;
    for (const char *at = accept_encoding; at && *(at += strspn(at, ", \t")); at += strcspn(at, ",")) {
        size_t length = strcspn(at, ",; \t");
        const char *option = at + length + strspn(at + length, "; \t");
        double weight = strncasecmp(option, "q=", 2) == 0 ? strtod(option + 2, NULL) : 1;
        if (weight > best_weight && parse_name(at, length, &coding)) {
            best = coding;
            best_weight = weight;
        }
    }
    return best;
}

static bool inflate_all(struct http_request *request, z_stream *stream, const char *end, struct buffer *out,
                        struct error *err) {
    for (;;) {
        stream->next_out = (Bytef *)buffer_reserve(out, STEP);
        if (!stream->next_out) return error_no_memory(err);
        stream->avail_out = STEP;
        stream->avail_in = (uInt)MIN(end - (const char *)stream->next_in, STEP);
        int status = inflate(stream, Z_NO_FLUSH);
        size_t made = STEP - stream->avail_out;
        out->size += made;
        if (out->size - request->body_offset > body_limit(request))
            return body_refuse_size(request, err) || error_wrap(err, "once inflated");
        if (!http_reserve(request, made, err)) return false;
        if (status == Z_STREAM_END && (const char *)stream->next_in == end) return true;
        if (status == Z_STREAM_END) status = inflateReset(stream); /* gzip files may be joined end to end */
        if (status == Z_MEM_ERROR) return error_no_memory(err);
        if (status != Z_OK)
            return error_set(err, ERR_INVALID, "the body is not valid %s: %s", names[request->body_coding],
                             stream->msg ? stream->msg : "it is cut off");
    }
}

bool body_inflate(struct http_request *request, struct error *err) {
    struct http_body packed = http_body(request);
    z_stream stream = {.next_in = (const Bytef *)packed.data};
    if (inflateInit2(&stream, MAX_WBITS + EITHER_WRAPPER) != Z_OK) return error_no_memory(err);
    struct buffer plain = {0};
    buffer_add(&plain, request->body.data, request->body_offset);
    bool ok = inflate_all(request, &stream, packed.data + packed.size, &plain, err);
    inflateEnd(&stream);
    free(request->body.data);
    request->body = plain;
    return ok;
}

static void deflate_piece(z_stream *stream, struct iovec piece, bool is_last, struct buffer *out) {
    const Bytef *end = (const Bytef *)piece.iov_base + piece.iov_len;
    stream->next_in = piece.iov_base;
    for (int status = Z_OK; is_last ? status != Z_STREAM_END : stream->next_in != end;) {
        stream->avail_in = (uInt)MIN(end - stream->next_in, STEP);
        uInt room = stream->avail_out = stream->avail_in + 1024;
        stream->next_out = (Bytef *)buffer_reserve(out, room);
        if (!stream->next_out) return;
        status = deflate(stream, is_last && stream->next_in + stream->avail_in == end ? Z_FINISH : Z_NO_FLUSH);
        out->size += room - stream->avail_out;
    }
}

void coding_compress(enum coding coding, const struct iovec pieces[], int count, struct buffer *out) {
    /* Digits and float bits hold almost no repeats, so a search for them costs much time and saves little. */
    enum { WINDOW_BITS = 12, MEMORY_LEVEL = 6 };
    z_stream stream = {0};
    int bits = WINDOW_BITS + (coding == CODING_GZIP ? GZIP_WRAPPER : 0);
    out->failed = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, bits, MEMORY_LEVEL, Z_RLE) != Z_OK;
    for (int i = 0; i < count && !out->failed; i++) deflate_piece(&stream, pieces[i], i == count - 1, out);
    deflateEnd(&stream);
}
