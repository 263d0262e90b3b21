#include "server/repository/token.h"
#include "server/repository/state.h"
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

struct path state_token_file(const char *state) {
    return path_join(state, "admin-token");
}

static bool token_make(const char *state, const char *path, struct error *err) {
    int lock;
    if (!state_lock(state, state, &lock, err)) return false;
    struct phrase text;
    bool ok = is_file(path) || (random_text(&text, err) &&
                                file_replace(path, path_format("%s\n", text.text).text, err) && path_sync(state, err));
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
