/* proto/field.h: what the readers of every format do with a field. Each json_t result is new, or NULL on an error. */
#pragma once
#include "proto/message.h"

enum { MAX_MESSAGE_DEPTH = 64 };

const ProtobufCFieldDescriptor *field_find(const ProtobufCMessageDescriptor *type, const char *name, struct error *err);
bool field_is_map(const ProtobufCFieldDescriptor *field);
static inline bool field_is_text(const ProtobufCFieldDescriptor *field) {
    return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES;
}
/* A number, a boolean or an enum, from its spelling. */
json_t *field_parse(const ProtobufCFieldDescriptor *field, const char *word, struct error *err);
json_t *field_text(const char *bytes, size_t size, struct error *err);
/* A number, or a string if it is not finite. */
json_t *field_real(double real, struct error *err);
/* Sets a field or appends to it, and takes `value` whatever happens. A map's value is an entry: {"key", "value"}. */
MUST_USE bool field_add(const ProtobufCMessageDescriptor *type, json_t *message, const ProtobufCFieldDescriptor *field,
                        json_t *value, struct error *err);
