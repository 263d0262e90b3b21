/* A OneFlow snapshot is a folder for each variable, with its bytes in `out` and perhaps its shape and type in `meta`.
 * The folders bear the variables' names, unless a `pickled_data` beside them says which is which. */
#include "engine/import/oneflow/meta.h"
#include "engine/stash/formats.h"
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_PICKLE = 16 << 20 };
static const char pickle_name[] = "pickled_data", done_name[] = "snapshot_done", version_name[] = "hearth_format";

static bool holds(const char *folder, const char *name, const char *inner) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s%s", folder, name, inner) < PATH_MAX && access(path, F_OK) == 0;
}

bool oneflow_claims(const struct folder_listing *listing) {
    for (int i = 0; i < listing->count; i++)
        if (holds(listing->folder, listing->names[i], "/out")) return true;
    return holds(listing->folder, pickle_name, "") || holds(listing->folder, done_name, "");
}

struct reading {
    struct archive *archive;
    const char *folder;
};

static bool list_variable(const struct reading *reading, const char *name, const char *inner, struct error *err) {
    struct archive *archive = reading->archive;
    const char *folder, *out, *meta;
    struct open_file file;
    if (!archive_path(archive, reading->folder, inner, &folder, err) ||
        !archive_path(archive, folder, "out", &out, err) || !archive_path(archive, folder, "meta", &meta, err))
        return false;
    if (!holds(folder, "out", "")) return error_set(err, ERR_INVALID, "%s/out is missing", inner);
    if (!archive_add_file(archive, out, false, &file, err)) return false;
    struct item item = {{.name = pool_format(&archive->pool, "%s", name),
                         .dtype = DTYPE_U8,
                         .shape = SHAPE((int64_t)file.bytes),
                         .descriptor = -1,
                         .path = out},
                        .untyped = !holds(folder, "meta", "")};
    char *text;
    size_t bytes;
    if (!item.untyped &&
        !(archive_read_file(archive, meta, LARGEST_META, &text, &bytes, err) &&
          (flow_meta_read(text, &item.stored.dtype, &item.stored.shape, err) || error_wrap(err, "its meta"))))
        return false;
    bytes = (size_t)shape_elements(&item.stored.shape) * dtype_size(item.stored.dtype);
    if (bytes != file.bytes)
        return error_set(err, ERR_INVALID, "it has %zu bytes, but %s %s takes %zu", (size_t)file.bytes,
                         dtype_name(item.stored.dtype), shape_text(&item.stored.shape).text, bytes);
    return archive_add_item(archive, &item, err);
}

static bool add_variable(void *context, const char *name, const char *inner, struct error *err) {
    return list_variable(context, name, inner, err) || error_wrap(err, "variable '%s'", name);
}

/* Other frameworks' names can hold a slash, so Hearth writes what a folder cannot be called as %XX. */
static void escape(const char *name, char out[NAME_MAX + 4]) {
    bool reserved =
        *name == '.' || !strcmp(name, pickle_name) || !strcmp(name, done_name) || !strcmp(name, version_name);
    int length = 0;
    for (const char *at = name; *at && length <= NAME_MAX; at++)
        if (*at == '/' || *at == '%' || (reserved && at == name))
            length += snprintf(out + length, 4, "%%%02X", *at);
        else
            out[length++] = *at;
    out[length] = '\0';
}

static void unescape(const char *name, char out[NAME_MAX + 1]) {
    for (; *name; name++, out++) {
        *out = *name;
        if (*name != '%' || !isxdigit((unsigned char)name[1]) || !isxdigit((unsigned char)name[2])) continue;
        *out = (char)strtol((char[]){name[1], name[2], '\0'}, NULL, 16);
        name += 2;
    }
    *out = '\0';
}

/* The version, and then perhaps the graph's digest, each on a line. */
static bool accept_format(struct archive *archive, char *text, struct error *err) {
    char *rest;
    const char *version = strtok_r(text, "\r\n", &rest);
    archive->graph = version ? strtok_r(NULL, "\r\n", &rest) : NULL;
    return archive_accept_version(archive, version ? version : "", err);
}

bool oneflow_read(struct archive *archive, const struct folder_listing *listing, struct error *err) {
    struct reading reading = {archive, listing->folder};
    const char *path;
    char *text, name[NAME_MAX + 1];
    size_t bytes;
    archive->from_oneflow = true;
    if (holds(listing->folder, pickle_name, ""))
        return archive_path(archive, listing->folder, pickle_name, &path, err) &&
               archive_read_file(archive, path, LARGEST_PICKLE, &text, &bytes, err) &&
               (pickle_list_tensors(text, bytes, add_variable, &reading, err) || error_wrap(err, pickle_name));
    if (holds(listing->folder, version_name, "") &&
        !(archive_path(archive, listing->folder, version_name, &path, err) &&
          archive_read_file(archive, path, LARGEST_META, &text, &bytes, err) && accept_format(archive, text, err)))
        return false;
    for (int i = 0; i < listing->count; i++) {
        const char *inner = listing->names[i];
        if (!holds(listing->folder, inner, "/out") && !holds(listing->folder, inner, "/meta")) continue;
        unescape(inner, name);
        if (!add_variable(&reading, archive->from_hearth ? name : inner, inner, err)) return false;
    }
    return true;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name, struct error *err) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ||
           error_from_errno(err, ENAMETOOLONG, "cannot create %s in %s", name, folder);
}

static bool make_folder(const char *path, struct error *err) {
    return mkdir(path, 0777) == 0 || error_from_errno(err, errno, "cannot create %s", path);
}

static bool write_text(const char *folder, const char *name, const char *text, struct error *err) {
    char path[PATH_MAX];
    return join(path, folder, name, err) && file_create(path, text, strlen(text), NULL, 0, err);
}

static bool write_variable(const char *root, const struct parcel *parcel, struct error *err) {
    char name[NAME_MAX + 4], folder[PATH_MAX], path[PATH_MAX];
    struct phrase meta = flow_meta_text(parcel->source.dtype, &parcel->source.shape);
    escape(parcel->name, name);
    return join(folder, root, name, err) && make_folder(folder, err) && write_text(folder, "meta", meta.text, err) &&
           join(path, folder, "out", err) && file_create(path, NULL, 0, parcel, 1, err);
}

bool oneflow_write(const struct shipment *shipment, const char *path, struct error *err) {
    char version[64];
    snprintf(version, sizeof version, shipment->graph ? "%d\n%s\n" : "%d\n", ARCHIVE_VERSION, shipment->graph);
    bool ok = make_folder(path, err) && write_text(path, version_name, version, err);
    for (int i = 0; ok && i < shipment->count; i++) ok = write_variable(path, &shipment->parcels[i], err);
    return ok && write_text(path, done_name, "", err);
}
