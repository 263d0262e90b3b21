/* 8-bit integers that are held as floats. */
#include "engine/cpu/isa/bytes.h"

#define EACH(...) VECTORIZED for (int64_t i = 0; i < count; i++) __VA_ARGS__
/* Whole vectors and then the rest, each of `part` elements from `at`. */
#define EACH_VECTOR(...)                                                              \
    do {                                                                              \
        int64_t at = 0;                                                               \
        for (const int64_t part = LANES; at + part <= count; at += part) __VA_ARGS__; \
        const int64_t part = count - at;                                              \
        if (part) __VA_ARGS__;                                                        \
    } while (0)

void OWN(bytes_to_floats)(const struct byte_scale *as, float *to, const void *from, int64_t count) {
    const float zero = as->zero, scale = as->scale;
    if (as->is_signed) {
        EACH(to[i] = ((float)((const int8_t *)from)[i] - zero) * scale;)
    } else {
        EACH_VECTOR(store_part(to + at, (load_bytes((const uint8_t *)from + at, part) - zero) * scale, part));
    }
}

void OWN(floats_to_bytes)(void *to, const float *from, int64_t count) {
    EACH_VECTOR(store_bytes((uint8_t *)to + at, __builtin_convertvector(load_part(from + at, part), vec_mask), part));
}

void OWN(quantize)(const struct byte_scale *as, bool as_bytes, void *to, const float *from, int64_t count) {
    const float zero = as->zero, scale = as->scale, low = as->is_signed ? INT8_MIN : 0;
#define WORDS quantized(load_part(from + at, part) / scale, zero, low)
    if (as_bytes)
        EACH_VECTOR(store_bytes((uint8_t *)to + at, WORDS, part));
    else
        EACH_VECTOR(store_part((float *)to + at, __builtin_convertvector(WORDS, vec), part));
}

void OWN(wrap_floats)(bool is_signed, float *to, const float *from, int64_t count) {
    const int32_t offset = is_signed ? 128 : 0;
    EACH({
        /* A float past 2^31 is a multiple of 256, until it saturates as INT64_MAX. */
        float x = from[i], small = fabsf(x) < 0x1p31F ? x : x >= 0x1p63F ? -1 : 0;
        to[i] = (float)((((int32_t)small + offset) & 255) - offset);
    })
}
