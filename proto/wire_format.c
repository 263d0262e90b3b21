/* Reads the binary format into the same tree as text gives, so that a schema's users are written once. */
#include "proto/field.h"
#include <string.h>

enum wire_type { WIRE_VARINT, WIRE_64_BITS, WIRE_BYTES, WIRE_32_BITS = 5, WIRE_UNREAD };

struct span {
    const uint8_t *at, *end;
};

struct wire_value {
    uint64_t number;
    struct span bytes;
};

static bool read_varint(struct span *span, uint64_t *out) {
    *out = 0;
    for (int shift = 0; shift < 64 && span->at < span->end; shift += 7) {
        *out |= (uint64_t)(*span->at & 0x7f) << shift;
        if (*span->at++ < 0x80) return true;
    }
    return false;
}

static bool read_value(struct span *span, enum wire_type type, struct wire_value *out) {
    *out = (struct wire_value){0};
    if (type == WIRE_VARINT) return read_varint(span, &out->number);
    uint64_t size = type == WIRE_64_BITS ? 8 : 4;
    if (type == WIRE_BYTES ? !read_varint(span, &size) : type != WIRE_64_BITS && type != WIRE_32_BITS) return false;
    if (size > (uint64_t)(span->end - span->at)) return false;
    if (type != WIRE_BYTES) memcpy(&out->number, span->at, size);
    out->bytes = (struct span){span->at, span->at + size};
    span->at += size;
    return true;
}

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

static json_t *read_message(const ProtobufCMessageDescriptor *type, struct span span, int depth, struct error *err);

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
        out = json_stringn((const char *)value.bytes.at, (size_t)(value.bytes.end - value.bytes.at));
        if (!out) error_set(err, ERR_INVALID, "'%s' is not UTF-8", field->name);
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

static bool read_field(const ProtobufCMessageDescriptor *type, struct span *span, json_t *message, int depth,
                       struct error *err) {
    uint64_t tag;
    struct wire_value value;
    if (!read_varint(span, &tag) || tag < 8 || tag > UINT32_MAX || !read_value(span, tag & 7, &value))
        return damaged(type, err);
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
    if (!field) return true;
    if (wire_type_of(field) == (tag & 7))
        return field_add(type, message, field, convert(field, value, depth, err), err);
    /* A list may be packed. Any other mismatch is a number that once meant another field. */
    if ((tag & 7) != WIRE_BYTES || field->label != PROTOBUF_C_LABEL_REPEATED) return true;
    for (struct span packed = value.bytes; packed.at < packed.end;) {
        if (!read_value(&packed, wire_type_of(field), &value)) return damaged(type, err);
        if (!field_add(type, message, field, convert(field, value, depth, err), err)) return false;
    }
    return true;
}

static json_t *read_message(const ProtobufCMessageDescriptor *type, struct span span, int depth, struct error *err) {
    json_t *message = json_object();
    bool ok = (message || error_no_memory(err)) &&
              (depth < MAX_MESSAGE_DEPTH || error_set(err, ERR_TOO_LARGE, "messages are nested too deeply"));
    while (ok && span.at < span.end) ok = read_field(type, &span, message, depth, err);
    if (ok) return message;
    json_decref(message);
    return NULL;
}

bool message_from_wire(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size, json_t **out,
                       struct error *err) {
    return (*out = read_message(type, (struct span){bytes, (const uint8_t *)bytes + size}, 0, err)) != NULL;
}
