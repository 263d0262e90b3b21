/* Changes to bytes mostly end at the first length or bracket. These reach what reads the numbers behind them. */
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct mutation {
    uint8_t *data;
    size_t size, room;
    unsigned random;
};

static size_t below(struct mutation *mutation, size_t bound) { return (size_t)rand_r(&mutation->random) % bound; }

static int64_t awkward_number(struct mutation *mutation) {
    static const int powers[] = {6, 7, 8, 15, 16, 20, 24, 30, 31, 32, 40, 60, 61, 62, 63};
    if (below(mutation, 2)) return (int64_t)below(mutation, 14) - 3;
    uint64_t number = (UINT64_C(1) << powers[below(mutation, COUNT(powers))]) + below(mutation, 3) - 1;
    return (int64_t)(below(mutation, 4) ? number : -number);
}

static void replace(struct mutation *mutation, size_t start, size_t end, const void *with, size_t size) {
    if (mutation->size - (end - start) + size > mutation->room) return;
    memmove(mutation->data + start + size, mutation->data + end, mutation->size - end);
    memmove(mutation->data + start, with, size);
    mutation->size += size - (end - start);
}

static void replace_varint(struct mutation *mutation, size_t start, size_t end, uint64_t number) {
    uint8_t bytes[LONGEST_VARINT];
    replace(mutation, start, end, bytes, wire_write_varint(bytes, number));
}

static bool mutate_digits(struct mutation *mutation) {
    size_t start = below(mutation, mutation->size + 1), end;
    while (start < mutation->size &&
           !(start && isdigit(mutation->data[start]) && strchr(" ,:[=", mutation->data[start - 1])))
        start++;
    for (end = start; end < mutation->size && isdigit(mutation->data[end]);) end++;
    if (start == end) return false;
    char text[24];
    replace(mutation, start, end, text, (size_t)sprintf(text, "%" PRId64, awkward_number(mutation)));
    return true;
}

/* Raw elements, a packed list or a name. */
static void mutate_bytes(struct mutation *mutation, size_t start, size_t end) {
    uint8_t copy[256];
    size_t size = MIN(end - start, sizeof copy / 2), width = size % 8 ? 4 : 8;
    int64_t integer = awkward_number(mutation);
    float real = below(mutation, 2) ? (float)integer : 1 / (float)integer;
    if (size && size % width == 0 && below(mutation, 4)) {
        memcpy(mutation->data + start + below(mutation, size / width) * width,
               width == 8 || below(mutation, 4) == 0 ? (void *)&integer : &real, width);
    } else if (size && below(mutation, 2)) {
        size_t at = start + below(mutation, size);
        replace_varint(mutation, at, at + 1, (uint64_t)integer);
    } else {
        replace(mutation, start, start + size, copy,
                LLVMFuzzerMutate(memcpy(copy, mutation->data + start, size), size, sizeof copy));
    }
}

struct record {
    const ProtobufCFieldDescriptor *field;
    enum wire_type type;
    size_t start, after_tag, contents, end;
};

/* Any field that the schema has, and by preference a message. False if the message is damaged or has none. */
static bool pick_record(struct mutation *mutation, const ProtobufCMessageDescriptor *type, struct wire wire,
                        struct record *out) {
    size_t total = 0;
    while (wire.at < wire.end) {
        struct record record = {.start = (size_t)(wire.at - mutation->data)};
        struct wire_value value;
        uint64_t tag;
        if (!wire_read_varint(&wire, &tag)) return false;
        record.after_tag = (size_t)(wire.at - mutation->data);
        if (!wire_read_value(&wire, record.type = tag & 7, &value)) return false;
        record.end = (size_t)(wire.at - mutation->data);
        record.contents = record.end - (size_t)(value.bytes.end - value.bytes.at);
        if (!(record.field = protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3)))) continue;
        size_t weight = record.field->type == PROTOBUF_C_TYPE_STRING    ? 2
                        : record.field->type == PROTOBUF_C_TYPE_MESSAGE ? 4 + MIN((record.end - record.start) / 2, 100)
                                                                        : 8;
        if (below(mutation, total += weight) < weight) *out = record;
    }
    return total;
}

static bool mutate_message(struct mutation *mutation, const ProtobufCMessageDescriptor *type, size_t start,
                           size_t end) {
    struct record record = {0};
    if (!pick_record(mutation, type, (struct wire){mutation->data + start, mutation->data + end}, &record))
        return false;
    size_t before = mutation->size, choice = below(mutation, 24);
    if (choice == 0) {
        replace(mutation, record.start, record.end, "", 0);
    } else if (choice == 1) {
        replace(mutation, record.end, record.end, mutation->data + record.start, record.end - record.start);
    } else if (record.type == WIRE_VARINT) {
        replace_varint(mutation, record.after_tag, record.end, (uint64_t)awkward_number(mutation));
    } else {
        if (record.field->type != PROTOBUF_C_TYPE_MESSAGE ||
            !mutate_message(mutation, record.field->descriptor, record.contents, record.end))
            mutate_bytes(mutation, record.contents, record.end);
        if (record.type == WIRE_BYTES)
            replace_varint(mutation, record.after_tag, record.contents,
                           record.end - record.contents + mutation->size - before);
    }
    return true;
}

size_t mutate(const ProtobufCMessageDescriptor *type, uint8_t *data, size_t size, size_t room, unsigned seed) {
    struct mutation mutation = {data, size, room, seed};
    bool done = type && below(&mutation, 8) && mutate_message(&mutation, type, 0, size);
    done = done || (below(&mutation, type ? 4 : 2) && mutate_digits(&mutation));
    return done ? mutation.size : LLVMFuzzerMutate(data, size, room);
}
