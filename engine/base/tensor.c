#include "engine/base/tensor.h"
#include "engine/base/host.h"
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t shape_span(const struct shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product *= shape->dim[axis];
    return product;
}

bool shape_check(const struct shape *shape, struct error *err) {
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dim[axis] < 0)
            return error_set(err, ERR_INVALID, "shape %s has a negative dimension", shape_text(shape).text);
        /* An empty axis counts as 1, since strides and loops still multiply the others. */
        if (__builtin_mul_overflow(product, MAX(shape->dim[axis], 1), &product) || product > MAX_ELEMENTS)
            return error_set(err, ERR_INVALID, "shape %s has too many elements", shape_text(shape).text);
    }
    return true;
}

bool shape_equal(const struct shape *a, const struct shape *b) {
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof a->dim[0]) == 0;
}

bool shape_next(const struct shape *shape, int64_t index[]) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (++index[axis] < shape->dim[axis]) return true;
        index[axis] = 0;
    }
    return false;
}

void phrase_append(struct phrase *phrase, const char *format, ...) {
    size_t length = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase->text + length, sizeof phrase->text - length, format, arguments);
    va_end(arguments);
}

struct phrase shape_text(const struct shape *shape) {
    struct phrase phrase = {"["};
    for (int axis = 0; axis < shape->rank; axis++)
        phrase_append(&phrase, "%s%" PRId64, axis ? ", " : "", shape->dim[axis]);
    phrase_append(&phrase, "]");
    return phrase;
}

bool tensor_allocate(struct tensor *tensor, enum dtype dtype, const struct shape *shape, struct error *err) {
    *tensor = (struct tensor){dtype, *shape, NULL};
    if (!shape_check(&tensor->shape, err)) return false;
    /* The system promises memory that it does not have, and kills the process that touches it. */
    enum { WORTH_ASKING = 256 << 20 };
    if (tensor_bytes(tensor) > WORTH_ASKING && tensor_bytes(tensor) > host_memory_available())
        return error_set(err, ERR_TOO_LARGE, "a tensor of %zu MB does not fit in the free memory",
                         tensor_bytes(tensor) >> 20);
    tensor->data = malloc(MAX(tensor_bytes(tensor), 1));
    return tensor->data || error_set(err, ERR_NO_MEMORY, "no memory for a tensor of %zu bytes", tensor_bytes(tensor));
}

void tensor_free(struct tensor *tensor) {
    free(tensor->data);
    tensor->data = NULL;
}

double tensor_distance(const struct tensor *actual, const struct tensor *expected) {
    if (!shape_equal(&actual->shape, &expected->shape)) return INFINITY;
    double difference = 0, size = 0;
    for (int64_t i = 0, count = shape_elements(&actual->shape); i < count; i++) {
        double a = dtype_real_at(actual->dtype, actual->data, i), e = dtype_real_at(expected->dtype, expected->data, i);
        if (isfinite(a) && isfinite(e)) {
            difference += (a - e) * (a - e);
            size += e * e;
        } else if (a != e && !(isnan(a) && isnan(e))) {
            return INFINITY;
        }
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}

int tensor_page_shift(enum dtype dtype, const struct shape *shape) {
    size_t row_bytes = MAX((size_t)shape_span(shape, 1, shape->rank) * dtype_size(dtype), 1);
    int shift = 0;
    while (row_bytes << (shift + 1) <= LARGEST_PAGE) shift++;
    return shift;
}
