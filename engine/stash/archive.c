#include "engine/stash/formats.h"
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool archive_add_file(struct archive *archive, const char *path, bool stay_open, struct open_file *out,
                      struct error *err) {
    if (!file_open_regular(path, out, err)) return false;
    int descriptor = out->descriptor;
    if (!stay_open) out->descriptor = -1;
    bool ok = POOL_APPEND(&archive->pool, archive->files, archive->file_count, *out);
    if (!ok || !stay_open) close(descriptor);
    return ok || error_no_memory(err);
}

bool archive_add_item(struct archive *archive, const struct item *item, struct error *err) {
    return (item->stored.name && POOL_APPEND(&archive->pool, archive->items, archive->item_count, *item)) ||
           error_no_memory(err);
}

bool archive_read_file(struct archive *archive, const char *path, size_t limit, char **out, size_t *bytes,
                       struct error *err) {
    struct open_file file;
    if (!file_open_regular(path, &file, err)) return false;
    char *text;
    *bytes = file.bytes;
    bool ok = file_read_whole(&file, limit, &text, err) &&
              ((*out = pool_copy(&archive->pool, text, file.bytes + 1)) || error_no_memory(err));
    free(text);
    close(file.descriptor);
    return ok;
}

bool archive_path(struct archive *archive, const char *folder, const char *name, const char **out, struct error *err) {
    if (!*name || path_leaves_folder(name))
        return error_set(err, ERR_INVALID, "the name '%s' reaches outside the snapshot's folder", name);
    return (*out = pool_format(&archive->pool, "%s/%s", folder, name)) || error_no_memory(err);
}

bool archive_accept_version(struct archive *archive, const char *version, struct error *err) {
    char *end;
    long number = strtol(version, &end, 10);
    if (number < 1 || end[strspn(end, " \r\n")])
        return error_set(err, ERR_INVALID, "its Hearth format version '%.20s' is not a number", version);
    if (number > ARCHIVE_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "a later Hearth wrote it, in format version %ld; this one reads up to %d", number,
                         ARCHIVE_VERSION);
    archive->from_hearth = true;
    return true;
}

/* The start of a file, with zeros after its end. */
struct head {
    unsigned char bytes[1024];
};

static bool begins(const struct head *head, const char *text) { return memcmp(head->bytes, text, strlen(text)) == 0; }

static bool is_safetensors(const struct head *head) {
    static const char high_half[4];
    return head->bytes[8] == '{' && (head->bytes[9] == '"' || memcmp(head->bytes + 4, high_half, 4) == 0);
}

static bool is_index(const struct head *head) {
    const char *text = (const char *)head->bytes + byte_order_mark_size((const char *)head->bytes);
    return text[strspn(text, " \t\r\n")] == '{' && strstr(text, "\"weight_map\"");
}

