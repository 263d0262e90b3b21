/* Copies and transposes of four-byte elements, whose bits are kept whatever they mean. */
#include "engine/cpu/isa/vector.h"

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Four elements from each of LANES / 4 places, `step` apart. */
INLINE vec load_quads(const float *from, int64_t step) {
#define QUAD(i) (*(const quad *)(from + (i)*step))
#define PAIR(i) __builtin_shufflevector(QUAD(i), QUAD((i) + 1), 0, 1, 2, 3, 4, 5, 6, 7)
#if LANES == 4
    return QUAD(0);
#elif LANES == 8
    return PAIR(0);
#else
    return __builtin_shufflevector(PAIR(0), PAIR(2), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#endif
}

/* Within each four lanes, interleaves single elements or pairs from one half of two vectors. */
#define SINGLES(i, half) ((i) / 4 * 4 + (half)*2 + (i) % 4 / 2 + (i) % 2 * LANES)
#define PAIRS(i, half) ((i) / 4 * 4 + (half)*2 + (i) % 2 + (i) % 4 / 2 * LANES)

/* Four rows of one vector each, from LANES columns that each run along memory. */
INLINE void transpose_four(float *to, int64_t to_stride, const float *from, int64_t stride) {
    vec a = load_quads(from, 4 * stride), b = load_quads(from + stride, 4 * stride);
    vec c = load_quads(from + 2 * stride, 4 * stride), d = load_quads(from + 3 * stride, 4 * stride);
    vec ab_low = SHUFFLE(a, b, SINGLES, 0), ab_high = SHUFFLE(a, b, SINGLES, 1);
    vec cd_low = SHUFFLE(c, d, SINGLES, 0), cd_high = SHUFFLE(c, d, SINGLES, 1);
    store(to, SHUFFLE(ab_low, cd_low, PAIRS, 0));
    store(to + to_stride, SHUFFLE(ab_low, cd_low, PAIRS, 1));
    store(to + 2 * to_stride, SHUFFLE(ab_high, cd_high, PAIRS, 0));
    store(to + 3 * to_stride, SHUFFLE(ab_high, cd_high, PAIRS, 1));
}

#define INTERLEAVED(i, half) ((half)*LANES / 2 + (i) / 2 + (i) % 2 * LANES)

/* Reads each cache line once, so it is as quick where a stride puts all the lines in one set of the cache. */
INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t stride) {
    vec rows[LANES], mixed[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = load(from + i * stride);
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], INTERLEAVED, 0);
            mixed[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], INTERLEAVED, 1);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
    UNROLLED for (int i = 0; i < LANES; i++) store(to + i * to_stride, rows[i]);
}

/* Goes by squares of whole cache lines. At an edge, it steps back and writes some elements twice. */
static void transpose(float *to, int64_t to_stride, const float *from, int64_t stride, int64_t rows, int64_t columns) {
    enum { SIDE = 16, BAND = 64, AHEAD = 2 * SIDE };
    for (int64_t band = 0; band < columns; band += BAND)
        for (int64_t top = 0; top < rows; top += SIDE)
            for (int64_t left = band; left < MIN(band + BAND, columns); left += LANES) {
                float *strip = to + MIN(left, columns - LANES);
                const float *source = from + MIN(left, columns - LANES) * stride;
                if (LANES == SIDE && top + SIDE <= rows) {
                    if (top + AHEAD + SIDE <= rows)
                        UNROLLED for (int i = 0; i < SIDE; i++)
                            __builtin_prefetch(strip + (top + AHEAD + i) * to_stride, 1);
                    transpose_square(strip + top * to_stride, to_stride, source + top, stride);
                    continue;
                }
                for (int64_t next = top; next < MIN(top + SIDE, rows); next += 4)
                    transpose_four(strip + MIN(next, rows - 4) * to_stride, to_stride, source + MIN(next, rows - 4),
                                   stride);
            }
}

enum { MOST_WOVEN = 4 };

