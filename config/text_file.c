#include "config/text_file.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

static bool read_open_file(int file, struct pool *pool, char **out, size_t *size, struct error *err) {
    struct stat status;
    if (fstat(file, &status) != 0) return error_from_errno(err, errno, "cannot read it");
    if (!S_ISREG(status.st_mode)) return error_set(err, ERR_INVALID, "it is not a regular file");
    if (status.st_size > MAX_SETTINGS_FILE_BYTES)
        return error_set(err, ERR_TOO_LARGE, "it is larger than %d bytes", MAX_SETTINGS_FILE_BYTES);
    *out = pool_allocate(pool, (size_t)status.st_size + 1, 1);
    if (!*out) return error_no_memory(err);
    ssize_t got;
    for (*size = 0; (got = read(file, *out + *size, (size_t)status.st_size - *size)) > 0;) *size += (size_t)got;
    return got == 0 || error_from_errno(err, errno, "cannot read it");
}

bool small_file_read(const char *path, struct pool *pool, char **out, size_t *size, struct error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A named pipe must not block the open. */
    if (file < 0) return error_from_errno(err, errno, "cannot open %s", path);
    bool ok = read_open_file(file, pool, out, size, err);
    close(file);
    return ok || error_wrap(err, "%s", path);
}

bool text_file_read(const char *path, struct pool *pool, char **out, struct error *err) {
    size_t size;
    if (!small_file_read(path, pool, out, &size, err)) return false;
    if (strlen(*out) != size)
        return error_set(err, ERR_INVALID, "%s holds NUL bytes, as UTF-16 does: save it as UTF-8", path);
    if (strncmp(*out, "\xef\xbb\xbf", 3) == 0) *out += 3;
    return true;
}

const char *utf8_fault(const char *text) {
    utf8proc_int32_t character;
    for (utf8proc_ssize_t length; *text; text += length)
        if ((length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &character)) < 0) return text;
    return NULL;
}
