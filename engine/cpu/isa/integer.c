/* The register tile of 8-bit products. Sums are exact: no step saturates. */
#include "engine/cpu/isa/bytes.h"
#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef int32_t unaligned_words __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias));
typedef uint32_t vec_unsigned __attribute__((vector_size(sizeof(vec))));

int OWN(integer_group)(void) {
#ifdef __AVX512F__
    return __builtin_cpu_supports("avx512vnni") ? 4 : 2;
#else
    return LANES == 16 ? 4 : 2;
#endif
}

/* One step of a vector's columns: four bytes to a lane, or two that are widened to 16 bits. */
INLINE vec_mask load_weights(int group, const int8_t *from) {
    if (group == 4) return *(const unaligned_words *)from;
#if defined(__AVX512F__)
    return (vec_mask)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__AVX2__)
    return (vec_mask)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
    typedef int8_t bytes __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    typedef int16_t halves __attribute__((vector_size(sizeof(vec))));
    return (vec_mask) __builtin_convertvector(*(const bytes *)from, halves);
#endif
}

/* Adds the products of each lane's parts, which are unsigned in a and signed in b. */
INLINE vec_mask add_products(int group, vec_mask sum, vec_mask a, vec_mask b) {
#if defined(__AVX2__)
    vec_mask products;
    if (group == 4)
        __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    else
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
#elif defined(__SSE2__) && LANES == 4
    (void)group;
    sum += (vec_mask)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    const int bits = 32 / group;
    UNROLLED for (int shift = 0; shift < 32; shift += bits) sum +=
        (vec_mask)((vec_unsigned)a << shift >> (32 - bits)) * ((vec_mask)((vec_unsigned)b << shift) >> (32 - bits));
#endif
    return sum;
}

/* One panel, for tiles that lie one below another. */
struct strip {
    const struct integer_gemm *block;
    int64_t row, column, last_lanes;
    const int8_t *panel, *ahead;
    int64_t ahead_step;
    struct bounds bounds;
};

enum { STEPS_AT_ONCE = LANES == 16 ? 1 : 4 };
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define PART (v == vectors - 1 ? strip->last_lanes : LANES)

INLINE void add_step(int group, int rows, int vectors, vec_mask sums[TILE_ROWS][PANEL_VECTORS],
                     const int32_t *const a[], int64_t step, const int8_t *b) {
    vec_mask right[PANEL_VECTORS];
    EACH_VECTOR right[v] = load_weights(group, b + v * LANES * group);
    EACH_ROW {
        vec_mask left = a[r][step] + (vec_mask){0};
#if defined(__AVX2__) && LANES == 8
        /* Both products before both sums, which spreads them better over the processor's pipes. */
        if (vectors == 2) {
            vec_mask first;
            __asm__ volatile("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
                             : "+&v"(sums[r][0]), "+&v"(sums[r][1]), "+&v"(left), "=&v"(first)
                             : "v"(right[0]), "v"(right[1]));
            continue;
        }
#endif
        EACH_VECTOR sums[r][v] = add_products(group, sums[r][v], left, right[v]);
    }
}

INLINE void finish_tile(int rows, int vectors, vec_mask sums[TILE_ROWS][PANEL_VECTORS], const struct strip *strip) {
    const struct integer_gemm block = *strip->block;
    const float zero = block.out_zero ? *block.out_zero : 0;
    const int64_t first = strip->row * block.out_stride + strip->column;
    EACH_VECTOR {
        const int64_t column = strip->column + v * LANES, part = PART;
        vec scale = block.scale ? load_part(block.scale + column, part) : splat(1);
        vec bias = block.bias ? load_part(block.bias + column, part) : splat(0);
        EACH_ROW {
            int64_t at = first + r * block.out_stride + v * LANES;
            vec y = __builtin_convertvector(sums[r][v], vec) * scale + bias;
            if (block.residual) y += load_part(block.residual + at, part);
            if (strip->bounds.clips) y = clip(y, splat(strip->bounds.low), splat(strip->bounds.high));
            if (block.out_zero)
                store_bytes((uint8_t *)block.out + at, quantized(y, zero, 0), part);
            else
                store_part((float *)block.out + at, y, part);
        }
    }
}

