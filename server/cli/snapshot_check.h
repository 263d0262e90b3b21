/* server/cli/snapshot_check.h: a load's verdict, with no server. */
#pragma once
#include "engine/engine.h"

struct trial_load {
    const char *model, *path;
    const char *over; /* NULL, "base" or a path */
    const char *device;
    bool job_names;
};

/* Prints how the snapshot would load, or fails as the load would. */
MUST_USE bool snapshot_check(const struct trial_load *trial, struct error *err);
