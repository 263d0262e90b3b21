/* Chooses how an archive is mapped, and maps one that uses the job's names. */
#include "engine/stash/mapping.h"
#include "engine/stash/lesson.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool dtype_widens(enum dtype from, enum dtype to) {
    return from == to || (dtype_is_half(from) && (to == DTYPE_F32 || to == DTYPE_F64));
}

bool refuse_missing(const char *name, int count, struct error *err) {
    char others[48] = "";
    if (count > 1) snprintf(others, sizeof others, ", with %d more", count - 1);
    return error_set(err, ERR_INVALID,
                     "variable '%s' is missing%s; to take the rest from a snapshot, load with {\"over\": \"base\"}",
                     name, others);
}

/* The tensor whose name is `name` less `suffix`, or -1. */
static int find_stem(const struct origin *origin, const char *name, const char *suffix) {
    size_t length = strlen(name), tail = strlen(suffix);
    if (length < tail || strcmp(name + length - tail, suffix) != 0) return -1;
    const char **found = digest_table_find(&origin->by_name, digest_of(name, length - tail));
    return found ? (int)(found - origin->names) : -1;
}

static bool is_oneflow_job(const struct mapping *mapping) {
    return strstr(snapshot_platform(mapping->from), "oneflow") != NULL;
}

static bool is_optimizer_state(const struct mapping *mapping, const char *name) {
    static const char *const suffixes[] = {"-m",        "-v",           "-beta1_t",      "-beta2_t",
                                           "-momentum", "-mean_square", "-mean_gradient"};
    if (!mapping->archive->from_oneflow && !is_oneflow_job(mapping)) return false;
    for (size_t i = 0; i < COUNT(suffixes); i++)
        if (find_stem(mapping->from->schema->origin, name, suffixes[i]) >= 0) return true;
    return strncmp(name, "System-Train-", strlen("System-Train-")) == 0 || name_ends_in(name, "num_batches_tracked");
}

/* The tensor that an item supplies, in whole or in part, or -1. */
static int target_of(const struct mapping *mapping, const char *name) {
    const struct origin *origin = mapping->from->schema->origin;
    int tensor = origin_find(origin, name);
    if (tensor >= 0 || !mapping->archive->over) return tensor;
    return MAX(find_stem(origin, name, ROWS_SUFFIX), find_stem(origin, name, VALUES_SUFFIX));
}

/* The first item that is no tensor of the model, or NULL. */
static const char *find_stranger(const struct mapping *mapping) {
    for (int i = 0; i < mapping->archive->item_count; i++) {
        const char *name = mapping->archive->items[i].stored.name;
        if (target_of(mapping, name) < 0 && !is_optimizer_state(mapping, name)) return name;
    }
    return NULL;
}

/* How many of the job's named weights the archive lacks. */
static int count_missing(const struct mapping *mapping, const char **first) {
    const struct schema *schema = mapping->from->schema;
    int count = 0;
    for (int i = schema->variable_count - 1; i >= 0; i--) {
        const char *name = schema->ports[i].name;
        if (schema->origin->tensors[schema->tensors[i]].unnamed || archive_find(mapping->archive, name)) continue;
        *first = name;
        count++;
    }
    return count;
}

static bool check_type(const struct stored *stored, const struct source *source, struct error *err) {
    if (!dtype_widens(stored->dtype, source->dtype))
        return error_set(err, ERR_INVALID, "it has type %s, but the model has %s", dtype_name(stored->dtype),
                         dtype_name(source->dtype));
    return stored->shape.rank == source->shape.rank ||
           error_set(err, ERR_INVALID, "it has shape %s, but the model has %s", shape_text(&stored->shape).text,
                     shape_text(&source->shape).text);
}

static bool take_whole(struct item *item, struct source *source, struct error *err) {
    if (item->untyped && (size_t)item->stored.shape.dim[0] != source_bytes(source))
        return error_set(err, ERR_INVALID, "it has %" PRId64 " bytes and no meta, but the model's %s %s takes %zu",
                         item->stored.shape.dim[0], dtype_name(source->dtype), shape_text(&source->shape).text,
                         source_bytes(source));
    if (item->untyped) {
        item->stored.dtype = source->dtype;
        item->stored.shape = source->shape;
    }
    if (!check_type(&item->stored, source, err)) return false;
    *source = (struct source){.dtype = source->dtype, .shape = item->stored.shape, .stored = &item->stored};
    return true;
}

