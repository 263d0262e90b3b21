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
    EACH(((uint8_t *)to)[i] = (uint8_t)(int32_t)from[i];)
}

void OWN(quantize)(bool is_signed, float *to, const float *from, const float *zeros, int64_t count) {
    const vec low = splat(is_signed ? INT8_MIN : 0), high = low + UINT8_MAX;
    for (int64_t at = 0; at < count; at += LANES) {
        vec x = nearest_even(load_part(from + at, count - at));
        if (zeros) x += load_part(zeros + at, count - at);
        x = (vec)((vec_mask)clip(x, low, high) & ~nan_lanes(x));
        store_part(to + at, __builtin_convertvector(__builtin_convertvector(x, vec_mask), vec), count - at);
    }
}

void OWN(wrap_floats)(bool is_signed, float *to, const float *from, int64_t count) {
    const int32_t offset = is_signed ? 128 : 0;
    EACH({
        /* A float past 2^31 is a multiple of 256, until it saturates as INT64_MAX. */
        float x = from[i], small = fabsf(x) < 0x1p31F ? x : x >= 0x1p63F ? -1 : 0;
        to[i] = (float)((((int32_t)small + offset) & 255) - offset);
    })
}
