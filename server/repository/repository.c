/* Starting and stopping, readiness, and the walk over all versions. */
#include "server/repository/records.h"
#include <stdlib.h>
#include <string.h>

static bool want_listed_models(struct repository *repository, struct error *err) {
    const struct repository_options *options = &repository->options;
    for (int i = 0; options->control == CONTROL_EXPLICIT && i < options->load_model_count; i++) {
        const char *name = options->load_models[i];
        bool all = strcmp(name, "*") == 0;
        if (!all && !model_is_listed(catalog_find(repository, name)))
            return error_set(err, ERR_NOT_FOUND, "--load-model names '%s', which is not in the repository", name);
        for (int j = 0; j < repository->model_count; j++)
            repository->models[j]->wanted |= all || strcmp(repository->models[j]->name, name) == 0;
    }
    for (int i = 0; i < repository->model_count; i++) {
        struct model *model = repository->models[i];
        model->starting = model->required = model->wanted;
    }
    if (repository->model_count == 0) log_warning("%s holds no model yet", options->folders[0]);
    return true;
}

static void destroy(struct repository *repository) {
    for (int i = 0; i < repository->model_count; i++) model_retire(repository->models[i], NULL);
    reaper_stop(&repository->reaper);
    catalog_forget_all(repository);
    free(repository);
}

static bool start_watcher(struct repository *repository, struct error *err) {
    int failure = pthread_create(&repository->watcher, NULL, watcher_run, repository);
    if (failure) return error_from_errno(err, failure, "cannot start a thread");
    pthread_setname_np(repository->watcher, "hearth-watcher");
    return true;
}

bool repository_start(const struct repository_options *options, struct repository **out, struct error *err) {
    *out = NULL;
    struct repository *repository = malloc(sizeof *repository);
    if (!repository) return error_no_memory(err);
    *repository = (struct repository){.options = *options,
                                      .state = options->state ? path_format("%s", options->state)
                                                              : state_default_folder(options->folders[0]),
                                      .activity.cores = options->threads > 0 ? options->threads : host_cores(),
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .scanning = PTHREAD_MUTEX_INITIALIZER,
                                      .stop = PTHREAD_COND_INITIALIZER};
    if (!reaper_start(&repository->reaper, &repository->activity, err)) {
        free(repository);
        return false;
    }
    bool ok = catalog_scan(repository, err) && want_listed_models(repository, err);
    if (ok) token_establish(repository->state.text, options->admin_token, &repository->token);
    if (ok && start_watcher(repository, err))
        *out = repository;
    else
        destroy(repository);
    return *out != NULL;
}

void repository_stop(struct repository *repository) {
    if (!repository) return;
    pthread_mutex_lock(&repository->lock);
    repository->stopping = true;
    pthread_cond_signal(&repository->stop);
    pthread_mutex_unlock(&repository->lock);
    pthread_join(repository->watcher, NULL);
    destroy(repository);
}

bool repository_settled(struct repository *repository) { return repository->settled; }

bool repository_ready(struct repository *repository) {
    bool ready = repository->settled;
    pthread_mutex_lock(&repository->lock);
    for (int i = 0; ready && repository->options.strict_readiness && i < repository->model_count; i++) {
        const struct model *model = repository->models[i];
        ready = !model->required || !model_is_listed(model) || version_serves(model->default_version);
    }
    pthread_mutex_unlock(&repository->lock);
    return ready;
}

bool repository_authorize(struct repository *repository, const char *authorization, struct error *err) {
    return token_check(&repository->token, authorization, err);
}

const char *model_state_name(enum model_state state) {
    static const char *const names[] = {[MODEL_NEVER_LOADED] = "UNKNOWN",
                                        [MODEL_LOADING] = "LOADING",
                                        [MODEL_READY] = "READY",
                                        [MODEL_UNAVAILABLE] = "UNAVAILABLE"};
    return names[state];
}

/* A version as it was at one moment. */
struct sighting {
    struct version_status status;
    struct error problem;
    struct lineup *lineup;
};

static void sight_version(const struct version *version, struct sighting *out) {
    const struct model *model = version->model;
    bool serves = version_serves(version), failed = version->problem.code && !version->loading;
    out->problem = version->problem.code ? version->problem : model->problem;
    out->lineup = serves ? lineup_retain(version->lineup) : NULL;
    out->status = (struct version_status){.model = model->name,
                                          .version = version->number,
                                          .state = serves   ? MODEL_READY
                                                   : failed ? MODEL_UNAVAILABLE
                                                            : MODEL_LOADING,
                                          .is_default = version == model->default_version,
                                          .attachment = serves ? version->attachment : NULL,
                                          .swaps = version->swaps,
                                          .swap_nanoseconds = version->swap_nanoseconds,
                                          .last_swap_nanoseconds = version->last_swap_nanoseconds};
}

static void sight_bare_model(const struct model *model, struct sighting *out) {
    enum model_state state = model->problem.code ? MODEL_UNAVAILABLE
                             : model->wanted     ? MODEL_LOADING
                                                 : MODEL_NEVER_LOADED;
    *out = (struct sighting){{model->name, VERSION_DEFAULT, state}, model->problem};
}

/* Finds the lowest version above `after`, or at first the model itself if it has none. */
static bool sight_next(const struct model *model, int64_t after, struct sighting *out) {
    pthread_mutex_lock(&model->repository->lock);
    int at = 0;
    while (at < model->version_count && model->versions[at]->number <= after) at++;
    bool found = at < model->version_count, bare = !found && after == INT64_MIN && model_is_listed(model);
    if (found) sight_version(model->versions[at], out);
    if (bare) sight_bare_model(model, out);
    pthread_mutex_unlock(&model->repository->lock);
    return found || bare;
}

static void report(struct sighting *sighting, version_visitor *visit, void *context) {
    const struct lineup *lineup = sighting->lineup;
    struct snapshot_status *snapshots = lineup ? calloc((size_t)lineup->count, sizeof *snapshots) : NULL;
    int count = 0;
    for (int i = 0; snapshots && i < lineup->count; i++) {
        const struct resident *resident = lineup->residents[i];
        if (lineup_find(lineup, resident->name, NULL) == resident) snapshots[count++] = lineup_status(lineup, resident);
    }
    sighting->status.reason = sighting->problem.message;
    sighting->status.snapshots = snapshots;
    sighting->status.snapshot_count = count;
    visit(context, &sighting->status);
    free(snapshots);
    lineup_release(sighting->lineup);
}

static bool visit_model(const struct model *model, version_visitor *visit, void *context) {
    int64_t after = INT64_MIN;
    for (struct sighting sighting; sight_next(model, after, &sighting); after = sighting.status.version)
        report(&sighting, visit, context);
    return after != INT64_MIN;
}

bool repository_visit(struct repository *repository, const char *name, version_visitor *visit, void *context) {
    if (!name) {
        for (struct model *model = NULL; (model = catalog_next(repository, model));) visit_model(model, visit, context);
        return true;
    }
    struct model *model = catalog_take(repository, name);
    bool found = model && visit_model(model, visit, context);
    model_release(model);
    return found;
}
