/* engine/cpu/isa/bytes.h: vectors of floats on their way to and from 8-bit integers. */
#pragma once
#include "engine/cpu/isa/vector.h"

INLINE vec nearest_even(vec x) {
#if defined(__AVX512F__)
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = rintf(x[lane]);
    return x;
#endif
}

/* Rounds, adds the zero point, and saturates to the 256 integers from `low`. NaN gives 0. */
INLINE vec_mask quantized(vec x, float zero, float low) {
    x = clip(nearest_even(x) + zero, splat(low), splat(low + UINT8_MAX));
    return __builtin_convertvector((vec)((vec_mask)x & ~nan_lanes(x)), vec_mask);
}

/* The low byte of each of the first `count` lanes. */
INLINE void store_bytes(uint8_t *to, vec_mask words, int64_t count) {
#if defined(__AVX512F__)
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)words);
    if (count < LANES) {
        _mm_mask_storeu_epi8(to, (__mmask16)((1U << count) - 1), bytes);
        return;
    }
#elif defined(__AVX2__)
    __m256i fours = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    __m128i bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
#else
    uint8_t bytes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) bytes[lane] = (uint8_t)words[lane];
#endif
    if (__builtin_expect(count >= LANES, true))
        memcpy(to, &bytes, LANES);
    else
        memcpy(to, &bytes, (size_t)count);
}

/* The other lanes load as 0. */
INLINE vec load_bytes(const uint8_t *from, int64_t count) {
#if defined(__AVX512F__)
    __m128i bytes = count >= LANES ? _mm_loadu_si128((const __m128i *)from)
                                   : _mm_maskz_loadu_epi8((__mmask16)((1U << count) - 1), from);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
#else
    uint8_t bytes __attribute__((vector_size(LANES))) = {0};
    memcpy(&bytes, from, (size_t)MIN(count, LANES));
#if defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes)));
#else
    return __builtin_convertvector(bytes, vec);
#endif
#endif
}
