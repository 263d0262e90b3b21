#include "engine/stash/schema.h"
#include "engine/stash/lesson.h"
#include <stdlib.h>
#include <string.h>

struct digest name_key(const char *name) {
    return digest_of(name, strlen(name));
}

int origin_find(const struct origin *origin, const char *name) {
    const char **found = digest_table_find(&origin->by_name, name_key(name));
    return found ? (int)(found - origin->names) : -1;
}

static void origin_release(struct origin *origin) {
    if (!origin || --origin->references > 0) return;
    lesson_free(origin->lesson);
    model_file_release(origin->file);
    digest_table_free(&origin->by_name);
    pool_free(&origin->pool);
    free(origin);
}

static bool origin_open(struct origin *origin, const char *path, struct error *err) {
    if (!model_file_open(path, NULL, &origin->file, err)) return false;
    origin->tensors = model_file_tensors(origin->file, &origin->tensor_count);
    origin->names = POOL_NEW(&origin->pool, const char *, origin->tensor_count + 1);
    origin->contents = POOL_NEW(&origin->pool, struct content, origin->tensor_count + 1);
    if (!origin->names || !origin->contents) return error_no_memory(err);
    for (int i = 0; i < origin->tensor_count; i++) {
        const char *name = origin->tensors[i].name ? origin->tensors[i].name : "";
        while (name && (!*name || origin_find(origin, name) >= 0)) name = pool_format(&origin->pool, "%s#%d", name, i);
        origin->names[i] = name;
        if (!name || !digest_table_put(&origin->by_name, name_key(name), &origin->names[i]))
            return error_no_memory(err);
    }
    return true;
}

struct schema *schema_retain(struct schema *schema) {
    schema->references++;
    return schema;
}

void schema_release(struct schema *schema) {
    if (!schema || --schema->references > 0) return;
    job_release(schema->job);
    origin_release(schema->origin);
    pool_free(&schema->pool);
    free(schema);
}

/* Besides small tensors, importers follow the exporter's own tables of indices and masks by value. */
static bool may_be_pinned(const struct stored *own, const struct shape *shape) {
    return shape_elements(shape) <= SMALL_TENSOR ||
           (own->unnamed && own->bytes && !dtype_is_real(own->dtype) && shape_equal(&own->shape, shape));
}

/* Keeps the value of a tensor that may turn out to be pinned. */
static bool fill_entry(struct schema *schema, int tensor, const struct source *source, struct error *err) {
    struct entry *entry = &schema->entries[tensor];
    entry->stored = schema->origin->tensors[tensor];
    entry->stored.dtype = source->dtype;
    entry->stored.shape = source->shape;
    entry->stored.bytes = NULL;
    if (!may_be_pinned(&schema->origin->tensors[tensor], &source->shape)) return true;
    void *elements = pool_allocate(&schema->pool, 1, source_bytes(source) + 1);
    if (!elements) return error_no_memory(err);
    if (!source_read(source, elements, &entry->content, err)) return false;
    entry->stored.bytes = elements;
    return true;
}

static bool describe_job(struct schema *schema, const struct binding *binding, struct error *err) {
    const struct node *const *nodes = job_variables(schema->job, &schema->variable_count);
    schema->weights = job_weights(schema->job, &schema->weight_count);
    schema->tensors = POOL_NEW(&schema->pool, int, schema->variable_count + 1);
    schema->ports = POOL_NEW(&schema->pool, struct port_info, schema->variable_count + 1);
    schema->places = POOL_NEW(&schema->pool, struct place, schema->variable_count + 1);
    schema->makings = POOL_NEW(&schema->pool, enum making, schema->weight_count + 1);
    if (!schema->tensors || !schema->ports || !schema->places || !schema->makings) return error_no_memory(err);
    for (int i = 0; i < binding->pinned_count; i++) {
        struct entry *entry = &schema->entries[binding->pinned[i]];
        if (!entry->stored.bytes)
            return error_set(err, ERR_INTERNAL, "tensor '%s' is pinned, but its value was not kept",
                             schema->origin->names[binding->pinned[i]]);
        entry->role = ROLE_PINNED;
        entry->pinned = true;
    }
    for (int i = 0; i < schema->variable_count; i++) {
        int tensor = schema->tensors[i] = binding->stored[i];
        struct entry *entry = &schema->entries[tensor];
        const char *name = schema->origin->names[tensor];
        if (entry->stored.dtype != nodes[i]->dtype || !shape_equal(&entry->stored.shape, &nodes[i]->shape))
            return error_set(err, ERR_INTERNAL, "tensor '%s' differs from its variable in the job", name);
        entry->role = ROLE_VARIABLE;
        entry->position = i;
        schema->ports[i] = (struct port_info){name, nodes[i]->dtype, nodes[i]->shape};
    }
    job_places(schema->job, schema->makings, schema->places);
    return true;
}

