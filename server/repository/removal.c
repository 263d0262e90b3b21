/* How snapshots leave: memory by an unload, and the state folder by a delete or by pruning. */
#include "server/repository/change.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool check_unneeded(const struct change *change, const char *name, struct error *err) {
    const struct resident *serving = change->before->live;
    const struct snapshot_layer *live = ledger_layer(&change->ledger, change->ledger.live);
    const struct snapshot_layer *dependent = ledger_dependent(&change->ledger, name);
    if ((serving && !strcmp(serving->name, name)) || (live && !strcmp(live->name, name)))
        return error_set(err, ERR_CONFLICT, "snapshot '%s' is live: load another first", name);
    if (strcmp(name, BASE_NAME) == 0)
        return error_set(err, ERR_CONFLICT, "snapshot 'base' stays resident, since every other depends on it");
    return !dependent || error_set(err, ERR_CONFLICT, "snapshot '%s' depends on '%s'", dependent->name, name);
}

static bool check_known(const struct change *change, const char *name, struct error *err) {
    struct path path;
    return strcmp(name, BASE_NAME) == 0 || ledger_named(&change->ledger, name) ||
           snapshot_find(change->version, name, &path, err);
}

bool control_unload(struct version_target target, const char *name, json_t **reply, struct error *err) {
    struct change change;
    bool ok =
        change_begin(target, &change, err) && check_known(&change, name, err) && check_unneeded(&change, name, err);
    if (ok) ledger_release(&change.ledger, name);
    ok = ok && change_commit(&change, json_pack("{ss ss}", "action", "unload", "snapshot", name), reply, err);
    ok = change_end(&change, ok, err);
    reaper_give_back(&target.repository->reaper);
    return ok;
}

static bool check_ours(const struct change *change, const char *name, struct error *err) {
    struct path path;
    struct error absent;
    if (is_folder(upload_folder(change->version, name).text) || !snapshot_find(change->version, name, &path, &absent))
        return true;
    return error_set(err, ERR_CONFLICT, "snapshot '%s' is %s, and Hearth never writes in the repository", name,
                     path.text);
}

struct deletion {
    struct version_target target;
    const char *name;
    bool has_removed_files; /* which it may have even though it failed */
};

static bool remove_files(struct deletion *deletion, const char *folder, struct error *err) {
    if (!is_folder(folder)) return true;
    bool ok = state_discard(deletion->target.repository->state.text, folder, err);
    deletion->has_removed_files = !is_folder(folder);
    return ok;
}

/* The record goes first, so that a crash leaves a whole upload that nothing needs. If the disk is too full even for
 * that, `files_first` makes the room. */
static bool delete_snapshot(struct deletion *deletion, bool files_first, json_t **reply, struct error *err) {
    const char *name = deletion->name;
    struct change change;
    bool ok = change_begin(deletion->target, &change, err) && (files_first || check_known(&change, name, err)) &&
              check_unneeded(&change, name, err) && check_ours(&change, name, err);
    if (!ok) return change_end(&change, false, err);
    struct path folder = upload_folder(change.version, name);
    ledger_release(&change.ledger, name);
    ledger_forget(&change.ledger, name);
    ok = (!files_first || remove_files(deletion, folder.text, err)) &&
         change_commit(&change, json_pack("{ss ss}", "action", "delete", "snapshot", name), reply, err);
    if (ok && !(ok = remove_files(deletion, folder.text, err))) json_decref(*reply);
    return change_end(&change, ok, err);
}

bool control_delete(struct version_target target, const char *name, json_t **reply, struct error *err) {
    struct deletion deletion = {target, name};
    bool ok =
        name_check("snapshot", name, err) && (delete_snapshot(&deletion, false, reply, err) ||
                                              (err->code == ERR_IO && delete_snapshot(&deletion, true, reply, err)));
    if (!ok && deletion.has_removed_files && !strstr(err->message, CHANGE_MADE)) error_wrap(err, CHANGE_UNSYNCED);
    reaper_give_back(&target.repository->reaper);
    return ok;
}

struct dated {
    const char *name;
    int64_t nanoseconds;
};

static int newest_first(const void *a, const void *b) {
    int64_t left = ((const struct dated *)a)->nanoseconds, right = ((const struct dated *)b)->nanoseconds;
    return (left < right) - (left > right);
}

static bool is_needed(const struct change *change, const struct dated kept[], int64_t kept_count, const char *name) {
    const struct snapshot_layer *layer = ledger_named(&change->ledger, name);
    const struct resident *live = change->before->live;
    struct error why;
    char graph[NAME_SIZE];
    if ((layer && ledger_holds(&change->ledger, layer)) || ledger_dependent(&change->ledger, name) ||
        (live && change->assembly.profile->settings.live && !strcmp(live->name, name)) ||
        !name_check("snapshot", name, &why))
        return true;
    for (int64_t i = 0; i < kept_count; i++)
        if (!upload_graph(change->version, kept[i].name, graph, &why) || strcmp(graph, name) == 0) return true;
    return false;
}

json_t *uploads_choose_surplus(struct change *change) {
    int64_t keep = change->assembly.profile->settings.keep_disk;
    struct listing listing;
    if (keep < 0 || !listing_read(upload_folder(change->version, "").text, &listing)) return NULL;
    keep = MAX(keep, 1); /* the newest may be about to be loaded */
    struct dated *uploads = calloc((size_t)listing.count + 1, sizeof *uploads);
    json_t *surplus = json_array();
    for (int i = 0; uploads && i < listing.count; i++) {
        struct stat status;
        uploads[i] = (struct dated){listing_name(&listing, i), INT64_MAX};
        if (stat(upload_folder(change->version, uploads[i].name).text, &status) == 0)
            uploads[i].nanoseconds = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec;
    }
    if (uploads) qsort(uploads, (size_t)listing.count, sizeof *uploads, newest_first);
    for (int64_t i = keep; uploads && i < listing.count; i++)
        if (!is_needed(change, uploads, keep, uploads[i].name) &&
            json_array_append_new(surplus, json_string(uploads[i].name)) == 0)
            ledger_forget(&change->ledger, uploads[i].name);
    free(uploads);
    listing_free(&listing);
    return surplus;
}