static bool take_rows(struct archive *archive, const char *name, struct source *source, struct error *err) {
    const char *rows_name = pool_format(&archive->pool, "%s" ROWS_SUFFIX, name);
    const char *values_name = pool_format(&archive->pool, "%s" VALUES_SUFFIX, name);
    if (!rows_name || !values_name) return error_no_memory(err);
    const struct item *rows = archive_find(archive, rows_name), *values = archive_find(archive, values_name);
    struct shape expected = source->shape;
    int64_t count = expected.dim[0] = rows ? shape_elements(&rows->stored.shape) : 0;
    if (!rows || !values || !source->resident || rows->stored.dtype != DTYPE_I64 || !source->shape.rank ||
        count > source->shape.dim[0] || !shape_equal(&values->stored.shape, &expected))
        return error_set(err, ERR_INVALID, "its changed rows do not fit it");
    int64_t *list = POOL_NEW(&archive->pool, int64_t, count + 1);
    if (!list) return error_no_memory(err);
    if (!check_type(&values->stored, source, err) || !stored_fetch(&rows->stored, 0, count, DTYPE_I64, list, err))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (list[i] <= (i ? list[i - 1] : -1) || list[i] >= source->shape.dim[0])
            return error_set(err, ERR_INVALID, "its changed row %" PRId64 " is out of order or range", list[i]);
    source->stored = &values->stored;
    source->rows = list;
    return true;
}

static bool check_complete(const struct mapping *mapping, bool trusted, struct error *err) {
    const char *stranger = find_stranger(mapping), *missing = NULL;
    int count = count_missing(mapping, &missing);
    if (stranger && trusted) return error_set(err, ERR_INVALID, "the model has no variable '%s'", stranger);
    if (stranger)
        return error_set(err, ERR_INVALID,
                         "the model has no variable '%s'. Exporters rename and fold weights, so send the ONNX export "
                         "of these weights, or put the checkpoint that the model was exported from beside it as "
                         "model.safetensors",
                         stranger);
    if (mapping->archive->over &&
        (!mapping->options->over || strcmp(mapping->archive->over, digest_text(mapping->from->digest).text) != 0))
        return error_set(err, ERR_CONFLICT, "it holds changes to one snapshot, and loads only over that");
    if (count && !mapping->options->over) return refuse_missing(missing, count, err);
    if (count && !trusted)
        return error_set(err, ERR_INVALID,
                         "variable '%s' is missing, and a partial file may hold weights from before the export folded "
                         "them. If its tensors are the job's own, load it with {\"names\": \"job\"}",
                         missing);
    return true;
}

static bool map_names(const struct mapping *mapping, bool trusted, struct error *err) {
    const struct schema *schema = mapping->from->schema;
    if (!check_complete(mapping, trusted, err)) return false;
    for (int i = 0; i < mapping->archive->item_count; i++) {
        struct item *item = &mapping->archive->items[i];
        int tensor = target_of(mapping, item->stored.name);
        if (tensor < 0 || schema->entries[tensor].role == ROLE_UNUSED) continue;
        const char *name = schema->origin->names[tensor];
        bool ok = strcmp(name, item->stored.name) == 0
                      ? take_whole(item, &mapping->sources[tensor], err)
                      : take_rows(mapping->archive, name, &mapping->sources[tensor], err);
        if (!ok) return error_wrap(err, "variable '%s'", name);
    }
    return true;
}

/* An nn.Graph names variables after the attribute that holds the module, as in "model.fc.weight", and the module's own
 * state_dict has "fc.weight". Only a prefix that every variable has is supplied, so no name could mean two. */
static bool supply_prefix(const struct mapping *mapping, struct error *err) {
    const struct origin *origin = mapping->from->schema->origin;
    struct archive *archive = mapping->archive;
    const char *dot = origin->tensor_count ? strchr(origin->names[0], '.') : NULL;
    size_t length = dot ? (size_t)(dot + 1 - origin->names[0]) : 0;
    for (int i = 0; i < origin->tensor_count; i++)
        if (strncmp(origin->names[i], origin->names[0], length) != 0) return true;
    bool helps = false;
    const char **names = POOL_NEW(&archive->pool, const char *, archive->item_count + 1);
    for (int i = 0; names && i < archive->item_count; i++) {
        if (origin_find(origin, archive->items[i].stored.name) >= 0 || !length) return true;
        if (!(names[i] =
                  pool_format(&archive->pool, "%.*s%s", (int)length, origin->names[0], archive->items[i].stored.name)))
            return error_no_memory(err);
        helps |= origin_find(origin, names[i]) >= 0;
    }
    for (int i = 0; helps && i < archive->item_count; i++) archive->items[i].stored.name = names[i];
    return names || error_no_memory(err);
}

bool map_archive(const struct mapping *mapping, struct error *err) {
    const char *missing, *graph = mapping->archive->graph;
    if (graph && !mapping->options->job_names &&
        strcmp(graph, digest_text(model_file_digest(mapping->from->schema->origin->files->file)).text) != 0)
        return error_set(err, ERR_INVALID,
                         "it was saved from an ONNX snapshot with a graph of its own: load it with {\"over\": NAME} of "
                         "that snapshot");
    if (is_oneflow_job(mapping) && !mapping->archive->from_hearth && !supply_prefix(mapping, err)) return false;
    bool trusted = mapping->archive->from_hearth || mapping->options->job_names || is_oneflow_job(mapping);
    if (trusted || !mapping->from->schema->origin->lesson) return map_names(mapping, trusted, err);
    /* Names that suit both are the checkpoint's: the export may hold other values under them. */
    if (!find_stranger(mapping) && !count_missing(mapping, &missing) && !checkpoint_knows_names(mapping))
        return map_names(mapping, false, err);
    return map_checkpoint(mapping, err);
}
