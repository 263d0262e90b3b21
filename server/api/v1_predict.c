#include "server/api/v1_predict.h"
#include "server/api/images.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum form { FORM_NONE, FORM_ROWS, FORM_COLUMNS };

struct column { /* one input's values */
    struct buffer elements;
    struct shape shape; /* of each value */
    int64_t count;
    bool has_images;
    int next; /* the input that last came after this one */
};

struct v1_reading {
    struct invocation *invocation;
    struct cursor cursor;
    struct column *columns; /* in the order of the signature */
    int first;              /* the input that last came first */
    bool has_named_rows;
    enum form form;
};

static bool read_value(struct v1_reading *reading, int position, struct error *err) {
    const struct port_info *port = &reading->invocation->signature->inputs[position];
    struct column *column = &reading->columns[position];
    bool is_images = images_are_next(&reading->cursor);
    if (column->count && is_images != column->has_images)
        return error_set(err, ERR_INVALID, "input '%s' has both numbers and images", port->name);
    if (is_images) {
        *column = (struct column){.count = column->count + 1, .has_images = true, .next = column->next};
        return images_add_json(reading->invocation, position, &reading->cursor, err) ||
               error_wrap(err, "input '%s'", port->name);
    }
    struct shape shape;
    size_t before = column->elements.size;
    int64_t memory = http_server(reading->invocation->request)->settings->max_request_memory;
    if (!tensor_json_read(&reading->cursor, port->dtype, memory / (int64_t)dtype_size(port->dtype), &column->elements,
                          &shape))
        return error_wrap(err, "input '%s'", port->name);
    if (column->count && !shape_equal(&shape, &column->shape))
        return error_set(err, ERR_INVALID, "input '%s' has shape %s, but had %s in the first instance", port->name,
                         shape_text(&shape).text, shape_text(&column->shape).text);
    column->shape = shape;
    column->count++;
    return http_reserve(reading->invocation->request, column->elements.size - before, err);
}

static bool read_unnamed(struct v1_reading *reading, struct error *err) {
    const struct signature *signature = reading->invocation->signature;
    if (signature->input_count == 1) return read_value(reading, 0, err);
    return error_set(err, ERR_INVALID, "the model has %d inputs, so they must be given by name, in an object",
                     signature->input_count);
}

/* Reads the object in which each input gets its value number `index`. */
static bool read_named(struct v1_reading *reading, int64_t index, struct error *err) {
    const struct signature *signature = reading->invocation->signature;
    struct cursor *cursor = &reading->cursor;
    const char *name;
    int *expected = &reading->first; /* Rows nearly always repeat the order of keys, which spares a search. */
    for (cursor_enter(cursor, '{'); cursor_next_key(cursor, &name);) {
        bool repeats = *expected < signature->input_count && strcmp(signature->inputs[*expected].name, name) == 0;
        int position = repeats ? *expected : signature_find(signature, SIDE_INPUT, name);
        if (position < 0 && reading->form == FORM_COLUMNS) {
            cursor_skip(cursor);
            continue;
        }
        if (position < 0) return find_port(signature, NULL, SIDE_INPUT, name, &position, err);
        *expected = position;
        expected = &reading->columns[position].next;
        if (reading->columns[position].count > index)
            return error_set(err, ERR_INVALID, "input '%s' is given twice", name);
        if (!read_value(reading, position, err)) return false;
    }
    for (int i = 0; !cursor->failed && i < signature->input_count; i++)
        if (reading->columns[i].count == index)
            return cursor_fail(cursor, "input '%s' is missing", signature->inputs[i].name);
    return !cursor->failed;
}

