/* The life of a model file, whatever its format. */
#include "engine/import/format.h"
#include "engine/import/growth.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool open_source(struct model_file *file, const char *path, const struct open_file **out, struct error *err) {
    struct digest key = digest_of_text(path);
    if ((*out = digest_table_find(&file->sources_by_path, key)) && (*out)->descriptor >= 0) return true;
    struct open_file *source = POOL_NEW(&file->pool, struct open_file, 1);
    if (!source) return error_no_memory(err);
    *source = (struct open_file){pool_copy(&file->pool, path, strlen(path) + 1), .descriptor = -1};
    if (!source->path || !POOL_APPEND(&file->pool, file->sources, file->source_count, source) ||
        !digest_table_put(&file->sources_by_path, key, source))
        return error_no_memory(err);

    if (!file_open_regular(source->path, source, err)) return false;
    if (is_lfs_pointer(source))
        return error_set(err, ERR_INVALID, "%s is a Git LFS pointer: fetch the real file with `git lfs pull`", path);
    *out = source;
    return true;
}

bool model_file_source(struct model_file *file, const char *relative, const struct open_file **out, struct error *err) {
    if (path_leaves_folder(relative))
        return error_set(err, ERR_INVALID, "'%s' is outside the model's folder", relative);
    const char *own = file->sources[0]->path, *slash = strrchr(own, '/');
    const char *path = pool_format(&file->pool, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, relative);
    return path ? open_source(file, path, out, err) : error_no_memory(err);
}

void model_file_close_source(struct model_file *file, const struct open_file *source) {
    struct open_file *own = digest_table_find(&file->sources_by_path, digest_of_text(source->path));
    for (int i = file->tensor_count - 1; i >= 0 && file->tensors[i].descriptor == own->descriptor; i--)
        file->tensors[i].descriptor = -1;
    close(own->descriptor);
    own->descriptor = -1;
}

/* Positions and masks that the exporter worked out. Seen by value, they become views or vanish. */
static bool is_table(const struct stored *stored) {
    return stored->unnamed && shape_elements(&stored->shape) <= LARGEST_TABLE &&
           (stored->dtype == DTYPE_I64 || stored->dtype == DTYPE_I32 || stored->dtype == DTYPE_BOOL);
}

bool model_file_add(struct model_file *file, struct stored stored, struct error *err) {
    enum { MOST_TABLE_BYTES = 64 << 20 }; /* many tensors may name the same external bytes */
    int64_t count = shape_elements(&stored.shape);
    if (!stored.bytes && (count <= SMALL_TENSOR || (is_table(&stored) && file->table_bytes < MOST_TABLE_BYTES))) {
        void *bytes = pool_allocate(&file->pool, (size_t)count, dtype_size(stored.dtype));
        if (!bytes) return error_no_memory(err);
        if (!stored_read(&stored, 0, count, stored.dtype, bytes, err)) return false;
        stored.bytes = bytes;
        file->table_bytes += (size_t)count * dtype_size(stored.dtype);
    }
    return POOL_APPEND(&file->pool, file->tensors, file->tensor_count, stored) || error_no_memory(err);
}

bool model_file_open(const char *path, const struct seeding *seeding, struct model_file **out, struct error *err) {
    struct model_file *file = calloc(1, sizeof *file);
    *out = NULL;
    if (!file) return error_no_memory(err);
    const struct open_file *source;
    if (!open_source(file, path, &source, err) || !format_detect(source, &file->format, err) ||
        !file->format->open(file, seeding, err)) {
        model_file_close(file);
        return false;
    }
    *out = file;
    return true;
}

bool model_file_open_beside(struct model_file *first, const char *relative, const struct seeding *seeding,
                            struct model_file **out, struct error *err) {
    const struct open_file *source;
    *out = NULL;
    return model_file_source(first, relative, &source, err) && model_file_open(source->path, seeding, out, err);
}

void model_file_close(struct model_file *file) {
    if (!file) return;
    model_file_detach(file);
    if (file->format && file->format->close) file->format->close(file);
    digest_table_free(&file->sources_by_path);
    pool_free(&file->pool);
    free(file);
}

