/* server/codec/cursor.h: walks the objects and arrays of a JSON text that lead to tensor data. Whatever else it meets
 * on the way goes to jansson. The first error sticks, and ends every loop, so callers may check once. */
#pragma once
#include "server/codec/number.h"
#include <jansson.h>

struct cursor {
    const char *start, *at, *end; /* `at` never rests on white space */
    struct pool *pool;            /* holds the strings that were read */
    struct error *err;
    size_t other_bytes; /* of all that was not tensor data */
    bool failed;
    bool opened; /* an object or array has just begun, so no comma is due */
};

/* Keeps what a request's names and parameters can cost far below what its tensors may. */
enum { MAX_OTHER_JSON_BYTES = 1 << 20 };

/* `text` is followed by TEXT_PADDING zeros. */
struct cursor cursor_open(const char *text, size_t size, struct pool *pool, struct error *err);
/* Fails with "expected <what> at byte N, but found ...". */
bool cursor_expected(struct cursor *cursor, const char *what);
bool cursor_fail(struct cursor *cursor, const char *format, ...) PRINTF_LIKE(2);
/* Records that an error has been set by other means. */
static inline bool cursor_stop(struct cursor *cursor) { return !(cursor->failed = true); }
static inline char cursor_peek(const struct cursor *cursor) { return cursor->at < cursor->end ? *cursor->at : '\0'; }

/* for (cursor_enter(c, '{'); cursor_next_key(c, &key);) reads a value each time round; arrays go likewise. */
bool cursor_enter(struct cursor *cursor, char bracket);
bool cursor_next_key(struct cursor *cursor, const char **key);
bool cursor_next_item(struct cursor *cursor);

/* Each gives NULL on an error. The caller owns a reference to the value. */
const char *cursor_string(struct cursor *cursor);
json_t *cursor_value(struct cursor *cursor);
/* Passes a value of any size, looking only at its quotes and brackets: for one that is read later, or never. */
bool cursor_skip(struct cursor *cursor);
/* Whether all went well and nothing is left. */
bool cursor_finish(struct cursor *cursor);
