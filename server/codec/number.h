/* server/codec/number.h: runs of tensor elements as JSON text. Both directions are exact, and use the bare tokens NaN,
 * Infinity and -Infinity. */
#pragma once
#include "engine/engine.h"

/* Readers look this far past the end of a text, where they must find zeros. */
enum { TEXT_PADDING = 64 };

static inline const char *skip_space(const char *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') at++;
    return at;
}

enum number_status {
    NUMBER_OK,         /* the run has ended, and *at is on the first thing after it but white space */
    NUMBER_NO_ROOM,    /* *at is on a further element */
    NUMBER_WRONG_KIND, /* *at is on something that is not an element of this type */
    NUMBER_OUT_OF_RANGE,
};

/* Reads up to `room` elements with commas between, and counts them. *at starts on the first. */
enum number_status numbers_read(const char **at, enum dtype dtype, void *out, size_t room, size_t *count);

/* What a writer may touch for each element. */
enum { NUMBER_TEXT_ROOM = 32 };
/* Writes each element with a comma after it, and returns the end. */
char *numbers_write(char *out, enum dtype dtype, const void *data, size_t count);
