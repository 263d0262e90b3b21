/* Opens a model's files, and lists their tensors and their jobs. */
#include "engine/stash/lesson.h"
#include <stdlib.h>
#include <string.h>

int origin_find(const struct origin *origin, const char *name) {
    const char **found = digest_table_find(&origin->by_name, digest_of_text(name));
    return found ? (int)(found - origin->names) : -1;
}

void origin_release(struct origin *origin) {
    if (!origin || --origin->references > 0) return;
    lesson_free(origin->lesson);
    for (int i = 0; i < origin->file_count; i++) model_file_close(origin->files[i].file);
    digest_table_free(&origin->by_name);
    pool_free(&origin->pool);
    free(origin);
}

void origin_detach(struct origin *origin) {
    for (int i = 0; i < origin->file_count; i++) model_file_detach(origin->files[i].file);
    /* The system reuses descriptors, so a stale one would read some other file. */
    for (int i = 0; i < origin->tensor_count; i++) origin->tensors[i].descriptor = -1;
}

static bool keep_text(struct pool *pool, const char **text) {
    return !*text || (*text = pool_format(pool, "%s", *text));
}

static bool keep_list(struct pool *pool, struct text_list *list) {
    bool ok = !list->count || (list->items = pool_copy(pool, list->items, (size_t)list->count * sizeof *list->items));
    for (int i = 0; ok && i < list->count; i++) ok = keep_text(pool, &list->items[i]);
    return ok;
}

/* A model file that comes as a snapshot is opened with the same options, long after the caller's have gone. */
static bool keep_options(struct pool *pool, struct model_options *options) {
    struct job_request *jobs = POOL_NEW(pool, struct job_request, options->job_count + 1);
    bool ok = jobs && keep_list(pool, &options->seeding.variables);
    for (int i = 0; ok && i < options->job_count; i++) {
        jobs[i] = options->jobs[i];
        ok = keep_text(pool, &jobs[i].name) && keep_text(pool, &jobs[i].file) && keep_list(pool, &jobs[i].inputs) &&
             keep_list(pool, &jobs[i].outputs);
    }
    options->jobs = jobs;
    options->checkpoint = NULL;
    return ok;
}

/* A further file's tensors are named after the first job that has it. */
static bool find_file(struct origin *origin, const struct job_request *request, int *out, struct error *err) {
    for (*out = request->file != NULL; *out && *out < origin->file_count; ++*out)
        if (!strcmp(origin->files[*out].relative, request->file)) return true;
    if (!request->file) return true;
    struct origin_file *file = &origin->files[origin->file_count];
    *file = (struct origin_file){NULL, request->file, pool_format(&origin->pool, "%s/", request->name)};
    if (!file->scope) return error_no_memory(err);
    if (!model_file_open_beside(origin->files->file, request->file, &origin->options.seeding, &file->file, err))
        return false;
    origin->file_count++;
    return true;
}

static bool add_job(struct origin *origin, const struct job_request *request, struct error *err) {
    struct origin_job job = {request->name, .cut = {0, request->inputs, request->outputs}};
    if (!find_file(origin, request, &job.file, err)) return false;
    if (!strcmp(job.name, DEFAULT_JOB)) return origin->jobs[0] = job, true;
    for (int i = 0; i < origin->job_count; i++)
        if (!strcmp(origin->jobs[i].name, job.name))
            return error_set(err, ERR_INVALID, "the model already has a job of that name");
    origin->jobs[origin->job_count++] = job;
    return true;
}

static bool list_jobs(struct origin *origin, struct error *err) {
    const struct model_options *options = &origin->options;
    struct text_list own = model_file_jobs(origin->files->file);
    if (!(origin->jobs = POOL_NEW(&origin->pool, struct origin_job, own.count + options->job_count)))
        return error_no_memory(err);
    for (int i = 0; i < own.count; i++)
        origin->jobs[origin->job_count++] = (struct origin_job){own.items[i], 0, {i}, .may_be_refused = i > 0};
    for (int i = 0; i < options->job_count; i++)
        if (!add_job(origin, &options->jobs[i], err)) return error_wrap(err, "job '%s'", options->jobs[i].name);
    return true;
}

static bool list_tensors(struct origin *origin, struct error *err) {
    int total = 0, count;
    for (int i = 0; i < origin->file_count; i++, total += count) model_file_tensors(origin->files[i].file, &count);
    origin->tensors = POOL_NEW(&origin->pool, struct stored, total + 1);
    origin->names = POOL_NEW(&origin->pool, const char *, total + 1);
    origin->contents = POOL_NEW(&origin->pool, struct content, total + 1);
    if (!origin->tensors || !origin->names || !origin->contents) return error_no_memory(err);
    for (struct origin_file *file = origin->files; file < origin->files + origin->file_count; file++) {
        const struct stored *tensors = model_file_tensors(file->file, &count);
        file->first_tensor = origin->tensor_count;
        for (int i = 0; i < count; i++) {
            const char *name = pool_format(&origin->pool, "%s%s", file->scope, tensors[i].name ? tensors[i].name : "");
            while (name && (!*name || origin_find(origin, name) >= 0))
                name = pool_format(&origin->pool, "%s#%d", name, i);
            origin->names[origin->tensor_count] = name;
            if (!name ||
                !digest_table_put(&origin->by_name, digest_of_text(name), &origin->names[origin->tensor_count]))
                return error_no_memory(err);
            origin->tensors[origin->tensor_count++] = tensors[i];
        }
    }
    return true;
}

bool origin_open(const char *path, const struct model_options *options, struct origin **out, struct error *err) {
    struct origin *origin = *out = malloc(sizeof *origin);
    if (!origin) return error_no_memory(err);
    *origin = (struct origin){.references = 1, .options = *options};
    origin->files = POOL_NEW(&origin->pool, struct origin_file, options->job_count + 1);
    if (!origin->files || !keep_options(&origin->pool, &origin->options)) return error_no_memory(err);
    origin->files[origin->file_count++].scope = "";
    return model_file_open(path, &options->seeding, &origin->files->file, err) && list_jobs(origin, err) &&
           list_tensors(origin, err);
}
