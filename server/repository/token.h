/* server/repository/token.h: the admin token. Any thread may check one. */
#pragma once
#include "server/repository/files.h"

enum { TOKEN_SIZE = 1024 };

struct path state_token_file(const char *state);

struct token {
    bool known;
    unsigned char hash[32];
};
/* Takes `given`, else the folder's token, which it makes if need be. With neither, it logs why and leaves it unknown.
 */
void token_establish(const char *state, const char *given, struct token *out);
/* Takes the value of an Authorization header, or NULL. */
MUST_USE bool token_check(const struct token *token, const char *authorization, struct error *err);
