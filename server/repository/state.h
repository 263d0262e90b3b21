/* server/repository/state.h: the state folder, which replicas may share: its token, locks, documents and scratch space.
 * Any thread may call these. */
#pragma once
#include "server/repository/files.h"

enum { STATE_FORMAT = 1, TOKEN_SIZE = 1024 };

/* The folder for a repository under $XDG_STATE_HOME; empty if the user has no home. */
struct path state_default_folder(const char *repository);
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

/* Makes `folder`, within `state`, and waits for its lock, which other threads and replicas respect until the
 * descriptor is closed. If the folder cannot be written, the error names --state. */
MUST_USE bool state_lock(const char *state, const char *folder, int *descriptor, struct error *err);

/* Documents are JSON objects with a "format". The caller owns a reference to *out. */
MUST_USE bool document_parse(const char *path, const char *text, json_t **out, struct error *err);
/* Takes the document, or NULL for want of memory. `written` is optional, and gets the digest of the text. */
MUST_USE bool document_write(const char *path, json_t *document, struct digest *written, struct error *err);

/* A private folder in which files are put together. It stays locked, so that no replica takes it for litter. */
struct staging {
    struct path folder, content; /* `content` is an empty folder within the other */
    int lock;
};
MUST_USE bool staging_open(const char *state, struct staging *out, struct error *err);
/* Syncs the content and moves it into place in one step. Fails with ERR_CONFLICT if the place is taken. */
MUST_USE bool staging_publish(struct staging *staging, const char *destination, struct error *err);
/* Removes whatever is left in it. */
void staging_close(struct staging *staging);
/* Removes what processes that are gone have left. */
void staging_sweep(const char *state);
/* The same two, in another part of the state folder. */
MUST_USE bool locked_folder_open(const char *state, const char *area_name, struct staging *out, struct error *err);
void locked_folder_sweep(const char *state, const char *area_name);
/* Takes a folder out of sight in one step, and then removes it. Works on a full disk. */
MUST_USE bool state_discard(const char *state, const char *folder, struct error *err);