static bool read_rows(struct v1_reading *reading, struct error *err) {
    struct cursor *cursor = &reading->cursor, ahead = *cursor;
    if (!cursor_enter(&ahead, '[')) return error_wrap(err, "'instances'");
    if (cursor_peek(&ahead) == ']') return error_set(err, ERR_INVALID, "'instances' is empty");
    reading->has_named_rows = cursor_peek(&ahead) == '{' && !images_are_next(&ahead);
    if (!reading->has_named_rows) return read_unnamed(reading, err);
    *cursor = ahead;
    for (int64_t row = 0; cursor_next_item(cursor); row++) {
        /* Each row repeats the names, so they are forgotten after it, and count as tensor data. */
        struct pool names = {0}, *pool = cursor->pool;
        size_t other_bytes = cursor->other_bytes;
        cursor->pool = &names;
        bool ok = read_named(reading, row, err);
        cursor->pool = pool;
        cursor->other_bytes = other_bytes;
        pool_free(&names);
        if (!ok) return error_wrap(err, "instances[%" PRId64 "]", row);
    }
    return !cursor->failed;
}

static bool read_member(struct v1_reading *reading, const char *key, struct error *err) {
    struct cursor *cursor = &reading->cursor;
    enum form form = strcmp(key, "instances") == 0 ? FORM_ROWS : strcmp(key, "inputs") == 0 ? FORM_COLUMNS : FORM_NONE;
    if (form && reading->form) return error_set(err, ERR_INVALID, "give only one of 'instances' and 'inputs'");
    if (form) reading->form = form;
    if (form == FORM_ROWS) return read_rows(reading, err);
    if (form == FORM_COLUMNS)
        return cursor_peek(cursor) == '{' && !images_are_next(cursor) ? read_named(reading, 0, err)
                                                                      : read_unnamed(reading, err);
    if (strcmp(key, "signature_name") != 0) {
        json_decref(cursor_value(cursor));
        return !cursor->failed;
    }
    return cursor_string(cursor) || error_wrap(err, "'signature_name'");
}

/* The signature says how to read the tensors, and may come after them. */
static bool choose_signature(struct invocation *invocation, struct http_body body, struct error *err) {
    static const char member[] = "\"signature_name\"";
    if (!memmem(body.data, body.size, member, strlen(member))) return true;
    struct error ignored; /* the reading proper meets it again */
    struct cursor cursor = cursor_open(body.data, body.size, http_pool(invocation->request), &ignored);
    const char *key, *name = NULL;
    for (cursor_enter(&cursor, '{'); !name && cursor_next_key(&cursor, &key);)
        if (strcmp(key, "signature_name") == 0)
            name = cursor_string(&cursor);
        else
            cursor_skip(&cursor);
    int job;
    if (!name || !*name) return true;
    if (snapshot_find_job(invocation->lease.snapshot, name, &job, err))
        return invocation_choose_job(invocation, name, err);
    if (strcmp(name, DEFAULT_SIGNATURE) == 0) return true;
    return err->code == ERR_NOT_FOUND &&
           error_set(err, ERR_INVALID, "there is no signature '%.200s': the model's metadata lists them", name);
}

static bool bind_column(struct v1_reading *reading, int position, struct error *err) {
    const struct port_info *port = &reading->invocation->signature->inputs[position];
    struct column *column = &reading->columns[position];
    struct tensor tensor = {port->dtype, column->shape};
    if (column->has_images) return true;
    if (reading->has_named_rows) {
        if (column->shape.rank == MAX_RANK)
            return error_set(err, ERR_INVALID, "input '%s' has more than %d dimensions", port->name, MAX_RANK);
        tensor.shape = (struct shape){column->shape.rank + 1, {column->count}};
        memcpy(tensor.shape.dim + 1, column->shape.dim, (size_t)column->shape.rank * sizeof(int64_t));
    }
    tensor.data = buffer_take(&column->elements);
    return invocation_keep(reading->invocation, tensor.data, 0, err) &&
           invocation_bind(reading->invocation, port->name, &tensor, err);
}

