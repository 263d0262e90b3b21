#include "proto/wire.h"
#include <string.h>

bool wire_read_varint(struct wire *wire, uint64_t *out) {
    *out = 0;
    for (int shift = 0; shift < 64 && wire->at < wire->end; shift += 7) {
        *out |= (uint64_t)(*wire->at & 0x7f) << shift;
        if (*wire->at++ < 0x80) return true;
    }
    return false;
}

bool wire_read_value(struct wire *wire, enum wire_type type, struct wire_value *out) {
    *out = (struct wire_value){0};
    if (type == WIRE_VARINT) return wire_read_varint(wire, &out->number);
    uint64_t size = type == WIRE_64_BITS ? 8 : 4;
    if (type == WIRE_BYTES ? !wire_read_varint(wire, &size) : type != WIRE_64_BITS && type != WIRE_32_BITS)
        return false;
    if (size > (uint64_t)(wire->end - wire->at)) return false;
    if (type != WIRE_BYTES) memcpy(&out->number, wire->at, size);
    out->bytes = (struct wire){wire->at, wire->at + size};
    wire->at += size;
    return true;
}

size_t wire_write_varint(uint8_t out[LONGEST_VARINT], uint64_t number) {
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) out[size++] = (uint8_t)(number | 0x80);
    out[size] = (uint8_t)number;
    return size + 1;
}
