#include "server/repository/discovery.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_open_to_us(const char *folder) { return access(folder, R_OK | X_OK) == 0; }

/* Whether it is meant as a model, be that a broken one or one in another format. `trouble` is set if that cannot be
 * told just now. */
static bool holds_model(const char *unresolved, struct error *trouble) {
    struct path folder = layout_resolve(unresolved), file;
    if (layout_has_settings(folder.text)) return true;
    if (!is_open_to_us(folder.text)) return false;
    struct version_list versions;
    struct error err;
    bool found = layout_find_versions(folder.text, (struct objector){0}, &versions, &err) &&
                 (!versions.flat || layout_find_model_file(folder.text, NULL, &file, &err));
    free(versions.numbers);
    if (!found && error_may_pass(&err)) *trouble = err;
    return found || (err.code != ERR_NOT_FOUND && !error_may_pass(&err));
}

static bool is_one_model(const char *root, const struct listing *listing, struct error *trouble) {
    if (layout_has_settings(root) || is_file(path_join(root, "model.onnx").text)) return true;
    if (is_file(path_join(root, "config.json").text) && is_folder(path_join(root, "onnx").text)) return true;
    struct error err;
    for (int i = 0; i < listing->count; i++) {
        const char *name = listing_name(listing, i);
        int64_t number;
        if (version_parse(name, &number, &err) || strcmp(name, "snapshots") == 0) continue;
        struct path path = path_join(root, name);
        if (strcmp(name, "onnx") == 0 && is_file(path_join(path.text, "model.onnx").text)) continue;
        if (is_folder(path.text) && (holds_model(path.text, trouble) || trouble->code)) return false;
    }
    return holds_model(root, trouble);
}

/* Hugging Face's cache keeps the model NAME in models--OWNER--NAME/snapshots/REVISION. */
static struct path model_name(const char *folder) {
    struct path above = path_parent(folder), entry = path_parent(above.text);
    bool revision = strcmp(file_name(above.text), "snapshots") == 0 && !strncmp(file_name(entry.text), "models--", 8);
    const char *name = file_name(revision ? entry.text : folder);
    if (strncmp(name, "models--", 8) == 0)
        for (const char *mark; (mark = strstr(name, "--"));) name = mark + 2;
    return path_format("%s", name);
}

/* A folder is named as it was typed, so that a link keeps its own name; "." has none to keep. */
static struct path named_folder(const char *typed) {
    struct path path = path_format("%s", typed), real;
    for (size_t end = strlen(path.text); end > 1 && path.text[end - 1] == '/';) path.text[--end] = '\0';
    return *file_name(path.text) == '.' && realpath(typed, real.text) ? real : path;
}

static bool offer(const char *folder, model_finder *found, struct objector objector, struct error *err) {
    struct path name = model_name(folder);
    struct error why;
    if (name_check("model", name.text, &why)) return found(objector.context, name.text, folder, err);
    objector.object(objector.context, folder, why.message);
    return true;
}

/* For an entry of the repository that is no model. NULL if it was hardly meant as one. */
static const char *objection_to(const char *path) {
    if (access(path, F_OK) != 0) return "it is a link to nothing";
    if (!is_folder(path)) return has_suffix(path, ".onnx") ? "each model needs a folder of its own" : NULL;
    if (!is_open_to_us(path)) return "this user may not read it";
    if (folder_find_matches(path, "0[0-9]*", &(struct path){0}, &(struct error){0}) > 0)
        return "its version folders have leading zeros: rename them, as 00000123 to 123";
    return "it holds no model file and no version folder";
}

bool folder_is_model(const char *folder) { return is_folder(folder) && holds_model(folder, &(struct error){0}); }

bool discover_models(const char *root, model_finder *found, struct objector objector, struct error *err) {
    struct listing listing;
    if (is_file(root)) return error_set(err, ERR_INVALID, "%s is a file: name the folder that holds it", root);
    if (!listing_read(root, &listing)) return error_from_errno(err, errno, "cannot read the model repository %s", root);
    struct error trouble = {0};
    bool single = is_one_model(root, &listing, &trouble);
    bool ok = !single || offer(named_folder(root).text, found, objector, err);
    for (int i = 0; ok && !single && !trouble.code && i < listing.count; i++) {
        struct path path = path_join(root, listing_name(&listing, i));
        const char *objection;
        if (is_folder(path.text) && holds_model(path.text, &trouble))
            ok = offer(path.text, found, objector, err);
        else if (!trouble.code && (objection = objection_to(path.text)))
            objector.object(objector.context, path.text, objection);
    }
    listing_free(&listing);
    if (trouble.code) *err = trouble;
    return ok && !trouble.code;
}

static bool locate_from_folder(const char *path, struct model_location *out, struct error *err) {
    struct path folder = layout_resolve(path);
    struct model_settings settings;
    struct version_list versions = {0};
    bool ok = model_settings_read(folder.text, model_name(path).text, NULL, &settings, err) &&
              layout_find_versions(folder.text, (struct objector){0}, &versions, err);
    if (ok && settings.from)
        ok = error_set(err, ERR_UNSUPPORTED, "%s is a tenant: give the folder of its model, '%s'", path, settings.from);
    if (ok) {
        int64_t version = settings.version >= 0 ? settings.version : versions.numbers[0];
        ok = layout_locate(layout_version_folder(folder.text, &versions, version).text, &settings, out, err);
    }
    free(versions.numbers);
    model_settings_free(&settings);
    return ok;
}

bool model_locate(const char *path, struct model_location *out, struct error *err) {
    if (is_file(path))
        layout_locate_file(path, out);
    else if (!is_folder(path))
        return error_set(err, ERR_NOT_FOUND, "there is no model file or folder at %s", path);
    else if (!locate_from_folder(named_folder(path).text, out, err))
        return false;
    int64_t version;
    struct error not_a_version;
    if (version_parse(file_name(out->folder), &version, &not_a_version) && !layout_has_settings(out->folder))
        snprintf(out->folder, sizeof out->folder, "%s", path_parent(out->folder).text);
    return true;
}
