#include "server/codec/json_tree.h"
#include "server/codec/buffer.h"
#include <stdlib.h>

static void abandon(json_t **container) {
    json_decref(*container);
    *container = NULL;
}

void json_push(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) != 0) abandon(array);
}

void json_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new_nocheck(*object, key, value) != 0) abandon(object);
}

json_t *json_text(const char *text) {
    json_t *string = json_string(text ? text : "");
    if (string || !text) return string;
    struct buffer quoted = {0};
    buffer_add_quoted(&quoted, text);
    string = quoted.failed ? NULL : json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY, NULL);
    free(quoted.data);
    return string;
}
