/* A snapshot as one file: its own, a tar archive of its folder, or its variables written out. */
#include "server/repository/change.h"
#include "server/repository/tar.h"
#include <string.h>

/* Gives a path or else, for `base` and for edits, which have no file of their own, the snapshot itself. */
static bool find_source(struct version *version, const char *name, struct path *path, struct resident **resident,
                        struct error *err) {
    struct lineup *lineup = version->lineup;
    if (strcmp(name, BASE_NAME) != 0) {
        if (snapshot_find(version, name, path, err)) return true;
        if (error_may_pass(err)) return false;
    }
    if ((*resident = lineup_find(lineup, name, NULL))) return resident_retain(*resident) != NULL;
    struct snapshot_layer *layer = ledger_named(&version->ledger, name);
    struct assembly assembly = {version, lineup->profile, lineup->base, &version->ledger, lineup};
    return layer && layer->kind == LAYER_CHANGES && assemble_layer(&assembly, layer, resident, err);
}

/* The file has no name by the time that it is sent. */
static bool open_copy(const char *state, const char *folder, struct resident *resident, struct open_file *file,
                      struct error *err) {
    struct staging staging;
    if (!staging_open(state, &staging, err)) return false;
    struct path copy = path_join(staging.content.text, "copy");
    bool ok = (resident ? snapshot_save(resident->snapshot, SNAPSHOT_SAFETENSORS, copy.text, err)
                        : tar_write(folder, staging.content.text, "copy", err)) &&
              file_open_regular(copy.text, file, err);
    staging_close(&staging);
    return ok;
}

bool control_download(struct version_target target, const char *name, int *descriptor, bool *is_archive,
                      struct error *err) {
    struct version *version;
    struct resident *resident = NULL;
    struct path path = {""};
    struct open_file file = {.descriptor = -1};
    if (!version_claim(target, &version, err)) return false;
    pace_begin(&target.repository->activity);
    bool ok = find_source(version, name, &path, &resident, err);
    version_unclaim(version);
    *is_archive = ok && !resident && is_folder(path.text);
    ok = ok && (resident || *is_archive ? open_copy(target.repository->state.text, path.text, resident, &file, err)
                                        : file_open_regular(path.text, &file, err));
    *descriptor = file.descriptor;
    resident_release(resident);
    pace_end();
    return ok || error_wrap(err, "model '%s'", target.model);
}
