/* server/repository/staging.h: how files enter and leave the state folder in one step. Any thread may call these. */
#pragma once
#include "server/repository/state.h"

/* A private folder in which files are put together. It stays locked, so that no replica takes it for litter. */
struct staging {
    struct path folder, content; /* `content` is an empty folder within the other */
    int lock;
};
MUST_USE bool staging_open(const char *state, struct staging *out, struct error *err);
/* Moves the content, which the caller has synced, into place in one step. ERR_CONFLICT if the place is taken. */
MUST_USE bool staging_publish(struct staging *staging, const char *destination, struct error *err);
/* Takes back what was published. */
void staging_withdraw(struct staging *staging, const char *destination);
/* Removes whatever is left in it. */
void staging_close(struct staging *staging);
/* Removes what processes that are gone have left. */
void staging_sweep(const char *state);
/* The same two, in another part of the state folder. */
MUST_USE bool locked_folder_open(const char *state, const char *area_name, struct staging *out, struct error *err);
void locked_folder_sweep(const char *state, const char *area_name);
/* Takes a folder out of sight in one step, and then removes it. Works on a full disk. */
MUST_USE bool state_discard(const char *state, const char *folder, struct error *err);
