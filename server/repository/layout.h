/* server/repository/layout.h: where versions, model files and snapshots lie in a model's folder.
 * It only reads. Any thread may call these. */
#pragma once
#include "server/repository/files.h"
#include "server/repository/repository.h"

/* Hears of each entry that is passed over, and why. */
struct objector {
    void (*object)(void *context, const char *path, const char *why);
    void *context;
};

/* The folder itself or, for an entry of Hugging Face's cache, that of its main revision. */
struct path layout_resolve(const char *folder);

struct version_list {
    int64_t *numbers; /* from the highest down; never empty. The caller frees it. */
    int count;
    bool flat; /* there are no version folders: the model's own is version 1 */
};
MUST_USE bool layout_find_versions(const char *folder, struct objector objector, struct version_list *out,
                                   struct error *err);
struct path layout_version_folder(const char *folder, const struct version_list *list, int64_t version);

bool layout_has_settings(const char *folder);
/* `named` is config.pbtxt's default_model_filename, or NULL. */
MUST_USE bool layout_find_model_file(const char *folder, const char *named, struct path *out, struct error *err);
/* Sets `file`, `checkpoint` and `folder` for a version's folder. A tenant's `file` is its weights. */
MUST_USE bool layout_locate(const char *folder, const struct model_settings *settings, struct model_location *out,
                            struct error *err);
/* The same for a model file. */
void layout_locate_file(const char *path, struct model_location *out);

/* The length of the snapshot's name in an entry of `snapshots/`, or 0 if the entry is no snapshot. */
size_t layout_snapshot_name(const char *snapshots, const char *entry);
/* Fails with ERR_NOT_FOUND if the version's folder has none of that name. */
MUST_USE bool layout_find_snapshot(const char *folder, const char *name, struct path *out, struct error *err);
