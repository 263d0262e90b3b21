#include "server/repository/layout.h"
#include "server/repository/foreign.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_VERSION_DIGITS = 18 };

static const char *const usual_files[] = {"model.onnx", "model.onnx/model.onnx", "onnx/model.onnx"};
/* Triton's OneFlow backend keeps its files one level down. */
static const char *const oneflow_files[] = {"saved_model.pb", "saved_model.prototxt", "model.mlir",
                                            "model.pb",       "model/model.mlir",     "model/model.pb"};
static const char *const settings_files[] = {"model.yaml", "config.pbtxt"};
static const char *const snapshot_suffixes[] = {".safetensors", ".onnx"};

bool version_parse(const char *text, int64_t *out, struct error *err) {
    size_t length = strlen(text);
    if (!length || length > MAX_VERSION_DIGITS || strspn(text, "0123456789") != length || (*text == '0' && length > 1))
        return error_set(err, ERR_INVALID, "'%.100s' is not a version: expected up to %d digits with no leading zero",
                         text, MAX_VERSION_DIGITS);
    *out = strtoll(text, NULL, 10);
    return true;
}

static bool has_any_file(const char *folder, const char *const names[], size_t count, struct path *out) {
    for (size_t i = 0; i < count; i++) {
        *out = path_join(folder, names[i]);
        if (is_file(out->text)) return true;
    }
    return false;
}

bool layout_has_settings(const char *folder) {
    struct path path;
    return has_any_file(folder, settings_files, COUNT(settings_files), &path);
}

bool layout_find_model_file(const char *folder, const char *named, struct path *out, struct error *err) {
    if (named && *named && strcmp(named, usual_files[0]) != 0) {
        if (!relative_path_check(named, err)) return error_wrap(err, "default_model_filename");
        *out = path_join(folder, named);
        if (is_folder(out->text)) *out = path_join(out->text, usual_files[0]);
        if (is_file(out->text)) return true;
        return error_set(err, ERR_NOT_FOUND, "%s holds no %s, the default_model_filename", folder, named);
    }
    if (has_any_file(folder, usual_files, COUNT(usual_files), out) ||
        has_any_file(folder, oneflow_files, COUNT(oneflow_files), out))
        return true;
    int count = folder_find_matches(folder, "*.onnx", out, err);
    if (count == 0) count = folder_find_matches(path_join(folder, "onnx").text, "*.onnx", out, err);
    if (count < 0) return false;
    if (count > 1)
        return error_set(err, ERR_INVALID, "%s holds %d ONNX files: name one model.onnx, or link it so",
                         path_parent(out->text).text, count);
    if (count == 1 && !is_file(out->text))
        return error_set(err, ERR_INVALID, "%s is not a file, or is a link to a missing one", out->text);
    return count == 1 || foreign_explain_absence(folder, usual_files[0], err);
}

static bool find_tenant_weights(const char *folder, struct path *out, struct error *err) {
    *out = path_join(folder, "model.safetensors");
    if (is_file(out->text)) return true;
    *out = path_format("%s", folder);
    if (is_file(path_join(folder, "model.safetensors.index.json").text)) return true;
    return error_set(err, ERR_NOT_FOUND, "%s holds no model.safetensors, which a tenant needs", folder);
}

static void describe(const char *folder, const struct path *file, bool with_checkpoint, struct model_location *out) {
    struct path checkpoint = path_join(path_parent(file->text).text, "model.safetensors");
    if (!is_file(checkpoint.text)) checkpoint = path_join(folder, "model.safetensors");
    if (!is_file(checkpoint.text)) checkpoint = path_join(folder, "model.safetensors.index.json");
    snprintf(out->file, sizeof out->file, "%s", file->text);
    snprintf(out->folder, sizeof out->folder, "%s", folder);
    snprintf(out->checkpoint, sizeof out->checkpoint, "%s",
             with_checkpoint && is_file(checkpoint.text) ? checkpoint.text : "");
}

bool layout_locate(const char *folder, const struct model_settings *settings, struct model_location *out,
                   struct error *err) {
    struct path file;
    *out = (struct model_location){0};
    if (settings->from ? !find_tenant_weights(folder, &file, err)
                       : !layout_find_model_file(folder, settings->model_file, &file, err))
        return false;
    describe(folder, &file, !settings->from, out);
    return true;
}