const char *model_file_platform(const struct model_file *file) { return file->format->platform; }

struct digest model_file_digest(const struct model_file *file) {
    return file->format->digest(file);
}

const struct stored *model_file_tensors(const struct model_file *file, int *count) {
    *count = file->tensor_count;
    return file->tensors;
}

bool model_file_lineages(const struct model_file *file, struct pool *pool, struct lineage out[]) {
    return !file->format->lineages || file->format->lineages(file, pool, out);
}

struct text_list model_file_jobs(const struct model_file *file) {
    return file->jobs;
}

void model_file_detach(struct model_file *file) {
    /* The system reuses descriptors, so a stale one would read some other file. */
    for (int i = 0; i < file->tensor_count; i++)
        if (file->tensors[i].descriptor >= 0) file->tensors[i].descriptor = -1;
    for (int i = 0; i < file->source_count; i++) {
        if (file->sources[i]->descriptor >= 0) close(file->sources[i]->descriptor);
        file->sources[i]->descriptor = -1;
    }
}

struct node *model_file_variable(const struct model_file *file, const struct stored *const overrides[], int index,
                                 struct graph *graph) {
    const struct stored *stored = overrides && overrides[index] ? overrides[index] : &file->tensors[index];
    enum dtype dtype = dtype_widened(file->tensors[index].dtype);
    int64_t count = shape_elements(&stored->shape), elements[SMALL_TENSOR];
    struct error err;
    if (count > SMALL_TENSOR)
        return graph_variable(graph, index, dtype, &stored->shape,
                              stored == &file->tensors[index] && is_table(stored) ? stored->bytes : NULL);
    if (!stored_read(stored, 0, count, dtype, elements, &err)) return graph_fail(graph, err.code, "%s", err.message);
    return graph_variable(graph, index, dtype, &stored->shape, elements);
}

struct node *order_cut_input(const struct order *order, int index) {
    const char *name = order->cut->inputs.items[index];
    const struct port *port = order->probe->outputs, *last = port + order->probe->output_count - 1;
    while (port < last && strcmp(port->name, name) != 0) port++;
    struct shape shape = port->node->shape;
    /* By name, a size stays the one that the other inputs have, and fusions rely on that. */
    for (int axis = 0; axis < shape.rank; axis++)
        if (!dim_is_number(shape.dim[axis]))
            shape.dim[axis] = dim_symbol(order->graph->dims, dim_text(order->probe->dims, shape.dim[axis]).text);
    return graph_input(order->graph, name, port->node->dtype, &shape);
}

void order_note(const struct order *order, struct port_note note) {
    struct port_notes *notes = order->notes;
    if (!notes) return;
    note.name = pool_format(notes->pool, "%s", note.name);
    if (note.alias) graph_got_memory(order->graph, (note.alias = pool_format(notes->pool, "%s", note.alias)));
    graph_got_memory(order->graph, note.name && POOL_APPEND(notes->pool, notes->items, notes->count, note));
}

bool model_file_build_cut(const struct model_file *file, const struct cut *cut, const struct stored *const overrides[],
                          struct port_notes *notes, struct graph **out, struct error *err) {
    struct graph *probe = NULL;
    *out = NULL;
    if (cut->inputs.count &&
        !model_file_build_cut(file, &(struct cut){cut->job, .outputs = cut->inputs}, overrides, NULL, &probe, err))
        return false;
    if (graph_create(out, err)) file->format->build(&(struct order){file, overrides, cut, probe, notes, *out});
    graph_destroy(probe);
    if (!*out) return false;
    check_growth(file, overrides, *out);
    graph_sweep(*out);
    if (graph_check(*out, err)) return true;
    graph_destroy(*out);
    *out = NULL;
    return false;
}

bool model_file_build(const struct model_file *file, const struct stored *const overrides[], struct graph **out,
                      struct error *err) {
    return model_file_build_cut(file, &(struct cut){0}, overrides, NULL, out, err);
}
