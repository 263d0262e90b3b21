/* Keeps a version's lineup in step with its ledger, which other replicas may write. */
#include "server/repository/records.h"
#include <stdlib.h>
#include <unistd.h>

#define UNREAD ((struct digest){1, 1}) /* in place of a ledger's digest, so that the next look reads it again */
#define FIRST_RETRY_NS INT64_C(1000000000)
#define LONGEST_RETRY_NS (600 * FIRST_RETRY_NS)

bool version_read_ledger(struct version *version) {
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
    bool raced = version_read_ledger(version);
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

int64_t version_next_attempt(struct version *version) {
    version->patience = MIN(MAX(2 * version->patience, FIRST_RETRY_NS), LONGEST_RETRY_NS);
    return clock_ns() + version->patience;
}

bool version_rebuild(struct assembly assembly, struct error *err) {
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
    version->catch_up_at =
        error_may_pass(trouble) || trouble->code == ERR_NOT_FOUND ? version_next_attempt(version) : 0;
    if (ok && !problem.code) version->patience = 0;
    if (ok)
        version_publish(version, lineup, &problem);
    else
        lineup_release(lineup);
    return ok;
}

bool version_rebuild_from_residents(struct version *version, struct profile *profile, struct error *err) {
    return version_rebuild((struct assembly){version, profile, version->lineup->base, .known = version->lineup}, err);
}

void version_catch_up(struct version *version) {
    struct error err;
    if (!version_rebuild_from_residents(version, version->lineup->profile, &err)) version_set_problem(version, &err);
}

bool version_follow(struct version *version, struct error *err) {
    if (version_read_ledger(version) && version->lineup) {
        if (version->ledger_problem.code)
            version_set_problem(version, &version->ledger_problem);
        else
            version_catch_up(version);
    }
    if (version->ledger_problem.code) *err = version->ledger_problem;
    return !version->ledger_problem.code;
}

void version_replenish(struct version *version) {
    if (version->lineup && has_come(version->catch_up_at)) version_catch_up(version);
}
