#include "server/codec/decimal.h"
#include "server/codec/number.h"
#include "server/codec/number_plain.h"
#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

INLINE bool is_digit(char c) { return c >= '0' && c <= '9'; }

INLINE const char *skip_digits(const char *at) {
    while (is_digit(*at)) at++;
    return at;
}

/* The end of the JSON number at `at`, or NULL if there is none. */
static const char *number_end(const char *at) {
    at += *at == '-';
    if (!is_digit(*at) || (at[0] == '0' && is_digit(at[1]))) return NULL;
    at = skip_digits(at);
    if (*at == '.') {
        if (!is_digit(at[1])) return NULL;
        at = skip_digits(at + 1);
    }
    if (*at != 'e' && *at != 'E') return at;
    at += at[1] == '-' || at[1] == '+' ? 2 : 1;
    return is_digit(*at) ? skip_digits(at) : NULL;
}

static bool take_word(const char **at, const char *word) {
    bool found = strncmp(*at, word, strlen(word)) == 0;
    if (found) *at += strlen(word);
    return found;
}

static enum number_status read_real(const char **at, enum dtype dtype, void *out) {
    const char *end = number_end(*at);
    if (!end) {
        double value = take_word(at, "NaN")         ? NAN
                       : take_word(at, "Infinity")  ? INFINITY
                       : take_word(at, "-Infinity") ? -INFINITY
                                                    : 0;
        dtype_convert(dtype, out, 1, DTYPE_F64, &value, 1, 1);
        return value == 0 ? NUMBER_WRONG_KIND : NUMBER_OK;
    }
    double value;
    if (dtype == DTYPE_F32) {
        value = *(float *)out = decimal_to_float(*at, end);
    } else if (dtype == DTYPE_F64) {
        value = *(double *)out = decimal_to_double(*at, end);
    } else {
        value = decimal_to_double(*at, end);
        dtype_convert(dtype, out, 1, DTYPE_F64, &value, 1, 1);
        if (fabs(value) > 65504) value = dtype_real_at(dtype, out, 0); /* up to there, both types are finite */
    }
    if (isinf(value)) return NUMBER_OUT_OF_RANGE;
    *at = end;
    return NUMBER_OK;
}

INLINE enum number_status read_integer(const char **text, size_t size, bool is_signed, void *out) {
    const char *at = *text;
    bool negative = *at == '-', overflow = false;
    at += negative;
    if (!is_digit(*at) || (at[0] == '0' && is_digit(at[1]))) return NUMBER_WRONG_KIND;
    uint64_t magnitude = 0;
    for (; is_digit(*at); at++) {
        overflow |= __builtin_mul_overflow(magnitude, 10, &magnitude);
        overflow |= __builtin_add_overflow(magnitude, (uint64_t)(*at - '0'), &magnitude);
    }
    if (*at == '.' || *at == 'e' || *at == 'E') return NUMBER_WRONG_KIND;
    uint64_t highest = UINT64_MAX >> (64 - 8 * size + is_signed);
    if (overflow || magnitude > (!negative ? highest : is_signed ? highest + 1 : 0)) return NUMBER_OUT_OF_RANGE;
    uint64_t value = negative ? -magnitude : magnitude;
    memcpy(out, &value, size); /* little-endian, as the protocol's binary tensors are */
    *text = at;
    return NUMBER_OK;
}

INLINE enum number_status read_element(const char **at, enum dtype dtype, size_t size, void *out) {
    if (dtype_is_real(dtype)) return read_real(at, dtype, out);
    if (dtype != DTYPE_BOOL) return read_integer(at, size, dtype <= DTYPE_I64, out);
    *(uint8_t *)out = take_word(at, "true");
    return *(uint8_t *)out || take_word(at, "false") ? NUMBER_OK : NUMBER_WRONG_KIND;
}

/* Inlined once for each type, so that nothing in the loop asks which it is. */
INLINE enum number_status read_run(const char **text, enum dtype dtype, size_t size, char *out, size_t room,
                                   size_t *count) {
    const char *at = *text;
    enum number_status status = NUMBER_NO_ROOM;
    size_t done = 0;
    while (done < room) {
        size_t plain = dtype == DTYPE_F32 ? plain_floats_read(&at, (float *)out + done, room - done) : 0;
        done += plain;
        if (plain) at = skip_space(at);
        if (plain && (done == room || at[-1] != ',')) continue; /* After white space, the quick way may open again. */
        const char *end = at;
        status = read_element(&end, dtype, size, out + done * size);
        if (status != NUMBER_OK) break;
        done++;
        at = skip_space(end);
        if (*at != ',') break;
        at = skip_space(at + 1);
        status = NUMBER_NO_ROOM;
    }
    *text = at;
    *count = done;
    return status;
}

enum number_status numbers_read(const char **at, enum dtype dtype, void *out, size_t room, size_t *count) {
    switch (dtype) {
#define X(id, name, type) \
    case DTYPE_##id: return read_run(at, DTYPE_##id, sizeof(type), out, room, count);
        DTYPES(X)
#undef X
    default: *count = 0; return NUMBER_WRONG_KIND;
    }
}
