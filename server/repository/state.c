#include "server/repository/state.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

struct path state_default_folder(const char *repository) {
    const char *base = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    struct path real, root = {""};
    if (!realpath(repository, real.text)) return root;
    if (base && *base == '/')
        root = path_join(base, "hearth");
    else if (home && *home)
        root = path_join(home, ".local/state/hearth");
    struct phrase hash = digest_text(digest_of_text(real.text));
    return path_join(root.text, path_format("%.64s-%.12s", file_name(real.text), hash.text).text);
}

static bool refuse_unwritable(const char *state, struct error *err) {
    err->code = ERR_CONFLICT;
    return error_wrap(err, "changes need a state folder, and '%s' cannot be written; choose another with --state",
                      state);
}

bool state_lock(const char *state, const char *folder, int *descriptor, struct error *err) {
    *descriptor = -1;
    if (!folder_make(folder, err)) return refuse_unwritable(state, err);
    struct path path = path_join(folder, ".lock");
    int lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666), result = -1;
    while (lock >= 0 && (result = flock(lock, LOCK_EX)) != 0 && errno == EINTR) continue;
    if (result == 0 && faccessat(AT_FDCWD, folder, W_OK, AT_EACCESS) == 0) {
        *descriptor = lock;
        return true;
    }
    error_from_errno(err, errno, "cannot lock %s", path.text);
    if (lock >= 0) close(lock);
    return refuse_unwritable(state, err);
}

bool random_text(struct phrase *out, struct error *err) {
    struct digest bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        return error_from_errno(err, errno, "cannot draw random bytes");
    *out = digest_text(bits);
    return true;
}

bool document_parse(const char *path, const char *text, json_t **out, struct error *err) {
    if (!json_read(text, strlen(text), 0, out, NULL, err))
        return err->code == ERR_INVALID &&
               error_set(err, ERR_CONFLICT, "%s is damaged (%s): restore it, or remove it to start afresh", path,
                         err->message);
    json_int_t format = json_integer_value(json_object_get(*out, "format"));
    if (format == STATE_FORMAT) return true;
    json_decref(*out);
    *out = NULL;
    return error_set(err, ERR_CONFLICT, "%s has format %lld, and this release of Hearth reads format %d", path, format,
                     STATE_FORMAT);
}

bool document_write(const char *path, json_t *document, struct digest *written, struct error *err) {
    bool stamped = json_object_set_new(document, "format", json_integer(STATE_FORMAT)) == 0;
    char *text = stamped ? json_write(document, JSON_COMPACT) : NULL;
    json_decref(document);
    if (!text) return error_no_memory(err);
    bool ok = file_replace(path, text, err);
    if (ok && written) *written = digest_of_text(text);
    free(text);
    return ok;
}
