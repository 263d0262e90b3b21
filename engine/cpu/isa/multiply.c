/* The register tile behind every matrix product. Each output sums its terms in one order, whatever the tile's size, so
 * a row's result does not depend on the rows beside it. */
#include "engine/cpu/isa/vector.h"

enum {
    /* The depth that takes four cache lines of a panel, for each of which the tile can prefetch half a line. */
    STRIDE_DEPTH = LANES == 16 ? 1 : 4,
    /* A single row needs this many accumulators to hide the latency of its multiply-adds. */
    WIDE_VECTORS = 8,
};

/* One pass over one panel, for tiles that lie one below another. Each tile advances it. */
struct strip {
    const float *a, *b, *start, *residual;
    float *out;
    int64_t a_stride, start_stride, out_stride;
    int64_t depth, panel_size, last_lanes;
    const char *ahead;
    int64_t ahead_step;
    struct bounds bounds;
    bool paired;
    const struct segment *segments, *segments_end; /* of `depth` terms each */
};

enum terms { PLAIN, PAIRED, SEGMENTED };

INLINE vec add_pair_products(vec sum, vec a, vec b) {
#ifdef __AVX512F__
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    const vec_mask left = (vec_mask)a, right = (vec_mask)b;
    return sum + (vec)(left & ~0xffff) * (vec)(right & ~0xffff) + (vec)(left << 16) * (vec)(right << 16);
#endif
}

/* Keeps the bits, which in a pair may spell a signalling NaN. */
INLINE vec splat_bits(const float *from) {
    int32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (vec)(bits + (vec_mask){0});
}

/* `vectors` may span several whole panels. */
INLINE void add_term(bool paired, int rows, int vectors, vec sums[TILE_ROWS][WIDE_VECTORS], const float *const a[],
                     int64_t k, const float *b, int64_t panel_size) {
    vec right[WIDE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) right[v] =
        load(b + v / PANEL_VECTORS * panel_size + v % PANEL_VECTORS * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        vec left = paired ? splat_bits(a[r] + k) : splat(a[r][k]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            paired ? add_pair_products(sums[r][v], left, right[v]) : add_product(sums[r][v], left, right[v]);
    }
}

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)

INLINE void multiply_tile(enum terms terms, int rows, int vectors, bool ragged, struct strip *strip) {
    const bool paired = terms == PAIRED;
    const int width = MIN(vectors, PANEL_VECTORS) * LANES;
    const int64_t last_lanes = ragged ? strip->last_lanes : LANES, out_stride = strip->out_stride;
    vec sums[TILE_ROWS][WIDE_VECTORS];
    const float *a[TILE_ROWS], *b = strip->b, *start = strip->start, *residual = strip->residual;
    float *out = strip->out;
    EACH_SUM sums[r][v] = load_part(start + r * strip->start_stride + v * LANES, v == vectors - 1 ? last_lanes : LANES);
    UNROLLED for (int r = 0; r < rows; r++) a[r] = strip->a + r * strip->a_stride;
    EACH_SUM if (v * LANES % 16 == 0) __builtin_prefetch(out + r * out_stride + v * LANES, 1);
    if (residual) EACH_SUM if (v * LANES % 16 == 0) __builtin_prefetch(residual + r * out_stride + v * LANES);

    const char *ahead = strip->ahead;
    const int64_t depth = terms == SEGMENTED ? 0 : strip->depth, ahead_step = strip->ahead_step,
                  panel_size = strip->panel_size;
    for (const struct segment *at = strip->segments; terms == SEGMENTED && at < strip->segments_end; at++) {
        b = strip->b + at->term * width;
        int64_t k = at->offset;
        for (const int64_t end = k + strip->depth; k < end; k++, b += width)
            add_term(false, rows, vectors, sums, a, k, b, panel_size);
    }
    int64_t k = 0;
    for (; k + STRIDE_DEPTH <= depth; k += STRIDE_DEPTH, b += STRIDE_DEPTH * width, ahead += 2 * ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + ahead_step, 0, 2);
        UNROLLED for (int u = 0; u < STRIDE_DEPTH; u++)
            add_term(paired, rows, vectors, sums, a, k + u, b + u * width, panel_size);
    }
    for (; k < depth; k++, b += width) add_term(paired, rows, vectors, sums, a, k, b, panel_size);

    if (residual) {
        EACH_SUM sums[r][v] += load_part(residual + r * out_stride + v * LANES, v == vectors - 1 ? last_lanes : LANES);
        strip->residual += rows * out_stride;
    }
    if (strip->bounds.clips) {
        vec low = splat(strip->bounds.low), high = splat(strip->bounds.high);
        EACH_SUM sums[r][v] = clip(sums[r][v], low, high);
    }
    EACH_SUM store_part(out + r * out_stride + v * LANES, sums[r][v], v == vectors - 1 ? last_lanes : LANES);
    strip->a += rows * strip->a_stride;
    strip->start += rows * strip->start_stride;
    strip->out += rows * out_stride;
    strip->ahead = ahead;
}

typedef void tiles_function(struct strip *strip, int64_t count);

