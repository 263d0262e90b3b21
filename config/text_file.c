#include "config/text_file.h"
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

bool small_file_read(const char *path, struct pool *pool, char **out, size_t *size, struct error *err) {
    struct open_file file;
    if (!file_open_regular(path, &file, err)) return false;
    *size = file.bytes;
    bool ok = (*size <= MAX_SETTINGS_FILE_BYTES ||
               error_set(err, ERR_TOO_LARGE, "%s is larger than %d bytes", path, MAX_SETTINGS_FILE_BYTES)) &&
              ((*out = pool_allocate(pool, *size + 1, 1)) || error_no_memory(err)) &&
              file_read_at(file.descriptor, path, 0, *size, *out, err);
    close(file.descriptor);
    return ok;
}

bool text_file_read(const char *path, struct pool *pool, char **out, struct error *err) {
    size_t size;
    if (!small_file_read(path, pool, out, &size, err)) return false;
    if (strlen(*out) != size)
        return error_set(err, ERR_INVALID, "%s holds NUL bytes, as UTF-16 does: save it as UTF-8", path);
    *out += byte_order_mark_size(*out);
    return true;
}

const char *utf8_fault(const char *text) {
    utf8proc_int32_t character;
    for (utf8proc_ssize_t length; *text; text += length)
        if ((length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &character)) < 0) return text;
    return NULL;
}
