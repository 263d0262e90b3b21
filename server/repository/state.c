#include "server/repository/state.h"
#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

struct path state_default_folder(const char *repository) {
    const char *base = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    struct path real, root = {""};
    if (!realpath(repository, real.text)) return root;
    if (base && *base == '/')
        root = path_join(base, "hearth");
    else if (home && *home)
        root = path_join(home, ".local/state/hearth");
    struct phrase hash = digest_text(digest_of(real.text, strlen(real.text)));
    return path_join(root.text, path_format("%.64s-%.12s", path_last(real.text), hash.text).text);
}

struct path state_token_file(const char *state) {
    return path_join(state, "admin-token");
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

static bool random_text(struct phrase *out, struct error *err) {
    struct digest bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        return error_from_errno(err, errno, "cannot draw random bytes");
    *out = digest_text(bits);
    return true;
}

static bool token_make(const char *state, const char *path, struct error *err) {
    int lock;
    if (!state_lock(state, state, &lock, err)) return false;
    struct phrase text;
    bool ok =
        is_file(path) || (random_text(&text, err) && file_replace(path, path_format("%s\n", text.text).text, err));
    close(lock);
    return ok;
}

/* Hashes are compared, not texts, so that the time taken tells nothing even of the token's length. */
static bool token_hash(const char *text, struct token *out) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && strchr(" \t\r\n", text[length - 1])) length--;
    return out->known = length > 0 && gnutls_hash_fast(GNUTLS_DIG_SHA256, text, length, out->hash) == 0;
}

void token_establish(const char *state, const char *given, struct token *out) {
    *out = (struct token){0};
    if (given && token_hash(given, out)) return;
    struct path path = state_token_file(state);
    char text[TOKEN_SIZE];
    struct error err;
    if ((is_file(path.text) || token_make(state, path.text, &err)) &&
        file_read_line(path.text, text, sizeof text, &err) &&
        (token_hash(text, out) || error_set(&err, ERR_INVALID, "%s is empty", path.text)))
        log_info("the admin token is in %s", path.text);
    else
        log_warning("there is no admin token, so admin routes are closed: %s", err.message);
}

bool token_check(const struct token *token, const char *authorization, struct error *err) {
    static const char scheme[] = "Bearer ";
    if (!token->known)
        return error_set(err, ERR_UNAUTHORIZED,
                         "this server has no admin token: start it with HEARTH_ADMIN_TOKEN, or with a --state folder "
                         "that can be written");
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return error_set(err, ERR_UNAUTHORIZED,
                         "this route needs 'Authorization: Bearer TOKEN', with HEARTH_ADMIN_TOKEN or the file "
                         "admin-token in the state folder");
    struct token offered;
    if (token_hash(authorization + strlen(scheme), &offered) &&
        gnutls_memcmp(offered.hash, token->hash, sizeof token->hash) == 0)
        return true;
    return error_set(err, ERR_UNAUTHORIZED, "the admin token is wrong");
}

bool document_parse(const char *path, const char *text, json_t **out, struct error *err) {
    json_error_t fault;
    *out = json_loads(text, 0, &fault);
    if (!*out)
        return error_set(err, ERR_CONFLICT, "%s is damaged (line %d: %s): restore it, or remove it to start afresh",
                         path, fault.line, fault.text);
    json_int_t format = json_integer_value(json_object_get(*out, "format"));
    if (format == STATE_FORMAT) return true;
    json_decref(*out);
    *out = NULL;
    return error_set(err, ERR_CONFLICT, "%s has format %lld, and this release of Hearth reads format %d", path, format,
                     STATE_FORMAT);
}

bool document_write(const char *path, json_t *document, struct digest *written, struct error *err) {
    bool stamped = json_object_set_new(document, "format", json_integer(STATE_FORMAT)) == 0;
    char *text = stamped ? json_dumps(document, JSON_COMPACT) : NULL;
    json_decref(document);
    if (!text) return error_no_memory(err);
    bool ok = file_replace(path, text, err);
    if (ok && written) *written = digest_of(text, strlen(text));
    free(text);
    return ok;
}

static int open_staging_lock(const char *folder, int flags) {
    return open(path_join(folder, ".lock").text, O_RDWR | O_CLOEXEC | flags, 0666);
}

/* The area's lock keeps a sweep from seeing the new folder before that has its own. */
bool locked_folder_open(const char *state, const char *area_name, struct staging *out, struct error *err) {
    *out = (struct staging){.lock = -1};
    struct path area = path_join(state, area_name);
    struct phrase name;
    int area_lock;
    if (!random_text(&name, err) || !state_lock(state, area.text, &area_lock, err)) return false;
    out->folder = path_join(area.text, name.text);
    out->content = path_join(out->folder.text, "content");
    bool ok = (mkdir(out->folder.text, 0777) == 0 && (out->lock = open_staging_lock(out->folder.text, O_CREAT)) >= 0 &&
               flock(out->lock, LOCK_EX) == 0 && mkdir(out->content.text, 0777) == 0) ||
              error_from_errno(err, errno, "cannot make the folder %s", out->folder.text);
    close(area_lock);
    if (!ok) staging_close(out);
    return ok;
}

bool staging_open(const char *state, struct staging *out, struct error *err) {
    return locked_folder_open(state, "staging", out, err);
}

bool staging_publish(struct staging *staging, const char *destination, struct error *err) {
    struct path parent = path_parent(destination);
    if (!tree_sync(staging->content.text, err) || !folder_make(parent.text, err)) return false;
    if (rename(staging->content.text, destination) != 0) {
        if (errno == EEXIST || errno == ENOTEMPTY) return error_set(err, ERR_CONFLICT, "%s exists", destination);
        return error_from_errno(err, errno, "cannot create %s", destination);
    }
    if (path_sync(parent.text, err)) return true;
    (void)rename(destination, staging->content.text);
    return false;
}

void staging_close(struct staging *staging) {
    if (staging->lock >= 0) close(staging->lock);
    tree_remove(staging->folder.text);
    *staging = (struct staging){.lock = -1};
}

void staging_sweep(const char *state) { locked_folder_sweep(state, "staging"); }

void locked_folder_sweep(const char *state, const char *area_name) {
    struct path area = path_join(state, area_name);
    struct error unwritable;
    int area_lock;
    if (!is_folder(area.text) || !state_lock(state, area.text, &area_lock, &unwritable)) return;
    struct listing listing;
    listing_read(area.text, &listing);
    for (int i = 0; i < listing.count; i++) {
        struct path folder = path_join(area.text, listing_name(&listing, i));
        int lock = open_staging_lock(folder.text, 0);
        bool abandoned = lock < 0 ? errno == ENOENT : flock(lock, LOCK_EX | LOCK_NB) == 0;
        if (lock >= 0) close(lock);
        if (abandoned) tree_remove(folder.text);
    }
    listing_free(&listing);
    close(area_lock);
}

bool state_discard(const char *state, const char *folder, struct error *err) {
    struct path area = path_join(state, "staging");
    struct phrase name;
    if (!random_text(&name, err) || !folder_make(area.text, err)) return false;
    struct path litter = path_join(area.text, name.text);
    if (rename(folder, litter.text) != 0) return error_from_errno(err, errno, "cannot remove %s", folder);
    bool ok = path_sync(path_parent(folder).text, err);
    tree_remove(litter.text);
    return ok;
}
