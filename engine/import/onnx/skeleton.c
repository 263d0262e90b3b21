/* Walks the wire format, guided by the schema's descriptors, and copies what the schema lists into a buffer for
 * protobuf-c. That library would copy every weight, cannot pass 2 GB, and recurses as deep as a file tells it to. */
#include "engine/import/onnx/skeleton.h"
#include "proto/wire.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIELD_CUT = 1000, /* the first of our own */
    LONGEST_KEPT = SMALL_TENSOR * sizeof(int64_t),
    DEEPEST = 100, /* a subgraph is three levels */
    MOST_BYTES = 512 << 20,
    MOST_FIELDS = 8 << 20, /* each costs protobuf-c up to 200 bytes */
    LENGTH_BYTES = 5,      /* a padded varint, so that it can be filled in afterwards */
};

struct walker {
    const struct open_file *source;
    struct error *err;
    uint64_t at, window_at, fields;
    size_t window_bytes, size, capacity;
    uint8_t *out, window[8192];
};

static bool malformed(struct walker *walker) {
    return error_set(walker->err, ERR_INVALID, "%s is corrupt, or is not an ONNX model: bad field near byte %" PRIu64,
                     walker->source->path, walker->at);
}

/* Whether `bytes` more lie within a message that ends at `end`. */
static bool within(struct walker *walker, uint64_t bytes, uint64_t end, int depth) {
    if (bytes <= end - walker->at) return true;
    if (depth) return malformed(walker);
    return error_set(walker->err, ERR_INVALID,
                     "%s is truncated, or is not an ONNX model: it ends %" PRIu64 " bytes too soon",
                     walker->source->path, bytes - (end - walker->at));
}

static bool read_bytes(struct walker *walker, uint8_t *out, size_t bytes) {
    const struct open_file *source = walker->source;
    uint64_t at = walker->at;
    walker->at += bytes;
    if (bytes > sizeof walker->window)
        return file_read_at(source->descriptor, source->path, at, bytes, out, walker->err);
    if (walker->at > walker->window_at + walker->window_bytes) {
        walker->window_at = at;
        walker->window_bytes = MIN(sizeof walker->window, source->bytes - at);
        if (!file_read_at(source->descriptor, source->path, at, walker->window_bytes, walker->window, walker->err))
            return false;
    }
    memcpy(out, walker->window + (at - walker->window_at), bytes);
    return true;
}

static bool read_varint(struct walker *walker, uint64_t end, int depth, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte;
        if (!within(walker, 1, end, depth) || !read_bytes(walker, &byte, 1)) return false;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return true;
    }
    return malformed(walker);
}

static bool too_large(struct walker *walker) {
    return error_set(walker->err, ERR_TOO_LARGE, "%s has more than %d MiB or %d fields, apart from its raw tensors",
                     walker->source->path, MOST_BYTES >> 20, MOST_FIELDS);
}

/* Makes room for `bytes`, and for the few varints that go with one field. */
static bool reserve(struct walker *walker, uint64_t bytes) {
    if (bytes > MOST_BYTES || walker->size + bytes > MOST_BYTES) return too_large(walker);
    size_t needed = walker->size + bytes + 64;
    if (needed <= walker->capacity) return true;
    uint8_t *grown = realloc(walker->out, 2 * needed);
    if (!grown) return error_no_memory(walker->err);
    walker->out = grown;
    walker->capacity = 2 * needed;
    return true;
}

static void put_varint(struct walker *walker, uint64_t value) {
    walker->size += wire_write_varint(walker->out + walker->size, value);
}

