#include "server/codec/v2_tensor.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum key { KEY_NAME, KEY_DATATYPE, KEY_SHAPE, KEY_DATA, KEY_PARAMETERS, KEY_COUNT };
static const char *const key_names[] = {"name", "datatype", "shape", "data", "parameters"};

struct parsing {
    struct cursor *cursor;
    struct v2_tensor *out;
    bool seen[KEY_COUNT];
    const char *postponed_data; /* where it lies, if it came before the type or the shape */
    json_int_t binary_size;     /* -1 for none */
};

static bool read_datatype(struct cursor *cursor, struct v2_tensor *out) {
    const char *name = cursor_string(cursor);
    out->is_bytes = name && strcmp(name, "BYTES") == 0;
    return name &&
           (out->is_bytes || dtype_parse(name, &out->tensor.dtype) ||
            cursor_fail(cursor,
                        "datatype '%.40s' is not one of BOOL, INT8 to INT64, UINT8 to UINT64, FP16, BF16, FP32, "
                        "FP64 and BYTES",
                        name));
}

static bool read_shape(struct cursor *cursor, struct shape *out) {
    size_t rank = 0;
    for (cursor_enter(cursor, '['); cursor_next_item(cursor);) {
        enum number_status status = numbers_read(&cursor->at, DTYPE_I64, out->dim, MAX_RANK, &rank);
        if (status == NUMBER_NO_ROOM) return cursor_fail(cursor, "the shape has more than %d dimensions", MAX_RANK);
        if (status != NUMBER_OK) return cursor_expected(cursor, "a 64-bit integer in the shape");
    }
    out->rank = (int)rank;
    return !cursor->failed && (shape_check(out, cursor->err) || cursor_stop(cursor));
}

static bool read_data(struct cursor *cursor, struct tensor *tensor) {
    int64_t count = shape_elements(&tensor->shape);
    /* An element takes two bytes of text or more, so a shape alone cannot claim much memory. */
    int64_t possible = MIN(count, MAX(cursor->end - cursor->at, 0) / 2 + 1);
    size_t size = dtype_size(tensor->dtype);
    struct buffer elements = {.capacity = (size_t)MAX(possible, 1) * size};
    elements.data = malloc(elements.capacity);
    if (!elements.data) return error_no_memory(cursor->err) || cursor_stop(cursor);
    struct shape nesting;
    bool ok = tensor_json_read(cursor, tensor->dtype, count, &elements, &nesting);
    tensor->data = elements.data;
    if (!ok) return error_wrap(cursor->err, "shape %s", shape_text(&tensor->shape).text);
    return shape_elements(&nesting) == count ||
           cursor_fail(cursor, "shape %s needs %" PRId64 " elements, but the data has %" PRId64,
                       shape_text(&tensor->shape).text, count, shape_elements(&nesting));
}

static void read_parameters(struct parsing *parsing) {
    struct cursor *cursor = parsing->cursor;
    json_t *parameters = cursor_value(cursor), *size = json_object_get(parameters, "binary_data_size");
    if (!json_is_object(parameters) && !json_is_null(parameters)) cursor_fail(cursor, "'parameters' must be an object");
    if (json_object_get(parameters, "shared_memory_region")) cursor_fail(cursor, "shared memory is not supported");
    if (size && (!json_is_integer(size) || json_integer_value(size) < 0))
        cursor_fail(cursor, "'binary_data_size' must be a count of bytes");
    if (size) parsing->binary_size = json_integer_value(size);
    json_decref(parameters);
}

