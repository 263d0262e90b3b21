#include "server/repository/layout.h"
#include "server/media/media.h"
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_VERSION_DIGITS = 18, STAMP_DEPTH = 3 };

static const char *const usual_files[] = {"model.onnx", "model.onnx/model.onnx", "onnx/model.onnx"};
/* Triton's OneFlow backend keeps its files one level down. */
static const char *const oneflow_files[] = {"saved_model.pb", "saved_model.prototxt", "model.mlir",
                                            "model.pb",       "model/model.mlir",     "model/model.pb"};
static const char *const settings_files[] = {"model.yaml", "config.pbtxt"};
static const char *const snapshot_suffixes[] = {".safetensors", ".onnx"};
/* These hold no weights, and a log that grows must not make a version look half-copied. */
static const char *const text_suffixes[] = {".yaml", ".pbtxt", ".txt", ".json", ".jsonl", ".md", ".log", ".py"};

#define TORCH_EXPORT "export it with torch.onnx.export(model, inputs, \"model.onnx\")"
#define TF_EXPORT(flag) "convert it with `python -m tf2onnx.convert " flag " --output model.onnx`"
#define OPTIMUM_EXPORT "export it with `optimum-cli export onnx --model FOLDER FOLDER/onnx`"

/* The first row that matches speaks. */
static const struct {
    const char *pattern, *beside, *format, *advice;
} foreign_formats[] = {
    {"*.savedmodel", NULL, "a TensorFlow SavedModel", TF_EXPORT("--saved-model FOLDER")},
    {"*.graphdef", NULL, "a TensorFlow graph", TF_EXPORT("--graphdef FILE --inputs ... --outputs ...")},
    {"*.safetensors", "config.json", "a transformers checkpoint with no graph", OPTIMUM_EXPORT},
    {"pytorch_model*.bin", NULL, "a PyTorch checkpoint with no graph", OPTIMUM_EXPORT},
    {"*.pt", NULL, "a TorchScript or PyTorch file", TORCH_EXPORT},
    {"*.pt[h2]", NULL, "a PyTorch file", TORCH_EXPORT},
    {"*.mar", NULL, "a TorchServe archive", TORCH_EXPORT},
    {"*.tflite", NULL, "a TensorFlow Lite model", TF_EXPORT("--tflite FILE")},
    {"*.keras", NULL, "a Keras model", TF_EXPORT("--keras FILE")},
    {"*.h5", NULL, "a Keras model", TF_EXPORT("--keras FILE")},
    {"*.plan", NULL, "a TensorRT engine", "serve the ONNX file that it was built from"},
    {"model.xml", NULL, "an OpenVINO model", "serve the ONNX file that it was built from"},
    {"model.py", NULL, "a model for Triton's Python backend", "export the network inside it to model.onnx"},
    {"model.safetensors", NULL, "a set of weights with no graph",
     "put model.onnx beside it, or name its model with `from:` in model.yaml"},
};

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

static bool has_settings(const char *folder) {
    struct path path;
    return has_any_file(folder, settings_files, COUNT(settings_files), &path);
}

/* Counts the entries that match, and gives the first; -1 on an error. */
static int find_matches(const char *folder, const char *pattern, struct path *first, struct error *err) {
    struct listing listing;
    if (!listing_read_optional(folder, &listing, err)) return -1;
    int count = 0;
    for (int i = 0; i < listing.count; i++)
        if (fnmatch(pattern, listing_name(&listing, i), 0) == 0 && count++ == 0)
            *first = path_join(folder, listing_name(&listing, i));
    listing_free(&listing);
    return count;
}

/* Always false: with ERR_UNSUPPORTED and advice for a known format, else with ERR_NOT_FOUND. */
static bool explain_absence(const char *folder, const char *expected, struct error *err) {
    for (size_t i = 0; i < COUNT(foreign_formats); i++) {
        struct path found;
        const char *beside = foreign_formats[i].beside;
        int count = find_matches(folder, foreign_formats[i].pattern, &found, err);
        if (count < 0) return false;
        if (!count || (beside && !is_file(path_join(folder, beside).text))) continue;
        return error_set(err, ERR_UNSUPPORTED, "%s is %s, which Hearth does not read: %s", found.text,
                         foreign_formats[i].format, foreign_formats[i].advice);
    }
    return error_set(err, ERR_NOT_FOUND, "%s holds no %s", folder, expected);
}

