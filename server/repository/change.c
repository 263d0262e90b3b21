#include "server/repository/change.h"
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Changes often come in a burst, so the loading of a new previous snapshot waits for a lull. */
#define QUIET_NS INT64_C(1000000000)

bool version_claim(struct version_target target, struct version **out, struct error *err) {
    pthread_mutex_lock(&target.repository->lock);
    bool found = catalog_find_version(target.repository, target.model, target.version, out, err);
    if (found) version_retain(*out);
    pthread_mutex_unlock(&target.repository->lock);
    if (!found) return false;
    pthread_mutex_lock(&(*out)->changing);
    if ((*out)->lineup) return true;
    version_explain(*out, err);
    version_unclaim(*out);
    *out = NULL;
    return false;
}

void version_unclaim(struct version *version) {
    pthread_mutex_unlock(&version->changing);
    version_release(version);
}

bool change_begin(struct version_target target, struct change *change, struct error *err) {
    *change = (struct change){.lock = -1, .began = clock_ns()};
    if (!version_claim(target, &change->version, err)) return false;
    struct version *version = change->version;
    pace_begin(&target.repository->activity);
    if (!state_lock(target.repository->state.text, version->state_folder.text, &change->lock, err) ||
        !version_follow(version, err) || !ledger_copy(&version->ledger, &change->ledger, err))
        return false;
    change->before = version->lineup;
    change->assembly = (struct assembly){version, version->lineup->profile, resident_retain(version->lineup->base),
                                         &change->ledger, version->lineup};
    return true;
}

json_t *describe_standing(const char *model, int64_t version, const struct lineup *lineup,
                          const struct ledger *ledger) {
    bool steered = lineup && !lineup->profile->settings.live;
    const struct snapshot_layer *previous = ledger && steered ? ledger_previous(ledger) : NULL;
    json_t *canary = lineup && lineup->canary
                         ? json_pack("{ss sf}", "snapshot", lineup->canary->name, "traffic", lineup->canary_traffic)
                         : json_null();
    json_t *number = version == VERSION_DEFAULT ? json_null() : json_sprintf("%" PRId64, version);
    return json_pack("{ss so ss? ss? so}", "model", model, "version", number, "live",
                     lineup && lineup->live ? lineup->live->name : NULL, "previous", previous ? previous->name : NULL,
                     "canary", canary);
}

static void count_swap(struct version *version, uint64_t nanoseconds) {
    pthread_mutex_lock(&version->model->repository->lock);
    version->swaps++;
    version->swap_nanoseconds += nanoseconds;
    version->last_swap_nanoseconds = nanoseconds;
    pthread_mutex_unlock(&version->model->repository->lock);
}

static void publish(struct change *change, struct lineup *lineup, bool whole) {
    struct version *version = change->version;
    bool switched = lineup->live != change->before->live;
    struct ledger old = version->ledger;
    version->ledger = change->ledger;
    change->ledger = old;
    change->before = change->assembly.known = NULL;
    struct error problem = version->problem;
    version_publish(version, lineup, whole || switched ? NULL : &problem);
    if (switched) count_swap(version, (uint64_t)(clock_ns() - change->began));
    version->catch_up_at = whole ? 0 : clock_ns() + QUIET_NS;
}

static void discard_uploads(const struct version *version, const json_t *names) {
    struct error err;
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct path folder = upload_folder(version, json_string_value(json_array_get(names, i)));
        if (!state_discard(version->model->repository->state.text, folder.text, &err)) log_warning("%s", err.message);
    }
}

bool change_commit(struct change *change, json_t *event, json_t **reply, struct error *err) {
    struct version *version = change->version;
    struct lineup *lineup = NULL;
    bool whole = false;
    *reply = NULL;
    if (!event) return error_no_memory(err);
    /* A rollback is in a hurry, and leaves the tidying to the next change. */
    bool tidies = strcmp(json_string_value(json_object_get(event, "action")), "rollback") != 0;
    json_t *surplus = tidies ? uploads_choose_surplus(change) : NULL;
    bool ok = ledger_collect(&change->ledger, err) && reassemble_lineup(&change->assembly, &lineup, &whole, err);
    if (ok) *reply = describe_standing(version->model->name, version->number, lineup, &change->ledger);
    const char *folder = version->state_folder.text;
    change->is_made =
        ok && (!json_array_size(surplus) || !json_object_set(event, "pruned", surplus) || error_no_memory(err)) &&
        (json_object_update(*reply, event) == 0 || error_no_memory(err)) &&
        ledger_commit(&change->ledger, folder, json_deep_copy(event), &version->ledger_digest, err);
    ok = change->is_made && (path_sync(folder, err) || error_wrap(err, CHANGE_UNSYNCED));
    if (change->is_made)
        publish(change, lineup, whole);
    else
        lineup_release(lineup);
    json_put(reply, "seconds", ok ? json_real((double)(clock_ns() - change->began) / 1e9) : NULL);
    if (ok) discard_uploads(version, surplus);
    /* A crash may bring back the record before one that is not synced, so the files of both stay. */
    if (tidies && ok == change->is_made) ledger_sweep(&version->ledger, folder);
    json_decref(surplus);
    json_decref(event);
    return ok;
}

bool change_end(struct change *change, bool ok, struct error *err) {
    if (!change->version) return ok;
    if (!ok) error_wrap(err, "model '%s'", change->version->model->name);
    resident_release(change->assembly.fresh);
    resident_release(change->assembly.base);
    ledger_free(&change->ledger);
    if (change->lock >= 0) close(change->lock);
    pace_end();
    version_unclaim(change->version);
    return ok;
}
