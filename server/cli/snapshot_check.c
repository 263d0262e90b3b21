#include "server/cli/snapshot_check.h"
#include "server/repository/repository.h"
#include <stdio.h>
#include <string.h>

static bool check_on(const struct trial_load *trial, struct device *device, const struct model_location *location,
                     struct error *err) {
    const char *path = trial->path, *over = trial->over;
    struct model_settings settings;
    bool ok = model_settings_read(location->folder, file_name(location->folder), NULL, &settings, err);
    struct model_options model = model_settings_options(&settings, location->checkpoint);
    model.device = device;
    struct snapshot *base = NULL, *beneath = NULL, *snapshot = NULL;
    ok = ok && snapshot_open(location->file, &model, &base, err) &&
         (!over || !strcmp(over, "base") || snapshot_load(base, over, &(struct load_options){0}, &beneath, err) ||
          error_wrap(err, "--over"));
    model_settings_free(&settings);
    struct load_options options = {.over = beneath || !over ? beneath : base, .job_names = trial->job_names};
    ok = ok && (snapshot_load(base, path, &options, &snapshot, err) || error_wrap(err, "%s would be refused", path));
    if (ok) {
        struct memory_use all, own;
        snapshot_memory(snapshot, &all, &own);
        printf("%s would load %s, with %.1f MB of its own; its hash is %s\n", path,
               snapshot_same_jobs(snapshot, base) ? "into the same job" : "as a job of its own",
               (double)(own.host + own.device) / 1e6, digest_text(snapshot_digest(snapshot)).text);
    }
    snapshot_release(snapshot);
    snapshot_release(beneath);
    snapshot_release(base);
    return ok;
}

bool snapshot_check(const struct trial_load *trial, struct error *err) {
    struct model_location location;
    struct device *device = NULL;
    bool ok = model_locate(trial->model, &location, err) && device_open(trial->device, 0, &device, err) &&
              check_on(trial, device, &location, err);
    device_close(device);
    return ok;
}