INLINE void multiply_tile(int group, int rows, int vectors, struct strip *strip) {
    const struct integer_gemm *block = strip->block;
    const int64_t steps = block->steps, step_bytes = vectors * LANES * group, ahead_step = strip->ahead_step;
    const int8_t *b = strip->panel + vectors * sizeof(vec), *ahead = strip->ahead;
    const int32_t *a[TILE_ROWS];
    vec_mask sums[TILE_ROWS][PANEL_VECTORS];
    EACH_ROW a[r] = block->a + (strip->row + r) * block->a_stride;
    /* The sum of (a - its zero)(b - its zero) starts with the terms that the zero points add. */
    EACH_VECTOR {
        vec_mask start = ((const unaligned_words *)strip->panel)[v] * -block->a_zero;
        EACH_ROW sums[r][v] = start;
        if (!block->b_zeros) continue;
        vec_mask zeros = __builtin_convertvector(load_part(block->b_zeros + strip->column + v * LANES, PART), vec_mask);
        EACH_ROW sums[r][v] -= zeros * a[r][steps];
    }
    const int64_t size = block->out_zero ? 1 : sizeof(float);
    EACH_ROW EACH_VECTOR if (v * LANES % 16 == 0) __builtin_prefetch(
        (char *)block->out + size * ((strip->row + r) * block->out_stride + strip->column + v * LANES), 1);
    int64_t step = 0;
    for (; step + STEPS_AT_ONCE <= steps; step += STEPS_AT_ONCE, b += STEPS_AT_ONCE * step_bytes, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        UNROLLED for (int u = 0; u < STEPS_AT_ONCE; u++)
            add_step(group, rows, vectors, sums, a, step + u, b + u * step_bytes);
    }
    for (; step < steps; step++, b += step_bytes) add_step(group, rows, vectors, sums, a, step, b);
    finish_tile(rows, vectors, sums, strip);
    strip->row += rows, strip->ahead = ahead;
}

typedef void tile_function(struct strip *strip);
#define HEIGHTS(X, group, vectors) \
    X(group, vectors, 1)           \
    X(group, vectors, 2) X(group, vectors, 3) X(group, vectors, 4) X(group, vectors, 5) X(group, vectors, 6)
#if LANES == 16
#define WIDTHS(X, group) HEIGHTS(X, group, 1) HEIGHTS(X, group, 2) HEIGHTS(X, group, 3) HEIGHTS(X, group, 4)
#else
#define WIDTHS(X, group) HEIGHTS(X, group, 1) HEIGHTS(X, group, 2)
#endif
#ifdef __AVX512F__
#define TILES(X) WIDTHS(X, 2) WIDTHS(X, 4)
#elif LANES == 16
#define TILES(X) WIDTHS(X, 4)
#else
#define TILES(X) WIDTHS(X, 2)
#endif

#define DEFINE(group, vectors, rows) \
    static void tile_##group##_##vectors##_##rows(struct strip *strip) { multiply_tile(group, rows, vectors, strip); }
TILES(DEFINE)
#define ENTRY(group, vectors, rows) [(group) == 4][(vectors)-1][(rows)-1] = tile_##group##_##vectors##_##rows,
static tile_function *const tiles[2][PANEL_VECTORS][TILE_ROWS] = {TILES(ENTRY)};

void OWN(integer_multiply)(const struct integer_gemm *block) {
    const int group = OWN(integer_group)();
    const int64_t count = CEIL_DIV(block->rows, TILE_ROWS), height = block->rows / count, taller = block->rows % count;
    const int64_t column_bytes = integer_column_bytes(block->steps, group);
    struct strip strip = {block, .ahead_step = MIN(CEIL_DIV(STEPS_AT_ONCE * PANEL * group, count), 64),
                          .bounds = bounds_of(block->activation)};
    for (; strip.column < block->columns; strip.column += PANEL) {
        int64_t columns = MIN(PANEL, block->columns - strip.column), vectors = CEIL_DIV(columns, LANES);
        strip.row = 0, strip.last_lanes = columns - (vectors - 1) * LANES;
        strip.panel = block->b + strip.column * column_bytes, strip.ahead = strip.panel + PANEL * column_bytes;
        for (int64_t tile = 0; tile < count; tile++) tiles[group == 4][vectors - 1][height - (tile >= taller)](&strip);
        if (strip.bounds.formula_left) OWN(activate)
        (block->activation, (float *)block->out + strip.column, block->rows, columns, block->out_stride);
    }
}

/* In pieces of a constant size, the last of which steps back. */
INLINE void place_row(int group, int piece, void *to, const uint8_t *from, int64_t count) {
    for (int64_t next = 0; next < count; next += piece) {
        int64_t at = MIN(next, count - piece);
        if (group == 4) {
            memcpy((uint8_t *)to + at, from + at, (size_t)piece);
        } else {
            VECTORIZED for (int i = 0; i < piece; i++)((uint16_t *)to)[at + i] = from[at + i];
        }
    }
}

void OWN(integer_place)(void *to, int64_t to_stride, const uint8_t *from, int64_t from_stride, int64_t rows,
                        int64_t count) {
    const int group = OWN(integer_group)();
    for (; rows > 0; rows--, to = (int32_t *)to + to_stride, from += from_stride)
        if (count >= 32)
            place_row(group, 32, to, from, count);
        else if (count >= 8)
            place_row(group, 8, to, from, count);
        else
            place_row(group, 1, to, from, count);
}