static void read_member(struct parsing *parsing, const char *name) {
    struct cursor *cursor = parsing->cursor;
    struct tensor *tensor = &parsing->out->tensor;
    enum key key = 0;
    while (key < KEY_COUNT && strcmp(name, key_names[key]) != 0) key++;
    if (key < KEY_COUNT && parsing->seen[key]) {
        cursor_fail(cursor, "'%s' is given twice", name);
        return;
    }
    if (key < KEY_COUNT) parsing->seen[key] = true;
    switch (key) {
    case KEY_NAME: parsing->out->name = cursor_string(cursor); break;
    case KEY_DATATYPE: read_datatype(cursor, parsing->out); break;
    case KEY_SHAPE: read_shape(cursor, &tensor->shape); break;
    case KEY_PARAMETERS: read_parameters(parsing); break;
    case KEY_DATA:
        if (parsing->seen[KEY_DATATYPE] && parsing->seen[KEY_SHAPE] && !parsing->out->is_bytes) {
            read_data(cursor, tensor);
        } else {
            parsing->postponed_data = cursor->at;
            cursor_skip(cursor);
        }
        break;
    default: parsing->out->unknown_key = name; json_decref(cursor_value(cursor));
    }
}

static bool complete(struct parsing *parsing) {
    struct cursor *cursor = parsing->cursor;
    struct tensor *tensor = &parsing->out->tensor;
    for (enum key key = KEY_DATATYPE; key <= KEY_SHAPE; key++)
        if (!parsing->seen[key]) return cursor_fail(cursor, "'%s' is missing", key_names[key]);
    bool binary = parsing->binary_size >= 0;
    if (binary == parsing->seen[KEY_DATA])
        return cursor_fail(cursor, binary ? "it has both 'data' and 'binary_data_size'" : "'data' is missing");
    if (parsing->out->is_bytes) {
        parsing->out->strings = parsing->postponed_data;
        parsing->out->binary_size = binary ? (size_t)parsing->binary_size : 0;
        return true;
    }
    if (binary && (size_t)parsing->binary_size != tensor_bytes(tensor))
        return cursor_fail(cursor, "%s %s takes %zu bytes, but 'binary_data_size' is %lld", dtype_name(tensor->dtype),
                           shape_text(&tensor->shape).text, tensor_bytes(tensor), parsing->binary_size);
    if (!parsing->postponed_data) return true;
    const char *resume = cursor->at;
    cursor->at = parsing->postponed_data;
    if (!read_data(cursor, tensor)) return false;
    if (cursor_peek(cursor) != ',') return cursor_expected(cursor, "','");
    cursor->at = resume;
    return true;
}

bool v2_tensor_parse(struct cursor *cursor, struct v2_tensor *out) {
    *out = (struct v2_tensor){0};
    struct parsing parsing = {cursor, out, .binary_size = -1};
    const char *key;
    for (cursor_enter(cursor, '{'); cursor_next_key(cursor, &key);) read_member(&parsing, key);
    if (!cursor->failed && complete(&parsing)) return true;
    tensor_free(&out->tensor);
    return false;
}

bool v2_tensor_read(const char *text, size_t size, struct tensor *out, struct error *err) {
    struct pool pool = {0};
    struct cursor cursor = cursor_open(text, size, &pool, err);
    struct v2_tensor read;
    bool ok = v2_tensor_parse(&cursor, &read) && cursor_finish(&cursor) &&
              (!read.unknown_key ||
               cursor_fail(&cursor, "unknown key '%.100s': expected datatype, shape and data", read.unknown_key)) &&
              (!read.is_bytes || cursor_fail(&cursor, "the datatype cannot be BYTES")) &&
              (read.tensor.data || cursor_fail(&cursor, "'data' is missing"));
    if (!ok) tensor_free(&read.tensor);
    *out = read.tensor;
    pool_free(&pool);
    return ok;
}

void v2_tensor_write_head(struct buffer *out, const char *name, const char *datatype, const struct shape *shape) {
    buffer_add_text(out, "{\"name\":");
    buffer_add_quoted(out, name);
    buffer_add_text(out, ",\"datatype\":\"");
    buffer_add_text(out, datatype);
    buffer_add_text(out, "\",\"shape\":");
    shape_json_write(out, shape);
}

void v2_tensor_write(struct buffer *out, const char *name, const struct tensor *tensor) {
    v2_tensor_write_head(out, name, dtype_name(tensor->dtype), &tensor->shape);
    buffer_add_text(out, ",\"data\":");
    tensor_json_write_flat(out, tensor);
    buffer_add_text(out, "}");
}
