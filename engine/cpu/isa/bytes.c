/* 8-bit integers that are held as floats. */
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

#define EACH(...) VECTORIZED for (int64_t i = 0; i < count; i++) __VA_ARGS__

void OWN(bytes_to_floats)(bool is_signed, float *to, const void *from, int64_t count) {
    if (is_signed) {
        EACH(to[i] = ((const int8_t *)from)[i];)
    } else {
        EACH(to[i] = ((const uint8_t *)from)[i];)
    }
}

void OWN(floats_to_bytes)(void *to, const float *from, int64_t count) {
    int64_t at = 0;
#ifdef __AVX512F__
    for (; at + LANES <= count; at += LANES)
        _mm_storeu_si128((__m128i *)((uint8_t *)to + at), _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(load(from + at))));
#endif
    VECTORIZED for (int64_t i = at; i < count; i++)((uint8_t *)to)[i] = (uint8_t)(int32_t)from[i];
}

/* Adding a zero also makes -0 into 0. */
INLINE vec quantized(vec x, vec zero, vec low) {
    x = nearest_even(x) + zero;
    return (vec)((vec_mask)clip(x, low, low + UINT8_MAX) & ~nan_lanes(x));
}

void OWN(quantize)(bool is_signed, float *to, const float *from, const float *zeros, int64_t count) {
    const vec low = splat(is_signed ? INT8_MIN : 0);
    int64_t at = 0;
    for (; zeros && at + LANES <= count; at += LANES)
        store(to + at, quantized(load(from + at), load(zeros + at) + 0, low));
    for (; at < count; at += LANES)
        store_part(
            to + at,
            quantized(load_part(from + at, count - at), zeros ? load_part(zeros + at, count - at) + 0 : splat(0), low),
            count - at);
}

void OWN(wrap_floats)(bool is_signed, float *to, const float *from, int64_t count) {
    const int32_t offset = is_signed ? 128 : 0;
    EACH({
        /* A float past 2^31 is a multiple of 256, until it saturates as INT64_MAX. */
        float x = from[i], small = fabsf(x) < 0x1p31F ? x : x >= 0x1p63F ? -1 : 0;
        to[i] = (float)((((int32_t)small + offset) & 255) - offset);
    })
}
