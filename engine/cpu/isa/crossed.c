/* The tile of a crossed product, which crossed.h explains, and the sums that it needs beforehand. */
#include "engine/cpu/crossed.h"
#include "engine/cpu/isa/vector.h"

/* A step is a crossed pair and a plain term, and then the same with the other sign. */
enum { STEP = CROSSED_STEP, LINE_BYTES = 64 };

/* AMD's processors with AVX-512 have two adders beside their two multipliers. Intel's add on the multipliers' ports. */
bool OWN(has_spare_adders)(void) {
#ifdef __AVX512F__
    return __builtin_cpu_is("amd");
#else
    return LANES == 16;
#endif
}

/* Spelled out for the same reason as add_product. */
INLINE vec combine(bool subtracts, vec a, vec b) {
#ifdef __AVX512F__
    vec result;
    if (subtracts)
        __asm__ volatile("vsubps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
    else
        __asm__ volatile("vaddps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
    return result;
#else
    return subtracts ? a - b : a + b;
#endif
}

INLINE vec magnitude(vec x) { return (vec)((vec_mask)x & INT32_MAX); }

#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)

/* A weight counts as zero if it is 2^16 times smaller than those beside it. Too many make a column's mean exponent
 * -infinity, as it truly is with a zero. */
void OWN(survey_panel)(struct panel_survey *survey, float *offsets, const float *panel, int64_t depth,
                       int64_t columns) {
    const int vectors = PANEL_VECTORS;
    const int64_t width = ROUND_UP(columns, LANES);
    vec squares[PANEL_VECTORS] = {0}, crossings[PANEL_VECTORS] = {0}, last[PANEL_VECTORS] = {0};
    vec_mask exponents[PANEL_VECTORS] = {0}, zeros[PANEL_VECTORS] = {0};
    const float negligible = 0x1p-32F / (float)columns;
    float least = INFINITY;
    for (int64_t first = 0, crossed = crossed_terms(depth); first < depth; first += STEP)
        UNROLLED for (int k = 0; k < STEP; k++, panel += width) {
            if (first + k == depth) break;
            vec row = splat(0);
            EACH_VECTOR {
                const vec b = v * LANES < width ? load(panel + v * LANES) : splat(0);
                squares[v] += b * b, row += b * b;
                exponents[v] += (vec_mask)magnitude(b) >> 23;
                if (k == 1 && first < crossed) crossings[v] -= last[v] * b;
                if (k == 4 && first < crossed) crossings[v] += last[v] * b;
                last[v] = b;
            }
            const float row_squares = sum_of_lanes(row);
            least = MIN(least, row_squares);
            EACH_VECTOR zeros[v] -= last[v] * last[v] < row_squares * negligible;
        }
    survey->least_row = least / (float)columns;
    EACH_VECTOR {
        store(offsets + v * LANES, crossings[v]);
        store(survey->squares + v * LANES, squares[v] / (float)depth);
        const vec mean_exponents = __builtin_convertvector(exponents[v], vec) / (float)depth - 127;
        store(survey->exponents + v * LANES, choose(zeros[v] > CROSSED_MOST_ZEROS, splat(-INFINITY), mean_exponents));
    }
}

void OWN(survey_row)(struct row_survey *survey, const float *row, int64_t depth) {
    enum { VECTORS = CROSSED_CHUNK / LANES };
    const int vectors = VECTORS;
#define SIGNS 1, 0, 0, -1, 0, 0
    static const float signs[CROSSED_CHUNK] = {SIGNS, SIGNS, SIGNS, SIGNS, SIGNS, SIGNS, SIGNS, SIGNS};
#define NEXT(i, unused) (((i) + 1) % (2 * LANES))
    vec magnitudes[VECTORS] = {0}, squares[VECTORS] = {0}, crossings[VECTORS] = {0};
    int64_t at = 0;
    for (; at < crossed_terms(depth); at += CROSSED_CHUNK) {
        vec a[VECTORS + 1] = {0};
        EACH_VECTOR a[v] = load(row + at + v * LANES);
        EACH_VECTOR {
            magnitudes[v] += magnitude(a[v]), squares[v] += a[v] * a[v];
            crossings[v] += a[v] * SHUFFLE(a[v], a[v + 1], NEXT, 0);
        }
    }
    for (; at < depth; at += LANES) {
        const vec a = load_part(row + at, depth - at);
        magnitudes[0] += magnitude(a), squares[0] += a * a;
    }
    vec magnitude_sum = splat(0), square_sum = splat(0), offset = splat(0);
    EACH_VECTOR magnitude_sum += magnitudes[v], square_sum += squares[v],
        offset -= crossings[v] * load(signs + v * LANES);
    *survey = (struct row_survey){sum_of_lanes(magnitude_sum), sum_of_lanes(square_sum), sum_of_lanes(offset)};
}

void OWN(place_row)(float *to, int64_t chunk_stride, const float *row, int64_t depth, float factor) {
    const int vectors = CROSSED_CHUNK / LANES;
    for (; depth >= CROSSED_CHUNK; depth -= CROSSED_CHUNK, row += CROSSED_CHUNK, to += chunk_stride)
        EACH_VECTOR store(to + v * LANES, load(row + v * LANES) * factor);
    for (int64_t at = 0; at < depth; at += LANES) store(to + at, load_part(row + at, depth - at) * factor);
}

INLINE void add_single(int rows, int vectors, vec sums[][PANEL_VECTORS], const float *a, const float *b) {
    vec right[PANEL_VECTORS];
    EACH_VECTOR right[v] = load(b + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        const vec left = splat(a[r * CROSSED_CHUNK]);
        EACH_VECTOR sums[r][v] = add_product(sums[r][v], left, right[v]);
    }
}

/* (a0 + b1)(a1 + b0), or (a0 - b1)(b0 - a1), and then a2 b2. */
INLINE void add_three(bool subtracts, int rows, int vectors, vec sums[][PANEL_VECTORS], const float *a, const float *b,
                      int64_t width) {
    vec first[PANEL_VECTORS], second[PANEL_VECTORS];
    EACH_VECTOR first[v] = load(b + v * LANES), second[v] = load(b + width + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        const vec a0 = splat(a[r * CROSSED_CHUNK]), a1 = splat(a[r * CROSSED_CHUNK + 1]);
        EACH_VECTOR {
            const vec left = combine(subtracts, a0, second[v]);
            sums[r][v] = add_product(sums[r][v], left, combine(subtracts, first[v], a1));
        }
    }
    add_single(rows, vectors, sums, a + 2, b + 2 * width);
}

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) EACH_VECTOR

/* A panel that is not whole goes a vector at a time. */
INLINE void multiply_part(int rows, int vectors, struct crossed_tile *tile, int64_t column) {
    const struct gemm *block = tile->block;
    const int64_t width = vectors > 1 ? PANEL : ROUND_UP(block->columns, LANES),
                  part = vectors > 1 ? LANES : block->columns - column;
    const struct crossed_row *own = tile->rows + tile->row;
    const int64_t stride = block->out_stride, start = tile->row * stride + column;
    float *out = block->out + start;
    const float *a = tile->a + tile->first * rows, *b = block->b + tile->first * width + column;
    const float *residual = tile->end == block->depth && block->residual ? block->residual + start : NULL;
    vec sums[CROSSED_ROWS][PANEL_VECTORS];
    if (tile->first)
        EACH_SUM sums[r][v] = load_part(out + r * stride + v * LANES, part);
    else
        EACH_SUM sums[r][v] = load(tile->offsets + column + v * LANES) + own[r].offset;
    EACH_SUM __builtin_prefetch(out + r * stride + v * LANES, 1);
    if (residual) EACH_SUM __builtin_prefetch(residual + r * stride + v * LANES);

    const char *ahead = tile->ahead;
    const int64_t ahead_step = tile->ahead_step;
    int64_t left = tile->end - tile->first;
    for (; left >= CROSSED_CHUNK; left -= CROSSED_CHUNK, a += (rows - 1) * CROSSED_CHUNK) {
        const float *next_chunk = a + rows * CROSSED_CHUNK;
        int steps = CROSSED_CHUNK / STEP;
        __asm__("" : "+r"(steps)); /* unrolled, the loop would not fit the cache of decoded instructions */
        for (; steps > 0; steps--, a += STEP, b += STEP * width, next_chunk += STEP * rows, ahead += ahead_step) {
            for (int64_t at = 0; rows > CROSSED_WIDE_ROWS && at < ahead_step; at += LINE_BYTES)
                __builtin_prefetch(ahead + at, 0, 2);
            UNROLLED for (int at = 0; at < STEP * rows; at += LANES) __builtin_prefetch(next_chunk + at);
            add_three(false, rows, vectors, sums, a, b, width);
            add_three(true, rows, vectors, sums, a + 3, b + 3 * width, width);
        }
    }
    for (; left > 0; left--, a++, b += width) add_single(rows, vectors, sums, a, b);
    tile->ahead = ahead;

    if (tile->end == block->depth) {
        const struct bounds bounds = bounds_of(block->activation);
        vec bias[PANEL_VECTORS];
        EACH_VECTOR bias[v] = block->bias ? load_part(block->bias + column + v * LANES, part) : splat(0);
        EACH_SUM sums[r][v] = multiply_then_add(sums[r][v], splat(own[r].unscale), bias[v]);
        if (residual) EACH_SUM sums[r][v] += load_part(residual + r * stride + v * LANES, part);
        if (bounds.clips) EACH_SUM sums[r][v] = clip(sums[r][v], splat(bounds.low), splat(bounds.high));
    }
    EACH_SUM store_part(out + r * stride + v * LANES, sums[r][v], part);
}

/* A pair needs two rows of the panel in registers, so a tall tile takes half a panel at a time. */
INLINE void multiply_tile(int rows, struct crossed_tile *tile) {
    const int vectors = rows <= CROSSED_WIDE_ROWS ? PANEL_VECTORS : 2;
    const int64_t columns = tile->block->columns;
    for (int64_t column = 0; column < columns; column += columns == PANEL ? vectors * LANES : LANES) {
        __asm__("" : "+r"(column)); /* one copy of the code */
        if (columns == PANEL)
            multiply_part(rows, vectors, tile, column);
        else
            multiply_part(rows, 1, tile, column);
    }
}

#define DEFINE_TILE(rows) \
    static void crossed_##rows(struct crossed_tile *tile) { multiply_tile(rows, tile); }
#if LANES == 16
#define HEIGHTS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#else
#define HEIGHTS(X)
#endif
HEIGHTS(DEFINE_TILE)

void OWN(multiply_crossed)(struct crossed_tile *tile, int64_t rows) {
#define TILE_OF(rows) crossed_##rows,
    static void (*const by_height[CROSSED_ROWS + 1])(struct crossed_tile *) = {NULL, HEIGHTS(TILE_OF)};
    by_height[rows](tile);
}
