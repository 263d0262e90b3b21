/* One model: its settings, and which of its versions serve. */
#include "server/repository/records.h"
#include "server/repository/stamps.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void set_problem(struct model *model, const struct error *problem) {
    if (!strcmp(problem ? problem->message : "", model->problem.message)) return;
    if (problem && model->wanted) log_error("model '%s': %s", model->name, problem->message);
    pthread_mutex_lock(&model->repository->lock);
    model->problem = problem ? *problem : (struct error){0};
    pthread_mutex_unlock(&model->repository->lock);
}

void model_set_wanted(struct model *model, bool wanted) {
    pthread_mutex_lock(&model->repository->lock);
    model->wanted = wanted;
    model->required &= wanted;
    pthread_mutex_unlock(&model->repository->lock);
}

bool model_has_home(const struct model *model) {
    pthread_mutex_lock(&model->repository->lock);
    bool has_home = model->home != NULL;
    pthread_mutex_unlock(&model->repository->lock);
    return has_home;
}

/* Empty if it has none. */
static struct path find_folder(struct model *model) {
    if (model->control.files)
        return path_format("%s/overrides/%s/%s", model->repository->state.text, model->name, model->control.files);
    pthread_mutex_lock(&model->repository->lock);
    struct path home = path_format("%s", model->home ? model->home : "");
    pthread_mutex_unlock(&model->repository->lock);
    return layout_resolve(home.text);
}

/* Settings that cannot be read leave the last good ones in force. */
static bool read_settings(struct model *model, const char *folder, struct error *err) {
    struct profile *profile = calloc(1, sizeof *profile), *old = model->profile;
    if (!profile) return error_no_memory(err);
    profile->references = 1;
    profile->folder = strdup(folder);
    bool ok = (profile->folder || error_no_memory(err)) &&
              model_settings_read(folder, model->name, model->control.config, &profile->settings, err) &&
              media_read(folder, &profile->settings, &profile->media, err);
    if (!ok || (old && digest_equal(old->settings.digest, profile->settings.digest) && !strcmp(old->folder, folder))) {
        profile_release(profile);
        return ok;
    }
    model->profile = profile;
    profile_release(old);
    pthread_mutex_lock(&model->repository->lock);
    model->pinned = profile->settings.version < 0 ? VERSION_DEFAULT : profile->settings.version;
    model_choose_default(model);
    pthread_mutex_unlock(&model->repository->lock);
    return true;
}

static bool find_or_add_version(struct model *model, int64_t number, struct version **out, struct error *err) {
    int at = 0;
    while (at < model->version_count && model->versions[at]->number < number) at++;
    *out = at < model->version_count && model->versions[at]->number == number ? model->versions[at] : NULL;
    if (*out) return true;
    if (!version_make(model, number, out, err)) return false;
    pthread_mutex_lock(&model->repository->lock);
    struct version **versions =
        reallocarray(model->versions, (size_t)model->version_count + 1, sizeof(struct version *));
    if (versions) {
        memmove(&versions[at + 1], &versions[at], (size_t)(model->version_count++ - at) * sizeof(struct version *));
        versions[at] = *out;
        model->versions = versions;
        model_choose_default(model);
    }
    pthread_mutex_unlock(&model->repository->lock);
    if (!versions) version_release(*out);
    return versions || error_no_memory(err);
}

/* Requests in flight keep what they hold. With a reason, an empty record takes the version's place. */
static void retire_version(struct model *model, int index, const char *reason) {
    struct version *version = model->versions[index], *marker = NULL;
    struct error err;
    if (reason && version_make(model, version->number, &marker, &err))
        error_set(&marker->problem, ERR_UNAVAILABLE, "%s", reason);
    pthread_mutex_lock(&version->changing);
    pthread_mutex_lock(&model->repository->lock);
    struct lineup *lineup = version->lineup;
    version->lineup = NULL;
    version->retired = true;
    if (marker)
        model->versions[index] = marker;
    else
        memmove(&model->versions[index], &model->versions[index + 1],
                (size_t)(--model->version_count - index) * sizeof(struct version *));
    if (model->default_version == version) model->default_version = NULL;
    model_choose_default(model);
    pthread_mutex_unlock(&model->repository->lock);
    pthread_mutex_unlock(&version->changing);
    if (lineup && !model->repository->stopping)
        log_info("model '%s' version %" PRId64 " is unloaded", model->name, version->number);
    lineup_release(lineup);
    version_release(version);
}

