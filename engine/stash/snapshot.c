#include "engine/base/pace.h"
#include "engine/stash/lesson.h"
#include "engine/stash/mapping.h"
#include <stdlib.h>

struct snapshot *snapshot_retain(struct snapshot *snapshot) {
    snapshot->references++;
    return snapshot;
}

static int buffer_count(const struct snapshot *snapshot) {
    return snapshot->schema->weight_count + snapshot->schema->variable_count;
}

void snapshot_release(struct snapshot *snapshot) {
    if (!snapshot || --snapshot->references > 0) return;
    if (snapshot->weights.data) weights_retire(&snapshot->weights);
    for (int i = 0; snapshot->buffers && i < buffer_count(snapshot); i++) {
        buffer_release(snapshot->buffers[i]);
        pace();
    }
    schema_release(snapshot->schema);
    pool_free(&snapshot->pool);
    free(snapshot);
}

const struct job *snapshot_job(const struct snapshot *snapshot) { return snapshot->schema->job; }
struct weights *snapshot_weights(struct snapshot *snapshot) {
    return &snapshot->weights;
}
struct digest snapshot_digest(const struct snapshot *snapshot) {
    return snapshot->digest;
}

const char *snapshot_platform(const struct snapshot *snapshot) {
    return model_file_platform(snapshot->schema->origin->file);
}

bool snapshot_same_model(const struct snapshot *a, const struct snapshot *b) {
    return a->schema->origin == b->schema->origin;
}

const struct port_info *snapshot_variables(const struct snapshot *snapshot, int *count) {
    *count = snapshot->schema->variable_count;
    return snapshot->schema->ports;
}

void snapshot_memory(const struct snapshot *snapshot, struct memory_use *all, struct memory_use *own) {
    buffer_measure(snapshot->buffers, buffer_count(snapshot), all, own);
}

struct source snapshot_source(const struct snapshot *snapshot, int tensor) {
    const struct entry *entry = &snapshot->schema->entries[tensor];
    if (entry->role != ROLE_VARIABLE) return source_of(&entry->stored);
    return (struct source){entry->stored.dtype, entry->stored.shape, .resident = &snapshot->variables[entry->position]};
}

struct source *snapshot_sources(const struct snapshot *snapshot) {
    int count = snapshot->schema->origin->tensor_count;
    struct source *sources = calloc((size_t)count + 1, sizeof *sources);
    for (int i = 0; sources && i < count; i++) sources[i] = snapshot_source(snapshot, i);
    return sources;
}

struct digest snapshot_tensor_digest(const struct snapshot *snapshot, int tensor) {
    const struct entry *entry = &snapshot->schema->entries[tensor];
    if (entry->role == ROLE_VARIABLE) return snapshot->variables[entry->position].content.digest;
    return entry->stored.bytes ? entry->content.digest : snapshot->schema->origin->contents[tensor].digest;
}

/* Leaves *out for the caller to release, even after a failure. */
static bool create(struct schema *schema, const struct source sources[], const struct snapshot *base,
                   struct snapshot **out, struct error *err) {
    struct snapshot *snapshot = *out = malloc(sizeof *snapshot);
    if (!snapshot) return error_no_memory(err);
    *snapshot = (struct snapshot){.references = 1, .schema = schema_retain(schema)};
    snapshot->variables = POOL_NEW(&snapshot->pool, struct variable, schema->variable_count + 1);
    snapshot->buffers = POOL_NEW(&snapshot->pool, struct buffer *, buffer_count(snapshot) + 1);
    if (!snapshot->variables || !snapshot->buffers) return error_no_memory(err);
    return snapshot_prepare(snapshot, sources, base, err);
}

static bool warm(struct snapshot *snapshot, struct error *err) {
    const struct schema *schema = snapshot->schema;
    void **data = POOL_NEW(&snapshot->pool, void *, schema->weight_count + 1);
    if (!data) return error_no_memory(err);
    for (int i = 0; i < schema->weight_count; i++) data[i] = snapshot->buffers[i]->data;
    snapshot->digest = model_file_digest(schema->origin->file);
    for (int i = 0; i < schema->origin->tensor_count; i++) {
        struct digest digest = snapshot_tensor_digest(snapshot, i);
        digest_add(&snapshot->digest, &digest, sizeof digest);
    }
    snapshot->weights = (struct weights){schema->job, data};
    return weights_warm(&snapshot->weights, err);
}

static bool keep_if(bool ok, struct snapshot **out) {
    if (ok) return true;
    snapshot_release(*out);
    *out = NULL;
    return false;
}

bool snapshot_derive(struct snapshot *from, const struct source sources[], bool may_change_outputs,
                     struct snapshot **out, struct error *err) {
    struct schema *schema;
    *out = NULL;
    bool ok = schema_fit(from->schema, sources, may_change_outputs, &schema, err) &&
              create(schema, sources, from, out, err) && warm(*out, err);
    schema_release(schema);
    return keep_if(ok, out);
}

