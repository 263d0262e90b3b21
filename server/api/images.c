#include "server/api/images.h"
#include "server/api/scores.h"
#include "server/media/picture.h"
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_IMAGES = 1024, USUAL_TOP = 5 };

struct encoded_image {
    int position;
    struct span bytes;
    bool is_quoted; /* a JSON string of base64, with its quotes */
};

static bool add_image(struct invocation *invocation, struct encoded_image image, struct error *err) {
    if (invocation->image_count == MOST_IMAGES)
        return error_set(err, ERR_TOO_LARGE, "a request may hold at most %d images", MOST_IMAGES);
    return POOL_APPEND(http_pool(invocation->request), invocation->images, invocation->image_count, image) ||
           error_no_memory(err);
}

bool images_are_next(const struct cursor *cursor) {
    const char *at = cursor->at + strspn(cursor->at, "[ \t\r\n");
    return at < cursor->end && *at == '{' && strncmp(skip_space(at + 1), "\"b64\"", 5) == 0;
}

static bool add_nested(struct invocation *invocation, int position, struct cursor *cursor, int depth,
                       struct error *err) {
    const char *start = cursor->at, *key;
    char opening = cursor_peek(cursor);
    if (opening == '"')
        return cursor_skip(cursor) &&
               add_image(invocation, (struct encoded_image){position, {start, (size_t)(cursor->at - start)}, true},
                         err);
    if (depth > MAX_RANK || (opening != '[' && opening != '{')) return cursor_expected(cursor, "an image in base64");
    cursor_enter(cursor, opening);
    while (opening == '[' ? cursor_next_item(cursor) : cursor_next_key(cursor, &key)) {
        if (opening == '{' && strcmp(key, "b64") != 0) return cursor_fail(cursor, "expected 'b64', not '%.40s'", key);
        if (!add_nested(invocation, position, cursor, depth + 1, err)) return false;
    }
    return !cursor->failed;
}

bool images_add_json(struct invocation *invocation, int position, struct cursor *cursor, struct error *err) {
    return add_nested(invocation, position, cursor, 0, err);
}

bool images_add_packed(struct invocation *invocation, int position, struct span bytes, struct error *err) {
    while (bytes.size) {
        uint32_t size = 0;
        memcpy(&size, bytes.data, MIN(sizeof size, bytes.size));
        size_t taken = sizeof size + size;
        if (taken > bytes.size)
            return error_set(err, ERR_INVALID, "each element of BYTES must follow its length, in four bytes");
        if (!add_image(invocation, (struct encoded_image){position, {bytes.data + sizeof size, size}}, err))
            return false;
        bytes = (struct span){bytes.data + taken, bytes.size - taken};
    }
    return true;
}

/* Takes a data: URL too. */
static bool decode_base64(struct span quoted, gnutls_datum_t *out, struct error *err) {
    const char *end = memrchr(quoted.data, '"', quoted.size);
    struct span text = {quoted.data + 1, (size_t)(end - quoted.data) - 1};
    json_t *unescaped = NULL;
    if (memchr(text.data, '\\', text.size) &&
        !json_read(quoted.data, quoted.size, JSON_DECODE_ANY, &unescaped, NULL, err))
        return false;
    if (unescaped) text = (struct span){json_string_value(unescaped), json_string_length(unescaped)};
    const char *comma = strncmp(text.data, "data:", 5) == 0 ? memchr(text.data, ',', text.size) : NULL;
    if (comma) text = (struct span){comma + 1, text.size - (size_t)(comma + 1 - text.data)};
    int problem = text.size > INT32_MAX
                      ? GNUTLS_E_BASE64_DECODING_ERROR
                      : gnutls_base64_decode2(&(gnutls_datum_t){(unsigned char *)text.data, (unsigned)text.size}, out);
    json_decref(unescaped);
    if (problem == GNUTLS_E_MEMORY_ERROR) return error_no_memory(err);
    return !problem || error_set(err, ERR_INVALID, "the text is not an image in base64");
}

struct loan { /* of the memory that one image takes while it is decoded */
    struct http_request *request;
    size_t bytes;
};

static bool borrow(void *context, size_t bytes, struct error *err) {
    struct loan *loan = context;
    if (!http_reserve(loan->request, bytes, err)) return false;
    loan->bytes += bytes;
    return true;
}

