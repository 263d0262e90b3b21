/* engine/cpu/isa.h: the inner loops, which isa/ builds from one source for each instruction set.
 * Any thread may call them. They work on the caller's memory, at any alignment, and strides count elements. */
#pragma once
#include "engine/ops/ops.h"

/* A register tile is up to this many rows by one panel. */
enum { TILE_ROWS = 6 };

/* How much of a product's depth one pass covers. Passes keep the left rows in cache, at the price of reloading sums. */
static inline int64_t pass_depth(int64_t depth) {
    return depth <= 768 ? depth : ROUND_UP(CEIL_DIV(depth, CEIL_DIV(depth, 512)), 16);
}

/* Terms that lie together in each row of a left matrix: where in the row, and where in the product's depth. */
struct segment {
    int64_t offset, term;
};

/* out = activation(a b + bias + residual).
 * b is packed: its columns are cut into panels of `panel` columns, each row-major, one after another. The last may be
 * narrower, and is filled with zeros to a whole number of vectors.
 * With `paired`, each element of a and b is two successive terms in BF16, and `depth` counts such pairs. */
struct gemm {
    int64_t rows, columns, depth;
    const float *a, *b;
    const float *bias, *residual; /* optional. The residual has the stride of `out` */
    float *out;
    int64_t a_stride, out_stride;
    const struct activation *activation; /* optional */
    bool accumulates;                    /* `out` takes the place of the bias */
    bool streams;                        /* b comes from far away: fetch it, and what follows it, ahead of use */
    bool paired;
    /* Optional, and not with `paired`: only these terms count, as when a row is a window that lies in its image. */
    const struct segment *segments;
    int64_t segment_count, segment_terms;
};

/* For crossed.h. A tile has its rows' elements in chunks: the first of each row, then the second of each, and so on. */
enum { CROSSED_ROWS = 12, CROSSED_WIDE_ROWS = 5, CROSSED_STEP = 6, CROSSED_CHUNK = 48, CROSSED_PANEL = 64 };
/* Terms past the last whole chunk are plain. */
static inline int64_t crossed_terms(int64_t depth) { return depth - depth % CROSSED_CHUNK; }

/* Means down each column of a panel, and the least mean square along one of its rows. */
struct panel_survey {
    float squares[CROSSED_PANEL], exponents[CROSSED_PANEL], least_row;
};

/* Sums along a row. An offset is what cancels the products of a row's or a column's elements with each other. */
struct row_survey {
    float magnitudes, squares, offset;
};

struct crossed_row {
    float offset, unscale;
    bool is_plain; /* its results are the plain tile's to write */
};

/* One pass over terms first to end - 1 of a block that is one panel. It leaves an activation's formula undone. */
struct crossed_tile {
    const struct gemm *block;
    const float *offsets;
    const struct crossed_row *rows; /* of the block */
    const float *a;                 /* the tile's own elements */
    int64_t row, first, end;
    const char *ahead;  /* what to fetch meanwhile; the tile advances it */
    int64_t ahead_step; /* bytes, for each step of half a panel */
};

/* Whether it is more than a clip, which is all that a tile does in its registers. */
static inline bool activation_is_formula(const struct activation *activation) {
    return activation && activation->kind != ACTIVATION_NONE && activation->kind != ACTIVATION_CLIP &&
           activation->formula != FORMULA_RELU;
}

/* out = activation(scale * (a - a_zero)(b - b_zeros) + bias + residual), of unsigned and signed bytes.
 * A step covers `integer_group` terms. In `a` it is one word: four bytes, or two widened to 16 bits. With `b_zeros`,
 * the word after a row's last step is the row's sum of a - a_zero. b is in panels as above, each of which has its
 * columns' sums as words, and then for each step each column's bytes. With `out_zero`, `out` is quantised bytes. */
struct integer_gemm {
    int64_t rows, columns, steps;
    const int32_t *a;
    const int8_t *b;
    const float *b_zeros, *scale, *bias, *residual, *out_zero; /* optional */
    void *out;
    int64_t a_stride, out_stride;
    int32_t a_zero;
    const struct activation *activation;
};
static inline int64_t integer_column_bytes(int64_t steps, int group) { return 4 + steps * group; }

/* A byte stands for (byte - zero) * scale. */
struct byte_scale {
    bool is_signed;
    float zero, scale;
};

/* Windows that differ only in where they start, over pixels whose channels are packed. */
struct taps {
    int64_t count;
    const int64_t *pixel, *weight; /* for each tap, its offset from `in`, and from a filter's `weights` */
    int64_t windows, channels;
    const float *in;
    int64_t in_step, out_step; /* from one window to the next */
    float *out;
};

/* The windows of a band that are worked at once. With the longest row of taps, they fill sixteen registers. */
enum { BAND_WINDOWS = 7 };

