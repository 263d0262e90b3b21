/* engine/base/json.h: jansson's reader and writer, made to fail when memory runs out. Left to themselves, both drop the
 * bytes that they have no room for, and go on. Any thread may call these. */
#pragma once
#include "engine/base/error.h"
#include <jansson.h>

/* Skips a byte-order mark. Fails with ERR_NO_MEMORY, or with ERR_INVALID and the place. `problem` is optional, and is
 * filled as by json_loadb. */
MUST_USE bool json_read(const char *text, size_t size, size_t flags, json_t **out, json_error_t *problem,
                        struct error *err);
/* From malloc. NULL when memory runs out, or `value` is NULL. */
char *json_write(const json_t *value, size_t flags);
