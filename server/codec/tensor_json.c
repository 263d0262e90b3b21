#include "server/codec/tensor_json.h"
#include <inttypes.h>
#include <stdio.h>

struct element_reading {
    struct cursor *cursor;
    enum dtype dtype;
    size_t most;
    struct buffer *elements;
    struct shape nesting; /* the rank is -1 until an element or an empty array is met, and a length until it ends */
};

static bool refuse_element(struct element_reading *reading, enum number_status status) {
    enum dtype dtype = reading->dtype;
    const char *kind = dtype == DTYPE_BOOL ? "true or false" : dtype_is_real(dtype) ? "a number" : "an integer";
    char what[64];
    snprintf(what, sizeof what, "%s %s %s", kind, status == NUMBER_OUT_OF_RANGE ? "in the range of" : "for",
             dtype_name(dtype));
    return cursor_expected(reading->cursor, what);
}

/* Reads elements up to the end of their array, or only one if they are in none. */
static bool read_elements(struct element_reading *reading, bool only_one, int64_t *length) {
    struct cursor *cursor = reading->cursor;
    struct buffer *elements = reading->elements;
    size_t size = dtype_size(reading->dtype);
    const char *first = cursor->at;
    enum number_status status = NUMBER_NO_ROOM;
    while (status == NUMBER_NO_ROOM && !(only_one && *length)) {
        size_t allowed = reading->most - elements->size / size, count;
        if (!allowed && cursor_peek(cursor) == ']') return cursor_expected(cursor, "an element");
        if (!allowed) return cursor_fail(cursor, "the data has more than %zu elements", reading->most);
        char *end = buffer_reserve(elements, size);
        if (!end) return error_no_memory(cursor->err) || cursor_stop(cursor);
        size_t room = only_one ? 1 : MIN(allowed, (elements->capacity - elements->size) / size);
        status = numbers_read(&cursor->at, reading->dtype, end, room, &count);
        elements->size += count * size;
        *length += (int64_t)count;
    }
    if (status == NUMBER_NO_ROOM) { /* The comma that was passed belongs to whatever holds the lone element. */
        cursor->at = first;
        return cursor_skip(cursor);
    }
    return status == NUMBER_OK || refuse_element(reading, status);
}

static bool read_array(struct element_reading *reading, int depth) {
    struct cursor *cursor = reading->cursor;
    struct shape *nesting = &reading->nesting;
    const char *start = cursor->at;
    if (depth == MAX_RANK) return cursor_fail(cursor, "the data is nested more than %d deep", MAX_RANK);
    if (!cursor_enter(cursor, '[')) return false;
    if (nesting->rank < 0 && cursor_peek(cursor) != '[') nesting->rank = depth + 1;
    int64_t length = 0;
    while (cursor_next_item(cursor)) {
        if (nesting->rank == depth + 1 ? !read_elements(reading, false, &length) : !read_array(reading, depth + 1))
            return false;
        length += nesting->rank != depth + 1;
    }
    if (cursor->failed) return false;
    if (nesting->dim[depth] < 0) nesting->dim[depth] = length;
    return nesting->dim[depth] == length ||
           cursor_fail(cursor,
                       "the data is ragged: the array at byte %td has %" PRId64 " items, the first had %" PRId64,
                       start - cursor->start, length, nesting->dim[depth]);
}

bool tensor_json_read(struct cursor *cursor, enum dtype dtype, int64_t most, struct buffer *elements,
                      struct shape *nesting) {
    struct element_reading reading = {cursor, dtype, (size_t)most, elements, {-1, {[0 ... MAX_RANK - 1] = -1}}};
    int64_t length = 0;
    if (cursor->failed) return false;
    if (cursor_peek(cursor) == '[' ? !read_array(&reading, 0) : !read_elements(&reading, true, &length)) return false;
    *nesting = (struct shape){MAX(reading.nesting.rank, 0)};
    for (int axis = 0; axis < nesting->rank; axis++) nesting->dim[axis] = reading.nesting.dim[axis];
    return true;
}

/* Each of the next two leaves a comma after what it writes. */
static void write_elements(struct buffer *out, enum dtype dtype, const char *data, size_t count) {
    enum { BLOCK = 1024 };
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t block = MIN(count - done, (size_t)BLOCK);
        char *end = buffer_reserve(out, block * NUMBER_TEXT_ROOM);
        if (end) out->size += (size_t)(numbers_write(end, dtype, data + done * dtype_size(dtype), block) - end);
    }
}

static void write_array(struct buffer *out, const struct tensor *tensor, int axis, const char *data) {
    const struct shape *shape = &tensor->shape;
    buffer_add(out, "[", 1);
    if (axis == shape->rank - 1) {
        write_elements(out, tensor->dtype, data, (size_t)shape->dim[axis]);
    } else {
        size_t step = (size_t)shape_span(shape, axis + 1, shape->rank) * dtype_size(tensor->dtype);
        for (int64_t i = 0; i < shape->dim[axis] && !out->failed; i++)
            write_array(out, tensor, axis + 1, data + (size_t)i * step);
    }
    if (shape->dim[axis] && !out->failed) out->size--;
    buffer_add(out, "],", 2);
}

void tensor_json_write(struct buffer *out, const struct tensor *tensor) {
    if (tensor->shape.rank)
        write_array(out, tensor, 0, tensor->data);
    else
        write_elements(out, tensor->dtype, tensor->data, 1);
    if (!out->failed) out->size--;
}

void tensor_json_write_flat(struct buffer *out, const struct tensor *tensor) {
    tensor_json_write(out, &(struct tensor){tensor->dtype, SHAPE(shape_elements(&tensor->shape)), tensor->data});
}

void shape_json_write(struct buffer *out, const struct shape *shape) {
    tensor_json_write(out, &(struct tensor){DTYPE_I64, SHAPE(shape->rank), (void *)shape->dim});
}

size_t tensor_json_size(const struct tensor *tensor, bool nested) {
    size_t size = dtype_size(tensor->dtype);
    double each = size == 8 ? 25 : size == 4 || dtype_is_real(tensor->dtype) ? 17 : 7;
    double bytes = each * (double)shape_elements(&tensor->shape), arrays = 1;
    /* A shape such as [1000000000, 0] has no elements, and many brackets. */
    for (int axis = 0; nested && axis < tensor->shape.rank; axis++) {
        bytes += 3 * arrays;
        arrays *= (double)tensor->shape.dim[axis];
    }
    return (size_t)MIN(bytes, 0x1p50);
}
