/* Reads values from the tree of a message. */
#include "engine/import/oneflow/model.h"
#include "proto/oneflow.pb-c.h"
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

bool flow_dtype(const json_t *value, enum dtype fallback, enum dtype *out, struct error *err) {
    static const struct {
        int theirs;
        enum dtype ours;
    } types[] = {
#define TYPE(theirs, ours) {ONEFLOW__DATA_TYPE__k##theirs, DTYPE_##ours}
        TYPE(Char, I8),    TYPE(Float, F32),   TYPE(Double, F64),    TYPE(Int8, I8),    TYPE(Int16, I16),
        TYPE(Int32, I32),  TYPE(Int64, I64),   TYPE(UInt8, U8),      TYPE(UInt16, U16), TYPE(UInt32, U32),
        TYPE(UInt64, U64), TYPE(Float16, F16), TYPE(BFloat16, BF16), TYPE(Bool, BOOL),
#undef TYPE
    };
    const ProtobufCEnumDescriptor *all = &oneflow__data_type__descriptor;
    const ProtobufCEnumValue *type = json_is_string(value)
                                         ? protobuf_c_enum_descriptor_get_value_by_name(all, json_string_value(value))
                                         : protobuf_c_enum_descriptor_get_value(all, (int)json_integer_value(value));
    *out = fallback;
    if (!value) return true;
    for (size_t i = 0; type && i < COUNT(types); i++)
        if (types[i].theirs == type->value) return *out = types[i].ours, true;
    if (type) return error_set(err, ERR_UNSUPPORTED, "type %s is not supported", type->name);
    return error_set(err, ERR_UNSUPPORTED, "type number %lld is not supported", json_integer_value(value));
}

bool flow_tensor_type(const json_t *message, enum dtype *dtype, struct shape *shape, struct error *err) {
    const json_t *dims = unwrapped(field(message, "shape"));
    *shape = (struct shape){0};
    if (json_array_size(dims) > MAX_RANK)
        return error_set(err, ERR_UNSUPPORTED, "it has more than %d dimensions", MAX_RANK);
    shape->rank = (int)json_array_size(dims);
    for (int i = 0; i < shape->rank; i++) shape->dim[i] = json_integer_value(json_array_get(dims, (size_t)i));
    return flow_dtype(field(message, "data_type"), DTYPE_F32, dtype, err) && shape_check(shape, err);
}
