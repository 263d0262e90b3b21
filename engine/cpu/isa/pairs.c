/* Rounds floats to BF16, for the tile that multiplies two terms at a time. */
#include "engine/cpu/isa/vector.h"

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef uint16_t vec_halves __attribute__((vector_size(2 * LANES)));

bool OWN(has_pairs)(void) {
#ifdef __AVX512F__
    return __builtin_cpu_supports("avx512bf16");
#else
    return MAY_PAIR;
#endif
}

/* To the nearest, and to even in a tie. */
INLINE vec_halves narrow(vec x) {
#ifdef __AVX512F__
    vec_halves halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x));
    return halves;
#else
    vec_bits bits = (vec_bits)choose(nan_lanes(x), splat(NAN), x);
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, vec_halves);
#endif
}

INLINE void narrow_part(uint16_t *to, const float *from, int64_t count) {
    vec_halves halves = narrow(load_part(from, count));
#ifdef __AVX512F__
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << count) - 1), (__m256i)halves);
#else
    memcpy(to, &halves, (size_t)count * sizeof *to);
#endif
}

void OWN(narrow_matrix)(uint16_t *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                        int64_t columns) {
    for (; rows > 0; rows--, to += to_stride, from += from_stride) {
        int64_t at = 0;
        for (; at + LANES <= columns; at += LANES) {
            vec_halves halves = narrow(load(from + at));
            memcpy(to + at, &halves, sizeof halves);
        }
        if (at < columns) narrow_part(to + at, from + at, columns - at);
    }
}

void OWN(pair_rows)(float *to, const float *from, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; row += 2, from += width)
        for (const float *end = from + width; from < end; from += LANES, to += LANES) {
            vec_bits low = __builtin_convertvector(narrow(load(from)), vec_bits);
            vec_bits high = __builtin_convertvector(narrow(row + 1 < rows ? load(from + width) : splat(0)), vec_bits);
            store(to, (vec)(low | high << 16));
        }
}
