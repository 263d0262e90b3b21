/* engine/cpu/isa/maths.h: real functions without branches or tables, so that loops over them vectorise.
 * The polynomials are minimax fits. Unless it says otherwise, each function is within 4e-7 of the true value,
 * relatively, and keeps NaN. */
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

/* The functions that large networks spend time in take up to this many vectors at once, in lockstep: each step of
 * a polynomial waits for the one before, and the processor does not look far enough ahead to overlap them itself. */
enum { LOCKSTEP = 4 };
#define TOGETHER UNROLLED for (int i = 0; i < count; i++)

/* The coefficients go from the highest power down. */
INLINE void polynomial(int count, vec y[], const vec x[], int terms, const float coefficients[]) {
    TOGETHER y[i] = splat(coefficients[0]);
    UNROLLED for (int term = 1; term < terms; term++) TOGETHER y[i] =
        multiply_then_add(y[i], x[i], splat(coefficients[term]));
}

/* Replaces each x <= 0 with 2^x. What would be subnormal is 0. */
INLINE void powers_of_two(int count, vec x[]) {
    typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
    static const float near_zero[] = {0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
    vec rounded[LOCKSTEP], fraction[LOCKSTEP];
    TOGETHER x[i] = larger(splat(-127), x[i]);
    TOGETHER rounded[i] = x[i] + ROUNDER;
    TOGETHER fraction[i] = x[i] - (rounded[i] - ROUNDER);
    polynomial(count, x, fraction, COUNT(near_zero), near_zero);
    TOGETHER x[i] *= (vec)((vec_bits)rounded[i] << 23);
}

/* Replaces each x with GELU(x): x times the normal distribution's mass below x. The error is small beside x. */
INLINE void gelus(int count, vec x[]) {
    /* The base-2 logarithm of the mass beyond |x|. It falls for ever, so it needs no limit. */
    static const float log_tail[] = {-2.83404029e-06F, 3.93688994e-05F, -0.000186145567F,
                                     -0.000137004752F, 0.00706349127F,  -0.052496218F,
                                     -0.45920819F,     -1.1511052F,     -1};
    vec distance[LOCKSTEP], tail[LOCKSTEP];
    TOGETHER distance[i] = (vec)((vec_mask)x[i] & INT32_MAX);
    polynomial(count, tail, distance, COUNT(log_tail), log_tail);
    powers_of_two(count, tail);
    TOGETHER x[i] *= choose(x[i] < 0, tail[i], 1 - tail[i]);
}

/* Replaces each x with x / (1 + e^-x). The error is small beside x. */
INLINE void silus(int count, vec x[]) {
    vec small[LOCKSTEP];
    TOGETHER small[i] = (vec)((vec_mask)x[i] & INT32_MAX) * -LOG2_E;
    powers_of_two(count, small);
    TOGETHER x[i] = choose(x[i] < 0, x[i] * small[i], x[i]) / (1 + small[i]);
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

/* Its error is small beside 1, though not beside a tiny x: all that 1 + tanh x needs. */
INLINE float coarse_hyperbolic_tangent(float x) { return 1 - 2 / (exponential(2 * x) + 1); }

INLINE float hyperbolic_tangent(float x) {
    float z = x * x;
    float near =
        x +
        x * z * (-0.333332837F + z * (0.133315012F + z * (-0.0537444316F + z * (0.0206538048F + z * -0.00572081888F))));
    float far = coarse_hyperbolic_tangent(fabsf(x));
    return copysignf(z < 0.39F ? near : far, x);
}

INLINE float error_function(float x) {
    float z = x * x, t = fabsf(x);
    float near =
        x * (1.12837911F + z * (-0.376119673F + z * (0.112740658F + z * (-0.026369581F + z * 0.00416707667F))));
    t = t > 4 ? 4 : t;
    float log_tail = 0.0294526517F + t * (-0.00230238074F + t * (-0.000461503485F + t * 0.000100208461F));
    log_tail = t * (-1.62791371F + t * (-0.918328643F + t * (-0.148963735F + t * log_tail)));
    return z > 0.5625F ? copysignf(1 - exponential(log_tail * (1 / LOG2_E)), x) : near;
}
