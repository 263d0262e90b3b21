#include "server/api/v2.h"
#include "server/codec/v2_tensor.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct writing {
    struct invocation *invocation;
    struct buffer json;
    struct iovec *pieces; /* the JSON, and then each binary output */
    int piece_count;
    size_t binary_bytes;
};

static void add_piece(struct writing *writing, void *data, size_t size) {
    buffer_add_text(&writing->json, ",\"parameters\":{\"binary_data_size\":");
    buffer_add_integer(&writing->json, (int64_t)size);
    buffer_add_text(&writing->json, "}}");
    writing->pieces[writing->piece_count++] = (struct iovec){data, size};
    writing->binary_bytes += size;
}

static bool write_tensor(struct writing *writing, const char *name, const struct tensor *tensor, bool binary,
                         struct error *err) {
    size_t text_size = binary ? 0 : tensor_json_size(tensor, false);
    if (!http_reserve(writing->invocation->request, tensor_bytes(tensor) + text_size, err)) return false;
    buffer_expect(&writing->json, text_size);
    if (binary) {
        v2_tensor_write_head(&writing->json, name, dtype_name(tensor->dtype), &tensor->shape);
        add_piece(writing, tensor->data, tensor_bytes(tensor));
    } else {
        v2_tensor_write(&writing->json, name, tensor);
    }
    return true;
}

static bool write_classes(struct writing *writing, const char *name, const struct tensor *scores,
                          const struct wanted_output *wanted, struct error *err) {
    enum { BYTES_A_CLASS = 96 };
    struct invocation *invocation = writing->invocation;
    const struct model_settings *settings = invocation->lease.settings;
    const struct declared_port *port =
        triton_port(invocation->config, SIDE_OUTPUT, invocation->signature->outputs[wanted->position].name);
    /* Without a config that says otherwise, rows are never ranked against each other. */
    bool has_rows = invocation->config
                        ? shown_batch_size(snapshot_job(invocation->lease.snapshot), settings)
                        : scores->shape.rank > 1 && (scores->shape.dim[0] > 1 ||
                                                     invocation->signature->outputs[wanted->position].shape.dim[0] < 0);
    has_rows = has_rows && scores->shape.rank;
    struct classification classes = {scores, has_rows ? scores->shape.dim[0] : 1,
                                     MIN(wanted->classes, shape_span(&scores->shape, has_rows, scores->shape.rank)),
                                     port && port->labels.count ? &port->labels : &invocation->lease.media->labels};
    if (!http_reserve(invocation->request, (size_t)(classes.rows * classes.classes) * BYTES_A_CLASS, err)) return false;
    v2_tensor_write_head(&writing->json, name, "BYTES",
                         has_rows ? &SHAPE(classes.rows, classes.classes) : &SHAPE(classes.classes));
    if (!wanted->binary) {
        buffer_add_text(&writing->json, ",\"data\":");
        classification_write(&writing->json, &classes, false);
        buffer_add_text(&writing->json, "}");
        return true;
    }
    struct buffer block = {0};
    classification_write(&block, &classes, true);
    void *copy = block.failed ? NULL : pool_copy(http_pool(invocation->request), block.data, block.size);
    free(block.data);
    add_piece(writing, copy, block.size);
    return copy || error_no_memory(err);
}

static void write_opening(struct buffer *out, const struct invocation *invocation, const char *id) {
    const struct lease *lease = &invocation->lease;
    buffer_add_text(out, "{\"model_name\":");
    buffer_add_quoted(out, lease->model);
    buffer_add_text(out, ",\"model_version\":\"");
    buffer_add_integer(out, lease->version);
    buffer_add_text(out, "\",");
    if (id && *id) {
        buffer_add_text(out, "\"id\":");
        buffer_add_quoted(out, id);
        buffer_add_text(out, ",");
    }
    buffer_add_text(out, "\"parameters\":{\"snapshot\":");
    buffer_add_quoted(out, lease->snapshot_name);
    if (invocation->watch && invocation->watch->finds_non_finite) {
        buffer_add_text(out, ",\"first_non_finite\":");
        buffer_add_quoted(out, invocation->watch->non_finite.text);
    }
    buffer_add_text(out, "},\"outputs\":[");
}

static bool write_outputs(struct writing *writing, struct error *err) {
    struct invocation *invocation = writing->invocation;
    const struct v2_details *details = invocation->details;
    write_opening(&writing->json, invocation, details->id);
    for (int i = 0; i < details->output_count; i++)
        for (const struct part *part = &invocation->first_part; part; part = part->next) {
            const struct wanted_output *wanted = &details->outputs[i];
            const char *name = wanted->name;
            const struct tensor *tensor = &part->outputs[wanted->position];
            if (i || part != &invocation->first_part) buffer_add_text(&writing->json, ",");
            if (wanted->classes ? !write_classes(writing, name, tensor, wanted, err)
                                : !write_tensor(writing, name, tensor, wanted->binary, err))
                return error_wrap(err, "output '%s'", name);
        }
    buffer_add_text(&writing->json, "]}");
    return !writing->json.failed || error_no_memory(err);
}

static bool reply_with_pieces(struct writing *writing, struct error *err) {
    struct http_request *request = writing->invocation->request;
    char length[24];
    snprintf(length, sizeof length, "%zu", writing->json.size);
    void *json = pool_copy(http_pool(request), writing->json.data, writing->json.size);
    writing->pieces[0] = (struct iovec){json, writing->json.size};
    return (json || error_no_memory(err)) &&
           http_reply_pieces(request, "application/octet-stream", writing->pieces, writing->piece_count, err) &&
           http_add_header(request, JSON_LENGTH_HEADER, length, err);
}

bool v2_write_reply(struct invocation *invocation, struct error *err) {
    struct http_request *request = invocation->request;
    struct writing writing = {
        invocation,
        {0},
        POOL_NEW(http_pool(request), struct iovec, 1 + invocation->output_count * invocation->part_count),
        1};
    bool ok = (writing.pieces || error_no_memory(err)) && write_outputs(&writing, err) &&
              (writing.binary_bytes ? reply_with_pieces(&writing, err)
                                    : http_reply_buffer(request, "application/json", &writing.json, err));
    free(writing.json.data);
    return ok;
}
