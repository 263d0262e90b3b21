#include "server/api/members.h"
#include <string.h>

bool read_flag_member(const json_t *object, const char *key, bool *out, struct error *err) {
    const json_t *value = json_object_get(object, key);
    if (json_is_boolean(value)) *out = json_is_true(value);
    return !value || json_is_null(value) || json_is_boolean(value) ||
           error_set(err, ERR_INVALID, "'%s' must be true or false", key);
}

bool read_word_member(const json_t *object, const char *key, const char **out, struct error *err) {
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return true;
    *out = json_string_value(value);
    return (*out && strlen(*out) == json_string_length(value)) ||
           error_set(err, ERR_INVALID, "'%s' must be a string with no NUL", key);
}

bool read_count_member(const json_t *object, const char *key, uint64_t *out, struct error *err) {
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return true;
    *out = (uint64_t)json_integer_value(value);
    return (json_is_integer(value) && json_integer_value(value) >= 0) ||
           error_set(err, ERR_INVALID, "'%s' must be an integer, 0 or more", key);
}