static void put_cut(struct walker *walker, uint32_t field, uint64_t bytes) {
    Onnx__Cut cut = ONNX__CUT__INIT;
    cut.has_field = cut.has_offset = cut.has_bytes = true;
    cut.field = field, cut.offset = walker->at, cut.bytes = bytes;
    put_varint(walker, FIELD_CUT << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(walker, onnx__cut__get_packed_size(&cut));
    walker->size += onnx__cut__pack(&cut, walker->out + walker->size);
}

static bool copy_message(struct walker *walker, const ProtobufCMessageDescriptor *schema, uint64_t end, int depth);

static bool copy_nested(struct walker *walker, const ProtobufCMessageDescriptor *schema, uint64_t bytes, int depth) {
    if (depth == DEEPEST) return error_set(walker->err, ERR_TOO_LARGE, "%s nests too deeply", walker->source->path);
    size_t start = walker->size += LENGTH_BYTES;
    if (!copy_message(walker, schema, walker->at + bytes, depth + 1)) return false;
    for (int i = 0; i < LENGTH_BYTES; i++)
        walker->out[start - LENGTH_BYTES + i] =
            (uint8_t)((walker->size - start) >> 7 * i & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
    return true;
}

static bool copy_message(struct walker *walker, const ProtobufCMessageDescriptor *schema, uint64_t end, int depth) {
    uint64_t seen = 0;
    while (walker->at < end) {
        uint64_t tag, varint = 0;
        if (!read_varint(walker, end, depth, &tag)) return false;
        uint64_t number = tag >> 3, wire = tag & 7;
        bool prefixed = wire == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        uint64_t bytes = wire == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : wire == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 0;
        bool has_varint = prefixed || wire == PROTOBUF_C_WIRE_TYPE_VARINT;
        if (!number || (!has_varint && !bytes)) return malformed(walker);
        if (has_varint && !read_varint(walker, end, depth, &varint)) return false;
        if (prefixed) bytes = varint;
        if (!within(walker, bytes, end, depth) || !reserve(walker, 0)) return false;
        if (++walker->fields > MOST_FIELDS) return too_large(walker);

        const ProtobufCFieldDescriptor *field =
            number < FIELD_CUT ? protobuf_c_message_descriptor_get_field(schema, (unsigned)number) : NULL;
        bool cut = schema == &onnx__tensor__descriptor && bytes > LONGEST_KEPT &&
                   (number == FIELD_RAW_DATA || number == FIELD_FLOAT_DATA || number == FIELD_DOUBLE_DATA);
        if (cut) put_cut(walker, (uint32_t)number, bytes);
        if (cut || !field) {
            walker->at += bytes;
            continue;
        }
        put_varint(walker, tag);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            /* protobuf-c would merge repeats of a single message, in quadratic time. */
            uint64_t bit = field->label == PROTOBUF_C_LABEL_REPEATED ? 0 : UINT64_C(1) << (field - schema->fields);
            if (!prefixed || seen & bit) return malformed(walker);
            seen |= bit;
            if (!copy_nested(walker, field->descriptor, bytes, depth)) return false;
        } else {
            if (has_varint) put_varint(walker, varint);
            if (!reserve(walker, bytes) || !read_bytes(walker, walker->out + walker->size, bytes)) return false;
            walker->size += bytes;
        }
    }
    return true;
}

struct allocation {
    struct pool *pool;
    bool failed;
};

static void *allocate(void *context, size_t bytes) {
    struct allocation *allocation = context;
    void *memory = pool_allocate(allocation->pool, bytes, 1);
    allocation->failed |= !memory;
    return memory;
}

static void leave_to_pool(void *context, void *memory) { (void)context, (void)memory; }

bool onnx_parse(const struct open_file *source, struct pool *pool, Onnx__Model **out, struct error *err) {
    struct walker walker = {.source = source, .err = err};
    struct allocation allocation = {pool};
    bool ok = copy_message(&walker, &onnx__model__descriptor, source->bytes, 0);
    if (ok)
        *out =
            onnx__model__unpack(&(ProtobufCAllocator){allocate, leave_to_pool, &allocation}, walker.size, walker.out);
    free(walker.out);
    if (!ok) return false;
    if (allocation.failed) return error_no_memory(err);
    if (!*out) return error_set(err, ERR_INVALID, "%s is corrupt, or is not an ONNX model", source->path);
    return (*out)->graph ||
           error_set(err, ERR_INVALID, "%s is truncated, or is not an ONNX model: it has no graph", source->path);
}
