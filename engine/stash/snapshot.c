#include "engine/base/pace.h"
#include "engine/stash/lesson.h"
#include "engine/stash/mapping.h"
#include "engine/stash/spare.h"
#include <stdlib.h>
#include <string.h>

struct snapshot *snapshot_retain(struct snapshot *snapshot) {
    snapshot->references++;
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot) {
    if (!snapshot || --snapshot->references > 0) return;
    for (int i = 0; snapshot->holdings && i < snapshot->schema->origin->job_count; i++)
        if (snapshot->holdings[i].weights.data) weights_retire(&snapshot->holdings[i].weights);
    for (int i = 0; snapshot->buffers && i < snapshot->buffer_count; i++) {
        buffer_release(snapshot->buffers[i]);
        pace();
    }
    schema_release(snapshot->schema);
    pool_free(&snapshot->pool);
    free(snapshot);
}

const struct job_info *snapshot_jobs(const struct snapshot *snapshot, int *count) {
    *count = snapshot->schema->origin->job_count;
    return snapshot->schema->jobs;
}

bool snapshot_find_job(const struct snapshot *snapshot, const char *name, int *out, struct error *err) {
    int count;
    const struct job_info *jobs = snapshot_jobs(snapshot, &count);
    for (*out = 0; *out < count; ++*out)
        if (!name || !strcmp(name, DEFAULT_JOB) || !strcmp(name, jobs[*out].name))
            return jobs[*out].job ||
                   error_set(err, ERR_UNSUPPORTED, "job '%s' is not served: %s", name, jobs[*out].problem);
    struct phrase names = {""};
    for (int i = 0; i < count; i++) phrase_append(&names, "%s'%s'", i ? ", " : "", jobs[i].name);
    return error_set(err, ERR_NOT_FOUND, "there is no job '%.200s', only %s", name, names.text);
}

struct weights *snapshot_job_weights(struct snapshot *snapshot, int job) {
    return &snapshot->holdings[job].weights;
}
const struct job *snapshot_job(const struct snapshot *snapshot) { return snapshot->schema->jobs->job; }
struct weights *snapshot_weights(struct snapshot *snapshot) {
    return snapshot_job_weights(snapshot, 0);
}
struct digest snapshot_digest(const struct snapshot *snapshot) {
    return snapshot->digest;
}

const char *snapshot_platform(const struct snapshot *snapshot) {
    return model_file_platform(snapshot->schema->origin->files->file);
}

bool snapshot_same_model(const struct snapshot *a, const struct snapshot *b) {
    return a->schema->origin == b->schema->origin;
}

static bool same_jobs(const struct schema *a, const struct schema *b) {
    for (int job = 0; job < a->origin->job_count; job++)
        if (job == b->origin->job_count || a->programs[job].job != b->programs[job].job) return false;
    return true;
}

bool snapshot_same_jobs(const struct snapshot *a, const struct snapshot *b) { return same_jobs(a->schema, b->schema); }

const struct port_info *snapshot_variables(const struct snapshot *snapshot, int *count) {
    *count = snapshot->schema->variable_count;
    return snapshot->schema->ports;
}

void snapshot_memory(const struct snapshot *snapshot, struct memory_use *all, struct memory_use *own) {
    buffer_measure(snapshot->buffers, snapshot->buffer_count, all, own);
}

struct source snapshot_source(const struct snapshot *snapshot, int tensor) {
    const struct entry *entry = &snapshot->schema->entries[tensor];
    if (entry->role != ROLE_VARIABLE) return source_of(&entry->stored);
    return (struct source){entry->stored.dtype, entry->stored.shape, .resident = snapshot_variable(snapshot, entry)};
}

struct source *snapshot_sources(const struct snapshot *snapshot) {
    int count = snapshot->schema->origin->tensor_count;
    struct source *sources = calloc((size_t)count + 1, sizeof *sources);
    for (int i = 0; sources && i < count; i++) sources[i] = snapshot_source(snapshot, i);
    return sources;
}

struct digest snapshot_tensor_digest(const struct snapshot *snapshot, int tensor) {
    const struct entry *entry = &snapshot->schema->entries[tensor];
    if (entry->role == ROLE_VARIABLE) return snapshot_variable(snapshot, entry)->content.digest;
    return entry->stored.bytes ? entry->content.digest : snapshot->schema->origin->contents[tensor].digest;
}