/* `sources` is NULL for the model file's own values. */
static bool compile(struct schema *schema, const struct source sources[], struct device *device, struct error *err) {
    const struct origin *origin = schema->origin;
    const struct stored **overrides = POOL_NEW(&schema->pool, const struct stored *, origin->tensor_count + 1);
    schema->entries = POOL_NEW(&schema->pool, struct entry, origin->tensor_count + 1);
    if (!overrides || !schema->entries) return error_no_memory(err);
    for (int i = 0; i < origin->tensor_count; i++) {
        struct source own = source_of(&origin->tensors[i]);
        const struct entry *entry = &schema->entries[i];
        if (!fill_entry(schema, i, sources ? &sources[i] : &own, err)) return false;
        if (sources && (!shape_equal(&entry->stored.shape, &own.shape) ||
                        (entry->stored.bytes && !digest_equal(entry->content.digest, origin->contents[i].digest))))
            overrides[i] = &entry->stored;
        if (overrides[i] && entry->stored.bytes && !entry->content.finite && origin->contents[i].finite)
            return error_set(err, ERR_INVALID, "'%s' holds NaN or infinite values", origin->names[i]);
    }
    struct graph *graph;
    struct binding binding;
    if (!model_file_build(origin->file, sources ? overrides : NULL, &graph, err)) return false;
    /* A placement finds variables by name. */
    for (int i = 0; i < graph->stored_count; i++) {
        graph_set_scope(graph, origin->names[graph->stored[i]->as.leaf.stored]);
        graph->stored[i]->name = graph->scope;
    }
    if (!job_compile(graph, device, schema->precision, &schema->job, &binding, err)) return false;
    bool ok = describe_job(schema, &binding, err);
    binding_free(&binding);
    return ok;
}

/* Takes a reference to `origin`, even on failure. */
static struct schema *schema_create(struct origin *origin, enum precision precision) {
    struct schema *schema = origin ? malloc(sizeof *schema) : NULL;
    if (origin) origin->references++;
    if (schema)
        *schema = (struct schema){.references = 1, .origin = origin, .precision = precision};
    else
        origin_release(origin);
    return schema;
}

static bool hand_over(bool ok, struct schema *schema, struct schema **out) {
    if (!ok) schema_release(schema);
    *out = ok ? schema : NULL;
    return ok;
}

bool schema_open(const char *path, struct device *device, enum precision precision, struct schema **out,
                 struct error *err) {
    struct schema *schema = schema_create(calloc(1, sizeof(struct origin)), precision);
    bool ok = (schema || error_no_memory(err)) && origin_open(schema->origin, path, err) &&
              compile(schema, NULL, device, err);
    return hand_over(ok, schema, out);
}

static bool check_ports(const char *kind, const struct port_info old[], int old_count, const struct port_info new[],
                        int new_count, struct error *err) {
    if (old_count != new_count)
        return error_set(err, ERR_INVALID, "the number of %ss would change from %d to %d", kind, old_count, new_count);
    for (int i = 0; i < old_count; i++) {
        if (strcmp(old[i].name, new[i].name) != 0)
            return error_set(err, ERR_INVALID, "%s %d would change from '%s' to '%s'", kind, i, old[i].name,
                             new[i].name);
        if (old[i].dtype != new[i].dtype || !shape_equal(&old[i].shape, &new[i].shape))
            return error_set(err, ERR_INVALID, "%s '%s' would change from %s %s to %s %s", kind, old[i].name,
                             dtype_name(old[i].dtype), shape_text(&old[i].shape).text, dtype_name(new[i].dtype),
                             shape_text(&new[i].shape).text);
    }
    return true;
}

bool signature_check(const struct job *old, const struct job *new, bool may_change_outputs, struct error *err) {
    const struct signature *a = job_signature(old), *b = job_signature(new);
    return check_ports("input", a->inputs, a->input_count, b->inputs, b->input_count, err) &&
           (may_change_outputs || check_ports("output", a->outputs, a->output_count, b->outputs, b->output_count, err));
}

/* The first tensor that the schema's job cannot take as it is, or -1. */
static bool find_misfit(const struct schema *schema, const struct source sources[], int *misfit, struct error *err) {
    *misfit = -1;
    for (int i = 0; i < schema->origin->tensor_count && *misfit < 0; i++)
        if (!shape_equal(&sources[i].shape, &schema->entries[i].stored.shape)) *misfit = i;
    for (int i = 0; i < schema->origin->tensor_count && *misfit < 0; i++) {
        const struct entry *entry = &schema->entries[i];
        struct content content;
        if (!entry->pinned || sources[i].stored == &entry->stored) continue;
        if (!source_content(&sources[i], &content, err)) return false;
        if (!digest_equal(content.digest, entry->content.digest)) *misfit = i;
    }
    return true;
}

static bool check_available(const struct schema *from, const struct schema *schema, struct error *err) {
    for (int i = 0; i < schema->origin->tensor_count; i++)
        if (schema->entries[i].role == ROLE_VARIABLE && from->entries[i].role == ROLE_UNUSED &&
            !from->entries[i].stored.bytes)
            return error_set(err, ERR_UNSUPPORTED, "the model would need '%s', which it did not before; send it whole",
                             schema->origin->names[i]);
    return true;
}

bool schema_fit(struct schema *from, const struct source sources[], bool may_change_outputs, struct schema **out,
                struct error *err) {
    int misfit;
    *out = NULL;
    if (!find_misfit(from, sources, &misfit, err)) return false;
    if (misfit < 0) return hand_over(true, schema_retain(from), out);
    struct schema *schema = schema_create(from->origin, from->precision);
    if (!schema) return error_no_memory(err);
    bool ok = compile(schema, sources, job_device(from->job), err) && check_available(from, schema, err) &&
              signature_check(from->job, schema->job, may_change_outputs, err);
    if (hand_over(ok, schema, out)) return true;
    const char *name = from->origin->names[misfit];
    const struct shape *old = &from->entries[misfit].stored.shape, *new = &sources[misfit].shape;
    if (shape_equal(old, new)) return error_wrap(err, "variable '%s' has a value that does not fit", name);
    return error_wrap(err, "variable '%s' has shape %s, which does not fit where the model has %s", name,
                      shape_text(new).text, shape_text(old).text);
}
