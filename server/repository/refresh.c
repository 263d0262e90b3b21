/* Keeps a version in step with its folder and its model's settings. */
#include "server/repository/records.h"
#include "server/repository/stamps.h"
#include <inttypes.h>
#include <string.h>

bool watch_is_due(struct watch *watch, struct digest stamp, enum occasion occasion, struct repository *repository) {
    bool at_rest = digest_equal(stamp, watch->seen);
    watch->seen = stamp;
    if (occasion == OCCASION_POLL) {
        if (digest_equal(stamp, watch->handled)) return false;
        if (!at_rest) repository->unsettled = true;
        if (!at_rest) return false;
    }
    watch->handled = stamp;
    return true;
}

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool needs_reopening(const struct version *version, const struct model_settings *settings,
                            const struct sources *now) {
    const struct model_settings *old = &version->lineup->profile->settings;
    const struct sources *then = &version->sources;
    if (version_precision(version, settings) != version_precision(version, old) ||
        !digest_equal(placement_digest(&settings->placement), placement_digest(&old->placement)) ||
        !digest_equal(model_settings_jobs_digest(settings), model_settings_jobs_digest(old)) ||
        !same_text(settings->from, old->from) || !same_text(settings->model_file, old->model_file))
        return true;
    if (version->model->repository->options.control == CONTROL_POLL || !version->lineup->live)
        return !digest_equal(now->stamp, then->stamp);
    /* What arrives beside a loaded file counts: a better choice of file, or a checkpoint. What replaces it does not. */
    if (strcmp(now->location.file, then->location.file) != 0)
        return *now->location.file && is_file(then->location.file);
    return digest_equal(now->model_stamp, then->model_stamp) && now->checkpoint_bytes > then->checkpoint_bytes;
}

static struct digest stamp_files(const char *folder) {
    struct digest stamp = digest_of_text(folder);
    stamp_weights(&stamp, folder);
    return stamp;
}

static bool reopen(struct version *version, const struct sources *sources, enum occasion occasion, struct error *err) {
    const struct model_location *location = &sources->location;
    struct repository *repository = version->model->repository;
    pthread_mutex_lock(&repository->lock);
    version->loading = !version->lineup;
    pthread_mutex_unlock(&repository->lock);
    reaper_drain(&repository->reaper);

    struct assembly assembly = {version, version->model->profile};
    if (version_serves(version)) assembly.drift = DRIFT_OF_BASE_ACCEPTED;
    if (occasion == OCCASION_REQUEST) assembly.drift = DRIFT_ACCEPTED;
    bool ok = version_open_base(version, assembly.profile, location, &assembly.base, err);
    if (ok && occasion == OCCASION_POLL && !digest_equal(stamp_files(location->folder), sources->stamp)) {
        ok = error_set(err, ERR_UNAVAILABLE, "the files in %s changed while they were being read", location->folder);
        version->watch = (struct watch){0};
    }
    if (ok) version_read_ledger(version);
    ok = ok && version_rebuild(assembly, err);
    resident_release(assembly.base);
    if (ok) version->sources = *sources;
    return ok;
}

/* All that could make another attempt turn out otherwise. */
static struct digest stamp_version(const struct version *version, const struct model_settings *settings,
                                   struct digest files) {
    struct digest stamp = files;
    struct path declared;
    struct error absent;
    digest_add(&stamp, &settings->digest, sizeof settings->digest);
    if (settings->live && snapshot_find(version, settings->live, &declared, &absent))
        stamp_weights(&stamp, declared.text);
    struct lineup *landlord = settings->from ? version_find_landlord(version, settings->from, &absent) : NULL;
    if (landlord) digest_add(&stamp, &landlord->base->digest, sizeof landlord->base->digest);
    lineup_release(landlord);
    return stamp;
}

static void set_folder(struct version *version, const char *folder) {
    pthread_mutex_lock(&version->model->repository->lock);
    version->folder = path_format("%s", folder);
    pthread_mutex_unlock(&version->model->repository->lock);
}

bool version_refresh(struct version *version, const char *folder, enum occasion occasion, struct error *err) {
    struct profile *profile = version->model->profile;
    const struct model_settings *settings = &profile->settings;
    if (strcmp(folder, version->folder.text) != 0) set_folder(version, folder);
    struct digest files = stamp_files(folder);
    if (has_come(version->retry_at)) version->watch.handled = (struct digest){0};
    if (!watch_is_due(&version->watch, stamp_version(version, settings, files), occasion, version->model->repository))
        return true;

    struct sources sources = {.stamp = files};
    bool ok = layout_locate(folder, settings, &sources.location, err);
    stamp_file(&sources.model_stamp, sources.location.file);
    sources.checkpoint_bytes = tree_bytes(sources.location.checkpoint);
    if (!version->lineup || occasion == OCCASION_REQUEST || needs_reopening(version, settings, &sources)) {
        ok = ok && reopen(version, &sources, occasion, err);
    } else if (version->lineup->profile != profile) {
        ok = model_settings_check(settings, version->lineup->base->snapshot, err) &&
             version_rebuild_from_residents(version, profile, err);
    } else {
        ok = true;
        if (!digest_equal(files, version->sources.stamp))
            log_info("model '%s' version %" PRId64 " goes on serving what it loaded, though the files in %s have "
                     "changed; a load takes them up",
                     version->model->name, version->number, folder);
        if (version->problem.code) version_catch_up(version);
    }
    if (!ok) version_set_problem(version, err);
    version->retry_at = !ok && error_may_pass(err) ? version_next_attempt(version) : 0;
    if (ok && !version_serves(version)) *err = version->problem, ok = false;
    return ok;
}