/* Replaces the wanted lanes of `into` with those of `from` that `lanes` names. */
INLINE vec take_lanes(vec into, vec_mask wanted, vec from, vec_mask lanes) {
#if defined(__AVX512F__)
    return choose(wanted, _mm512_permutexvar_ps((__m512i)lanes, from), into);
#elif defined(__AVX2__)
    return choose(wanted, _mm256_permutevar8x32_ps(from, (__m256i)lanes), into);
#else
    UNROLLED for (int lane = 0; lane < LANES; lane++) if (wanted[lane]) into[lane] = from[lanes[lane]];
    return into;
#endif
}

/* Between `count` pixels of a few channels, and as many planes `stride` apart. */
INLINE void weave_as(int channels, bool to_pixels, float *to, const float *from, int64_t stride, int64_t count) {
    for (int64_t next = 0; next < count; next += LANES) {
        const int64_t at = MIN(next, count - LANES);
        vec in[MOST_WOVEN];
        UNROLLED for (int i = 0; i < channels; i++) in[i] =
            load(from + (to_pixels ? i * stride + at : at * channels + i * LANES));
        UNROLLED for (int i = 0; i < channels; i++) {
            const vec_mask place = to_pixels ? i * LANES + lane_numbers() : lane_numbers() * channels + i;
            const vec_mask source = to_pixels ? place % channels : place / LANES;
            vec out = {0};
            UNROLLED for (int j = 0; j < channels; j++) out =
                take_lanes(out, source == j, in[j], to_pixels ? place / channels : place % LANES);
            store(to + (to_pixels ? at * channels + i * LANES : i * stride + at), out);
        }
    }
}

INLINE void weave(int64_t channels, bool to_pixels, float *to, const float *from, int64_t stride, int64_t count) {
    if (channels == 2) weave_as(2, to_pixels, to, from, stride, count);
    if (channels == 3) weave_as(3, to_pixels, to, from, stride, count);
    if (channels == 4) weave_as(4, to_pixels, to, from, stride, count);
}

static bool can_weave(int64_t channels, int64_t pixel_stride, int64_t count) {
    return channels >= 2 && channels <= MOST_WOVEN && pixel_stride == channels && count >= LANES;
}

void OWN(copy_matrix)(float *to, int64_t to_stride, const float *from, int64_t row_stride, int64_t column_stride,
                      int64_t rows, int64_t columns) {
    if (column_stride == 1 && columns >= LANES) {
        for (int64_t row = 0; row < rows; row++, to += to_stride, from += row_stride) {
            for (int64_t column = 0; column < columns - LANES; column += LANES) store(to + column, load(from + column));
            store(to + columns - LANES, load(from + columns - LANES));
        }
    } else if (LANES > 4 && column_stride == 1 && columns > 2) {
        for (int64_t row = 0; row < rows; row++, to += to_stride, from += row_stride)
            store_part(to, load_part(from, columns), columns);
    } else if (column_stride == 0 && columns >= LANES) {
        for (int64_t row = 0; row < rows; row++, to += to_stride, from += row_stride) {
            int32_t bits;
            memcpy(&bits, from, sizeof bits);
            vec same = (vec)(bits + (vec_mask){0});
            for (int64_t column = 0; column < columns - LANES; column += LANES) store(to + column, same);
            store(to + columns - LANES, same);
        }

    } else if (row_stride == 1 && can_weave(columns, to_stride, rows)) {
        weave(columns, true, to, from, column_stride, rows);
    } else if (row_stride == 1 && can_weave(rows, column_stride, columns)) {
        weave(rows, false, to, from, to_stride, columns);
    } else if (row_stride == 1 && rows >= 4 && columns >= LANES) {
        transpose(to, to_stride, from, column_stride, rows, columns);
    } else if (columns < 8) {
        enum { BAND = 128 };
        for (int64_t top = 0; top < rows; top += BAND)
            for (int64_t column = 0; column < columns; column++)
                for (int64_t row = top; row < MIN(top + BAND, rows); row++)
                    memcpy(to + row * to_stride + column, from + row * row_stride + column * column_stride, 4);
    } else {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                memcpy(to + row * to_stride + column, from + row * row_stride + column * column_stride, 4);
    }
}