static bool decode_image(struct http_request *request, const struct encoded_image *image,
                         const struct image_settings *settings, const struct tensor *row, struct error *err) {
    gnutls_datum_t decoded = {0};
    struct loan loan = {request};
    struct picture picture = {0};
    bool ok = (!image->is_quoted || decode_base64(image->bytes, &decoded, err)) &&
              picture_decode(image->is_quoted ? (struct span){(char *)decoded.data, decoded.size} : image->bytes,
                             &(struct decoding){settings->max_pixels, borrow, &loan}, &picture, err) &&
              picture_to_tensor(&picture, settings, row, err);
    free(picture.pixels);
    gnutls_free(decoded.data);
    http_unreserve(request, loan.bytes);
    return ok;
}

static bool decode_input(struct invocation *invocation, int position, const struct image_settings *settings,
                         struct error *err) {
    struct port_info port = shown_port(invocation->config, SIDE_INPUT, &invocation->signature->inputs[position]);
    const struct encoded_image *image = invocation->images, *end = image + invocation->image_count;
    int rows = 0;
    for (const struct encoded_image *each = image; each < end; each++) rows += each->position == position;
    if (!rows) return true;
    struct tensor row = {port.dtype};
    if (!picture_input_shape(settings, &port, &row.shape, err)) return false;
    struct tensor batch = row;
    batch.shape.dim[0] = rows;
    if (!invocation_allocate(invocation, port.name, &batch, err)) return false;
    for (int index = 0; image < end; image++) {
        if (image->position != position) continue;
        row.data = (char *)batch.data + (size_t)index * tensor_bytes(&row);
        if (!decode_image(invocation->request, image, settings, &row, err))
            return rows > 1 && error_wrap(err, "input '%s', image %d", port.name, index);
        index++;
    }
    return true;
}

bool images_decode(struct invocation *invocation, struct error *err) {
    struct lease lender;
    const struct media *media = lease_media(http_server(invocation->request)->repository, &invocation->lease, &lender);
    bool ok = true;
    for (int i = 0; ok && i < invocation->signature->input_count; i++)
        ok = decode_input(invocation, i, &media->image, err);
    lease_release(&lender);
    return ok;
}

bool takes_image(struct repository *repository, const struct lease *lease, bool *classifies) {
    const struct signature *signature = job_signature(snapshot_job(lease->snapshot));
    struct lease lender;
    struct error unused;
    const struct image_settings *settings = &lease_media(repository, lease, &lender)->image;
    bool takes =
        signature->input_count == 1 && picture_input_shape(settings, signature->inputs, &(struct shape){0}, &unused);
    lease_release(&lender);
    *classifies = takes && find_scores(signature) >= 0;
    return takes;
}

static bool read_classify(struct invocation *invocation, struct error *err) {
    struct http_body body = http_body(invocation->request);
    if (invocation->signature->input_count != 1 || find_scores(invocation->signature) < 0)
        return error_set(err, ERR_INVALID, ":classify needs a model with one input, and an output of scores");
    return add_image(invocation, (struct encoded_image){0, {body.data, body.size}}, err);
}

static bool summarize_classify(const struct invocation *invocation, struct part *part, struct error *err) {
    int position = find_scores(invocation->signature);
    return scores_compute(&part->outputs[position], invocation->signature->outputs[position].name, 1,
                          invocation->lease.media->scoring, &part->summary, err);
}

static bool write_classify(struct invocation *invocation, struct error *err) {
    const struct tensor *scores = &invocation->first_part.summary;
    size_t top = *(size_t *)invocation->details;
    struct buffer out = {0};
    scores_write(&out, scores->data, scores->shape.dim[1], (int64_t)top, &invocation->lease.media->labels);
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

bool handle_classify(struct http_request *request, struct error *err) {
    static const struct protocol classify = {read_classify, write_classify, summarize_classify};
    const char *given = http_query(request, "top");
    size_t *top = pool_copy(http_pool(request), &(size_t){USUAL_TOP}, sizeof *top);
    if (!top) return error_no_memory(err);
    if (given && (!http_parse_size(given, top) || !*top))
        return error_set(err, ERR_INVALID, "'top' must be 1 or more, not '%.40s'", given);
    return invoke_model(request, &classify, http_parameter(request, "model"), top, err);
}
