#include "engine/base/file.h"
#include "engine/base/pace.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t modified_ns(const struct stat *status) {
    return status->st_mtim.tv_sec * INT64_C(1000000000) + status->st_mtim.tv_nsec;
}

bool file_open_regular(const char *path, struct open_file *out, struct error *err) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for its writer */
    *out = (struct open_file){path, -1};
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        error_from_errno(err, errno, "cannot open %s", path);
    else if (!S_ISREG(status.st_mode))
        error_set(err, ERR_INVALID, "%s is not a regular file", path);
    else
        *out = (struct open_file){path, descriptor, (uint64_t)status.st_size, modified_ns(&status)};
    if (descriptor != out->descriptor) close(descriptor);
    return out->descriptor >= 0;
}

bool file_is_unchanged(const struct open_file *file) {
    struct stat status;
    return (file->descriptor >= 0 ? fstat(file->descriptor, &status) : stat(file->path, &status)) == 0 &&
           (uint64_t)status.st_size == file->bytes && modified_ns(&status) == file->modified_ns;
}

bool file_read_at(int descriptor, const char *path, uint64_t offset, size_t bytes, void *out, struct error *err) {
    enum { PIECE = 512 << 10 };
    for (size_t done = 0; done < bytes; pace()) {
        ssize_t got = pread(descriptor, (char *)out + done, MIN(bytes - done, PIECE), (off_t)(offset + done));
        if (got == 0) return error_set(err, ERR_INVALID, "%s is cut short", path);
        if (got < 0 && errno != EINTR) return error_from_errno(err, errno, "cannot read %s", path);
        done += (size_t)MAX(got, 0);
    }
    return true;
}

bool file_read_whole(const struct open_file *file, size_t limit, char **out, struct error *err) {
    *out = NULL;
    if (file->bytes > limit)
        return error_set(err, ERR_TOO_LARGE, "%s is over the limit of %zu bytes", file->path, limit);
    if (!(*out = calloc(file->bytes + 1, 1))) return error_no_memory(err);
    return file_read_at(file->descriptor, file->path, 0, file->bytes, *out, err);
}

const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

bool path_leaves_folder(const char *path) {
    for (const char *part = path; *part; part += strcspn(part, "/"), part += *part == '/')
        if (strcspn(part, "/") == 2 && strncmp(part, "..", 2) == 0) return true;
    return *path == '/';
}

size_t byte_order_mark_size(const char *text) { return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; }
