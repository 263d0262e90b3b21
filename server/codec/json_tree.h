/* server/codec/json_tree.h: builds jansson trees with one check for memory, at the end. */
#pragma once
#include <jansson.h>

/* JSON as a C string, with no need to escape its quotes. */
#define JSON_LITERAL(...) #__VA_ARGS__

/* These take `value`. If it or the container is NULL, or adding fails, the container is freed and becomes NULL. */
void json_push(json_t **array, json_t *value);
void json_put(json_t **object, const char *key, json_t *value);
/* Takes any bytes, and NULL as "". */
json_t *json_text(const char *text);
