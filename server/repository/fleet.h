/* server/repository/fleet.h: what each of the replicas that share a state folder is serving.
 * Each holds a locked folder there for as long as it lives, so one that has crashed drops out with no time-out. */
#pragma once
#include "server/repository/staging.h"

struct repository;

/* The watcher's alone. Starts zeroed. */
struct presence {
    bool joined;
    struct staging place;
    struct digest told;
};

/* Writes what this process serves, if that has changed. Where the folder cannot be written, it stays unlisted. */
void fleet_announce(struct repository *repository, struct presence *presence);
void fleet_leave(struct presence *presence);
/* Every live replica's last word. Any thread may ask. NULL for want of memory. */
json_t *fleet_describe(const char *state);