static bool make_holdings(struct snapshot *snapshot) {
    const struct program *programs = snapshot->schema->programs;
    int job_count = snapshot->schema->origin->job_count, total = 0;
    for (int i = 0; i < job_count; i++) total += programs[i].weight_count + programs[i].variable_count;
    snapshot->holdings = POOL_NEW(&snapshot->pool, struct holding, job_count);
    snapshot->buffers = POOL_NEW(&snapshot->pool, struct buffer *, total + 1);
    bool ok = snapshot->holdings && snapshot->buffers;
    for (int i = 0; ok && i < job_count; i++) {
        snapshot->holdings[i].buffers = snapshot->buffers + snapshot->buffer_count;
        snapshot->buffer_count += programs[i].weight_count + programs[i].variable_count;
        ok = (snapshot->holdings[i].variables =
                  POOL_NEW(&snapshot->pool, struct variable, programs[i].variable_count + 1));
    }
    return ok;
}

/* Leaves *out for the caller to release, even after a failure. Each variable is read once, for the first job that has
 * it, so all jobs have the same value whatever happens to its file meanwhile. */
static bool create(struct schema *schema, const struct source given[], const struct snapshot *base,
                   struct snapshot **out, struct error *err) {
    struct snapshot *snapshot = *out = malloc(sizeof *snapshot);
    if (!snapshot) return error_no_memory(err);
    *snapshot = (struct snapshot){.references = 1, .schema = schema_retain(schema)};
    struct source *sources = calloc((size_t)schema->origin->tensor_count + 1, sizeof *sources);
    bool ok = (sources && make_holdings(snapshot)) || error_no_memory(err);
    for (int i = 0; sources && i < schema->origin->tensor_count; i++) sources[i] = given[i];
    for (int job = 0; sources && ok && job < schema->origin->job_count; job++) {
        const struct program *program = &schema->programs[job];
        ok = !program->job || snapshot_prepare(snapshot, job, sources, base, err);
        for (int i = 0; ok && i < program->variable_count; i++)
            sources[program->tensors[i]] = snapshot_source(snapshot, program->tensors[i]);
    }
    free(sources);
    return ok;
}

static bool warm_job(struct snapshot *snapshot, int job, struct error *err) {
    const struct program *program = &snapshot->schema->programs[job];
    struct holding *holding = &snapshot->holdings[job];
    void **data = POOL_NEW(&snapshot->pool, void *, program->weight_count + 1);
    if (!data) return error_no_memory(err);
    for (int i = 0; i < program->weight_count; i++) data[i] = holding->buffers[i]->data;
    holding->weights = (struct weights){program->job, data};
    return weights_warm(&holding->weights, err);
}

static struct digest digest_snapshot(const struct snapshot *snapshot) {
    const struct origin *origin = snapshot->schema->origin;
    struct digest whole = model_file_digest(origin->files->file);
    for (int i = 0; i < origin->tensor_count; i++) {
        struct digest digest = snapshot_tensor_digest(snapshot, i);
        digest_add(&whole, &digest, sizeof digest);
    }
    for (int i = 1; i < origin->file_count; i++) {
        struct digest digest = model_file_digest(origin->files[i].file);
        digest_add(&whole, &digest, sizeof digest);
    }
    return whole;
}

static bool warm(struct snapshot *snapshot, struct error *err) {
    snapshot->digest = digest_snapshot(snapshot);
    for (int job = 0; job < snapshot->schema->origin->job_count; job++)
        if (snapshot->schema->programs[job].job && !warm_job(snapshot, job, err)) return false;
    return true;
}

/* Ends every load. What it has left of the spare memory did not suit it, or held a weight that the stash already had.
 */
static bool keep_if(bool ok, struct snapshot **out) {
    if (!ok) {
        snapshot_release(*out);
        *out = NULL;
    }
    spare_release(0);
    return ok;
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
    if (!schema_open(path, options, &schema, err)) return false;
    bool ok = create_original(schema, NULL, out, err) &&
              (!options->checkpoint || lesson_learn(schema, options->checkpoint, &schema->origin->lesson, err));
    origin_detach(schema->origin);
    schema_release(schema);
    return keep_if(ok && warm(*out, err), out);
}

/* Points the sources of `base` at the tensors that stand in the same places of the same jobs in `schema`. A file that
 * reads one tensor in two places has the job of one that has a tensor for each, but cannot stand for it. */
static bool bind_by_position(const struct schema *base, const struct schema *schema, struct source sources[]) {
    if (!same_jobs(base, schema)) return false;
    for (int job = 0; job < base->origin->job_count; job++)
        for (int i = 0; i < base->programs[job].variable_count; i++) {
            struct source *source = &sources[base->programs[job].tensors[i]];
            const struct stored *stored = &schema->origin->tensors[schema->programs[job].tensors[i]];
            if (source->stored && source->stored != stored) return false;
            *source = source_of(stored);
        }
    return true;
}

