/* Reads values from the tree of a message. */
#include "engine/import/oneflow/model.h"
#include <stdlib.h>

json_t *unwrapped(const json_t *value) {
    while (json_object_size(value) == 1) value = json_object_iter_value(json_object_iter((json_t *)value));
    return (json_t *)value;
}

double real_of(const json_t *value, double fallback) {
    if (json_is_string(value)) return strtod(json_string_value(value), NULL);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

size_t blob_count(const json_t *blobs) { return json_is_string(blobs) ? 1 : json_array_size(unwrapped(blobs)); }

const char *blob_at(const json_t *blobs, size_t index) {
    return json_string_value(json_is_string(blobs) ? blobs : json_array_get(unwrapped(blobs), index));
}
