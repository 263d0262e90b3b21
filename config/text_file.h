/* config/text_file.h: reads the small files that hold settings. */
#pragma once
#include "engine/engine.h"

enum { MAX_SETTINGS_FILE_BYTES = 16 << 20 };

/* The bytes of a regular file, with a NUL after them. */
MUST_USE bool small_file_read(const char *path, struct pool *pool, char **out, size_t *size, struct error *err);
/* The same for UTF-8 text, less any byte-order mark. */
MUST_USE bool text_file_read(const char *path, struct pool *pool, char **out, struct error *err);
/* Where a string stops being UTF-8, or NULL if it all is. */
const char *utf8_fault(const char *text);