void layout_locate_file(const char *path, struct model_location *out) {
    struct path file = path_format("%s", path), folder = path_parent(path);
    if (strcmp(file_name(folder.text), "onnx") == 0) folder = path_parent(folder.text);
    describe(folder.text, &file, true, out);
}

struct path layout_resolve(const char *folder) {
    char revision[NAME_SIZE];
    struct error err;
    if (file_read_line(path_join(folder, "refs/main").text, revision, sizeof revision, &err) &&
        name_check("revision", revision, &err))
        return path_format("%s/snapshots/%s", folder, revision);
    /* A download of one commit leaves no reference. */
    struct path only;
    if (strncmp(file_name(folder), "models--", 8) == 0 &&
        folder_find_matches(path_join(folder, "snapshots").text, "*", &only, &err) == 1)
        return only;
    return path_format("%s", folder);
}

static int by_falling_number(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left < right) - (left > right);
}

bool layout_find_versions(const char *folder, struct objector objector, struct version_list *out, struct error *err) {
    *out = (struct version_list){0};
    struct listing listing;
    if (!listing_read(folder, &listing)) return error_from_errno(err, errno, "cannot read the folder %s", folder);
    out->numbers = calloc((size_t)listing.count + 1, sizeof *out->numbers);
    struct error why;
    for (int i = 0; out->numbers && i < listing.count; i++) {
        const char *name = listing_name(&listing, i);
        if (version_parse(name, &out->numbers[out->count], &why) && is_folder(path_join(folder, name).text))
            out->count++;
    }
    /* Without versions, other folders are the model's own business, unless they leave it with no file. */
    struct path file;
    bool strict = objector.object && (out->count > 0 || !layout_find_model_file(folder, NULL, &file, &why));
    for (int i = 0; strict && i < listing.count; i++) {
        const char *name = listing_name(&listing, i);
        int64_t number;
        if (version_parse(name, &number, &why) || strcmp(name, "warmup") == 0) continue;
        if (out->count == 0 && strcmp(name, "snapshots") == 0) continue;
        struct path path = path_join(folder, name);
        if (is_folder(path.text)) objector.object(objector.context, path.text, why.message);
    }
    listing_free(&listing);
    if (!out->numbers) return error_no_memory(err);
    out->flat = out->count == 0;
    if (out->flat) out->numbers[out->count++] = 1;
    qsort(out->numbers, (size_t)out->count, sizeof *out->numbers, by_falling_number);
    return true;
}

struct path layout_version_folder(const char *folder, const struct version_list *list, int64_t version) {
    return list->flat ? path_format("%s", folder) : path_format("%s/%" PRId64, folder, version);
}

size_t layout_snapshot_name(const char *snapshots, const char *entry) {
    if (is_folder(path_join(snapshots, entry).text)) return strlen(entry);
    for (size_t i = 0; i < COUNT(snapshot_suffixes); i++)
        if (has_suffix(entry, snapshot_suffixes[i])) return strlen(entry) - strlen(snapshot_suffixes[i]);
    return 0;
}

bool layout_find_snapshot(const char *folder, const char *name, struct path *out, struct error *err) {
    *out = path_format("%s/snapshots/%s", folder, name);
    bool found = is_folder(out->text);
    for (size_t i = 0; i < COUNT(snapshot_suffixes); i++) {
        struct path path = path_format("%s/snapshots/%s%s", folder, name, snapshot_suffixes[i]);
        if (!is_file(path.text)) continue;
        if (found) return error_set(err, ERR_CONFLICT, "both %s and %s exist: remove one", out->text, path.text);
        *out = path;
        found = true;
    }
    if (found) return true;
    static const char *const pickles[] = {".pt", ".pth", ".bin", ".ckpt"};
    for (size_t i = 0; i < COUNT(pickles); i++) {
        *out = path_format("%s/snapshots/%s%s", folder, name, pickles[i]);
        if (is_file(out->text)) return true; /* so that the load can say how to convert it */
    }
    return error_set(err, ERR_NOT_FOUND, "there is no snapshot '%s' among the uploads or in %s/snapshots", name,
                     folder);
}