static bool load_model(struct snapshot *base, const char *path, bool may_change_outputs, struct snapshot **out,
                       struct error *err) {
    struct schema *schema;
    if (!schema_open(path, &base->schema->origin->options, &schema, err)) return false;
    schema->origin->is_guest = true;
    struct source *sources = snapshot_sources(base);
    bool ok = (sources || error_no_memory(err)) &&
              schema_check_successor(base->schema, schema, may_change_outputs, err) &&
              (bind_by_position(base->schema, schema, sources) ? create(base->schema, sources, base, out, err)
                                                               : create_original(schema, base, out, err));
    free(sources);
    origin_detach(schema->origin);
    schema_release(schema);
    return ok && warm(*out, err);
}

/* Of several model files, the first is the one that no job names. One that came alone would meet its neighbours' files.
 */
static bool choose_model(const struct origin *origin, const char *path, const struct archive *archive, const char **out,
                         struct error *err) {
    if (origin->file_count > 1 && !strcmp(path, archive->models.items[0]))
        return error_set(err, ERR_INVALID,
                         "the model's jobs have %d files, and all switch at once: send this one with %s",
                         origin->file_count, origin->files[1].relative);
    *out = NULL;
    for (int i = 0; i < archive->models.count; i++) {
        const char *model = archive->models.items[i];
        int file = 1;
        while (file < origin->file_count && strcmp(file_name(model), origin->files[file].relative) != 0) file++;
        if (file < origin->file_count) continue;
        if (*out)
            return error_set(err, ERR_INVALID, "both %s and %s hold weights, and either could be meant: keep one",
                             file_name(*out), file_name(model));
        *out = model;
    }
    return *out || error_set(err, ERR_INVALID, "all of a model's jobs switch at once: send its main file with %s",
                             file_name(archive->models.items[0]));
}

static bool load_tensors(struct snapshot *base, const char *path, struct archive *archive,
                         const struct load_options *options, struct snapshot **out, struct error *err) {
    struct snapshot *from = options->over ? options->over : base;
    struct mapping mapping = {archive, from, options, snapshot_sources(from)};
    const struct lesson *lesson = from->schema->origin->lesson;
    bool ok = (mapping.sources || error_no_memory(err)) &&
              (!lesson || architecture_check(lesson->architecture, path, err)) && map_archive(&mapping, err) &&
              snapshot_derive(from, mapping.sources, options->may_change_outputs, out, err);
    free(mapping.sources);
    return ok;
}

bool snapshot_load(struct snapshot *base, const char *path, const struct load_options *options, struct snapshot **out,
                   struct error *err) {
    static const struct load_options defaults;
    struct archive archive;
    const char *model = NULL;
    *out = NULL;
    if (!options) options = &defaults;
    bool ok = archive_open(path, &archive, err) &&
              (archive.models.count ? choose_model(base->schema->origin, path, &archive, &model, err) &&
                                          load_model(base, model, options->may_change_outputs, out, err)
                                    : load_tensors(base, path, &archive, options, out, err)) &&
              archive_check_unchanged(&archive, err);
    archive_close(&archive);
    return keep_if(ok, out);
}

struct lender {
    const struct snapshot *snapshot;
    const struct program *program;
    void **elements; /* by position, once asked for */
};

static bool lend(void *context, int position, const void **elements, struct error *err) {
    struct lender *lender = context;
    struct source source = snapshot_source(lender->snapshot, lender->program->tensors[position]);
    void **kept = &lender->elements[position];
    if (!*kept) {
        if (!(*kept = malloc(source_bytes(&source) + 1))) return error_no_memory(err);
        if (!source_read(&source, *kept, NULL, err)) return false;
    }
    *elements = *kept;
    return true;
}

bool snapshot_report(struct snapshot *snapshot, int job, enum report_kind kind, struct lane *lane,
                     const struct tensor inputs[], struct report *out, struct error *err) {
    int count = snapshot->schema->programs[job].variable_count;
    struct lender lender = {snapshot, &snapshot->schema->programs[job], calloc((size_t)count + 1, sizeof(void *))};
    if (!lender.elements) return error_no_memory(err);
    bool ok = report_make(kind, lane, snapshot_job_weights(snapshot, job), inputs, lend, &lender, out, err);
    for (int i = 0; i < count; i++) free(lender.elements[i]);
    free(lender.elements);
    return ok;
}
