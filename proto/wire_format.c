/* Reads the binary format into the same tree as text gives, so that a schema's users are written once. */
#include "proto/field.h"
#include "proto/wire.h"

static enum wire_type wire_type_of(const ProtobufCFieldDescriptor *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM: return WIRE_VARINT;
    case PROTOBUF_C_TYPE_FLOAT: return WIRE_32_BITS;
    case PROTOBUF_C_TYPE_DOUBLE: return WIRE_64_BITS;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE: return WIRE_BYTES;
    default: return WIRE_UNREAD; /* no schema that is read this way has one */
    }
}

static json_t *read_message(const ProtobufCMessageDescriptor *type, struct wire wire, int depth, struct error *err);

static json_t *convert(const ProtobufCFieldDescriptor *field, struct wire_value value, int depth, struct error *err) {
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } real = {value.number};
    const ProtobufCEnumValue *named;
    json_t *out;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE: return read_message(field->descriptor, value.bytes, depth + 1, err);
    case PROTOBUF_C_TYPE_FLOAT: return field_real(real.narrow, err);
    case PROTOBUF_C_TYPE_DOUBLE: return field_real(real.wide, err);
    case PROTOBUF_C_TYPE_BOOL: return json_boolean(value.number);
    case PROTOBUF_C_TYPE_STRING:
        out = field_text((const char *)value.bytes.at, (size_t)(value.bytes.end - value.bytes.at), err);
        if (!out) error_wrap(err, "'%s'", field->name);
        return out;
    case PROTOBUF_C_TYPE_ENUM:
        named = protobuf_c_enum_descriptor_get_value(field->descriptor, (int)value.number);
        out = named ? json_string(named->name) : json_integer((int)value.number);
        break;
    default: out = json_integer((json_int_t)value.number);
    }
    if (!out) error_no_memory(err);
    return out;
}

static bool damaged(const ProtobufCMessageDescriptor *type, struct error *err) {
    return error_set(err, ERR_INVALID, "its %s message is damaged or cut short", type->short_name);
}

static bool read_field(const ProtobufCMessageDescriptor *type, struct wire *wire, json_t *message, int depth,
                       struct error *err) {
    uint64_t tag;
    struct wire_value value;
    if (!wire_read_varint(wire, &tag) || tag < 8 || tag > UINT32_MAX || !wire_read_value(wire, tag & 7, &value))
        return damaged(type, err);
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
    if (!field) return true;
    if (wire_type_of(field) == (tag & 7))
        return field_add(type, message, field, convert(field, value, depth, err), err);
    /* A list may be packed. Any other mismatch is a number that once meant another field. */
    if ((tag & 7) != WIRE_BYTES || field->label != PROTOBUF_C_LABEL_REPEATED) return true;
    for (struct wire packed = value.bytes; packed.at < packed.end;) {
        if (!wire_read_value(&packed, wire_type_of(field), &value)) return damaged(type, err);
        if (!field_add(type, message, field, convert(field, value, depth, err), err)) return false;
    }
    return true;
}

static json_t *read_message(const ProtobufCMessageDescriptor *type, struct wire wire, int depth, struct error *err) {
    json_t *message = json_object();
    bool ok = (message || error_no_memory(err)) &&
              (depth < MAX_MESSAGE_DEPTH || error_set(err, ERR_TOO_LARGE, "messages are nested too deeply"));
    while (ok && wire.at < wire.end) ok = read_field(type, &wire, message, depth, err);
    if (ok) return message;
    json_decref(message);
    return NULL;
}

bool message_from_wire(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size, json_t **out,
                       struct error *err) {
    return (*out = read_message(type, (struct wire){bytes, (const uint8_t *)bytes + size}, 0, err)) != NULL;
}
