#include "engine/import/onnx/tensors.h"
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LOCATION_EXTERNAL = 1 };

const char *onnx_domain(const char *domain) { return strcmp(domain, "ai.onnx") ? domain : ""; }

bool onnx_dtype(int64_t code, enum dtype *out, struct error *err) {
    static const struct {
        enum dtype dtype;
        const char *lacking;
    } types[] = {
        [1] = {DTYPE_F32},        [2] = {DTYPE_U8},         [3] = {DTYPE_I8},         [4] = {DTYPE_U16},
        [5] = {DTYPE_I16},        [6] = {DTYPE_I32},        [7] = {DTYPE_I64},        [8] = {.lacking = "string"},
        [9] = {DTYPE_BOOL},       [10] = {DTYPE_F16},       [11] = {DTYPE_F64},       [12] = {DTYPE_U32},
        [13] = {DTYPE_U64},       [14] = {0, "complex"},    [15] = {0, "complex"},    [16] = {DTYPE_BF16},
        [17] = {0, "8-bit real"}, [18] = {0, "8-bit real"}, [19] = {0, "8-bit real"}, [20] = {0, "8-bit real"},
        [21] = {0, "4-bit"},      [22] = {0, "4-bit"},      [23] = {0, "4-bit real"}, [24] = {0, "8-bit real"},
        [25] = {0, "2-bit"},      [26] = {0, "2-bit"},
    };
    if (code < 1 || code >= (int64_t)COUNT(types))
        return error_set(err, ERR_UNSUPPORTED, "element type %" PRId64 " is unknown", code);
    *out = types[code].dtype;
    return !types[code].lacking || error_set(err, ERR_UNSUPPORTED, "%s tensors are not supported", types[code].lacking);
}

static bool describe(const Onnx__Tensor *tensor, struct stored *out, struct error *err) {
    *out = (struct stored){.name = tensor->name, .descriptor = -1};
    if (tensor->n_dims > MAX_RANK) return error_set(err, ERR_UNSUPPORTED, "it has more than %d dimensions", MAX_RANK);
    for (size_t i = 0; i < tensor->n_dims; i++) out->shape.dim[out->shape.rank++] = tensor->dims[i];
    return onnx_dtype(tensor->data_type, &out->dtype, err) && shape_check(&out->shape, err);
}

static uint64_t stored_bytes(const struct stored *stored) {
    return (uint64_t)shape_elements(&stored->shape) * dtype_size(stored->dtype);
}

static bool check_size(const struct stored *stored, uint64_t bytes, struct error *err) {
    return bytes == stored_bytes(stored) ||
           error_set(err, ERR_INVALID, "%s %s needs %" PRIu64 " bytes, but it has %" PRIu64, dtype_name(stored->dtype),
                     shape_text(&stored->shape).text, stored_bytes(stored), bytes);
}

/* Each narrow type shares a field with a wider one, and takes the low bytes of each element. */
static bool take_typed(const void *field, size_t count, size_t width, struct pool *pool, struct stored *out,
                       struct error *err) {
    size_t size = dtype_size(out->dtype);
    if (!check_size(out, count * size, err)) return false;
    char *packed = count && size == width ? (char *)field : pool_allocate(pool, count, size);
    if (!packed) return error_no_memory(err);
    if (size != width)
        for (size_t i = 0; i < count; i++) memcpy(packed + i * size, (const char *)field + i * width, size);
    out->bytes = packed;
    return true;
}

bool onnx_inline_tensor(const Onnx__Tensor *tensor, struct pool *pool, struct stored *out, struct error *err) {
    if (!describe(tensor, out, err)) return false;
    if (tensor->n_cut || tensor->data_location == LOCATION_EXTERNAL)
        return error_set(err, ERR_UNSUPPORTED, "only a small tensor can be an attribute here");
    if (tensor->raw_data.len) {
        out->bytes = tensor->raw_data.data;
        return check_size(out, tensor->raw_data.len, err);
    }
#define TAKE(field) take_typed(tensor->field, tensor->n_##field, sizeof *tensor->field, pool, out, err)
    switch (out->dtype) {
    case DTYPE_F32: return TAKE(float_data);
    case DTYPE_F64: return TAKE(double_data);
    case DTYPE_I64: return TAKE(int64_data);
    case DTYPE_U32:
    case DTYPE_U64: return TAKE(uint64_data);
    default: return TAKE(int32_data);
    }
#undef TAKE
}

static void place(struct stored *stored, const struct open_file *source, uint64_t offset) {
    stored->descriptor = source->descriptor;
    stored->path = source->path;
    stored->offset = offset;
}

static bool find_cut(const struct model_file *file, const Onnx__Tensor *tensor, struct stored *out, struct error *err) {
    const Onnx__Cut *cut = tensor->cut[0];
    if (tensor->n_cut > 1) return error_set(err, ERR_INVALID, "its elements are stored twice, or in pieces");
    if (cut->field != FIELD_RAW_DATA && out->dtype != (cut->field == FIELD_FLOAT_DATA ? DTYPE_F32 : DTYPE_F64))
        return error_set(err, ERR_INVALID, "its elements are not of its type, %s", dtype_name(out->dtype));
    place(out, file->sources[0], cut->offset);
    return check_size(out, cut->bytes, err);
}