static bool find_model_file(const char *folder, const char *named, struct path *out, struct error *err) {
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
    int count = find_matches(folder, "*.onnx", out, err);
    if (count == 0) count = find_matches(path_join(folder, "onnx").text, "*.onnx", out, err);
    if (count < 0) return false;
    if (count > 1)
        return error_set(err, ERR_INVALID, "%s holds %d ONNX files: name one model.onnx, or link it so",
                         path_parent(out->text).text, count);
    if (count == 1 && !is_file(out->text))
        return error_set(err, ERR_INVALID, "%s is not a file, or is a link to a missing one", out->text);
    return count == 1 || explain_absence(folder, usual_files[0], err);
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
                       : !find_model_file(folder, settings->model_file, &file, err))
        return false;
    describe(folder, &file, !settings->from, out);
    return true;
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
        find_matches(path_join(folder, "snapshots").text, "*", &only, &err) == 1)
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
    bool strict = objector.object && (out->count > 0 || !find_model_file(folder, NULL, &file, &why));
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

static bool is_open_to_us(const char *folder) { return access(folder, R_OK | X_OK) == 0; }

/* Whether it is meant as a model, be that a broken one or one in another format. `trouble` is set if that cannot be
 * told just now. */
static bool holds_model(const char *unresolved, struct error *trouble) {
    struct path folder = layout_resolve(unresolved), file;
    if (has_settings(folder.text)) return true;
    if (!is_open_to_us(folder.text)) return false;
    struct version_list versions;
    struct error err;
    bool found = layout_find_versions(folder.text, (struct objector){0}, &versions, &err) &&
                 (!versions.flat || find_model_file(folder.text, NULL, &file, &err));
    free(versions.numbers);
    if (!found && error_may_pass(&err)) *trouble = err;
    return found || (err.code != ERR_NOT_FOUND && !error_may_pass(&err));
}

static bool is_one_model(const char *root, const struct listing *listing, struct error *trouble) {
    if (has_settings(root) || is_file(path_join(root, "model.onnx").text)) return true;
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
    return is_open_to_us(path) ? "it holds no model file and no version folder" : "this user may not read it";
}

bool layout_is_model(const char *folder) { return is_folder(folder) && holds_model(folder, &(struct error){0}); }

bool layout_find_models(const char *root, model_finder *found, struct objector objector, struct error *err) {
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

static void locate_from_file(const char *path, struct model_location *out) {
    struct path file = path_format("%s", path), folder = path_parent(path);
    if (strcmp(file_name(folder.text), "onnx") == 0) folder = path_parent(folder.text);
    describe(folder.text, &file, true, out);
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
        locate_from_file(path, out);
    else if (!is_folder(path))
        return error_set(err, ERR_NOT_FOUND, "there is no model file or folder at %s", path);
    else if (!locate_from_folder(named_folder(path).text, out, err))
        return false;
    int64_t version;
    struct error not_a_version;
    if (version_parse(file_name(out->folder), &version, &not_a_version) && !has_settings(out->folder))
        snprintf(out->folder, sizeof out->folder, "%s", path_parent(out->folder).text);
    return true;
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

struct digest layout_stamp_settings(const char *folder) {
    struct digest stamp = digest_of_text(folder);
    struct listing listing;
    listing_read(folder, &listing);
    for (int i = 0; i < listing.count; i++) {
        const char *name = listing_name(&listing, i);
        struct path path = path_join(folder, name);
        bool is_plain = is_file(path.text);
        if (is_plain && !has_suffix(name, ".log")) stamp_file(&stamp, path.text);
        for (const char *const *file = media_file_names; !is_plain && *file; file++)
            if (is_file(path_join(path.text, *file).text)) stamp_file(&stamp, path_join(path.text, *file).text);
    }
    listing_free(&listing);
    return stamp;
}

static bool may_hold_weights(const char *name) {
    for (size_t i = 0; i < COUNT(text_suffixes); i++)
        if (has_suffix(name, text_suffixes[i])) return has_suffix(name, ".index.json");
    return strcmp(name, "snapshots") != 0;
}

static void stamp_tree(struct digest *stamp, const char *path, int depth) {
    struct listing listing;
    if (!is_folder(path)) {
        stamp_file(stamp, path);
    } else if (depth > 0 && listing_read(path, &listing)) {
        for (int i = 0; i < listing.count; i++)
            if (may_hold_weights(listing_name(&listing, i)))
                stamp_tree(stamp, path_join(path, listing_name(&listing, i)).text, depth - 1);
        listing_free(&listing);
    }
}

void layout_stamp_weights(struct digest *stamp, const char *path) { stamp_tree(stamp, path, STAMP_DEPTH); }
