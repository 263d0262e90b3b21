/* V2's load and unload of whole models.
 *
 * What they say is recorded in the state folder, except under explicit control: there, as in Triton, the command line
 * decides what a server starts with, and none needs a folder that it can write. */
#include "server/repository/control.h"
#include "server/repository/records.h"
#include "server/repository/stamps.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNLOADED "unloaded"

void control_free(struct control *control) {
    free(control->config);
    free(control->files);
    *control = (struct control){0};
}

static bool control_fill(struct control *out, bool unloaded, const char *config, const char *files, struct error *err) {
    *out = (struct control){unloaded, config ? strdup(config) : NULL, files ? strdup(files) : NULL};
    return ((!config || out->config) && (!files || out->files)) || error_no_memory(err);
}

static bool is_recorded(const struct model *model) {
    enum control_mode mode = model->repository->options.control;
    return mode == CONTROL_WATCH || mode == CONTROL_POLL;
}

static struct path within_state(const struct model *model, const char *area) {
    return path_join(path_join(model->repository->state.text, area).text, model->name);
}

static struct digest stamp_control(const struct model *model) {
    struct digest stamp = {0};
    struct path path = within_state(model, "controls");
    if (is_file(path.text)) stamp_file(&stamp, path.text);
    return stamp;
}

static bool read_control(const struct model *model, struct control *out, struct error *err) {
    struct path path = within_state(model, "controls");
    char *text;
    json_t *document = NULL;
    *out = (struct control){0};
    if (!file_read_text(path.text, &text, err)) return err->code == ERR_NOT_FOUND;
    bool ok = document_parse(path.text, text, &document, err) &&
              control_fill(out, json_is_true(json_object_get(document, UNLOADED)),
                           json_string_value(json_object_get(document, "config")),
                           json_string_value(json_object_get(document, "files")), err) &&
              (!out->files || name_check("folder", out->files, err));
    json_decref(document);
    free(text);
    return ok;
}

static void adopt(struct model *model, struct control *control) {
    struct control old = model->control;
    model->control = *control;
    *control = old;
}

bool model_follow_control(struct model *model, bool *changed, struct error *err) {
    struct digest stamp = is_recorded(model) ? stamp_control(model) : model->control_stamp;
    *changed = false;
    if (digest_equal(stamp, model->control_stamp)) return true;
    struct control control;
    *changed = read_control(model, &control, err);
    if (*changed) {
        /* The unload of a model that has only the files that were sent leaves no record. */
        bool has_gone = model->control.files && !control.files && !model_has_home(model);
        adopt(model, &control);
        model_set_wanted(model, !model->control.unloaded);
        if (!model->wanted || has_gone) model_retire(model, has_gone ? NULL : UNLOADED);
    }
    control_free(&control);
    if (!*changed && error_may_pass(err)) return false;
    if (!*changed) log_error("model '%s': %s", model->name, err->message);
    model->control_stamp = stamp;
    return true;
}

static json_t *describe_control(const struct control *control) {
    json_t *document = json_pack("{sb}", UNLOADED, control->unloaded);
    if (control->config) json_put(&document, "config", json_string(control->config));
    if (control->files) json_put(&document, "files", json_string(control->files));
    return document;
}

/* A model as the repository has it needs no record. `is_made` may be set even though it fails. */
static bool record(struct model *model, const struct control *control, bool *is_made, struct error *err) {
    struct path path = within_state(model, "controls"), folder = path_parent(path.text);
    bool plain = !control->unloaded && !control->config;
    *is_made = !is_recorded(model) || (plain && !is_file(path.text));
    if (*is_made) return true;
    int lock;
    if (!state_lock(model->repository->state.text, folder.text, &lock, err)) return false;
    *is_made =
        plain ? unlink(path.text) == 0 || errno == ENOENT || error_from_errno(err, errno, "cannot remove %s", path.text)
              : document_write(path.text, describe_control(control), NULL, err);
    if (*is_made) model->control_stamp = stamp_control(model);
    bool ok = *is_made && (path_sync(folder.text, err) || error_wrap(err, CHANGE_UNSYNCED));
    close(lock);
    return ok;
}

static bool write_override(const char *folder, const struct override_file *file, struct error *err) {
    int descriptor;
    if (!relative_path_check(file->path, err) || !file_create_under(folder, file->path, &descriptor, err)) return false;
    bool ok = write_fully(descriptor, file->path, file->data, file->bytes, err);
    close(descriptor);
    return ok;
}

/* Gives the name of the new folder. */
static bool store_overrides(const struct model *model, const struct overrides *overrides, struct path *name,
                            struct error *err) {
    struct staging staging;
    if (!staging_open(model->repository->state.text, &staging, err)) return false;
    *name = path_format("%s", file_name(staging.folder.text));
    bool ok = true;
    for (int i = 0; ok && i < overrides->file_count; i++)
        ok = write_override(staging.content.text, &overrides->files[i], err);
    ok = ok && tree_sync(staging.content.text, err) &&
         staging_publish(&staging, path_join(within_state(model, "overrides").text, name->text).text, err);
    staging_close(&staging);
    return ok;
}

