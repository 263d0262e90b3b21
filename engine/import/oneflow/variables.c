/* Finds each variable's file. One that is missing fails only the jobs that read it, since a graph may hold training
 * state. */
#include "engine/import/oneflow/meta.h"
#include "engine/import/oneflow/model.h"
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool check_meta(struct model_file *file, const char *folder, const struct stored *stored, struct error *err) {
    const char *relative = pool_format(&file->pool, "%s/meta", folder);
    const struct open_file *source;
    if (!relative) return error_no_memory(err);
    if (!model_file_source(file, relative, &source, err)) return err->code == ERR_NOT_FOUND;
    char *text;
    struct stored told;
    bool ok = file_read_whole(source, LARGEST_META, &text, err) &&
              (flow_meta_read(text, &told.dtype, &told.shape, err) || error_wrap(err, "%s", source->path));
    free(text);
    model_file_close_source(file, source);
    /* OneFlow writes a scalar as [] or as [1]. */
    bool scalars = ok && shape_elements(&told.shape) == 1 && shape_elements(&stored->shape) == 1;
    return ok &&
           ((told.dtype == stored->dtype && (scalars || shape_equal(&told.shape, &stored->shape))) ||
            error_set(err, ERR_INVALID, "%s says %s %s, but the graph has %s %s", source->path, dtype_name(told.dtype),
                      shape_text(&told.shape).text, dtype_name(stored->dtype), shape_text(&stored->shape).text));
}

static bool add_file(struct model_file *file, const char *relative, struct stored stored, struct error *err) {
    const struct open_file *source;
    if (!relative) return error_no_memory(err);
    if (!model_file_source(file, relative, &source, err)) return false;
    uint64_t bytes = (uint64_t)shape_elements(&stored.shape) * dtype_size(stored.dtype);
    if (source->bytes != bytes)
        return error_set(err, ERR_INVALID, "%s has %" PRIu64 " bytes, but %s %s takes %" PRIu64, source->path,
                         source->bytes, dtype_name(stored.dtype), shape_text(&stored.shape).text, bytes);
    stored.descriptor = source->descriptor;
    stored.path = source->path;
    bool ok = model_file_add(file, stored, err);
    model_file_close_source(file, source);
    return ok;
}

static bool may_initialize(const struct seeding *seeding, const char *name) {
    for (int i = 0; seeding && i < seeding->variables.count; i++)
        if (fnmatch(seeding->variables.items[i], name, 0) == 0) return true;
    return false;
}

static bool add_initialized(struct model_file *file, const struct flow_op *op, int64_t seed, struct stored stored,
                            struct error *err) {
    const json_t *snapshot = field(op->attributes, "initialize_with_snapshot");
    if (!snapshot)
        return flow_initialize(op->attributes, seed, &file->pool, &stored, err) && model_file_add(file, stored, err);
    const char *path = text_field(snapshot, "path", "."), *key = text_field(snapshot, "key", NULL);
    return add_file(file,
                    key ? pool_format(&file->pool, "%s/%s", path, key)
                        : pool_format(&file->pool, "%s/%s/%s", path, op->name, text_field(op->outputs, "out", "out")),
                    stored, err);
}

static bool add_variable(struct model_file *file, const struct flow_model *model, struct flow_op *op,
                         const struct seeding *seeding, struct error *err) {
    const char *root = text_field(model->tree, "checkpoint_dir", "variables");
    const char *folder = pool_format(&file->pool, "%s%s%s", root, *root ? "/" : "", op->name);
    struct stored stored = {op->name, .descriptor = -1};
    if (!folder) return error_no_memory(err);
    if (!flow_tensor_type(op->attributes, &stored.dtype, &stored.shape, err) || !check_meta(file, folder, &stored, err))
        return false;
    op->stored = file->tensor_count;
    if (add_file(file, pool_format(&file->pool, "%s/%s", folder, text_field(op->outputs, "out", "out")), stored, err))
        return true;
    if (err->code != ERR_NOT_FOUND) return false;
    if (may_initialize(seeding, op->name)) {
        /* Later releases give the numbers of initializers other meanings, and save none. */
        if (!model->is_lazy)
            return error_set(err, ERR_INVALID, "its file is missing, and only a SavedModel has initializers");
        return add_initialized(file, op, seeding->seed, stored, err);
    }
    op->stored = -1;
    return (op->absence = pool_format(&file->pool, "%s", err->message)) || error_no_memory(err);
}

static bool share_variable(const struct flow_op *first, struct flow_op *op, struct error *err) {
    struct stored theirs, ours;
    if (!flow_tensor_type(first->attributes, &theirs.dtype, &theirs.shape, err) ||
        !flow_tensor_type(op->attributes, &ours.dtype, &ours.shape, err))
        return false;
    op->stored = first->stored;
    op->absence = first->absence;
    return (theirs.dtype == ours.dtype && shape_equal(&theirs.shape, &ours.shape)) ||
           error_set(err, ERR_INVALID, "it is %s %s in one graph and %s %s in another", dtype_name(theirs.dtype),
                     shape_text(&theirs.shape).text, dtype_name(ours.dtype), shape_text(&ours.shape).text);
}

bool flow_list_variables(struct model_file *file, struct flow_model *model, const struct seeding *seeding,
                         struct error *err) {
    struct digest_table by_name = {0};
    bool ok = true;
    for (struct flow_graph *graph = model->graphs; graph < model->graphs + model->graph_count; graph++)
        for (struct flow_op *op = graph->ops; ok && op < graph->ops + graph->op_count; op++) {
            if (op->is_user || strcmp(op->type, "variable_conf") != 0) continue;
            struct digest key = digest_of_text(op->name);
            const struct flow_op *first = digest_table_find(&by_name, key);
            ok = first ? share_variable(first, op, err)
                       : add_variable(file, model, op, seeding, err) &&
                             (digest_table_put(&by_name, key, op) || error_no_memory(err));
            if (!ok) error_wrap(err, "variable '%s'", op->name);
        }
    digest_table_free(&by_name);
    return ok;
}
