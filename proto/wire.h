/* proto/wire.h: the tags and values of protobuf's binary format, in memory. */
#pragma once
#include "engine/base/macros.h"

enum wire_type { WIRE_VARINT, WIRE_64_BITS, WIRE_BYTES, WIRE_32_BITS = 5, WIRE_UNREAD };
enum { LONGEST_VARINT = 10 };

/* What is left to read. */
struct wire {
    const uint8_t *at, *end;
};

struct wire_value {
    uint64_t number;
    struct wire bytes; /* of any but a varint */
};

/* These two give false for what is damaged or cut short. */
bool wire_read_varint(struct wire *wire, uint64_t *out);
bool wire_read_value(struct wire *wire, enum wire_type type, struct wire_value *out);
/* Returns the bytes written. */
size_t wire_write_varint(uint8_t out[LONGEST_VARINT], uint64_t number);