/* Reads the weights that came with a schema's model file. */
static bool create_original(struct schema *schema, const struct snapshot *base, struct snapshot **out,
                            struct error *err) {
    struct origin *origin = schema->origin;
    struct source *sources = calloc((size_t)origin->tensor_count + 1, sizeof *sources);
    if (!sources) return error_no_memory(err);
    for (int i = 0; i < origin->tensor_count; i++) sources[i] = source_of(&origin->tensors[i]);
    bool ok = create(schema, sources, base, out, err);
    for (int i = 0; ok && i < origin->tensor_count; i++) {
        if (schema->entries[i].role == ROLE_VARIABLE) sources[i] = snapshot_source(*out, i);
        ok = source_content(&sources[i], &origin->contents[i], err);
    }
    free(sources);
    return ok;
}

bool snapshot_open(const char *path, const struct model_options *options, struct snapshot **out, struct error *err) {
    struct schema *schema;
    *out = NULL;
    if (!schema_open(path, options->device, options->precision, &schema, err)) return false;
    bool ok = create_original(schema, NULL, out, err) &&
              (!options->checkpoint || lesson_learn(schema, options->checkpoint, &schema->origin->lesson, err));
    model_file_detach(schema->origin->file);
    schema_release(schema);
    return keep_if(ok && warm(*out, err), out);
}

/* A file that reads one tensor in two places has the job of one that has a tensor for each, but cannot stand for it. */
static bool binds_by_position(const struct schema *base, const struct schema *schema) {
    bool binds = schema->job == base->job;
    for (int i = 0; binds && i < base->variable_count; i++)
        binds = schema->tensors[base->entries[base->tensors[i]].position] == schema->tensors[i];
    return binds;
}

/* The same job takes the file's variables by position, under the names that `base` has for them. */
static bool load_by_position(struct snapshot *base, const struct schema *schema, struct snapshot **out,
                             struct error *err) {
    struct source *sources = snapshot_sources(base);
    if (!sources) return error_no_memory(err);
    for (int i = 0; i < schema->variable_count; i++)
        sources[base->schema->tensors[i]] = source_of(&schema->origin->tensors[schema->tensors[i]]);
    bool ok = create(base->schema, sources, base, out, err);
    free(sources);
    return ok;
}

static bool load_model(struct snapshot *base, const char *path, bool may_change_outputs, struct snapshot **out,
                       struct error *err) {
    struct job *job = base->schema->job;
    struct schema *schema;
    if (!schema_open(path, job_device(job), base->schema->precision, &schema, err)) return false;
    bool ok = signature_check(job, schema->job, may_change_outputs, err) &&
              (binds_by_position(base->schema, schema) ? load_by_position(base, schema, out, err)
                                                       : create_original(schema, base, out, err));
    model_file_detach(schema->origin->file);
    schema_release(schema);
    return ok && warm(*out, err);
}

static bool load_tensors(struct snapshot *base, struct archive *archive, const struct load_options *options,
                         struct snapshot **out, struct error *err) {
    struct snapshot *from = options->over ? options->over : base;
    struct mapping mapping = {archive, from, options, snapshot_sources(from)};
    bool ok = (mapping.sources || error_no_memory(err)) && map_archive(&mapping, err) &&
              snapshot_derive(from, mapping.sources, options->may_change_outputs, out, err);
    free(mapping.sources);
    return ok;
}

bool snapshot_load(struct snapshot *base, const char *path, const struct load_options *options, struct snapshot **out,
                   struct error *err) {
    static const struct load_options defaults;
    struct archive archive;
    *out = NULL;
    if (!options) options = &defaults;
    bool ok = archive_open(path, &archive, err) &&
              (archive.model ? load_model(base, archive.model, options->may_change_outputs, out, err)
                             : load_tensors(base, &archive, options, out, err)) &&
              archive_check_unchanged(&archive, err);
    archive_close(&archive);
    return keep_if(ok, out);
}

struct lender {
    const struct snapshot *snapshot;
    void **elements; /* by position, once asked for */
};

static bool lend(void *context, int position, const void **elements, struct error *err) {
    struct lender *lender = context;
    struct source source = snapshot_source(lender->snapshot, lender->snapshot->schema->tensors[position]);
    void **kept = &lender->elements[position];
    if (!*kept) {
        if (!(*kept = malloc(source_bytes(&source) + 1))) return error_no_memory(err);
        if (!source_read(&source, *kept, NULL, err)) return false;
    }
    *elements = *kept;
    return true;
}

bool snapshot_report(struct snapshot *snapshot, enum report_kind kind, struct lane *lane, const struct tensor inputs[],
                     struct report *out, struct error *err) {
    int count = snapshot->schema->variable_count;
    struct lender lender = {snapshot, calloc((size_t)count + 1, sizeof(void *))};
    if (!lender.elements) return error_no_memory(err);
    bool ok = report_make(kind, lane, &snapshot->weights, inputs, lend, &lender, out, err);
    for (int i = 0; i < count; i++) free(lender.elements[i]);
    free(lender.elements);
    return ok;
}