/* A model that is unloaded keeps its record, but need not keep its labels and vocabulary. */
static void forget_settings(struct model *model) {
    profile_release(model->profile);
    model->profile = NULL;
    model->settings_watch = (struct watch){0};
}

void model_retire(struct model *model, const char *reason) {
    /* From the lowest up, so that no request falls to an older version on the way. */
    for (int i = 0, count = model->version_count; i < count; i++)
        retire_version(model, i - (count - model->version_count), reason);
    forget_settings(model);
    struct error problem;
    if (reason) error_set(&problem, ERR_UNAVAILABLE, "%s", reason);
    set_problem(model, reason && !model->version_count ? &problem : NULL);
}

struct standing {
    bool opened, serves, is_default;
};

static struct standing standing_of(const struct version *version) {
    pthread_mutex_lock(&version->model->repository->lock);
    struct standing standing = {version->lineup != NULL, version_serves(version),
                                version == version->model->default_version};
    pthread_mutex_unlock(&version->model->repository->lock);
    return standing;
}

static bool contains(const int64_t numbers[], int count, int64_t number) {
    for (int i = 0; i < count; i++)
        if (numbers[i] == number) return true;
    return false;
}

/* Broken versions do not count towards the latest few, so they never push out one that works. */
static bool policy_admits(const struct model_settings *settings, int64_t number, int higher_serving) {
    if (number == settings->version) return true;
    switch (settings->version_policy) {
    case VERSIONS_LATEST: return higher_serving < settings->latest_versions;
    case VERSIONS_SPECIFIC: return contains(settings->versions, settings->version_count, number);
    default: return true;
    }
}

static bool refresh_version(struct version *version, const char *folder, enum occasion occasion, struct error *err) {
    if (occasion != OCCASION_POLL)
        pthread_mutex_lock(&version->changing);
    else if (pthread_mutex_trylock(&version->changing) != 0)
        return true; /* the next look will do */
    bool ok = version_refresh(version, folder, occasion, err);
    pthread_mutex_unlock(&version->changing);
    return ok;
}

/* A version that serves leaves only when another is there to go on. */
static void retire_leftovers(struct model *model, const int64_t admitted[], int count, bool any_serves,
                             enum occasion occasion) {
    for (int i = model->version_count - 1; i >= 0; i--) {
        struct version *version = model->versions[i];
        bool was_missing = version->missing;
        version->missing = !contains(admitted, count, version->number);
        struct standing standing = standing_of(version);
        bool stands_in = standing.is_default && model->pinned != VERSION_DEFAULT && version->number != model->pinned;
        if (!version->missing || (standing.serves && (!any_serves || stands_in))) continue;
        /* A folder that is being replaced is gone for a moment. */
        if (was_missing || occasion != OCCASION_POLL)
            retire_version(model, i, NULL);
        else
            model->repository->unsettled = true;
    }
}

