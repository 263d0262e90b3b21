/* server/api/members.h: the optional members of a request's JSON objects. */
#pragma once
#include "engine/engine.h"

/* Each leaves *out as it is if the member is absent or null. */
MUST_USE bool read_flag_member(const json_t *object, const char *key, bool *out, struct error *err);
MUST_USE bool read_word_member(const json_t *object, const char *key, const char **out, struct error *err);
MUST_USE bool read_count_member(const json_t *object, const char *key, uint64_t *out, struct error *err);
