/* A version's record, and the swap of its lineup. */
#include "server/repository/records.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool version_make(struct model *model, int64_t number, struct version **out, struct error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return error_no_memory(err);
    struct path within = path_format("models/%s/%" PRId64, model->name, number);
    **out = (struct version){.references = 1,
                             .model = model,
                             .number = number,
                             .state_folder = path_join(model->repository->state.text, within.text),
                             .changing = PTHREAD_MUTEX_INITIALIZER};
    model->references++;
    return true;
}

struct version *version_retain(struct version *version) {
    version->references++;
    return version;
}

void version_release(struct version *version) {
    if (!version || --version->references) return;
    const struct repository_options *options = &version->model->repository->options;
    if (version->attachment) options->detach(options->context, version->attachment);
    ledger_free(&version->ledger);
    model_release(version->model);
    free(version);
}

void version_set_problem(struct version *version, const struct error *problem) {
    bool any = problem && problem->code;
    if (any && strcmp(problem->message, version->problem.message) != 0)
        log_write(version_serves(version) ? LOG_LEVEL_WARNING : LOG_LEVEL_ERROR,
                  "model '%s' version %" PRId64 " %s: %s", version->model->name, version->number,
                  version_serves(version) ? "goes on serving" : "is unavailable", problem->message);
    pthread_mutex_lock(&version->model->repository->lock);
    version->problem = any ? *problem : (struct error){0};
    version->loading = false;
    pthread_mutex_unlock(&version->model->repository->lock);
}

void version_publish(struct version *version, struct lineup *lineup, const struct error *problem) {
    struct repository *repository = version->model->repository;
    struct lineup *old = version->lineup;
    pthread_mutex_lock(&repository->lock);
    version->lineup = lineup;
    model_choose_default(version->model);
    pthread_mutex_unlock(&repository->lock);
    version_set_problem(version, problem);
    if (lineup->live && (!old || old->live != lineup->live))
        log_info("model '%s' version %" PRId64 " serves snapshot '%s' (%.12s) on %s", version->model->name,
                 version->number, lineup->live->name, digest_text(lineup->live->digest).text,
                 device_name(job_device(snapshot_job(lineup->live->snapshot))));
    lineup_release(old);
}
