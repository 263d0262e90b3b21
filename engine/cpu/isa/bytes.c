/* 8-bit integers that are held as floats. */
#include "engine/cpu/isa/bytes.h"
#include "engine/cpu/isa/loops.h"

INLINE vec dequantized(struct byte_scale as, const uint8_t *from, int64_t count) {
    vec x = load_bytes(from, count);
    if (as.is_signed) x = choose(x > INT8_MAX, x - 256, x);
    return lone_product(x - as.zero, splat(as.scale));
}

void OWN(bytes_to_floats)(const struct byte_scale *as, float *to, const void *from, int64_t count) {
    const struct byte_scale own = *as;
    EACH_VECTOR(store_part(to + at, dequantized(own, (const uint8_t *)from + at, part), part));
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

void OWN(add_bytes)(const struct byte_scale as[3], void *to, const void *a, const void *b, int64_t count) {
    const struct byte_scale left = as[0], right = as[1], out = as[2];
#define SUM (dequantized(left, (const uint8_t *)a + at, part) + dequantized(right, (const uint8_t *)b + at, part))
    EACH_VECTOR(
        store_bytes((uint8_t *)to + at, quantized(SUM / out.scale, out.zero, out.is_signed ? INT8_MIN : 0), part));
}

void OWN(wrap_floats)(bool is_signed, float *to, const float *from, int64_t count) {
    const int32_t offset = is_signed ? 128 : 0;
    EACH({
        /* A float past 2^31 is a multiple of 256, until it saturates as INT64_MAX. */
        float x = from[i], small = fabsf(x) < 0x1p31F ? x : x >= 0x1p63F ? -1 : 0;
        to[i] = (float)((((int32_t)small + offset) & 255) - offset);
    })
}
