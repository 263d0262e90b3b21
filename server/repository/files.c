#include "server/repository/files.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 16, MAX_DEPTH = 8 };

struct path path_format(const char *format, ...) {
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path.text) path.text[0] = '\0';
    return path;
}

struct path path_join(const char *folder, const char *name) {
    if (!*folder) return (struct path){""};
    return path_format("%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name);
}

struct path path_parent(const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return (struct path){"."};
    return path_format("%.*s", (int)MAX(slash - path, 1), path);
}

bool has_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static const char *name_fault(const char *name) {
    size_t length = strlen(name);
    if (length == 0) return "is empty";
    if (length >= NAME_SIZE) return "is longer than 200 bytes";
    if (name[0] == '.') return "begins with a dot";
    if (name[0] == ' ' || name[length - 1] == ' ') return "begins or ends with a space";
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (*at == '/' || *at == '\\') return "holds a slash";
        if (*at < ' ' || *at == 0x7f) return "holds a control character";
    }
    return utf8_fault(name) ? "is not UTF-8" : NULL;
}

bool name_check(const char *what, const char *name, struct error *err) {
    const char *fault = name_fault(name);
    return !fault || error_set(err, ERR_INVALID, "the %s name '%.200s' %s", what, name, fault);
}

bool relative_path_check(const char *path, struct error *err) {
    const char *part = path;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        size_t length = strcspn(part, "/");
        if (!name_check("file", path_format("%.*s", (int)MIN(length, NAME_SIZE), part).text, err))
            return error_wrap(err, "'%.200s' is not a plain path within the folder", path);
        if (!part[length]) return true;
        part += length + 1;
    }
    return error_set(err, ERR_INVALID, "'%.200s' lies more than %d folders deep", path, MAX_DEPTH - 1);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }
static int by_name(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

bool listing_read(const char *folder, struct listing *out) {
    out->count = scandir(folder, &out->entries, is_visible, by_name);
    if (out->count >= 0) return true;
    *out = (struct listing){0};
    return false;
}

/* A state folder that is closed to us must not stop the serving. */
static bool means_absent(int number) { return number == ENOENT || number == ENOTDIR || number == EACCES; }

bool listing_read_optional(const char *folder, struct listing *out, struct error *err) {
    return listing_read(folder, out) || means_absent(errno) || error_from_errno(err, errno, "cannot read %s", folder);
}

const char *listing_name(const struct listing *listing, int index) { return listing->entries[index]->d_name; }

void listing_free(struct listing *listing) {
    for (int i = 0; i < listing->count; i++) free(listing->entries[i]);
    free(listing->entries);
    *listing = (struct listing){0};
}

int folder_find_matches(const char *folder, const char *pattern, struct path *first, struct error *err) {
    struct listing listing;
    if (!listing_read_optional(folder, &listing, err)) return -1;
    int count = 0;
    for (int i = 0; i < listing.count; i++)
        if (fnmatch(pattern, listing_name(&listing, i), 0) == 0 && count++ == 0)
            *first = path_join(folder, listing_name(&listing, i));
    listing_free(&listing);
    return count;
}

static int64_t bytes_within(const char *path, int depth) {
    struct stat status;
    if (stat(path, &status) != 0) return 0;
    if (!S_ISDIR(status.st_mode)) return status.st_size;
    struct listing listing;
    if (depth == 0 || !listing_read(path, &listing)) return 0;
    int64_t bytes = 0;
    for (int i = 0; i < listing.count; i++)
        bytes += bytes_within(path_join(path, listing_name(&listing, i)).text, depth - 1);
    listing_free(&listing);
    return bytes;
}

int64_t tree_bytes(const char *path) { return bytes_within(path, MAX_DEPTH); }

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void tree_remove(const char *path) { nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS); }

/* Gives 0 or an errno. Some network file systems cannot sync a folder, and say so with EINVAL. */
static int sync_one(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return errno;
    int failure = fsync(descriptor) == 0 || errno == EINVAL ? 0 : errno;
    close(descriptor);
    return failure;
}

