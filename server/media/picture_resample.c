/* Antialiased resizing with the arithmetic of transformers' processors: across and then down, in 16-bit fixed point,
 * rounding to a byte after each pass. Only what the crop keeps is computed. */
#include "server/media/picture.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

struct axis {
    enum filter filter;
    int64_t size, resized;
    int kept;

    int taps; /* the room for each window's weights */
    int bits; /* of a weight's fraction */
    struct window {
        int first, count;
    } * windows;
    int16_t *weights;
};

static double filter_at(enum filter filter, double distance) {
    double x = fabs(distance);
    if (filter == FILTER_BILINEAR) return MAX(1 - x, 0);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double stretch_of(const struct axis *axis) { return MAX((double)axis->size / (double)axis->resized, 1); }
static double reach_of(const struct axis *axis) { return stretch_of(axis) * (axis->filter == FILTER_BILINEAR ? 1 : 2); }

/* The pixels that make one of the resized axis, with weights that sum to 1. There are none outside it. */
static struct window weigh(const struct axis *axis, int64_t position, double weights[]) {
    if (position < 0 || position >= axis->resized) return (struct window){0};
    double centre = (double)axis->size / (double)axis->resized * ((double)position + 0.5), sum = 0;
    int first = MAX((int)(centre - reach_of(axis) + 0.5), 0);
    int count = (int)MIN((int64_t)(centre + reach_of(axis) + 0.5), axis->size) - first;
    for (int i = 0; i < count; i++)
        sum += weights[i] = filter_at(axis->filter, (first + i - centre + 0.5) / stretch_of(axis));
    for (int i = 0; i < count; i++) weights[i] /= sum;
    return (struct window){first, count};
}

static double heaviest_of(const struct axis *axis, int64_t first, int64_t count, double weights[]) {
    double heaviest = 0;
    for (int64_t position = first; position < first + count; position++)
        for (int i = weigh(axis, position, weights).count; i--;) heaviest = MAX(heaviest, weights[i]);
    return heaviest;
}

static bool plan_axis(struct axis *axis, struct pool *pool) {
    enum { EDGE = 4, MOST_BITS = 22 };
    axis->taps = 2 * (int)ceil(reach_of(axis)) + 2;
    double *weights = POOL_NEW(pool, double, axis->taps);
    axis->windows = POOL_NEW(pool, struct window, axis->kept);
    axis->weights = POOL_NEW(pool, int16_t, (size_t)axis->kept * (size_t)axis->taps);
    if (!weights || !axis->windows || !axis->weights) return false;
    /* The heaviest weight settles the precision. It is usually at an edge, even one that is cropped. */
    int64_t offset = (axis->resized - axis->kept) / 2;
    double heaviest =
        fmax(heaviest_of(axis, offset, axis->kept, weights),
             fmax(heaviest_of(axis, 0, EDGE, weights), heaviest_of(axis, axis->resized - EDGE, EDGE, weights)));
    while (axis->bits < MOST_BITS && round(ldexp(heaviest, axis->bits + 1)) <= INT16_MAX) axis->bits++;
    for (int at = 0; at < axis->kept; at++) {
        axis->windows[at] = weigh(axis, offset + at, weights);
        for (int i = 0; i < axis->windows[at].count; i++)
            axis->weights[(size_t)at * (size_t)axis->taps + (size_t)i] =
                (int16_t)lround(weights[i] * (1 << axis->bits));
    }
    return true;
}

/* Makes one pixel from `count` that lie `step` bytes apart. A zero follows the weights. */
static inline void blend(const uint8_t *pixel, ptrdiff_t step, const int16_t weights[], int count, int bits,
                         uint8_t *out) {
#ifdef __SSE2__
    __m128i zero = _mm_setzero_si128(), sums = _mm_set1_epi32(1 << (bits - 1));
    for (int i = 0; i < count; i += 2) {
        int32_t one, other, pair;
        memcpy(&one, pixel + i * step, sizeof one);
        memcpy(&other, pixel + MIN(i + 1, count - 1) * step, sizeof other);
        memcpy(&pair, weights + i, sizeof pair);
        __m128i levels = _mm_unpacklo_epi8(_mm_unpacklo_epi8(_mm_cvtsi32_si128(one), _mm_cvtsi32_si128(other)), zero);
        sums = _mm_add_epi32(sums, _mm_madd_epi16(levels, _mm_set1_epi32(pair)));
    }
    sums = _mm_packs_epi32(_mm_sra_epi32(sums, _mm_cvtsi32_si128(bits)), zero);
    int32_t blended = _mm_cvtsi128_si32(_mm_packus_epi16(sums, zero));
    memcpy(out, &blended, sizeof blended);
#else
    int32_t sums[PIXEL_BYTES] = {0};
    for (int i = 0; i < count; i++)
        for (int channel = 0; channel < PIXEL_BYTES; channel++) sums[channel] += pixel[i * step + channel] * weights[i];
    for (int channel = 0; channel < PIXEL_BYTES; channel++)
        out[channel] = (uint8_t)MIN(MAX((sums[channel] + (1 << (bits - 1))) >> bits, 0), 255);
#endif
}

struct lines {
    uint8_t *pixels;
    ptrdiff_t along, between; /* bytes to a line's next pixel, and to the next line */
};

/* Goes a few lines at a time, so that it uses whole cache lines whichever way they run through memory. */
static void resample_lines(const struct axis *axis, struct lines from, struct lines to, int count) {
    enum { BAND = 16 };
    for (int band = 0; band < count; band += BAND)
        for (int at = 0; at < axis->kept; at++)
            for (int line = band; line < MIN(band + BAND, count); line++)
                blend(from.pixels + line * from.between + axis->windows[at].first * from.along, from.along,
                      axis->weights + (size_t)at * (size_t)axis->taps, axis->windows[at].count, axis->bits,
                      to.pixels + line * to.between + at * to.along);
}

static bool is_turned(const struct picture *picture) { return picture->orientation >= 5 && picture->orientation <= 8; }

struct extent picture_upright_size(const struct picture *picture) {
    return is_turned(picture) ? (struct extent){picture->size.width, picture->size.height} : picture->size;
}

static struct lines upright_rows(const struct picture *picture) {
    int turn = picture->orientation;
    bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    ptrdiff_t row = (ptrdiff_t)picture->size.width * PIXEL_BYTES;
    ptrdiff_t across = from_right ? -PIXEL_BYTES : PIXEL_BYTES, down = from_bottom ? -row : row;
    uint8_t *corner =
        picture->pixels + (from_right ? row - PIXEL_BYTES : 0) + (from_bottom ? (picture->size.height - 1) * row : 0);
    return is_turned(picture) ? (struct lines){corner, down, across} : (struct lines){corner, across, down};
}

/* Counts the windows from the first pixel that any of them uses, and returns the stretch that they cover. */
static struct window trim_axis(struct axis *axis) {
    int first = (int)axis->size, end = 0;
    for (struct window *window = axis->windows; window < axis->windows + axis->kept; window++)
        if (window->count) first = MIN(first, window->first), end = MAX(end, window->first + window->count);
    for (struct window *window = axis->windows; window < axis->windows + axis->kept; window++)
        if (window->count) window->first -= first;
    return (struct window){first, end - first};
}

bool picture_resample(const struct picture *picture, enum filter filter, struct extent resized, struct extent cropped,
                      uint8_t *pixels, struct error *err) {
    struct extent size = picture_upright_size(picture);
    struct axis across = {filter, size.width, resized.width, cropped.width};
    struct axis down = {filter, size.height, resized.height, cropped.height};
    struct pool pool = {0};
    ptrdiff_t row = (ptrdiff_t)cropped.width * PIXEL_BYTES;
    bool ok = plan_axis(&across, &pool) && plan_axis(&down, &pool);
    struct window used = ok ? trim_axis(&down) : (struct window){0};
    uint8_t *narrowed = ok ? pool_allocate(&pool, (size_t)used.count, (size_t)row) : NULL;
    if (narrowed) {
        struct lines rows = upright_rows(picture);
        rows.pixels += used.first * rows.between;
        resample_lines(&across, rows, (struct lines){narrowed, PIXEL_BYTES, row}, used.count);
        resample_lines(&down, (struct lines){narrowed, row, PIXEL_BYTES}, (struct lines){pixels, row, PIXEL_BYTES},
                       cropped.width);
    }
    pool_free(&pool);
    return narrowed || error_no_memory(err);
}
