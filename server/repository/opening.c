/* Opens a version's base snapshot: from its model file or, for a tenant, on the job of its landlord. */
#include "server/repository/records.h"
#include <string.h>

struct lineup *version_find_landlord(const struct version *tenant, const char *name, struct error *err) {
    struct repository *repository = tenant->model->repository;
    struct version *version;
    pthread_mutex_lock(&repository->lock);
    bool found = catalog_find_version(repository, name, VERSION_DEFAULT, &version, err) &&
                 (version->lineup || version_explain(version, err));
    struct lineup *lineup = found ? lineup_retain(version->lineup) : NULL;
    pthread_mutex_unlock(&repository->lock);
    return lineup;
}

static bool open_tenant(struct version *version, const char *from, const char *file, struct snapshot **out,
                        struct error *err) {
    if (strcmp(from, version->model->name) == 0) return error_set(err, ERR_INVALID, "`from` names the model itself");
    struct lineup *landlord = version_find_landlord(version, from, err);
    if (!landlord) return error_wrap(err, "from '%s'", from);
    const char *further = landlord->profile->settings.from;
    bool ok = further ? error_set(err, ERR_INVALID, "'%s' is a tenant itself: write `from: %s`", from, further)
                      : snapshot_load(landlord->base->snapshot, file,
                                      &(struct load_options){.may_change_outputs = true}, out, err);
    lineup_release(landlord);
    return ok;
}

enum precision version_precision(const struct version *version, const struct model_settings *settings) {
    return settings->has_precision ? settings->precision : version->model->repository->options.precision;
}

bool version_open_base(struct version *version, const struct profile *profile, const struct model_location *location,
                       struct resident **out, struct error *err) {
    const struct repository_options *server = &version->model->repository->options;
    const struct model_settings *settings = &profile->settings;
    struct model_options options = model_settings_options(settings, location->checkpoint);
    options.precision = version_precision(version, settings);
    struct snapshot *snapshot = NULL;
    *out = NULL;
    bool ok = settings->from ? open_tenant(version, settings->from, location->file, &snapshot, err)
                             : server->find_device(server->context, &settings->placement, &options.device, err) &&
                                   snapshot_open(location->file, &options, &snapshot, err);
    if (ok && model_settings_check(settings, snapshot, err)) return resident_make(BASE_NAME, snapshot, out, err);
    snapshot_release(snapshot);
    return false;
}
