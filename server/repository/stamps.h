/* server/repository/stamps.h: tells that files have changed, without reading them. Any thread may call these. */
#pragma once
#include "engine/engine.h"

/* These change when a model's settings or labels do, and when any weights in or at `path` do. */
struct digest stamp_settings(const char *folder);
void stamp_weights(struct digest *stamp, const char *path);
/* Folds in what changes when the file at `path` does: its identity, size and times, or its absence. */
void stamp_file(struct digest *stamp, const char *path);
