/* One version of a model: opening it, and keeping it in step with its folder, its settings and its ledger. */
#include "server/repository/records.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNREAD ((struct digest){1, 1}) /* in place of a ledger's digest, so that the next look reads it again */
#define FIRST_RETRY_NS INT64_C(1000000000)
#define LONGEST_RETRY_NS (600 * FIRST_RETRY_NS)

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

bool version_make(struct model *model, int64_t number, struct version **out, struct error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return error_no_memory(err);
    struct path within = path_format("models/%s/%" PRId64, model->name, number);
    **out = (struct version){.references = 1,
                             .model = model,
                             .number = number,
                             .state_folder = path_join(model->repository->state.text, within.text),
                             .changing = PTHREAD_MUTEX_INITIALIZER};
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
    free(version);
}

static void set_problem(struct version *version, const struct error *problem) {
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
    set_problem(version, problem);
    if (lineup->live && (!old || old->live != lineup->live))
        log_info("model '%s' version %" PRId64 " serves snapshot '%s' (%.12s) on %s", version->model->name,
                 version->number, lineup->live->name, digest_text(lineup->live->digest).text,
                 device_name(job_device(snapshot_job(lineup->live->snapshot))));
    lineup_release(old);
}

/* The lineup of the default version of a tenant's model, for the caller to release; or NULL. */
static struct lineup *find_landlord(const struct version *tenant, const char *name, struct error *err) {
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
    struct lineup *landlord = find_landlord(version, from, err);
    if (!landlord) return error_wrap(err, "from '%s'", from);
    const char *further = landlord->profile->settings.from;
    bool ok = further ? error_set(err, ERR_INVALID, "'%s' is a tenant itself: write `from: %s`", from, further)
                      : snapshot_load(landlord->base->snapshot, file,
                                      &(struct load_options){.may_change_outputs = true}, out, err);
    lineup_release(landlord);
    return ok;
}

static enum precision precision_of(const struct version *version, const struct model_settings *settings) {
    return settings->has_precision ? settings->precision : version->model->repository->options.precision;
}

bool version_open_base(struct version *version, const struct profile *profile, const struct model_location *location,
                       struct resident **out, struct error *err) {
    const struct repository_options *server = &version->model->repository->options;
    const struct model_settings *settings = &profile->settings;
    struct model_options options = model_settings_options(settings, location->checkpoint);
    options.precision = precision_of(version, settings);
    struct snapshot *snapshot = NULL;
    *out = NULL;
    bool ok = settings->from ? open_tenant(version, settings->from, location->file, &snapshot, err)
                             : server->find_device(server->context, &settings->placement, &options.device, err) &&
                                   snapshot_open(location->file, &options, &snapshot, err);
    if (ok && model_settings_check(settings, snapshot, err)) return resident_make(BASE_NAME, snapshot, out, err);
    snapshot_release(snapshot);
    return false;
}

/* Returns whether the file differs from the last time. One that vanishes leaves a serving version as it is. */
static bool read_ledger(struct version *version) {
    struct path path = ledger_file(version->state_folder.text);
    struct error err = {0};
    char *text;
    bool present = file_read_text(path.text, &text, &err);
    if (!present && err.code == ERR_NOT_FOUND) err = (struct error){0};
    const char *content = present ? text : err.message;
    struct digest digest = present || err.code ? digest_of_text(content) : (struct digest){0};
    bool changed = !digest_equal(digest, version->ledger_digest);
    struct ledger ledger = {0};
    if (changed && (present ? ledger_parse(path.text, text, &ledger, &err) : !err.code && !version_serves(version))) {
        ledger_free(&version->ledger);
        version->ledger = ledger;
    }
    if (changed) version->ledger_problem = err;
    version->ledger_digest = error_may_pass(&err) ? UNREAD : digest;
    free(text);
    return changed;
}

/* Commits a ledger whose hashes have been brought up to date, unless another replica has written meanwhile. */
static bool record_drift(struct version *version, struct ledger *ledger, const struct lineup *lineup,
                         struct error *err) {
    int lock;
    if (!state_lock(version->model->repository->state.text, version->state_folder.text, &lock, err)) return false;
    json_t *event = json_pack("{ss ss ss}", "action", "reload", "snapshot", lineup->live->name, "digest",
                              digest_text(lineup->live->digest).text);
    bool raced = read_ledger(version);
    if (raced) json_decref(event);
    const char *folder = version->state_folder.text;
    if (raced && version->ledger_problem.code)
        *err = version->ledger_problem;
    else if (raced)
        error_set(err, ERR_CONFLICT, "another replica changed the model meanwhile");
    bool ok = !raced && ledger_commit(ledger, folder, event, &version->ledger_digest, err) && path_sync(folder, err);
    if (!ok) version->ledger_digest = UNREAD;
    close(lock);
    return ok;
}

