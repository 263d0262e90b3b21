/* Weighted sums of rows that lie anywhere. */
#include "engine/cpu/isa/vector.h"

enum { MOST_VECTORS = 4 };

/* Each of the vectors has `part` elements. */
INLINE void blend_tile(int vectors, int64_t part, int64_t taps, const struct blending *rows, int64_t table, int64_t row,
                       int64_t at) {
    float *out = rows->out + table * rows->out_stride + row * rows->width + at;
    vec sums[MOST_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] =
        rows->accumulates ? load_part(out + v * LANES, part) : splat(0);
    for (int64_t tap = row * taps; tap < (row + 1) * taps; tap++) {
        const float *from = rows->sources[tap] + table * rows->table_stride + at;
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] += load_part(from + v * LANES, part) * rows->weights[tap];
    }
    UNROLLED for (int v = 0; v < vectors; v++) store_part(out + v * LANES, sums[v], part);
}

INLINE void blend_rows(int64_t taps, struct blending rows) {
    for (int64_t table = 0; table < rows.tables; table++)
        for (int64_t row = 0; row < rows.rows; row++) {
            int64_t at = 0;
            for (; at + MOST_VECTORS * LANES <= rows.width; at += MOST_VECTORS * LANES)
                blend_tile(MOST_VECTORS, LANES, taps, &rows, table, row, at);
            for (; at < rows.width; at += LANES) blend_tile(1, rows.width - at, taps, &rows, table, row, at);
        }
}

/* Elements at `offsets` from `from`, all of which are below `span`. */
INLINE vec pick(const float *from, vec_mask offsets, int64_t span) {
#if defined(__AVX512F__)
    if (span > 2 * LANES) return _mm512_i32gather_ps((__m512i)offsets, from, sizeof(float));
    return _mm512_permutex2var_ps(load_part(from, span), (__m512i)offsets,
                                  load_part(from + LANES, MAX(span - LANES, 0)));
#else
    vec picked = {0};
    (void)span;
    UNROLLED for (int lane = 0; lane < LANES; lane++) picked[lane] = from[offsets[lane]];
    return picked;
#endif
}

/* Rows of one element, in short tables. The lanes are neighbouring rows, whose sources tend to be neighbours too. */
static void blend_elements(const struct blending *rows) {
    for (int64_t row = 0; row < rows->rows; row += LANES)
        for (int64_t tap = 0, part = MIN(rows->rows - row, LANES); tap < rows->taps; tap++) {
            const float *const *sources = rows->sources + row * rows->taps + tap, *low = *sources, *high = low;
            for (int64_t i = 0; i < part; i++)
                low = MIN(low, sources[i * rows->taps]), high = MAX(high, sources[i * rows->taps]);
            vec_mask offsets = {0};
            vec weights = {0};
            for (int64_t i = 0; i < part; i++)
                offsets[i] = (int32_t)(sources[i * rows->taps] - low),
                weights[i] = rows->weights[(row + i) * rows->taps + tap];
            const bool adds = tap > 0 || rows->accumulates;
            for (int64_t table = 0; table < rows->tables; table++) {
                float *out = rows->out + table * rows->out_stride + row;
                store_part(out,
                           (adds ? load_part(out, part) : splat(0)) +
                               pick(low + table * rows->table_stride, offsets, high - low + 1) * weights,
                           part);
            }
        }
}

void OWN(blend)(const struct blending *rows) {
    if (rows->width == 1 && rows->tables > 1 && rows->table_stride <= INT32_MAX)
        blend_elements(rows);
    else if (rows->taps == 2)
        blend_rows(2, *rows);
    else
        blend_rows(rows->taps, *rows);
}

void OWN(add_rows)(float *to, const int64_t *targets, const float *from, const int64_t *sources, int64_t count,
                   int64_t width) {
    for (int64_t i = 0; width == 1 && i < count; i++) to[targets[i]] += from[sources[i]];
    for (int64_t i = 0; width > 1 && i < count; i++)
        for (int64_t at = 0; at < width; at += LANES) {
            float *sum = to + targets[i] * width + at;
            store_part(sum, load_part(sum, width - at) + load_part(from + sources[i] * width + at, width - at),
                       width - at);
        }
}
