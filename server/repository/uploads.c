/* How snapshots arrive in the state folder: by upload, or by saving. */
#include "server/repository/change.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { MAX_UPLOAD_FILES = 100000 };
/* Formats are told by content, so the only file needs no name of its own. */
#define ONLY_FILE "upload"

struct intake {
    struct version_target target; /* with the version that it was opened for */
    char model[NAME_SIZE], name[NAME_SIZE];
    struct staging staging;
    int descriptor, file_count;
    int64_t bytes;
};

bool snapshot_name_is_taken(const struct version *version, const struct ledger *ledger, const char *name) {
    struct path path;
    struct error err;
    const struct snapshot_layer *layer = ledger_named(ledger, name);
    return strcmp(name, BASE_NAME) == 0 || (layer && layer->kind == LAYER_CHANGES) ||
           is_folder(upload_folder(version, name).text) ||
           layout_find_snapshot(version->folder.text, name, &path, &err) || err.code != ERR_NOT_FOUND;
}

static bool check_name_is_free(const struct version *version, const char *name, struct error *err) {
    return !snapshot_name_is_taken(version, &version->ledger, name) ||
           error_set(err, ERR_CONFLICT, "the snapshot name '%s' is taken", name);
}

static bool check_room(const char *folder, int64_t bytes, struct error *err) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0 || (uint64_t)bytes <= disk.f_bfree * disk.f_frsize)
        return true;
    return error_from_errno(err, ENOSPC, "cannot store %" PRId64 " bytes in the state folder", bytes);
}

bool intake_open(struct version_target target, const char *name, int64_t expected_bytes, struct intake **out,
                 struct error *err) {
    struct version *version;
    *out = NULL;
    if (!name_check("snapshot", name, err) || !version_claim(target, &version, err)) return false;
    bool ok = check_name_is_free(version, name, err) || error_wrap(err, "model '%s'", target.model);
    target.version = version->number;
    version_unclaim(version);
    if (!ok) return false;

    struct intake *intake = malloc(sizeof *intake);
    if (!intake) return error_no_memory(err);
    *intake = (struct intake){target, .descriptor = -1};
    snprintf(intake->model, sizeof intake->model, "%s", target.model);
    intake->target.model = intake->model;
    snprintf(intake->name, sizeof intake->name, "%s", name);
    if (staging_open(target.repository->state.text, &intake->staging, err) &&
        check_room(intake->staging.folder.text, expected_bytes, err))
        *out = intake;
    else
        intake_close(intake);
    return *out != NULL;
}

/* A network file system may report a full disk only here. */
static bool end_file(struct intake *intake, struct error *err) {
    int descriptor = intake->descriptor;
    intake->descriptor = -1;
    return descriptor < 0 || close(descriptor) == 0 || error_from_errno(err, errno, "cannot write the upload");
}

bool intake_start_file(struct intake *intake, const char *name, struct error *err) {
    if (++intake->file_count > MAX_UPLOAD_FILES)
        return error_set(err, ERR_TOO_LARGE, "an upload may hold at most %d files", MAX_UPLOAD_FILES);
    while (name && strncmp(name, "./", 2) == 0) name += 2;
    return end_file(intake, err) && (!name || relative_path_check(name, err)) &&
           file_create_under(intake->staging.content.text, name ? name : ONLY_FILE, &intake->descriptor, err);
}

bool intake_write(struct intake *intake, const void *data, size_t bytes, struct error *err) {
    intake->bytes += (int64_t)bytes;
    return write_fully(intake->descriptor, "the upload", data, bytes, err);
}

/* Takes the event. The files are synced before any lock is taken, so that a large upload holds up no rollback. */
static bool publish(struct intake *intake, json_t *event, json_t **reply, struct error *err) {
    struct timespec now; /* orders the uploads for `keep`, more finely than the file system's own clock */
    clock_gettime(CLOCK_REALTIME, &now);
    utimensat(AT_FDCWD, intake->staging.content.text, (struct timespec[]){now, now}, 0);
    struct change change = {0};
    bool ok = tree_sync(intake->staging.content.text, err) && change_begin(intake->target, &change, err) &&
              check_name_is_free(change.version, intake->name, err);
    if (ok) {
        struct path folder = upload_folder(change.version, intake->name);
        ok = staging_publish(&intake->staging, folder.text, err);
        if (ok && !(ok = change_commit(&change, json_incref(event), reply, err)) && !change.is_made)
            staging_withdraw(&intake->staging, folder.text);
    }
    json_decref(event);
    return change_end(&change, ok, err);
}

bool intake_finish(struct intake *intake, json_t **reply, struct error *err) {
    if (!end_file(intake, err)) return false;
    if (intake->bytes == 0) return error_set(err, ERR_INVALID, "the upload of snapshot '%s' is empty", intake->name);
    return publish(intake,
                   json_pack("{ss ss sI si}", "action", "upload", "snapshot", intake->name, "bytes",
                             (json_int_t)intake->bytes, "files", intake->file_count),
                   reply, err);
}

void intake_close(struct intake *intake) {
    if (!intake) return;
    if (intake->descriptor >= 0) close(intake->descriptor);
    staging_close(&intake->staging);
    free(intake);
}

/* Gives the live snapshot, and the name of the one that its graph came with if that is not the base. */
static bool take_live(struct version_target target, struct resident **live, char graph[NAME_SIZE], struct error *err) {
    struct version *version;
    if (!version_claim(target, &version, err)) return false;
    const struct lineup *lineup = version->lineup;
    *live = lineup->live ? resident_retain(lineup->live) : NULL;
    if (!*live) {
        version_explain(version, err);
    } else if (!snapshot_same_model((*live)->snapshot, lineup->base->snapshot) &&
               !snapshot_same_jobs((*live)->snapshot, lineup->base->snapshot)) {
        const struct snapshot_layer *root = ledger_named(&version->ledger, (*live)->name);
        while (root && root->over) root = ledger_layer(&version->ledger, root->over);
        snprintf(graph, NAME_SIZE, "%s", root ? root->name : (*live)->name);
    }
    version_unclaim(version);
    return *live != NULL;
}

bool control_save(struct version_target target, const char *name, enum snapshot_format format, json_t **reply,
                  struct error *err) {
    struct intake *intake;
    struct resident *live = NULL;
    char graph[NAME_SIZE] = "";
    if (!intake_open(target, name, 0, &intake, err)) return false;
    const char *content = intake->staging.content.text;
    pace_begin(&target.repository->activity);
    bool ok =
        take_live(intake->target, &live, graph, err) &&
        snapshot_save(live->snapshot, format,
                      path_join(content, format == SNAPSHOT_ONEFLOW ? "variables" : "model.safetensors").text, err) &&
        (!*graph || file_replace(path_join(content, GRAPH_NOTE).text, graph, err));
    pace_end();
    ok = ok && publish(intake,
                       json_pack("{ss ss ss ss sI}", "action", "save", "snapshot", name, "from", live->name, "digest",
                                 digest_text(live->digest).text, "bytes", (json_int_t)tree_bytes(content)),
                       reply, err);
    resident_release(live);
    intake_close(intake);
    return ok;
}
