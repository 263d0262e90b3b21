/* engine/cpu/isa/maths.h: real functions without branches or tables, so that loops over them vectorise.
 * The polynomials are minimax fits. Each function is within 4e-7 of the true value, relatively, and keeps NaN. */
#pragma once
#include "engine/cpu/isa/vector.h"

union float_bits {
    float real;
    uint32_t bits;
};
INLINE uint32_t bits_of(float x) { return (union float_bits){x}.bits; }
INLINE float from_bits(uint32_t bits) { return (union float_bits){.bits = bits}.real; }

/* Adding this rounds to an integer, and leaves it in the low bits with an exponent's bias. */
#define ROUNDER (0x1.8p23F + 127)
#define LOG2_E 1.44269504F
/* ln 2, with a first part so short that its multiples are exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

/* 2^f for |f| <= 1/2, of a float or a vector. */
#define EXP2_NEAR_ZERO(f)      \
    (1 + (f) * (0.693147004F + \
                (f) * (0.240222424F + (f) * (0.0555073358F + (f) * (0.00967151299F + (f)*0.00132647273F)))))

/* e^x for x <= 0, as a softmax needs it: the error is small beside 1, and what would be subnormal is 0. */
INLINE vec exp_of_nonpositive(vec x) {
    typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
    vec power = larger(splat(-127), x * LOG2_E), rounded = power + ROUNDER, fraction = power - (rounded - ROUNDER);
    return EXP2_NEAR_ZERO(fraction) * (vec)((vec_bits)rounded << 23);
}

INLINE float exponential(float x) {
    x = x < -104 ? -104 : x;
    x = x > 89 ? 89 : x;
    float rounded = x * LOG2_E + ROUNDER, n = rounded - ROUNDER, r = x - n * LN2_HIGH - n * LN2_LOW;
    float tail = 0.49999994F + r * (0.166665211F + r * (0.041668389F + r * (0.0083687352F + r * 0.00138145604F)));
    /* 2^n is applied in two halves, since it may be out of range where the result is not. */
    uint32_t both = bits_of(rounded) - bits_of(ROUNDER) + 2 * 127, half = both >> 1;
    return (1 + (r + r * r * tail)) * from_bits(half << 23) * from_bits((both - half) << 23);
}

INLINE float logarithm(float x) {
    /* x = 2^n m with m near 1, and ln m = 2 atanh(s). */
    const uint32_t root_half = 0x3f3504f3;
    uint32_t bits = bits_of(x < 0x1p-126F ? x * 0x1p24F : x) - root_half;
    float n = (float)((int32_t)bits >> 23) - (x < 0x1p-126F ? 24.0F : 0), m = from_bits((bits & 0x7fffff) + root_half);
    float s = (m - 1) / (m + 1), z = s * s;
    float y = n * LN2_HIGH + (2 * s + (s * z * (0.666667759F + z * (0.399774432F + z * 0.29874599F)) + n * LN2_LOW));
    y = x < INFINITY ? y : x;
    y = x == 0 ? -INFINITY : y;
    return x < 0 ? NAN : y;
}

/* For 0 <= x <= 1. The second term restores what 1 + x rounded away. */
INLINE float logarithm_of_one_plus(float x) {
    float sum = 1 + x;
    return logarithm(sum) + (x - (sum - 1)) / sum;
}

INLINE float hyperbolic_tangent(float x) {
    float z = x * x;
    float near =
        x +
        x * z * (-0.333332837F + z * (0.133315012F + z * (-0.0537444316F + z * (0.0206538048F + z * -0.00572081888F))));
    float far = 1 - 2 / (exponential(2 * fabsf(x)) + 1);
    return copysignf(z < 0.39F ? near : far, x);
}

/* erf x with an error that is small beside 1, though not beside a tiny x: all that 1 + erf x needs. */
INLINE float coarse_error_function(float x) {
    /* Not negative, so its bits are in the order of its values. */
    float t = from_bits((uint32_t)MIN((int32_t)bits_of(fabsf(x)), (int32_t)bits_of(4)));
    float power =
        t * (-1.62791371F +
             t * (-0.918328643F +
                  t * (-0.148963735F +
                       t * (0.0294526517F + t * (-0.00230238074F + t * (-0.000461503485F + t * 0.000100208461F))))));
    float rounded = power + ROUNDER, fraction = power - (rounded - ROUNDER);
    float magnitude = 1 - EXP2_NEAR_ZERO(fraction) * from_bits(bits_of(rounded) << 23);
    return from_bits(bits_of(magnitude) | (bits_of(x) & 0x80000000));
}

INLINE float error_function(float x) {
    float z = x * x;
    float near =
        x * (1.12837911F + z * (-0.376119673F + z * (0.112740658F + z * (-0.026369581F + z * 0.00416707667F))));
    return z > 0.5625F ? coarse_error_function(x) : near;
}
