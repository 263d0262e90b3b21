/* proto/message.h: reads protobuf messages, guided by protobuf-c's descriptors.
 *
 * The result is a JSON object with the schema's field names, enums as names, 64-bit integers as numbers, and maps as
 * objects. The caller owns a reference to it. */
#pragma once
#include "engine/base/error.h"
#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* From the text format. Errors begin with "line N". */
MUST_USE bool message_from_text(const ProtobufCMessageDescriptor *type, const char *text, json_t **out,
                                struct error *err);
/* These two take what programs write, as text and as bytes. They skip fields that the schema lacks, and give a real
 * that is not finite as a string that strtod reads. */
MUST_USE bool message_from_dump(const ProtobufCMessageDescriptor *type, const char *text, json_t **out,
                                struct error *err);
MUST_USE bool message_from_wire(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size, json_t **out,
                                struct error *err);
/* From protobuf's JSON mapping, in which names may be camelCase, integers quoted and enums numbers. */
MUST_USE bool message_from_json(const ProtobufCMessageDescriptor *type, const json_t *given, json_t **out,
                                struct error *err);
/* Adds each unset scalar, list and map with its default, throughout. False when memory runs out. */
MUST_USE bool message_add_defaults(const ProtobufCMessageDescriptor *type, json_t *message);
