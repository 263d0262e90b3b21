/* server/api/watch.h: lets an administrator see inside a run, which then goes op by op on the interpreter. */
#pragma once
#include "server/api/invocation.h"

/* Begins a watch, if the request has the admin token. */
MUST_USE bool watch_begin(struct invocation *invocation, struct error *err);
/* Adds a blob to the outputs of a watched invocation, at `position`. */
MUST_USE bool watch_add_blob(struct invocation *invocation, const char *name, int *position, struct error *err);
