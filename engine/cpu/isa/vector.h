/* engine/cpu/isa/vector.h: the vector type of one instruction set. The build supplies ISA, its name, and LANES. */
#pragma once
#include "engine/cpu/isa.h"
#include <math.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
/* This instruction set's form of one of ISA_FUNCTIONS. */
#define OWN(function) JOIN(function, ISA)
#define X(function, parameters) void OWN(function) parameters;
ISA_FUNCTIONS(X)
#undef X
int OWN(integer_group)(void);
bool OWN(has_pairs)(void);
bool OWN(has_spare_adders)(void);

/* Sizes are passed as constants to such functions, so that their loops unroll and their arrays stay in registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define VECTORIZED _Pragma("omp simd")

/* Six rows of accumulators take 12 of 16 registers, or 24 of AVX-512's 32. */
#define PANEL_VECTORS (LANES == 16 ? 4 : 2)
enum { PANEL = PANEL_VECTORS * LANES, MAY_PAIR = LANES == 16 };

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int32_t vec_mask __attribute__((vector_size(LANES * 4)));

INLINE vec splat(float value) { return value - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec value) { *(unaligned_vec *)to = value; }
INLINE vec choose(vec_mask mask, vec a, vec b) { return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b)); }

INLINE vec_mask nan_lanes(vec x) { return x != x; } /* NOLINT(misc-redundant-expression) */

INLINE vec_mask lane_numbers(void) {
    vec_mask index;
    UNROLLED for (int lane = 0; lane < LANES; lane++) index[lane] = lane;
    return index;
}

INLINE vec_mask first_lanes(int64_t count) { return lane_numbers() < (int32_t)count; }

/* These two touch only the first `count` elements, if that is less than a vector. The other lanes load as 0. */
INLINE vec load_part(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, true)) return load(from);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    float lanes[LANES] = {0};
    memcpy(lanes, from, (size_t)count * sizeof(float));
    return load(lanes);
#endif
}

INLINE void store_part(float *to, vec value, int64_t count) {
    if (__builtin_expect(count >= LANES, true)) {
        store(to, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif defined(__AVX2__)
    /* In pieces, since a masked store is very slow on AMD's processors. */
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(value, 1), to += 4;
    if (count & 2) _mm_storel_pi((__m64 *)to, rest), rest = _mm_movehl_ps(rest, rest), to += 2;
    if (count & 1) _mm_store_ss(to, rest);
#else
    memcpy(to, &value, (size_t)count * sizeof(float));
#endif
}

/* These two are spelled out, since the compiler otherwise reorders them, runs out of registers, and spills. */
INLINE vec add_product(vec sum, vec a, vec b) {
#ifdef __FMA__
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

INLINE vec multiply_then_add(vec a, vec b, vec addend) {
#ifdef __FMA__
    __asm__ volatile("vfmadd213ps %2, %1, %0" : "+v"(a) : "v"(b), "vm"(addend));
    return a;
#else
    return a * b + addend;
#endif
}

/* It is not contracted into a later sum, so it rounds as a step of its own would. */
INLINE vec lone_product(vec a, vec b) {
    a *= b;
#ifdef __FMA__
    __asm__("" : "+v"(a));
#endif
    return a;
}

/* These two give b where either is NaN. */
INLINE vec larger(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vec smaller(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_min_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

/* The vector whose lane i is lane index(i, argument) of a followed by b. */
#define FOUR_LANES(index, i, n) index((i), n), index((i) + 1, n), index((i) + 2, n), index((i) + 3, n)
#if LANES == 4
#define ALL_LANES(index, n) FOUR_LANES(index, 0, n)
#elif LANES == 8
#define ALL_LANES(index, n) FOUR_LANES(index, 0, n), FOUR_LANES(index, 4, n)
#else
#define ALL_LANES(index, n) \
    FOUR_LANES(index, 0, n), FOUR_LANES(index, 4, n), FOUR_LANES(index, 8, n), FOUR_LANES(index, 12, n)
#endif
#define SHUFFLE(a, b, index, argument) __builtin_shufflevector(a, b, ALL_LANES(index, argument))

#define PARTNER(i, distance) (((i) ^ (distance)) % LANES)
#define FOLD_LANES(v, combine)                                \
    if (LANES > 8) v = combine(v, SHUFFLE(v, v, PARTNER, 8)); \
    if (LANES > 4) v = combine(v, SHUFFLE(v, v, PARTNER, 4)); \
    v = combine(v, SHUFFLE(v, v, PARTNER, 2));                \
    v = combine(v, SHUFFLE(v, v, PARTNER, 1))

INLINE vec plus(vec a, vec b) { return a + b; }

INLINE float sum_of_lanes(vec v) {
    FOLD_LANES(v, plus);
    return v[0];
}

INLINE float largest_lane(vec v) {
    FOLD_LANES(v, larger);
    return v[0];
}

/* The part of an activation that is cheap enough to do in registers. Whatever is left is a formula. */
struct bounds {
    float low, high;
    bool clips, formula_left;
};

INLINE struct bounds bounds_of(const struct activation *activation) {
    if (activation_is_formula(activation)) return (struct bounds){-INFINITY, INFINITY, false, true};
    if (!activation || activation->kind == ACTIVATION_NONE) return (struct bounds){-INFINITY, INFINITY};
    if (activation->kind == ACTIVATION_CLIP) return (struct bounds){activation->low, activation->high, true};
    return (struct bounds){0, INFINITY, true};
}

/* Keeps NaN. */
INLINE vec clip(vec x, vec low, vec high) { return smaller(high, larger(low, x)); }
