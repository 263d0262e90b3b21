/* server/api/members.h: the optional members of a request's JSON objects. */
#pragma once
#include "engine/engine.h"

/* Each leaves *out as it is if the member is absent or null. */
MUST_USE bool member_flag(const json_t *object, const char *key, bool *out, struct error *err);
MUST_USE bool member_word(const json_t *object, const char *key, const char **out, struct error *err);
MUST_USE bool member_count(const json_t *object, const char *key, uint64_t *out, struct error *err);
