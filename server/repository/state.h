/* server/repository/state.h: the state folder, which replicas may share: its place, locks and documents.
 * Any thread may call these. */
#pragma once
#include "server/repository/files.h"

enum { STATE_FORMAT = 1 };

/* The folder for a repository under $XDG_STATE_HOME; empty if the user has no home. */
struct path state_default_folder(const char *repository);
/* 32 hexadecimal digits, for a token or a folder's name. */
MUST_USE bool random_text(struct phrase *out, struct error *err);

/* Makes `folder`, within `state`, and waits for its lock, which other threads and replicas respect until the
 * descriptor is closed. If the folder cannot be written, the error names --state. */
MUST_USE bool state_lock(const char *state, const char *folder, int *descriptor, struct error *err);

/* Documents are JSON objects with a "format". The caller owns a reference to *out. */
MUST_USE bool document_parse(const char *path, const char *text, json_t **out, struct error *err);
/* As file_replace. Takes the document, or NULL for want of memory. `written` is optional, and gets the text's digest.
 */
MUST_USE bool document_write(const char *path, json_t *document, struct digest *written, struct error *err);
