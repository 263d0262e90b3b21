/* A safetensors file is the length of a JSON header, the header, and then the tensors' bytes, with no gaps. */
#include "engine/base/json.h"
#include "engine/stash/formats.h"
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Room for some 100,000 tensors. */
enum { LARGEST_HEADER = 16 << 20, LENGTH_BYTES = 8 };
static const char metadata_key[] = "__metadata__", version_key[] = "hearth.format", over_key[] = "hearth.over",
                  graph_key[] = "hearth.graph";

static const char *const dtype_names[DTYPE_COUNT] = {
#define X(id, name, type) #id,
    DTYPES(X)
#undef X
};

static bool parse_dtype(const char *name, enum dtype *out, struct error *err) {
    if (!name) return error_set(err, ERR_INVALID, "it has no dtype");
    for (*out = 0; *out < DTYPE_COUNT; ++*out)
        if (strcmp(name, dtype_names[*out]) == 0) return true;
    return error_set(err, ERR_UNSUPPORTED, "type %s is not supported", name);
}

static bool parse_shape(const json_t *list, struct shape *shape, struct error *err) {
    if (!json_is_array(list) || json_array_size(list) > MAX_RANK)
        return error_set(err, ERR_INVALID, "its shape is not a list of at most %d dimensions", MAX_RANK);
    shape->rank = (int)json_array_size(list);
    for (int i = 0; i < shape->rank; i++) {
        const json_t *dim = json_array_get(list, (size_t)i);
        if (!json_is_integer(dim)) return error_set(err, ERR_INVALID, "its shape holds something other than integers");
        shape->dim[i] = json_integer_value(dim);
    }
    return shape_check(shape, err);
}

static uint64_t item_bytes(const struct item *item) {
    return (uint64_t)shape_elements(&item->stored.shape) * dtype_size(item->stored.dtype);
}

static bool parse_tensor(json_t *description, uint64_t start, struct item *item, struct error *err) {
    if (!parse_dtype(json_string_value(json_object_get(description, "dtype")), &item->stored.dtype, err) ||
        !parse_shape(json_object_get(description, "shape"), &item->stored.shape, err))
        return false;
    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *first = json_array_get(offsets, 0), *last = json_array_get(offsets, 1);
    const json_int_t begin = json_integer_value(first), end = json_integer_value(last);
    if (json_array_size(offsets) != 2 || !json_is_integer(first) || !json_is_integer(last) || begin < 0 || end < begin)
        return error_set(err, ERR_INVALID, "its data_offsets are not a start and an end");
    if ((uint64_t)(end - begin) != item_bytes(item))
        return error_set(err, ERR_INVALID, "it has %lld bytes, but %s %s takes %llu", end - begin,
                         dtype_name(item->stored.dtype), shape_text(&item->stored.shape).text,
                         (unsigned long long)item_bytes(item));
    item->stored.offset = start + (uint64_t)begin;
    return true;
}

static int by_offset(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    if (a->stored.offset != b->stored.offset) return a->stored.offset < b->stored.offset ? -1 : 1;
    return (item_bytes(a) > item_bytes(b)) - (item_bytes(a) < item_bytes(b));
}

static bool check_tiling(struct archive *archive, int first, uint64_t at, uint64_t end, struct error *err) {
    if (archive->item_count > first)
        qsort(archive->items + first, (size_t)(archive->item_count - first), sizeof *archive->items, by_offset);
    for (int i = first; i < archive->item_count; i++) {
        const struct item *item = &archive->items[i];
        if (item->stored.offset != at)
            return error_set(err, ERR_INVALID, "tensor '%s' overlaps another or follows a gap", item->stored.name);
        at += item_bytes(item);
        if (at > end) return error_set(err, ERR_INVALID, "it is cut short, in tensor '%s'", item->stored.name);
    }
    return at == end ||
           error_set(err, ERR_INVALID, "it has %llu bytes after its last tensor", (unsigned long long)(end - at));
}

static bool parse_metadata(struct archive *archive, const json_t *metadata, struct error *err) {
    const char *version = json_string_value(json_object_get(metadata, version_key));
    const char *over = json_string_value(json_object_get(metadata, over_key));
    const char *graph = json_string_value(json_object_get(metadata, graph_key));
    if (!version) return true;
    if (graph && !(archive->graph = pool_format(&archive->pool, "%s", graph))) return error_no_memory(err);
    if (over && !(archive->over = pool_format(&archive->pool, "%s", over))) return error_no_memory(err);
    return archive_accept_version(archive, version, err);
}

static bool parse_header(struct archive *archive, json_t *header, const struct open_file *file, uint64_t start,
                         struct error *err) {
    const char *name;
    json_t *description;
    int first = archive->item_count;
    if (!json_is_object(header)) return error_set(err, ERR_INVALID, "its header is not a JSON object");
    if (!parse_metadata(archive, json_object_get(header, metadata_key), err)) return false;
    json_object_foreach (header, name, description) {
        if (strcmp(name, metadata_key) == 0) continue;
        struct item item = {
            {.name = pool_format(&archive->pool, "%s", name), .descriptor = file->descriptor, .path = file->path}};
        if (!parse_tensor(description, start, &item, err)) return error_wrap(err, "tensor '%s'", name);
        if (!archive_add_item(archive, &item, err)) return false;
    }
    return check_tiling(archive, first, start, file->bytes, err);
}

