/* engine/stash/architecture.h: what the config.json beside a transformers checkpoint says of the model's arithmetic.
 * No tensor's name or shape shows those settings, and the exporter wrote them into the graph. */
#pragma once
#include "engine/base/error.h"
#include <jansson.h>

/* `checkpoint` is a folder or a file. Gives NULL if it has no config.json; else the caller owns a reference. */
MUST_USE bool architecture_read(const char *checkpoint, json_t **out, struct error *err);
/* Fails if a checkpoint states one of those settings differently. `exported` may be NULL. */
MUST_USE bool architecture_check(const json_t *exported, const char *checkpoint, struct error *err);
