#include "server/codec/cursor.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct cursor cursor_open(const char *text, size_t size, struct pool *pool, struct error *err) {
    return (struct cursor){text, skip_space(text + byte_order_mark_size(text)), text + size, pool, err};
}

bool cursor_fail(struct cursor *cursor, const char *format, ...) {
    if (cursor->failed) return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cursor->err->message, sizeof cursor->err->message, format, arguments);
    va_end(arguments);
    cursor->err->code = ERR_INVALID;
    return cursor_stop(cursor);
}

bool cursor_expected(struct cursor *cursor, const char *what) {
    enum { SHOWN = 24 };
    size_t size = (size_t)(cursor->end - cursor->start);
    if (!size) return cursor_fail(cursor, "expected %s, but the JSON body is empty", what);
    if (cursor->at >= cursor->end) return cursor_fail(cursor, "expected %s, but the JSON ends at byte %zu", what, size);
    if (size >= 2 && (!cursor->start[0] || !cursor->start[1] || (unsigned char)cursor->start[0] >= 0xfe))
        return cursor_fail(cursor, "the body is not JSON in UTF-8: it looks like UTF-16 or binary data");
    int length = 1;
    while (length < SHOWN && cursor->at + length < cursor->end && !strchr(",]}\r\n", cursor->at[length])) length++;
    return cursor_fail(cursor, "expected %s at byte %td of the JSON, but found %.*s", what, cursor->at - cursor->start,
                       length, *cursor->at ? cursor->at : "0");
}

static bool take(struct cursor *cursor, char wanted) {
    if (cursor->failed || cursor_peek(cursor) != wanted) return false;
    cursor->at = skip_space(cursor->at + 1);
    return true;
}

bool cursor_enter(struct cursor *cursor, char bracket) {
    cursor->opened = true;
    return take(cursor, bracket) || cursor_expected(cursor, bracket == '{' ? "an object" : "an array");
}

static bool next(struct cursor *cursor, char closing) {
    bool first = cursor->opened;
    cursor->opened = false;
    if (cursor->failed || take(cursor, closing)) return false;
    return first || take(cursor, ',') || cursor_expected(cursor, closing == '}' ? "',' or '}'" : "',' or ']'");
}

bool cursor_next_item(struct cursor *cursor) { return next(cursor, ']'); }

bool cursor_next_key(struct cursor *cursor, const char **key) {
    if (!next(cursor, '}')) return false;
    *key = cursor_string(cursor);
    return take(cursor, ':') || cursor_expected(cursor, "':'");
}

static bool refuse_size(struct cursor *cursor) {
    error_set(cursor->err, ERR_TOO_LARGE, "the JSON holds more than %d bytes that are not tensor data",
              MAX_OTHER_JSON_BYTES);
    return cursor_stop(cursor);
}

static bool pass_other(struct cursor *cursor, size_t bytes) {
    cursor->at = skip_space(cursor->at + bytes);
    cursor->other_bytes += bytes;
    return cursor->other_bytes <= MAX_OTHER_JSON_BYTES || refuse_size(cursor);
}

json_t *cursor_value(struct cursor *cursor) {
    if (cursor->failed) return NULL;
    size_t left = (size_t)MAX(cursor->end - cursor->at, 0), offered = MIN(left, (size_t)MAX_OTHER_JSON_BYTES);
    json_error_t problem;
    struct error failure;
    size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES;
    json_t *value;
    if (!json_read(cursor->at, offered, flags, &value, &problem, &failure) && failure.code == ERR_NO_MEMORY)
        return *cursor->err = failure, cursor_stop(cursor), NULL;
    if (value && pass_other(cursor, (size_t)problem.position)) return value;
    if (offered < left && (size_t)problem.position >= offered) refuse_size(cursor);
    cursor_fail(cursor, "invalid JSON at byte %td: %s", cursor->at - cursor->start + problem.position, problem.text);
    json_decref(value);
    return NULL;
}

static const char *keep(struct cursor *cursor, const char *text, size_t length) {
    char *copy = pool_allocate(cursor->pool, length + 1, 1);
    if (copy) return memcpy(copy, text, length);
    error_no_memory(cursor->err);
    cursor_stop(cursor);
    return NULL;
}

const char *cursor_string(struct cursor *cursor) {
    if (cursor->failed || (cursor_peek(cursor) != '"' && !cursor_expected(cursor, "a string"))) return NULL;
    const char *text = cursor->at + 1, *end = text;
    while (end < cursor->end && *end >= ' ' && *end <= '~' && *end != '"' && *end != '\\') end++;
    size_t length = (size_t)(end - text);
    if (end < cursor->end && *end == '"') return pass_other(cursor, length + 2) ? keep(cursor, text, length) : NULL;
    json_t *value = cursor_value(cursor);
    text = value ? keep(cursor, json_string_value(value), json_string_length(value)) : NULL;
    json_decref(value);
    return text;
}

bool cursor_skip(struct cursor *cursor) {
    if (cursor->failed) return false;
    const char *at = cursor->at;
    if (*at != '[' && *at != '{' && *at != '"') {
        at += strcspn(at, ",]} \t\r\n");
        if (at == cursor->at) return cursor_expected(cursor, "a value");
        cursor->at = skip_space(at);
        return true;
    }
    size_t depth = 0;
    bool quoted = false;
    do {
        at += strcspn(at, quoted ? "\"\\" : "\"[]{}");
        if (at >= cursor->end || !*at) {
            cursor->at = at;
            return cursor_expected(cursor, quoted ? "a closing quote" : "a closing bracket");
        }
        if (*at == '"') quoted = !quoted;
        depth += (size_t)((*at == '[' || *at == '{') - (*at == ']' || *at == '}'));
        at += *at == '\\' ? 2 : 1;
    } while (depth || quoted);
    cursor->at = skip_space(at);
    return true;
}

bool cursor_finish(struct cursor *cursor) {
    return !cursor->failed && (cursor->at >= cursor->end || cursor_expected(cursor, "nothing more"));
}