/* Replicas take turns with a model's overrides, or one would sweep away what another is about to record. *lock is -1
 * if there are none and none are coming. */
static bool lock_overrides(const struct model *model, bool are_coming, int *lock, struct error *err) {
    struct path folder = within_state(model, "overrides");
    *lock = -1;
    if (!are_coming && !is_folder(folder.text)) return true;
    return state_lock(model->repository->state.text, folder.text, lock, err) || !are_coming;
}

/* A crash may bring back the record before one that is not synced, so the files of both stay. */
static void unlock_overrides(const struct model *model, int lock, bool sweeps) {
    if (lock < 0) return;
    struct path folder = within_state(model, "overrides");
    struct listing listing = {0};
    if (sweeps) listing_read(folder.text, &listing);
    for (int i = 0; i < listing.count; i++)
        if (!model->control.files || strcmp(listing_name(&listing, i), model->control.files) != 0)
            tree_remove(path_join(folder.text, listing_name(&listing, i)).text);
    listing_free(&listing);
    close(lock);
}

static bool load(struct model *model, const struct overrides *overrides, bool *is_made, struct error *err) {
    struct path files;
    struct control control = {0};
    bool ok = (!overrides->file_count || store_overrides(model, overrides, &files, err)) &&
              control_fill(&control, false, overrides->config, overrides->file_count ? files.text : NULL, err);
    if (ok) {
        bool was_wanted = model->wanted;
        struct error kept_in_the_model;
        adopt(model, &control);
        model_set_wanted(model, true);
        bool loaded = model_refresh(model, OCCASION_REQUEST, err);
        ok = loaded && record(model, &model->control, is_made, err);
        /* A plain load that fails leaves its reason in the index, and what served is still there. */
        if (!*is_made && (loaded || control.unloaded || control.config || model->control.config)) {
            adopt(model, &control);
            model_set_wanted(model, was_wanted);
            if (was_wanted && (model->control.files || model_has_home(model)))
                model_refresh(model, OCCASION_START, &kept_in_the_model);
            else
                model_retire(model, model->control.unloaded ? UNLOADED : NULL);
        }
    }
    control_free(&control);
    return ok;
}

/* The caller releases it. */
static bool find_model(struct repository *repository, const char *name, bool create, struct model **out,
                       struct error *err) {
    if (repository->options.control == CONTROL_NONE)
        return error_set(err, ERR_INVALID, "models cannot be loaded or unloaded under --model-control-mode=none");
    if (!name_check("model", name, err)) return false;
    if (!catalog_is_current(repository, name) && !catalog_scan(repository, err)) return false;
    if (create) return catalog_add(repository, name, out, err);
    *out = catalog_take(repository, name);
    pthread_mutex_lock(&repository->lock);
    bool listed = model_is_listed(*out);
    pthread_mutex_unlock(&repository->lock);
    if (!listed) model_release(*out);
    return listed || error_set(err, ERR_NOT_FOUND, "there is no model '%s' in the repository", name);
}

bool control_load_model(struct repository *repository, const char *name, const struct overrides *overrides,
                        struct error *err) {
    struct model *model = NULL;
    if (overrides->file_count && !overrides->config)
        return error_set(err, ERR_INVALID, "a load that sends files must send 'config' too");
    if (!find_model(repository, name, overrides->file_count > 0, &model, err)) return false;
    pthread_mutex_lock(&model->changing);
    pace_begin(&repository->activity);
    int lock;
    bool changed, is_made = false;
    bool is_current =
        lock_overrides(model, overrides->file_count > 0, &lock, err) && model_follow_control(model, &changed, err);
    bool ok = is_current && load(model, overrides, &is_made, err);
    unlock_overrides(model, lock, is_current && ok == is_made);
    pace_end();
    pthread_mutex_unlock(&model->changing);
    model_release(model);
    /* The model exists, so whatever is missing is a fault in it. */
    if (!ok && err->code == ERR_NOT_FOUND) err->code = ERR_INVALID;
    return ok || error_wrap(err, "cannot load model '%s'", name);
}

bool control_unload_model(struct repository *repository, const char *name, struct error *err) {
    struct model *model = NULL;
    if (!find_model(repository, name, false, &model, err)) return false;
    pthread_mutex_lock(&model->changing);
    /* A model that is not in the repository leaves no trace. */
    struct control control = {.unloaded = model_has_home(model)};
    int lock;
    bool is_made = false, ok = lock_overrides(model, false, &lock, err) && record(model, &control, &is_made, err);
    if (is_made) {
        adopt(model, &control);
        model_set_wanted(model, !model->control.unloaded && is_recorded(model));
        model_retire(model, model->control.unloaded ? UNLOADED : NULL);
    }
    unlock_overrides(model, lock, ok);
    pthread_mutex_unlock(&model->changing);
    model_release(model);
    control_free(&control);
    reaper_give_back(&repository->reaper);
    return ok || error_wrap(err, "cannot unload model '%s'", name);
}