/* Part of one output row of a depthwise convolution whose taps along a row are 3, 5 or 7 neighbours. */
struct band {
    int size, stride;        /* along a row. The stride is 1 or 2 */
    int64_t rows, row_pitch; /* of the taps that lie inside the image */
    int64_t origin, width;   /* the column of the first window's first tap, and how many the image has */
    int64_t windows, channels, in_pitch, out_pitch; /* the last two from pixel to pixel */
    const void *in;                                 /* at the start of the first of those rows, as are the weights */
    const float *weights;
    void *out;
    /* With `in_zero` the input is unsigned bytes, and with `out_zero` so is the output. `scale` is for each channel. */
    const float *in_zero, *scale, *out_zero;
};

/* Rows of attention scores, and what the earlier blocks of keys left of their softmax. */
struct scores {
    float *data; /* each row has room for a whole number of vectors */
    int64_t rows, columns, stride;
    float scale;
    const float *mask; /* optional, with a stride of 1 along a row */
    int64_t mask_stride;
    bool mask_fills;
    float *peak, *total; /* for each row, updated: the largest score, and the sum of exp(score - peak) */
    float *decay;        /* for each row, set: the factor that carries earlier sums over to the new peak */
};

/* One tile of a Winograd convolution: `size` squared outputs, from size + 2 squared inputs. Its transformed form is
 * size + 2 squared runs of channels, `plane` apart. */
struct patch {
    int size; /* 2 or 4 */
    int64_t channels, plane;
    int64_t row_stride, column_stride; /* of the pixels */
    int top, bottom, left, right;      /* the rows and columns that lie within the image, as half-open ranges */
};

/* Each of the packed rows of `out` is a weighted sum of `taps` others, which are listed row by row. */
struct blending {
    float *out;
    int64_t rows, width, taps;
    const float *const *sources;
    const float *weights;
    int64_t tables, table_stride, out_stride; /* it is done this often, with the sources and `out` further on */
    bool accumulates;
};

/* Running sums of FP32, INT32 or INT64, down each of `width` neighbouring lines. */
enum { SCAN_MOST_WIDTH = 512 };
struct scanning {
    enum dtype dtype;
    void *out;
    const void *in;
    int64_t length, stride, width;
    bool exclusive;
};

enum { DOT_MOST_FILTERS = 4 };

