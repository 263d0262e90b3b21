/* OneFlow's types and shapes, wherever they are written. */
#include "engine/import/oneflow/meta.h"
#include "engine/import/oneflow/model.h"
#include "proto/message.h"
#include "proto/oneflow.pb-c.h"
#include <inttypes.h>

/* The first for each of ours is the one that is written. */
static const struct {
    int theirs;
    enum dtype ours;
} types[] = {
#define TYPE(theirs, ours) \
    { ONEFLOW__DATA_TYPE__k##theirs, DTYPE_##ours }
    TYPE(Float, F32),   TYPE(Double, F64),    TYPE(Int8, I8),    TYPE(Int16, I16),  TYPE(Int32, I32),
    TYPE(Int64, I64),   TYPE(UInt8, U8),      TYPE(UInt16, U16), TYPE(UInt32, U32), TYPE(UInt64, U64),
    TYPE(Float16, F16), TYPE(BFloat16, BF16), TYPE(Bool, BOOL),  TYPE(Char, I8),
#undef TYPE
};

bool flow_dtype(const json_t *value, enum dtype fallback, enum dtype *out, struct error *err) {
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

bool flow_meta_read(const char *text, enum dtype *dtype, struct shape *shape, struct error *err) {
    json_t *meta = NULL;
    bool ok = message_from_dump(&oneflow__meta__descriptor, text + byte_order_mark_size(text), &meta, err) &&
              (field(meta, "data_type") || error_set(err, ERR_INVALID, "it has no data_type")) &&
              flow_tensor_type(meta, dtype, shape, err);
    json_decref(meta);
    return ok;
}

struct phrase flow_meta_text(enum dtype dtype, const struct shape *shape) {
    struct phrase text = {"shape {\n"};
    size_t type = 0;
    while (types[type].ours != dtype) type++;
    for (int i = 0; i < shape->rank; i++) phrase_append(&text, "  dim: %" PRId64 "\n", shape->dim[i]);
    phrase_append(&text, "}\ndata_type: %s\n",
                  protobuf_c_enum_descriptor_get_value(&oneflow__data_type__descriptor, types[type].theirs)->name);
    return text;
}
