/* server/repository/layout.h: where models, versions and snapshots lie in a repository's folders.
 * It only reads. Any thread may call these. */
#pragma once
#include "server/repository/files.h"
#include "server/repository/repository.h"

/* Hears of each entry that is passed over, and why. */
struct objector {
    void (*object)(void *context, const char *path, const char *why);
    void *context;
};

typedef bool model_finder(void *context, const char *name, const char *folder, struct error *err);
/* Finds each model in `root`, or `root` itself if it is one. */
MUST_USE bool layout_find_models(const char *root, model_finder *found, struct objector objector, struct error *err);
bool layout_is_model(const char *folder);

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

/* Sets `file`, `checkpoint` and `folder` for a version's folder. A tenant's `file` is its weights. */
MUST_USE bool layout_locate(const char *folder, const struct model_settings *settings, struct model_location *out,
                            struct error *err);

/* The length of the snapshot's name in an entry of `snapshots/`, or 0 if the entry is no snapshot. */
size_t layout_snapshot_name(const char *snapshots, const char *entry);
/* Fails with ERR_NOT_FOUND if the version's folder has none of that name. */
MUST_USE bool layout_find_snapshot(const char *folder, const char *name, struct path *out, struct error *err);

/* These change when a model's settings or labels do, and when any weights in or at `path` do. */
struct digest layout_stamp_settings(const char *folder);
void layout_stamp_weights(struct digest *stamp, const char *path);