/* X(name, parameters) */
#define ISA_FUNCTIONS(X)                                                                                              \
    X(multiply, (const struct gemm *block))                                                                           \
    /* Writes a matrix with any strides as rows `to_stride` apart. */                                                 \
    X(copy_matrix, (float *to, int64_t to_stride, const float *from, int64_t row_stride, int64_t column_stride,       \
                    int64_t rows, int64_t columns))                                                                   \
    X(check_finite, (enum dtype dtype, const void *reals, size_t bytes, bool *finite))                                \
    /* These two round to BF16, where `has_pairs`. The second makes a panel into one of pairs. */                     \
    X(narrow_matrix,                                                                                                  \
      (uint16_t * to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows, int64_t columns))      \
    X(pair_rows, (float *to, const float *from, int64_t rows, int64_t width))                                         \
    /* These four are for crossed products, where `has_spare_adders`. */                                              \
    X(survey_panel,                                                                                                   \
      (struct panel_survey * survey, float *offsets, const float *panel, int64_t depth, int64_t columns))             \
    X(survey_row, (struct row_survey * survey, const float *row, int64_t depth))                                      \
    X(place_row, (float *to, int64_t chunk_stride, const float *row, int64_t depth, float factor))                    \
    X(multiply_crossed, (struct crossed_tile * tile, int64_t rows))                                                   \
    /* Of row-major matrices. */                                                                                      \
    X(double_multiply, (double *out, const double *a, const double *b, int64_t rows, int64_t depth, int64_t columns)) \
    X(integer_multiply, (const struct integer_gemm *block))                                                           \
    /* Writes rows of bytes as the tile takes them, `to_stride` words apart. */                                       \
    X(integer_place,                                                                                                  \
      (void *to, int64_t to_stride, const uint8_t *from, int64_t from_stride, int64_t rows, int64_t count))           \
    /* For 8-bit integers that are held as floats. The last two make any floats into such. */                         \
    X(bytes_to_floats, (const struct byte_scale *as, float *to, const void *from, int64_t count))                     \
    X(floats_to_bytes, (void *to, const float *from, int64_t count))                                                  \
    X(wrap_floats, (bool is_signed, float *to, const float *from, int64_t count))                                     \
    X(quantize, (const struct byte_scale *as, bool as_bytes, void *to, const float *from, int64_t count))             \
    /* Quantises the sum of two runs of bytes. `as` is theirs, and then the result's. */                              \
    X(add_bytes, (const struct byte_scale as[3], void *to, const void *a, const void *b, int64_t count))              \
    /* As dtype_convert, for packed elements. */                                                                      \
    X(convert, (enum dtype to, void *out, enum dtype from, const void *in, int64_t count))                            \
    /* Brings integers that are held in 64 bits within their type. */                                                 \
    X(wrap_integers, (enum dtype dtype, int64_t * values, int64_t count))                                             \
    /* In place. */                                                                                                   \
    X(activate, (const struct activation *activation, float *data, int64_t rows, int64_t columns, int64_t stride))    \
    /* A comparison writes int64_t. The output may be a real operand. */                                              \
    X(real_formula, (enum formula formula, void *out, const float *a, const float *b, int64_t count))                 \
    X(scale_and_shift,                                                                                                \
      (bool rectifies, float *out, const float *x, const float *scale, const float *shift, int64_t count))            \
    X(double_formula, (enum formula formula, void *out, const double *a, const double *b, int64_t count))             \
    X(integer_formula, (enum formula formula, int64_t * out, const int64_t *a, const int64_t *b, int64_t count))      \
    X(select, (enum dtype dtype, void *out, const int64_t *condition, const void *a, const void *b, int64_t count))   \
    /* One row. NORM's operands are indexed as its inputs are. */                                                     \
    X(normalize, (const struct norm_attributes *as, float *out, const float *const operands[4], int64_t count))       \
    X(softmax, (float *out, const float *in, int64_t rows, int64_t stride, int64_t count, bool logarithm))            \
    X(reduce_along, (enum reduction reduction, double *total, const float *in, int64_t count))                        \
    /* Folds column i of some rows into totals[i]. */                                                                 \
    X(reduce_across,                                                                                                  \
      (enum reduction reduction, double *totals, const float *in, int64_t rows, int64_t stride, int64_t count))       \
    /* Sets positions[i] to the first or last row that has extremes[i], or a NaN, in column i. */                     \
    X(locate_across, (bool last, int64_t *positions, const double *extremes, const float *in, int64_t rows,           \
                      int64_t stride, int64_t count))                                                                 \
    /* Replaces each score with exp(score - peak). */                                                                 \
    X(weigh_scores, (const struct scores *scores))                                                                    \
    X(scale, (float *out, const float *in, float factor, int64_t count))                                              \
    X(blend, (const struct blending *rows))                                                                           \
    /* Adds row sources[i] of `from` to row targets[i] of `to`, in order. */                                          \
    X(add_rows,                                                                                                       \
      (float *to, const int64_t *targets, const float *from, const int64_t *sources, int64_t count, int64_t width))   \
    X(scan, (const struct scanning *lines))                                                                           \
    /* `bias` and `residual` are optional. */                                                                         \
    X(filter_taps, (const struct taps *taps, const float *weights, const float *bias, const float *residual,          \
                    const struct activation *activation))                                                             \
    X(filter_band,                                                                                                    \
      (const struct band *band, const float *bias, const float *residual, const struct activation *activation))       \
    /* As filter_taps, but each of a few filters sums over all channels. They lie `stride` apart. */                  \
    X(dot_taps, (const struct taps *taps, int filters, int64_t stride, const float *weights, const float *bias,       \
                 const float *residual, const struct activation *activation))                                         \
    X(pool_taps, (const struct taps *taps, bool largest, float factor))                                               \
    /* Transforms 3 x 3 runs of `count` filters, which are packed. */                                                 \
    X(winograd_filters, (int size, float *to, int64_t plane, const float *from, int64_t count))                       \
    /* `pixels` is the first that lies within the image. */                                                           \
    X(winograd_input, (const struct patch *patch, float *to, const float *pixels))                                    \
    X(winograd_output, (const struct patch *patch, float *pixels, const float *from, const float *bias,               \
                        const float *residual, const struct activation *activation))

struct isa {
    const char *name;
    int lanes, panel;                                       /* floats in a vector, and columns in a panel */
    int (*integer_group)(void);                             /* 4 with VNNI, and otherwise 2 */
    bool (*has_pairs)(void);                                /* it multiplies in BF16 */
    bool (*has_spare_adders)(void);                         /* it adds on other ports than it multiplies */
#define X(function, parameters) void(*function) parameters; /* NOLINT(bugprone-macro-parentheses) */
    ISA_FUNCTIONS(X)
#undef X
};

/* The best that this processor runs, up to the one that HEARTH_CPU_ISA names. */
MUST_USE bool isa_choose(const struct isa **out, struct error *err);
/* Those that it runs, from the portable one up, and then NULL. */
const struct isa *isa_supported(int index);
/* The last of those, for work whose result is the same on all. */
const struct isa *isa_best(void);
