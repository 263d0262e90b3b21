/* server/cli/snapshot_client.h: one call of an admin route, for `hearth snapshot`. */
#pragma once
#include "engine/engine.h"
#include <stdio.h>

struct admin_call {
    const char *method, *url, *token;
    /* The body is JSON text, or files and folders to upload, or nothing. */
    const char *json;
    const char *const *paths;
    int path_count;
    FILE *download; /* optional: takes the body of a successful reply */
};

/* The caller frees *reply, which is text, and empty for a download. A refusal becomes the error, in the server's words.
 * Transfers show a progress bar where standard error is a terminal. */
MUST_USE bool admin_call_make(const struct admin_call *call, char **reply, struct error *err);
/* As one segment of a URL; NULL for want of memory. */
const char *url_escape(struct pool *pool, const char *text);
