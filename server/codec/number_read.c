#include "server/codec/decimal.h"
#include "server/codec/number.h"
#include <math.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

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
        value = dtype_real_at(dtype, out, 0);
    }
    if (isinf(value)) return NUMBER_OUT_OF_RANGE;
    *at = end;
    return NUMBER_OK;
}

#ifdef __SSE2__
INLINE __m128i load16(const void *at) { return _mm_loadu_si128((const __m128i *)at); }

/* One bit for each of 32 bytes that lies in low..high. */
INLINE uint32_t bytes_within(const char *at, char low, char high) {
    __m128i shift = _mm_set1_epi8((char)(-128 - low)), limit = _mm_set1_epi8((char)(-128 + (high - low) + 1));
    uint32_t first = (uint32_t)_mm_movemask_epi8(_mm_cmplt_epi8(_mm_add_epi8(load16(at), shift), limit));
    uint32_t second = (uint32_t)_mm_movemask_epi8(_mm_cmplt_epi8(_mm_add_epi8(load16(at + 16), shift), limit));
    return first | second << 16;
}

/* 1 to 8 digits, combined in pairs, then fours, then all. */
INLINE int64_t whole_value(const char *at, unsigned count) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    word = (word & 0x0f0f0f0f0f0f0f0f) << 8 * (8 - count);
    word = (word * (10 << 8 | 1)) >> 8 & 0x00ff00ff00ff00ff;
    word = (word * (100 << 16 | 1)) >> 16 & 0x0000ffff0000ffff;
    return (int64_t)((word * (UINT64_C(10000) << 32 | 1)) >> 32);
}

/* What the first 16 of up to 32 digits after a point are worth. */
INLINE double fraction_value(const char *at, unsigned count) {
    static const uint8_t keep[64] = {[0 ... 31] = 0x0f};
    __m128i digits = _mm_and_si128(load16(at), load16(keep + 32 - count));
    __m128i pairs = _mm_srli_epi16(_mm_mullo_epi16(digits, _mm_set1_epi16(10 << 8 | 1)), 8);
    __m128i fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
    __m128i eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10000));
    __m128d worth = _mm_mul_pd(_mm_cvtepi32_pd(eights), _mm_set_pd(1e-16, 1e-8));
    return worth[0] + worth[1];
}

/* Reads a float with no exponent and a comma after it, with no branch on its sign or length. Double arithmetic gives
 * bounds on the number: when both round to one float, so does the number. Returns the length, or 0 to decline. */
INLINE unsigned read_plain_float(const char *at, float *out) {
    uint32_t commas = bytes_within(at, ',', ',');
    if (!commas) return 0;
    unsigned length = (unsigned)__builtin_ctz(commas), negative = *at == '-';
    uint32_t others = ~bytes_within(at, '0', '9') & (commas ^ (commas - 1)) & ~negative; /* the point and the comma */
    unsigned point = (unsigned)__builtin_ctz(others), whole = point - negative;
    unsigned has_point = point != length, fraction = length - point - has_point;
    bool plain = (whole - 1 < 8) & ((at[negative] != '0') | (whole == 1)) &
                 ((has_point == 0) | ((at[point] == '.') & (fraction > 0) & ((others & (others - 1)) == 1U << length)));
    if (!plain) return 0;

    static const double dropped[2] = {0, 1e-16};
    double value = (double)whole_value(at + negative, whole) + fraction_value(at + point + 1, fraction);
    __m128d bounds = _mm_mul_pd(_mm_set_pd(value + dropped[fraction > 16], value), _mm_set_pd(1 + 1e-15, 1 - 1e-15));
    __m128i rounded = _mm_castps_si128(_mm_cvtpd_ps(bounds));
    uint32_t low = (uint32_t)_mm_cvtsi128_si32(rounded), high = (uint32_t)_mm_cvtsi128_si32(_mm_srli_si128(rounded, 4));
    if (low != high) return 0;
    low |= negative << 31;
    memcpy(out, &low, sizeof low);
    return length;
}
#else
INLINE unsigned read_plain_float(const char *at, float *out) {
    (void)at, (void)out;
    return 0;
}
#endif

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
        unsigned length = dtype == DTYPE_F32 ? read_plain_float(at, (float *)out + done) : 0;
        if (length) {
            done++;
            at = skip_space(at + length + 1);
            continue;
        }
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