static bool attach(struct version *version, struct error *err) {
    const struct repository_options *options = &version->model->repository->options;
    if (!version->attachment)
        version->attachment = options->attach(options->context, version->model->name, version->number);
    return version->attachment || error_no_memory(err);
}

static int64_t next_attempt(struct version *version) {
    version->patience = MIN(MAX(2 * version->patience, FIRST_RETRY_NS), LONGEST_RETRY_NS);
    return clock_ns() + version->patience;
}

static bool has_come(int64_t moment) { return moment && clock_ns() >= moment; }

/* Publishes what the ledger calls for. A lineup with nothing live takes the place only of another such. */
static bool rebuild(struct assembly assembly, struct error *err) {
    struct version *version = assembly.version;
    struct lineup *lineup = NULL;
    struct error problem = version->ledger_problem;
    struct ledger ledger;
    assembly.ledger = &ledger;
    bool blind = problem.code && !assembly.profile->settings.live && !version_serves(version);
    bool ok = ledger_copy(&version->ledger, &ledger, err) && attach(version, err) &&
              (blind ? lineup_make(version, assembly.profile, assembly.base, 0, &lineup, err)
                     : assemble_lineup(&assembly, &lineup, &problem, err));
    if (ok && !lineup->live && version_serves(version)) *err = problem, ok = false;
    if (ok && lineup->live && assembly.drifted && (ok = record_drift(version, &ledger, lineup, err))) {
        struct ledger old = version->ledger;
        version->ledger = ledger;
        ledger = old;
    }
    ledger_free(&ledger);
    /* On a shared disk, a replica's files may show a little later than its record. */
    const struct error *trouble = ok ? &problem : err;
    version->catch_up_at = error_may_pass(trouble) || trouble->code == ERR_NOT_FOUND ? next_attempt(version) : 0;
    if (ok && !problem.code) version->patience = 0;
    if (ok)
        version_publish(version, lineup, &problem);
    else
        lineup_release(lineup);
    return ok;
}

static bool rebuild_from_residents(struct version *version, struct profile *profile, struct error *err) {
    return rebuild((struct assembly){version, profile, version->lineup->base, .known = version->lineup}, err);
}

static void catch_up(struct version *version) {
    struct error err;
    if (!rebuild_from_residents(version, version->lineup->profile, &err)) set_problem(version, &err);
}

bool version_follow(struct version *version, struct error *err) {
    if (read_ledger(version) && version->lineup) {
        if (version->ledger_problem.code)
            set_problem(version, &version->ledger_problem);
        else
            catch_up(version);
    }
    if (version->ledger_problem.code) *err = version->ledger_problem;
    return !version->ledger_problem.code;
}

void version_replenish(struct version *version) {
    if (version->lineup && has_come(version->catch_up_at)) catch_up(version);
}

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool needs_reopening(const struct version *version, const struct model_settings *settings,
                            const struct sources *now) {
    const struct model_settings *old = &version->lineup->profile->settings;
    const struct sources *then = &version->sources;
    if (precision_of(version, settings) != precision_of(version, old) ||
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
    layout_stamp_weights(&stamp, folder);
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
    if (ok) read_ledger(version);
    ok = ok && rebuild(assembly, err);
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
        layout_stamp_weights(&stamp, declared.text);
    struct lineup *landlord = settings->from ? find_landlord(version, settings->from, &absent) : NULL;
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
             rebuild_from_residents(version, profile, err);
    } else {
        ok = true;
        if (!digest_equal(files, version->sources.stamp))
            log_info("model '%s' version %" PRId64 " goes on serving what it loaded, though the files in %s have "
                     "changed; a load takes them up",
                     version->model->name, version->number, folder);
        if (version->problem.code) catch_up(version);
    }
    if (!ok) set_problem(version, err);
    version->retry_at = !ok && error_may_pass(err) ? next_attempt(version) : 0;
    if (ok && !version_serves(version)) *err = version->problem, ok = false;
    return ok;
}