static int sync_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return sync_one(path);
}

bool tree_sync(const char *path, struct error *err) {
    int failure = nftw(path, sync_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return !failure || error_from_errno(err, failure < 0 ? errno : failure, "cannot sync %s", path);
}

bool path_sync(const char *path, struct error *err) {
    int failure = sync_one(path);
    return !failure || error_from_errno(err, failure, "cannot sync %s", path);
}

bool folder_make(const char *path, struct error *err) {
    if (is_folder(path)) return true;
    struct path parent = path_parent(path);
    if (strcmp(parent.text, path) != 0 && !folder_make(parent.text, err)) return false;
    if (mkdir(path, 0777) != 0 && !(errno == EEXIST && is_folder(path)))
        return error_from_errno(err, errno, "cannot make the folder %s", path);
    return path_sync(parent.text, err);
}

bool write_fully(int descriptor, const char *path, const void *data, size_t bytes, struct error *err) {
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote = write(descriptor, (const char *)data + done, bytes - done);
        if (wrote < 0 && errno != EINTR) return error_from_errno(err, errno, "cannot write %s", path);
        done += (size_t)MAX(wrote, 0);
    }
    return true;
}

bool file_create_under(const char *folder, const char *name, int *descriptor, struct error *err) {
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        (void)mkdir(path_format("%s/%.*s", folder, (int)(slash - name), name).text, 0777); /* open reports failure */
    *descriptor = open(path_join(folder, name).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (*descriptor >= 0) return true;
    if (errno == EEXIST || errno == ENOTDIR)
        return error_set(err, ERR_INVALID, "the file name '%s' clashes with an earlier one", name);
    return error_from_errno(err, errno, "cannot create %s in %s", name, folder);
}

bool file_replace(const char *path, const char *text, struct error *err) {
    struct path partial = path_format("%s/.%s.partial", path_parent(path).text, file_name(path));
    int descriptor = open(partial.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0) return error_from_errno(err, errno, "cannot write %s", path);
    bool ok = write_fully(descriptor, path, text, strlen(text), err) &&
              ((fsync(descriptor) == 0 && rename(partial.text, path) == 0) ||
               error_from_errno(err, errno, "cannot write %s", path));
    close(descriptor);
    if (!ok) unlink(partial.text);
    return ok;
}

bool file_read_text(const char *path, char **out, struct error *err) {
    *out = NULL;
    struct stat status;
    if (stat(path, &status) != 0 && means_absent(errno)) return error_from_errno(err, ENOENT, "cannot read %s", path);
    struct open_file file;
    if (!file_open_regular(path, &file, err)) return false;
    char *text;
    bool ok = file_read_whole(&file, INT32_MAX, &text, err);
    close(file.descriptor);
    if (!ok) free(text);
    *out = ok ? text : NULL;
    return ok;
}

bool file_read_line(const char *path, char *out, size_t size, struct error *err) {
    struct pool pool = {0};
    char *line;
    bool ok = text_file_read(path, &pool, &line, err);
    if (ok) {
        line += strspn(line, " \t\r\n");
        size_t length = strcspn(line, "\r\n");
        while (length && strchr(" \t", line[length - 1])) length--;
        snprintf(out, size, "%.*s", (int)MIN(length, size), line);
        ok = length < size || error_set(err, ERR_INVALID, "the line in %s is longer than %zu bytes", path, size - 1);
    }
    pool_free(&pool);
    return ok;
}

bool digest_parse(const char *text, struct digest *out) {
    if (strlen(text) != 32 || strspn(text, "0123456789abcdef") != 32) return false;
    char high[17] = "";
    memcpy(high, text, 16);
    *out = (struct digest){.high = strtoull(high, NULL, 16), .low = strtoull(text + 16, NULL, 16)};
    return true;
}
