/* server/codec/number_plain.h: the reader's quick way through floats as programs usually print them. */
#pragma once
#include <stddef.h>

/* Reads up to `room` floats that have no exponent, each with a comma straight after it and at most a space before it.
 * It stops at the first of any other kind, which may be the very first, and returns how many it has read. */
size_t plain_floats_read(const char **text, float *out, size_t room);
