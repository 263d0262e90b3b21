/* The table of models: finding one, and keeping the table in step with the folders. */
#include "server/repository/discovery.h"
#include "server/repository/records.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OBJECTIONS = 100000 };

/* The position of the first model whose name is not below `name`. */
static int position_of(const struct repository *repository, const char *name) {
    int low = 0, high = repository->model_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (strcmp(repository->models[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct model *catalog_find(const struct repository *repository, const char *name) {
    int at = position_of(repository, name);
    return at < repository->model_count && !strcmp(repository->models[at]->name, name) ? repository->models[at] : NULL;
}

bool model_is_listed(const struct model *model) { return model && (model->home || model->version_count > 0); }

bool version_explain(const struct version *version, struct error *err) {
    const char *name = version->model->name;
    if (version->retired || version->loading || !version->problem.code)
        return error_set(err, ERR_UNAVAILABLE, "model '%s' version %" PRId64 " %s", name, version->number,
                         version->retired ? "has been unloaded" : "is loading");
    return error_set(err, ERR_UNAVAILABLE, "model '%s' version %" PRId64 " is unavailable: %s", name, version->number,
                     version->problem.message);
}

static struct version *find_number(const struct model *model, int64_t number) {
    for (int i = 0; i < model->version_count; i++)
        if (model->versions[i]->number == number) return model->versions[i];
    return NULL;
}

bool catalog_find_version(const struct repository *repository, const char *name, int64_t number, struct version **out,
                          struct error *err) {
    const struct model *model = catalog_find(repository, name);
    *out = NULL;
    if (!model_is_listed(model)) return error_set(err, ERR_NOT_FOUND, "there is no model '%.200s'", name);
    *out = number == VERSION_DEFAULT ? model->default_version : find_number(model, number);
    if (*out) return true;
    if (number != VERSION_DEFAULT && model->version_count > 0)
        return error_set(err, ERR_NOT_FOUND, "model '%s' has no version %" PRId64, name, number);
    if (model->problem.code)
        return error_set(err, ERR_UNAVAILABLE, "model '%s' is unavailable: %s", name, model->problem.message);
    return error_set(err, ERR_UNAVAILABLE, "model '%s' %s", name, model->wanted ? "is loading" : "is not loaded");
}

/* What does not serve never displaces what does. But a version that waits for a load keeps its place: an older one
 * answering for it would be other weights served in silence. */
void model_choose_default(struct model *model) {
    struct version *current = model->default_version, *best = find_number(model, model->pinned);
    bool serving = version_serves(current);
    if (model->pinned == VERSION_DEFAULT) {
        for (int i = model->version_count - 1; !best && i >= 0; i--) {
            struct version *version = model->versions[i];
            if (version_serves(version) || (version->lineup && !serving)) best = version;
        }
        if (!best && model->version_count) best = model->versions[model->version_count - 1];
    }
    if (version_serves(best) || !serving) model->default_version = best;
}

static struct model *insert(struct repository *repository, const char *name) {
    int at = position_of(repository, name), count = repository->model_count;
    struct model **models = reallocarray(repository->models, (size_t)count + 1, sizeof(struct model *));
    if (!models) return NULL;
    repository->models = models;
    struct model *model = malloc(sizeof *model);
    if (!model) return NULL;
    enum control_mode mode = repository->options.control;
    *model = (struct model){.repository = repository,
                            .pinned = VERSION_DEFAULT,
                            .wanted = mode != CONTROL_EXPLICIT && (mode != CONTROL_NONE || repository->scans == 1),
                            .changing = PTHREAD_MUTEX_INITIALIZER};
    snprintf(model->name, sizeof model->name, "%s", name);
    memmove(&models[at + 1], &models[at], (size_t)(count - at) * sizeof(struct model *));
    repository->model_count++;
    return models[at] = model;
}

static struct model *retain(struct model *model) {
    if (model) model->references++;
    return model;
}

void model_release(struct model *model) {
    if (model) model->references--;
}

static void destroy(struct model *model) {
    profile_release(model->profile);
    control_free(&model->control);
    free(model->versions);
    free(model->home);
    free(model);
}

void catalog_forget_all(struct repository *repository) {
    for (int i = 0; i < repository->model_count; i++) destroy(repository->models[i]);
    free(repository->models);
    digest_table_free(&repository->objections);
}

struct model *catalog_take(struct repository *repository, const char *name) {
    pthread_mutex_lock(&repository->lock);
    struct model *model = retain(catalog_find(repository, name));
    pthread_mutex_unlock(&repository->lock);
    return model;
}

bool catalog_add(struct repository *repository, const char *name, struct model **out, struct error *err) {
    pthread_mutex_lock(&repository->lock);
    struct model *known = catalog_find(repository, name);
    *out = retain(known ? known : insert(repository, name));
    pthread_mutex_unlock(&repository->lock);
    return *out || error_no_memory(err);
}

struct model *catalog_next(struct repository *repository, struct model *after) {
    pthread_mutex_lock(&repository->lock);
    int at = after ? position_of(repository, after->name) + 1 : 0;
    struct model *model = at < repository->model_count ? retain(repository->models[at]) : NULL;
    pthread_mutex_unlock(&repository->lock);
    model_release(after);
    return model;
}

static void object_once(void *context, const char *path, const char *why) {
    struct repository *repository = context;
    struct digest key = digest_of_text(path);
    digest_add_text(&key, why);
    pthread_mutex_lock(&repository->lock);
    bool first = repository->objections.count < MAX_OBJECTIONS && !digest_table_find(&repository->objections, key) &&
                 digest_table_put(&repository->objections, key, repository);
    pthread_mutex_unlock(&repository->lock);
    if (first) log_warning("passing over '%s': %s", path, why);
}

struct objector catalog_objector(struct repository *repository) {
    return (struct objector){object_once, repository};
}

static bool note_model(void *context, const char *name, const char *folder, struct error *err) {
    struct repository *repository = context;
    struct model *model;
    if (!catalog_add(repository, name, &model, err)) return false;
    pthread_mutex_lock(&repository->lock);
    bool repeated = model->seen_in_scan == repository->scans;
    bool moved = !repeated && (!model->home || strcmp(model->home, folder) != 0);
    char *home = moved ? strdup(folder) : NULL;
    if (home) {
        free(model->home);
        model->home = home;
    }
    model->seen_in_scan = repository->scans;
    pthread_mutex_unlock(&repository->lock);
    model_release(model);
    if (repeated) object_once(repository, folder, "an earlier folder holds a model of the same name");
    return !moved || home || error_no_memory(err);
}

/* A model that V2's load made from files has no folder in the repository. */
static bool note_overridden_models(struct repository *repository, struct error *err) {
    struct listing listing;
    bool ok = listing_read_optional(path_join(repository->state.text, "controls").text, &listing, err);
    for (int i = 0; ok && i < listing.count; i++) {
        struct model *model;
        struct error invalid;
        const char *name = listing_name(&listing, i);
        struct path files = path_format("%s/overrides/%s", repository->state.text, name);
        if (!name_check("model", name, &invalid) || !is_folder(files.text) ||
            !(ok = catalog_add(repository, name, &model, err)))
            continue;
        pthread_mutex_lock(&repository->lock);
        model->overridden_in_scan = repository->scans;
        pthread_mutex_unlock(&repository->lock);
        model_release(model);
    }
    listing_free(&listing);
    return ok;
}

bool catalog_is_current(struct repository *repository, const char *name) {
    struct path folder = path_join(repository->options.folders[0], name);
    pthread_mutex_lock(&repository->lock);
    const struct model *model = catalog_find(repository, name);
    bool is_there = model && model->home && strcmp(model->home, folder.text) == 0;
    pthread_mutex_unlock(&repository->lock);
    return is_there && folder_is_model(folder.text);
}

/* Needs the repository's lock. */
static void forget_what_has_gone(struct repository *repository) {
    int kept = 0;
    for (int i = 0; i < repository->model_count; i++) {
        struct model *model = repository->models[i];
        if (model->seen_in_scan != repository->scans) {
            free(model->home);
            model->home = NULL;
        }
        if (model->home || model->references || model->overridden_in_scan == repository->scans)
            repository->models[kept++] = model;
        else
            destroy(model);
    }
    repository->model_count = kept;
}

bool catalog_scan(struct repository *repository, struct error *err) {
    const struct repository_options *options = &repository->options;
    pthread_mutex_lock(&repository->scanning);
    pthread_mutex_lock(&repository->lock);
    repository->scans++;
    pthread_mutex_unlock(&repository->lock);
    bool ok = true;
    for (int i = 0; i < options->folder_count; i++)
        ok &= discover_models(options->folders[i], note_model, catalog_objector(repository), err);
    ok &= note_overridden_models(repository, err);

    /* A folder that cannot be read just now says nothing about which models are gone. */
    pthread_mutex_lock(&repository->lock);
    if (ok) forget_what_has_gone(repository);
    pthread_mutex_unlock(&repository->lock);
    pthread_mutex_unlock(&repository->scanning);
    return ok;
}