/* Fails if the version that would be the default does, or one that served. */
static bool refresh_versions(struct model *model, const char *folder, struct version_list *list, enum occasion occasion,
                             struct error *err) {
    const struct model_settings *settings = &model->profile->settings;
    bool ok = true, any_serves = false;
    int admitted = 0, standing_count = 0;
    for (int i = 0; i < list->count; i++) {
        int64_t number = list->numbers[i];
        if (model->repository->stopping) return error_set(err, ERR_UNAVAILABLE, "the server is shutting down");
        if (!policy_admits(settings, number, standing_count)) continue;
        struct version *version;
        struct error failure;
        if (!find_or_add_version(model, number, &version, err)) return false;
        bool refreshed = refresh_version(version, layout_version_folder(folder, list, number).text, occasion, &failure);
        struct standing standing = standing_of(version);
        bool foremost = settings->version >= 0 ? number == settings->version : admitted == 0;
        if (ok && !refreshed && (foremost || standing.serves)) *err = failure, ok = false;
        standing_count += standing.serves || (standing.opened && standing.is_default);
        any_serves |= standing.serves;
        list->numbers[admitted++] = number;
    }
    list->count = admitted;
    retire_leftovers(model, list->numbers, admitted, any_serves, occasion);
    return ok;
}

static bool check_selection(const struct model *model, const struct version_list *admitted, struct error *err) {
    if (model->pinned != VERSION_DEFAULT && !contains(admitted->numbers, admitted->count, model->pinned))
        return error_set(err, ERR_NOT_FOUND, "model.yaml pins version %" PRId64 ", which is not in %s", model->pinned,
                         model->profile->folder);
    return admitted->count > 0 ||
           error_set(err, ERR_NOT_FOUND, "version_policy selects none of the versions in %s", model->profile->folder);
}

/* A tenant's model loads first. A lock that is taken is another thread's doing, or a circle of tenants. */
static void prepare_landlord(struct repository *repository, const char *name) {
    struct model *landlord = catalog_take(repository, name);
    if (landlord && pthread_mutex_trylock(&landlord->changing) == 0) {
        bool summoned = !landlord->wanted && repository->options.control == CONTROL_EXPLICIT;
        if (summoned) model_set_wanted(landlord, true);
        struct error reported_there;
        if (landlord->wanted && (summoned || !landlord->profile))
            model_refresh(landlord, OCCASION_START, &reported_there);
        pthread_mutex_unlock(&landlord->changing);
    }
    model_release(landlord);
}

/* Its folder is gone. What it has loaded goes on serving, except under Triton's polling. */
static bool refresh_homeless(struct model *model, struct error *err) {
    retire_leftovers(model, NULL, 0, model->repository->options.control == CONTROL_POLL, OCCASION_POLL);
    return error_set(err, ERR_NOT_FOUND, "there is no model '%s' in the repository", model->name);
}

static bool refresh(struct model *model, enum occasion occasion, struct error *err) {
    struct repository *repository = model->repository;
    struct path folder = find_folder(model);
    if (!*folder.text) return refresh_homeless(model, err);

    struct digest stamp = stamp_settings(folder.text);
    if (error_may_pass(&model->settings_problem)) model->settings_watch.handled = (struct digest){0};
    if (watch_is_due(&model->settings_watch, stamp, occasion, repository)) {
        model->settings_problem = (struct error){0};
        if (!read_settings(model, folder.text, &model->settings_problem)) {
            set_problem(model, &model->settings_problem);
            *err = model->settings_problem;
            if (occasion != OCCASION_POLL) return false;
        }
    }
    if (!model->profile || !digest_equal(stamp, model->settings_watch.handled)) return !model->settings_problem.code;
    if (model->profile->settings.from && occasion != OCCASION_POLL)
        prepare_landlord(repository, model->profile->settings.from);

    struct version_list list;
    struct error problem = model->settings_problem;
    bool listed = layout_find_versions(folder.text, catalog_objector(repository), &list, &problem);
    bool ok = listed && refresh_versions(model, folder.text, &list, occasion, err);
    if (!listed || !check_selection(model, &list, &problem)) *err = problem, ok = false;
    set_problem(model, problem.code ? &problem : NULL);
    free(list.numbers);
    return ok;
}

bool model_refresh(struct model *model, enum occasion occasion, struct error *err) {
    bool ok = refresh(model, occasion, err);
    pthread_mutex_lock(&model->repository->lock);
    model->starting = false;
    pthread_mutex_unlock(&model->repository->lock);
    return ok;
}