static bool read_request(struct invocation *invocation, struct error *err) {
    struct pool *pool = http_pool(invocation->request);
    struct http_body body = http_body(invocation->request);
    if (!choose_signature(invocation, body, err)) return false;
    int count = invocation->signature->input_count + invocation->signature->optional_count;
    struct v1_reading reading = {invocation, cursor_open(body.data, body.size, pool, err),
                                 POOL_NEW(pool, struct column, count)};
    if (!reading.columns) return error_no_memory(err);
    const char *key;
    bool ok = cursor_enter(&reading.cursor, '{');
    while (ok && cursor_next_key(&reading.cursor, &key)) ok = read_member(&reading, key, err);
    ok = ok && cursor_finish(&reading.cursor) &&
         (reading.form || error_set(err, ERR_INVALID, "the request has neither 'instances' nor 'inputs'"));
    for (int i = 0; i < count; i++) {
        if (i < invocation->signature->input_count) ok = ok && bind_column(&reading, i, err);
        free(reading.columns[i].elements.data);
    }
    invocation->details = pool_copy(pool, &reading.form, sizeof reading.form);
    return ok && (invocation->details || error_no_memory(err));
}

static bool is_shown(const struct invocation *invocation, int position) {
    return triton_shows(invocation->config, SIDE_OUTPUT, invocation->signature->outputs[position].name);
}

static struct tensor row_of(const struct tensor *tensor, int64_t row) {
    struct tensor part = {tensor->dtype, {tensor->shape.rank - 1}};
    memcpy(part.shape.dim, tensor->shape.dim + 1, (size_t)part.shape.rank * sizeof(int64_t));
    part.data = (char *)tensor->data + (size_t)row * tensor_bytes(&part);
    return part;
}

/* One row of each output, or with -1 the whole of each. */
static void write_named(struct buffer *out, const struct invocation *invocation, int64_t row) {
    const char *before = "{";
    for (int i = 0; i < invocation->output_count; i++) {
        if (!is_shown(invocation, i)) continue;
        struct tensor part = row < 0 ? invocation->outputs[i] : row_of(&invocation->outputs[i], row);
        buffer_add_text(out, before);
        buffer_add_quoted(out, invocation->signature->outputs[i].name);
        buffer_add_text(out, ":");
        tensor_json_write(out, &part);
        before = ",";
    }
    buffer_add_text(out, "}");
}

static bool write_reply(struct invocation *invocation, struct error *err) {
    bool by_rows = *(enum form *)invocation->details == FORM_ROWS;
    const struct tensor *first = NULL;
    int shown = 0;
    size_t size = 0;
    for (int i = 0; i < invocation->output_count; i++) {
        if (!is_shown(invocation, i)) continue;
        const struct tensor *output = &invocation->outputs[i];
        const char *name = invocation->signature->outputs[i].name;
        if (!shown++) first = output;
        if (by_rows && (!output->shape.rank || output->shape.dim[0] != first->shape.dim[0]))
            return error_set(err, ERR_INVALID,
                             "output '%s' has shape %s, so the outputs do not divide into rows: send 'inputs' in place "
                             "of 'instances'",
                             name, shape_text(&output->shape).text);
        size += tensor_json_size(output, true) + (by_rows ? (size_t)output->shape.dim[0] * (strlen(name) + 6) : 0);
    }
    if (!first) return error_set(err, ERR_INVALID, "the model has no outputs");
    if (!http_reserve(invocation->request, size, err)) return false;

    struct buffer out = {0};
    buffer_expect(&out, size);
    buffer_add_text(&out, by_rows ? "{\"predictions\":" : "{\"outputs\":");
    if (shown == 1) {
        tensor_json_write(&out, first);
    } else if (by_rows) {
        buffer_add_text(&out, "[");
        for (int64_t row = 0; row < first->shape.dim[0]; row++) {
            if (row) buffer_add_text(&out, ",");
            write_named(&out, invocation, row);
        }
        buffer_add_text(&out, "]");
    } else {
        write_named(&out, invocation, -1);
    }
    buffer_add_text(&out, "}");
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

const struct protocol v1_predict = {read_request, write_reply};