static bool parse_count(const Onnx__Entry *entry, uint64_t *out, struct error *err) {
    char *end;
    errno = 0;
    *out = strtoull(entry->value, &end, 10);
    return (isdigit((unsigned char)entry->value[0]) && !*end && !errno) ||
           error_set(err, ERR_INVALID, "its external %s is '%s', not a count of bytes", entry->key, entry->value);
}

static bool find_external(struct model_file *file, const Onnx__Tensor *tensor, struct stored *out, struct error *err) {
    const char *location = "";
    uint64_t offset = 0, length = 0;
    for (size_t i = 0; i < tensor->n_external_data; i++) {
        const Onnx__Entry *entry = tensor->external_data[i];
        if (!strcmp(entry->key, "location")) location = entry->value;
        if (!strcmp(entry->key, "offset") && !parse_count(entry, &offset, err)) return false;
        if (!strcmp(entry->key, "length") && !parse_count(entry, &length, err)) return false;
    }
    if (length && !check_size(out, length, err)) return false;
    if (!location[0]) return error_set(err, ERR_INVALID, "its external data has no location");
    const struct open_file *source;
    if (!model_file_source(file, location, &source, err)) {
        if (err->code != ERR_NOT_FOUND) return error_wrap(err, "its external data");
        return error_set(err, ERR_INVALID, "its external data, '%s', is missing: it belongs beside the model",
                         location);
    }
    length = stored_bytes(out);
    if (offset > source->bytes || length > source->bytes - offset)
        return error_set(err, ERR_INVALID,
                         "its external data is truncated: %s has %" PRIu64 " bytes, but %" PRIu64
                         " are needed from byte %" PRIu64,
                         source->path, source->bytes, length, offset);
    place(out, source, offset);
    return true;
}

static bool find(struct model_file *file, const Onnx__Tensor *tensor, struct stored *out, struct error *err) {
    if (tensor->data_location == LOCATION_EXTERNAL)
        return describe(tensor, out, err) && find_external(file, tensor, out, err);
    if (tensor->n_cut) return describe(tensor, out, err) && find_cut(file, tensor, out, err);
    return onnx_inline_tensor(tensor, &file->pool, out, err);
}

bool name_matches_any(const char *name, const char *const patterns[]) {
    while (*patterns && fnmatch(*patterns, name, 0)) patterns++;
    return *patterns != NULL;
}

/* Whether no checkpoint can be expected to have it. A weight whose name the exporter lost is still a weight. */
static bool is_exporters_own(const struct stored *stored, bool is_node) {
    static const char *const constants[] = {"*Constant*", NULL};
    static const char *const scalars[] = {"val_*",     "scalar_tensor*", "clone*",     "full*", "convert_element_type*",
                                          "*_cast",    "*_cast_[0-9]*",  "const*",     "/*",    "*Constant*",
                                          "_to_copy*", "lift_fresh*",    "ortshared*", NULL};
    static const char *const tables[] = {"val_*",  "arange*", "expand*", "unsqueeze*", "view*",
                                         "slice*", "/*",      "onnx::*", NULL};
    int64_t count = shape_elements(&stored->shape);
    if (is_node) return count <= SMALL_TENSOR || name_matches_any(stored->name, constants);
    if (count > SMALL_TENSOR)
        return count <= LARGEST_TABLE && !strchr(stored->name, '.') &&
               (stored->dtype == DTYPE_BOOL || (stored->dtype == DTYPE_I64 && name_matches_any(stored->name, tables)));
    if (stored->dtype == DTYPE_I64 || stored->dtype == DTYPE_BOOL) return true;
    return count <= 1 && name_matches_any(stored->name, scalars);
}

static bool list_tensor(struct model_file *file, Onnx__Tensor *tensor, const char *name, bool is_node,
                        struct error *err) {
    struct stored stored;
    if (!describe(tensor, &stored, err) && err->code == ERR_UNSUPPORTED) return true;
    if (!find(file, tensor, &stored, err)) return error_wrap(err, "%s: tensor '%s'", file->sources[0]->path, name);
    stored.name = name;
    stored.unnamed = is_exporters_own(&stored, is_node);
    tensor->has_stored = true;
    tensor->stored = file->tensor_count;
    return model_file_add(file, stored, err);
}

static bool list_graph(struct model_file *file, Onnx__Graph *graph, struct error *err);

static bool list_nodes(struct model_file *file, Onnx__Node *const nodes[], size_t count, struct error *err) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__Node *node = nodes[i];
        bool constant = !strcmp(node->op_type, "Constant") && node->n_output;
        for (size_t j = 0; j < node->n_attribute; j++) {
            Onnx__Attribute *attribute = node->attribute[j];
            if (attribute->g && !list_graph(file, attribute->g, err)) return false;
            if (attribute->t && constant && !list_tensor(file, attribute->t, node->output[0], true, err)) return false;
        }
    }
    return true;
}

static bool list_graph(struct model_file *file, Onnx__Graph *graph, struct error *err) {
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!list_tensor(file, graph->initializer[i], graph->initializer[i]->name, false, err)) return false;
    return list_nodes(file, graph->node, graph->n_node, err);
}

bool onnx_list_tensors(struct model_file *file, Onnx__Model *model, struct error *err) {
    bool ok = list_graph(file, model->graph, err);
    for (size_t i = 0; ok && i < model->n_functions; i++)
        ok = list_nodes(file, model->functions[i]->node, model->functions[i]->n_node, err);
    return ok;
}
