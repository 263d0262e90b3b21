#include "engine/base/json.h"
#include <stdlib.h>
#include <string.h>

static _Thread_local enum { UNWATCHED, WATCHED, STARVED } state;

/* After one failure the rest fail too, so that jansson makes nothing of a token that it has cut short. */
static void *allocate(size_t bytes) {
    void *block = state == STARVED ? NULL : malloc(bytes);
    if (!block && state == WATCHED) state = STARVED;
    return block;
}

__attribute__((constructor)) static void install(void) { json_set_alloc_funcs(allocate, free); }

static bool end_watch(void) {
    bool had_room = state == WATCHED;
    state = UNWATCHED;
    return had_room;
}

bool json_read(const char *text, size_t size, size_t flags, json_t **out, json_error_t *problem, struct error *err) {
    json_error_t own;
    if (!problem) problem = &own;
    int mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    state = WATCHED;
    *out = json_loadb(text + mark, size - (size_t)mark, flags, problem);
    problem->position += mark;
    if (!end_watch()) {
        json_decref(*out);
        *out = NULL;
        return error_no_memory(err);
    }
    if (*out) return true;
    if (size >= 2 && (!text[0] || !text[1] || (unsigned char)text[0] >= 0xfe))
        return error_set(err, ERR_INVALID, "it is not JSON in UTF-8: it looks like UTF-16 or binary data");
    return error_set(err, ERR_INVALID, "invalid JSON at byte %d: %s", problem->position, problem->text);
}

char *json_write(const json_t *value, size_t flags) {
    state = WATCHED;
    char *text = json_dumps(value, flags);
    if (end_watch()) return text;
    free(text);
    return NULL;
}