static bool read_header(struct archive *archive, const struct open_file *file, struct error *err) {
    uint64_t length;
    if (!file_read_at(file->descriptor, "it", 0, LENGTH_BYTES, &length, err)) return false;
    if (length > file->bytes - LENGTH_BYTES) return error_set(err, ERR_INVALID, "it is cut short, in its header");
    if (length > LARGEST_HEADER)
        return error_set(err, ERR_TOO_LARGE, "its header is over the limit of %d bytes", LARGEST_HEADER);
    char *text = malloc(length + 1);
    json_t *header = NULL;
    bool ok = (text || error_no_memory(err)) && file_read_at(file->descriptor, "it", LENGTH_BYTES, length, text, err) &&
              json_read(text, length, JSON_REJECT_DUPLICATES, &header, NULL, err) &&
              parse_header(archive, header, file, LENGTH_BYTES + length, err);
    json_decref(header);
    free(text);
    return ok;
}

bool safetensors_read(struct archive *archive, const char *path, struct error *err) {
    struct open_file file;
    return archive_add_file(archive, path, true, &file, err) &&
           (read_header(archive, &file, err) || error_wrap(err, "safetensors file %s", file_name(path)));
}

/* `listed` maps the tensors' names to their shards; those that are found are struck off. */
static bool read_shards(struct archive *archive, const char *folder, json_t *listed, json_t *shards,
                        struct error *err) {
    const char *name, *path;
    json_t *shard;
    json_object_foreach (listed, name, shard) {
        const char *shard_name = json_string_value(shard);
        if (!shard_name) return error_set(err, ERR_INVALID, "tensor '%s' has no shard", name);
        if (json_object_get(shards, shard_name)) continue;
        if (json_object_set(shards, shard_name, shard) != 0) return error_no_memory(err);
        if (archive_path(archive, folder, shard_name, &path, err) && safetensors_read(archive, path, err)) continue;
        return err->code == ERR_NOT_FOUND ? error_set(err, ERR_INVALID, "shard %s is missing", shard_name) : false;
    }
    for (int i = 0; i < archive->item_count; i++) json_object_del(listed, archive->items[i].stored.name);
    json_object_foreach (listed, name, shard)
        return error_set(err, ERR_INVALID, "tensor '%s' is not in shard %s", name, json_string_value(shard));
    return true;
}

bool safetensors_read_index(struct archive *archive, const char *path, struct error *err) {
    char *text;
    size_t bytes;
    if (!archive_read_file(archive, path, LARGEST_HEADER, &text, &bytes, err)) return false;
    const char *folder = pool_format(&archive->pool, "%.*s.", (int)(file_name(path) - path), path);
    json_t *index = NULL, *shards = json_object(), *listed;
    bool ok = ((folder && shards) || error_no_memory(err)) &&
              json_read(text, bytes, JSON_REJECT_DUPLICATES, &index, NULL, err) &&
              (json_is_object(listed = json_object_get(index, "weight_map")) ||
               error_set(err, ERR_INVALID, "it has no weight_map")) &&
              read_shards(archive, folder, listed, shards, err);
    json_decref(index);
    json_decref(shards);
    return ok || error_wrap(err, "%s", file_name(path));
}

static bool is_utf8(const char *text) {
    return utf8proc_decompose((const uint8_t *)text, 0, NULL, 0, UTF8PROC_NULLTERM) >= 0;
}

static bool describe(json_t *header, const struct parcel *parcel, json_int_t *at, struct error *err) {
    if (json_object_get(header, parcel->name) || !is_utf8(parcel->name))
        return error_set(err, ERR_INVALID, "variable '%s' cannot be named in a safetensors file", parcel->name);
    json_int_t begin = *at;
    json_t *shape = json_array();
    bool ok = true;
    for (int i = 0; i < parcel->source.shape.rank; i++)
        ok &= json_array_append_new(shape, json_integer(parcel->source.shape.dim[i])) == 0;
    *at += (json_int_t)source_bytes(&parcel->source);
    json_t *description = json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_names[parcel->source.dtype], "shape", shape,
                                    "data_offsets", begin, *at);
    return (json_object_set_new(header, parcel->name, description) == 0 && ok) || error_no_memory(err);
}

bool safetensors_write(const struct shipment *shipment, const char *path, struct error *err) {
    json_t *header = json_pack("{s:{s:o, s:s*, s:s*}}", metadata_key, version_key, json_sprintf("%d", ARCHIVE_VERSION),
                               over_key, shipment->over, graph_key, shipment->graph);
    json_int_t at = 0;
    bool ok = header || error_no_memory(err);
    for (int i = 0; ok && i < shipment->count; i++) ok = describe(header, &shipment->parcels[i], &at, err);
    char *text = ok ? json_write(header, JSON_COMPACT) : NULL;
    /* Spaces bring the data to a multiple of 8, for readers that map it. */
    uint64_t length = text ? ROUND_UP(strlen(text), 8) : 0;
    char *head = text ? malloc(LENGTH_BYTES + length + 1) : NULL;
    if (head) snprintf(mempcpy(head, &length, LENGTH_BYTES), length + 1, "%-*s", (int)length, text);
    ok = ok && (head || error_no_memory(err)) &&
         file_create(path, head, LENGTH_BYTES + length, shipment->parcels, shipment->count, err);
    free(text);
    free(head);
    json_decref(header);
    return ok;
}