#define DEFINE_TILES(name, rows, vectors, ragged)                                              \
    static void name(struct strip *strip, int64_t count) {                                     \
        if (MAY_PAIR && strip->paired)                                                         \
            for (; count > 0; count--) multiply_tile(PAIRED, rows, vectors, ragged, strip);    \
        else if (strip->segments)                                                              \
            for (; count > 0; count--) multiply_tile(SEGMENTED, rows, vectors, ragged, strip); \
        else                                                                                   \
            for (; count > 0; count--) multiply_tile(PLAIN, rows, vectors, ragged, strip);     \
    }
#define DEFINE_HEIGHTS(name, vectors, ragged)  \
    DEFINE_TILES(name##_1, 1, vectors, ragged) \
    DEFINE_TILES(name##_2, 2, vectors, ragged) \
    DEFINE_TILES(name##_3, 3, vectors, ragged) \
    DEFINE_TILES(name##_4, 4, vectors, ragged) \
    DEFINE_TILES(name##_5, 5, vectors, ragged) \
    DEFINE_TILES(name##_6, 6, vectors, ragged) \
    static tiles_function *const name[] = {NULL, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6};

DEFINE_TILES(wide_one_row, 1, WIDE_VECTORS, false)
DEFINE_TILES(wide_two_rows, 2, MAX(WIDE_VECTORS / 2, PANEL_VECTORS), false)
DEFINE_HEIGHTS(whole_panel, PANEL_VECTORS, false)
DEFINE_HEIGHTS(one_vector, 1, true)
DEFINE_HEIGHTS(two_vectors, 2, true)
#if PANEL_VECTORS == 4
DEFINE_HEIGHTS(three_vectors, 3, true)
DEFINE_HEIGHTS(four_vectors, 4, true)
static tiles_function *const *const last_panel[] = {NULL, one_vector, two_vectors, three_vectors, four_vectors};
#else
static tiles_function *const *const last_panel[] = {NULL, one_vector, two_vectors};
#endif

/* Rows are dealt evenly among the fewest tiles, since a short tile waits on its own sums. */
struct heights {
    int64_t tiles, rows, taller;
};

static void multiply_pass(const struct gemm *block, struct heights heights, int64_t first, int64_t depth) {
    static const float zeros[WIDE_VECTORS * LANES];
    bool resumes = first > 0 || block->accumulates, finishes = first + depth == block->depth;
    struct strip strip = {.a_stride = block->a_stride,
                          .start_stride = resumes ? block->out_stride : 0,
                          .out_stride = block->out_stride,
                          .depth = depth,
                          .panel_size = block->depth * PANEL,
                          .bounds = bounds_of(finishes ? block->activation : NULL),
                          .paired = block->paired};
    if (block->segments)
        strip.segments = block->segments, strip.segments_end = block->segments + block->segment_count,
        strip.depth = block->segment_terms;
    /* A lone tile reads its panel faster than it could fetch another, in an order that the processor foresees. */
    if (block->streams && heights.tiles > 1)
        strip.ahead_step = CEIL_DIV((int)sizeof(float) * STRIDE_DEPTH * PANEL / 2, (int)MIN(heights.tiles, 128));
    int64_t wide = block->rows == 1 ? WIDE_VECTORS * LANES : MAX(WIDE_VECTORS / 2 * LANES, PANEL);
    for (int64_t column = 0, columns; column < block->columns; column += columns) {
        int64_t left = block->columns - column;
        columns = block->rows <= 2 && left >= wide ? wide : MIN(left, PANEL);
        int64_t vectors = CEIL_DIV(columns, LANES);
        strip.a = block->a + first;
        strip.b = block->b + column * block->depth + first * MIN(vectors * LANES, PANEL);
        strip.out = block->out + column;
        strip.start = resumes ? strip.out : block->bias ? block->bias + column : zeros;
        strip.residual = finishes && block->residual ? block->residual + column : NULL;
        strip.last_lanes = columns - (vectors - 1) * LANES;
        const float *next = left > columns ? strip.b + strip.panel_size
                            : finishes     ? strip.b + depth * PANEL
                                           : block->b + (first + depth) * PANEL;
        strip.ahead = (const char *)(strip.ahead_step ? next : strip.b);
        if (columns > PANEL) {
            (block->rows == 1 ? wide_one_row : wide_two_rows)(&strip, 1);
        } else {
            tiles_function *const *by_height = columns == PANEL ? whole_panel : last_panel[vectors];
            if (heights.taller) by_height[heights.rows + 1](&strip, heights.taller);
            by_height[heights.rows](&strip, heights.tiles - heights.taller);
        }
        if (strip.bounds.formula_left)
            OWN(activate)(block->activation, block->out + column, block->rows, columns, block->out_stride);
    }
}

void OWN(multiply)(const struct gemm *block) {
    struct heights heights = {CEIL_DIV(block->rows, TILE_ROWS)};
    heights.rows = block->rows / heights.tiles;
    heights.taller = block->rows % heights.tiles;
    int64_t pass = heights.tiles > 1 && !block->segments ? pass_depth(block->depth) : block->depth, first = 0;
    do {
        multiply_pass(block, heights, first, MIN(pass, block->depth - first));
        first += pass;
    } while (first < block->depth);
}