/* Protobuf has no magic number, but writers put fields in order: a small ir_version, and then a later field's tag. */
static bool is_onnx(const struct head *head) {
    return head->bytes[0] == 0x08 && head->bytes[1] >= 1 && head->bytes[1] < 64 && head->bytes[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a\x42", head->bytes[2]);
}

static bool is_pickle(const struct head *head) {
    return begins(head, "PK\3\4") || (head->bytes[0] == 0x80 && head->bytes[1] >= 2 && head->bytes[1] <= 5);
}

static bool is_lfs_pointer(const struct head *head) { return begins(head, LFS_POINTER_START); }

static bool read_onnx(struct archive *archive, const char *path, struct error *err) {
    struct open_file file;
    if (!POOL_APPEND(&archive->pool, archive->models.items, archive->models.count, path)) return error_no_memory(err);
    return archive_add_file(archive, path, false, &file, err);
}

enum format { FORMAT_SAFETENSORS, FORMAT_INDEX, FORMAT_ONNX, FORMAT_PICKLE, FORMAT_LFS, FORMAT_UNKNOWN };
static const struct {
    bool (*claims)(const struct head *head);
    bool (*read)(struct archive *archive, const char *path, struct error *err);
    const char *refusal;
} formats[] = {
    [FORMAT_SAFETENSORS] = {is_safetensors, safetensors_read},
    [FORMAT_INDEX] = {is_index, safetensors_read_index},
    [FORMAT_ONNX] = {is_onnx, read_onnx},
    [FORMAT_PICKLE] =
        {is_pickle, NULL,
         "is a pickle or zip archive, as PyTorch's torch.save writes. Hearth does not load those, since "
         "they can run code. Convert it: safetensors.torch.save_file(torch.load(FILE, weights_only=True), "
         "'model.safetensors'). From OneFlow, save with save_as_external_data=True"},
    [FORMAT_LFS] = {is_lfs_pointer, NULL, "is a Git LFS pointer, not the weights: run `git lfs pull`"},
    [FORMAT_UNKNOWN] = {NULL, NULL, "is neither a safetensors nor an ONNX file"},
};

static bool identify(const char *path, enum format *format, struct error *err) {
    struct open_file file;
    struct head head = {0};
    if (!file_open_regular(path, &file, err)) return false;
    bool ok = file_read_at(file.descriptor, path, 0, MIN(file.bytes, sizeof head.bytes - 1), head.bytes, err);
    close(file.descriptor);
    for (*format = 0; *format < FORMAT_UNKNOWN && !formats[*format].claims(&head);) ++*format;
    return ok;
}

static bool read_as(struct archive *archive, const char *path, enum format format, struct error *err) {
    if (formats[format].read) return formats[format].read(archive, path, err);
    return error_set(err, ERR_INVALID, "%s %s", file_name(path), formats[format].refusal);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static bool list_folder(struct archive *archive, const char *folder, struct folder_listing *listing,
                        struct error *err) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) return error_from_errno(err, errno, "cannot list %s", folder);
    *listing = (struct folder_listing){folder, POOL_NEW(&archive->pool, const char *, count + 1), count};
    bool ok = listing->names != NULL;
    for (int i = 0; i < count; i++) {
        ok = ok && (listing->names[i] = pool_format(&archive->pool, "%s", entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return ok || error_no_memory(err);
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

struct files {
    const char **paths;
    int count;
};

/* Whatever else a training run leaves in the folder, such as its configuration or optimizer.pt, is passed over. */
static bool read_files(struct archive *archive, const struct files found[], struct error *err) {
    const struct files *models = &found[FORMAT_ONNX], *shards = &found[FORMAT_SAFETENSORS];
    if (models->count && shards->count)
        return error_set(err, ERR_INVALID, "both %s and %s hold weights, and either could be meant: keep one",
                         file_name(models->paths[0]), file_name(shards->paths[0]));
    for (int i = 0; i < models->count; i++)
        if (!read_onnx(archive, models->paths[i], err)) return false;
    if (models->count) return true;
    const struct files *indexes = &found[FORMAT_INDEX];
    for (int i = 0; i < indexes->count && shards->count; i++)
        if (!strstr(file_name(indexes->paths[i]), ".bin.")) /* that one lists pickles */
            return safetensors_read_index(archive, indexes->paths[i], err);
    for (int i = 0; i < shards->count; i++)
        if (!safetensors_read(archive, shards->paths[i], err)) return false;
    if (shards->count) return true;
    for (enum format format = FORMAT_PICKLE; format <= FORMAT_UNKNOWN; format++)
        if (found[format].count == 1 || (found[format].count && format != FORMAT_UNKNOWN))
            return read_as(archive, found[format].paths[0], format, err);
    return error_set(err, ERR_INVALID, "the folder holds no safetensors file, ONNX file or OneFlow variable");
}

static bool read_folder(struct archive *archive, const char *folder, struct error *err) {
    struct folder_listing listing;
    if (!list_folder(archive, folder, &listing, err)) return false;
    if (oneflow_claims(&listing)) return oneflow_read(archive, &listing, err);
    struct files found[COUNT(formats)] = {0};
    for (int i = 0; i < listing.count; i++) {
        const char *path;
        enum format format;
        struct folder_listing inner;
        if (!archive_path(archive, folder, listing.names[i], &path, err)) return false;
        if (!is_folder(path)) {
            if (!identify(path, &format, err)) return false;
            if (!POOL_APPEND(&archive->pool, found[format].paths, found[format].count, path))
                return error_no_memory(err);
        } else if (strcmp(listing.names[i], "variables") == 0) { /* of a SavedModel */
            if (!list_folder(archive, path, &inner, err)) return false;
            if (oneflow_claims(&inner)) return oneflow_read(archive, &inner, err);
        }
    }
    return read_files(archive, found, err);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct item *)a)->stored.name, ((const struct item *)b)->stored.name);
}

bool archive_open(const char *path, struct archive *archive, struct error *err) {
    enum format format;
    *archive = (struct archive){0};
    if (!(is_folder(path) ? read_folder(archive, path, err)
                          : identify(path, &format, err) && read_as(archive, path, format, err)))
        return false;
    if (archive->item_count) qsort(archive->items, (size_t)archive->item_count, sizeof *archive->items, by_name);
    for (int i = 1; i < archive->item_count; i++)
        if (by_name(&archive->items[i - 1], &archive->items[i]) == 0)
            return error_set(err, ERR_INVALID, "tensor '%s' appears twice", archive->items[i].stored.name);
    return true;
}

static int to_name(const void *name, const void *item) {
    return strcmp(name, ((const struct item *)item)->stored.name);
}

const struct item *archive_find(const struct archive *archive, const char *name) {
    if (!archive->item_count) return NULL;
    return bsearch(name, archive->items, (size_t)archive->item_count, sizeof *archive->items, to_name);
}

bool archive_check_unchanged(const struct archive *archive, struct error *err) {
    for (int i = 0; i < archive->file_count; i++)
        if (!file_is_unchanged(&archive->files[i]))
            return error_set(err, ERR_CONFLICT, "%s changed while it was being read", archive->files[i].path);
    return true;
}

void archive_close(struct archive *archive) {
    for (int i = 0; i < archive->file_count; i++)
        if (archive->files[i].descriptor >= 0) close(archive->files[i].descriptor);
    pool_free(&archive->pool);
    *archive = (struct archive){0};
}
