#include "server/codec/number_plain.h"
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2")))
enum { KEPT_DIGITS = 16, MOST_WHOLE_DIGITS = 10 };

/* Comparisons would set part of a register, and so tie each number to whatever the one before left in the rest. */
static const uint8_t is_minus[256] = {['-'] = 1}, is_space[256] = {[' '] = 1};

static inline WITH_AVX2 __m128i load16(const void *at) { return _mm_loadu_si128((const __m128i *)at); }
static inline WITH_AVX2 __m256i load32(const void *at) { return _mm256_loadu_si256((const __m256i *)at); }

static inline WITH_AVX2 uint64_t find_commas(const char *at) {
    __m256i comma = _mm256_set1_epi8(',');
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(load32(at), comma)) |
           (uint64_t)(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(load32(at + 32), comma)) << 32;
}

static inline WITH_AVX2 uint32_t find_non_digits(const char *at) {
    __m256i shifted = _mm256_add_epi8(load32(at), _mm256_set1_epi8(128 - '0')); /* '0' becomes the lowest byte */
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(shifted, _mm256_set1_epi8(-128 + 9)));
}

/* The first KEPT_DIGITS of `count` digits as one number, in both lanes: the point is left out, and zeros fill up. */
static inline WITH_AVX2 __m128d leading_digits(const char *at, size_t point, size_t count) {
    static const uint8_t masks[64] = {[0 ... 31] = 0x8f}; /* the top bit picks, and the low four keep a digit's value */
    __m128i digits = _mm_blendv_epi8(load16(at + 1), load16(at), load16(masks + 32 - point));
    digits = _mm_and_si128(digits, load16(masks + 32 - count));
    __m128i pairs = _mm_maddubs_epi16(digits, _mm_set1_epi16(1 << 8 | 10));
    __m128i fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
    __m128i eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10000));
    __m128d halves = _mm_mul_pd(_mm_cvtepi32_pd(eights), (__m128d){1e8, 1});
    return _mm_add_pd(halves, _mm_shuffle_pd(halves, halves, 1));
}

/* Double arithmetic gives a bound on each side of the number. When both round to one float, so does the number. */
static inline WITH_AVX2 bool read_float(const char *at, const char *comma, float *out) {
#define BOUNDS(scale) \
    { (scale) * (1 - 1e-15), (scale) * (1 + 1e-15) }
    static const __m128d scales[MOST_WHOLE_DIGITS] = {BOUNDS(1e-15), BOUNDS(1e-14), BOUNDS(1e-13), BOUNDS(1e-12),
                                                      BOUNDS(1e-11), BOUNDS(1e-10), BOUNDS(1e-9),  BOUNDS(1e-8),
                                                      BOUNDS(1e-7),  BOUNDS(1e-6)};
    static const __m128d dropped[32] = {[KEPT_DIGITS + 1 ... 31] = {0, 1}};
    size_t negative = is_minus[(uint8_t)*at];
    at += negative;
    uint32_t others = find_non_digits(at);
    size_t point = _tzcnt_u32(others), length = (size_t)(comma - at), count = length;
    uint16_t opening;
    memcpy(&opening, at, sizeof opening);
    bool has_leading_zero = (opening & 0x10ff) == 0x1030; /* of a digit, a point and a comma, only the first has 0x10 */
    if (point - 1 >= MOST_WHOLE_DIGITS || has_leading_zero) return false;
    if (point != length && (at[point] != '.' || _tzcnt_u32(_blsr_u32(others)) != length || --count == point))
        return false;

    __m128d bounds = _mm_mul_pd(_mm_add_pd(leading_digits(at, point, count), dropped[count]), scales[point - 1]);
    uint64_t rounded = (uint64_t)_mm_cvtsi128_si64(_mm_castps_si128(_mm_cvtpd_ps(bounds)));
    uint32_t bits = (uint32_t)rounded | (uint32_t)negative << 31;
    memcpy(out, &bits, sizeof bits);
    return (uint32_t)rounded == rounded >> 32;
}

/* The commas of 64 bytes are found at once, so that no number waits for the length of the one before it. */
static WITH_AVX2 size_t read_floats(const char **text, float *first, size_t room) {
    const char *at = *text;
    float *out = first, *end = first + room;
    for (uint64_t commas; (commas = find_commas(at));)
        for (const char *block = at; commas; commas = _blsr_u64(commas), out++) {
            const char *comma = block + _tzcnt_u64(commas);
            if (out == end || !read_float(at + is_space[(uint8_t)*at], comma, out)) goto stop;
            at = comma + 1;
        }
stop:
    *text = at;
    return (size_t)(out - first);
}
#endif

size_t plain_floats_read(const char **text, float *out, size_t room) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return read_floats(text, out, room);
#endif
    (void)text, (void)out, (void)room;
    return 0;
}
