/* Windows whose vectors run across channels: depthwise convolutions, pooling, and convolutions with few filters. */
#include "engine/cpu/isa/bytes.h"

enum operation { FILTER, LARGEST, SUM };
enum { MOST_WINDOWS = 4, MOST_VECTORS = 4 };

struct extras {
    const float *weights, *bias, *residual;
    struct bounds bounds;
    float factor;
};

#define EACH_SUM UNROLLED for (int w = 0; w < windows; w++) UNROLLED for (int v = 0; v < vectors; v++)

/* Each of the vectors has `part` channels. */
INLINE void combine_tile(enum operation operation, int windows, int vectors, int64_t part, const struct taps *taps,
                         const struct extras *extras, int64_t window, int64_t channel) {
    vec sums[MOST_WINDOWS][MOST_VECTORS];
    EACH_SUM sums[w][v] = operation == LARGEST ? splat(-INFINITY)
                          : extras->bias       ? load_part(extras->bias + channel + v * LANES, part)
                                               : splat(0);
    const int64_t step = taps->in_step, pitch = taps->out_step;
    for (int64_t tap = 0; tap < taps->count; tap++) {
        const float *in = taps->in + (window * step + channel + taps->pixel[tap]);
        EACH_SUM {
            vec x = load_part(in + w * step + v * LANES, part);
            if (operation == FILTER)
                sums[w][v] += x * load_part(extras->weights + taps->weight[tap] + channel + v * LANES, part);
            if (operation == SUM) sums[w][v] += x;
            /* `larger` keeps a NaN that is already there, and a new one sets every bit. */
            if (operation == LARGEST) sums[w][v] = (vec)((vec_mask)larger(x, sums[w][v]) | nan_lanes(x));
        }
    }
    int64_t first = window * pitch + channel;
    if (extras->residual) EACH_SUM sums[w][v] += load_part(extras->residual + first + w * pitch + v * LANES, part);
    if (operation == FILTER)
        EACH_SUM sums[w][v] = clip(sums[w][v], splat(extras->bounds.low), splat(extras->bounds.high));
    if (operation == SUM) EACH_SUM sums[w][v] *= extras->factor;
    float *out = taps->out + first;
    EACH_SUM store_part(out + w * pitch + v * LANES, sums[w][v], part);
}

INLINE void combine_channels(enum operation operation, int windows, int vectors, const struct taps *taps,
                             const struct extras *extras, int64_t window) {
    int64_t channel = 0;
    for (; channel + vectors * LANES <= taps->channels; channel += vectors * LANES)
        combine_tile(operation, windows, vectors, LANES, taps, extras, window, channel);
    for (; channel < taps->channels; channel += LANES)
        combine_tile(operation, windows, 1, taps->channels - channel, taps, extras, window, channel);
}

INLINE void combine(enum operation operation, struct taps taps, struct extras extras) {
    int64_t window = 0;
    if (taps.windows >= MOST_WINDOWS)
        for (; window + 1 < taps.windows; window += MOST_WINDOWS) {
            /* The last tile steps back over windows that are done. */
            window = MIN(window, taps.windows - MOST_WINDOWS);
            combine_channels(operation, MOST_WINDOWS, 2, &taps, &extras, window);
        }
    for (; window < taps.windows; window++) combine_channels(operation, 1, MOST_VECTORS, &taps, &extras, window);
}

void OWN(filter_taps)(const struct taps *taps, const float *weights, const float *bias, const float *residual,
                      const struct activation *activation) {
    struct bounds bounds = bounds_of(activation);
    combine(FILTER, *taps, (struct extras){weights, bias, residual, bounds});
    if (bounds.formula_left) OWN(activate)(activation, taps->out, taps->windows, taps->channels, taps->out_step);
}

void OWN(pool_taps)(const struct taps *taps, bool largest, float factor) {
    if (largest)
        combine(LARGEST, *taps, (struct extras){0});
    else
        combine(SUM, *taps, (struct extras){.factor = factor});
}

/* Here `vectors` counts filters. */
INLINE void dot_tile(int windows, int vectors, int64_t stride, const struct taps *taps, const struct extras *extras,
                     int64_t window) {
    vec sums[MOST_WINDOWS][DOT_MOST_FILTERS];
    EACH_SUM sums[w][v] = splat(0);
    for (int64_t tap = 0; tap < taps->count; tap++) {
        const float *in = taps->in + window * taps->in_step + taps->pixel[tap],
                    *weights = extras->weights + taps->weight[tap];
        int64_t at = 0;
        for (; at + LANES <= taps->channels; at += LANES)
            EACH_SUM sums[w][v] += load(in + w * taps->in_step + at) * load(weights + v * stride + at);
        if (at < taps->channels)
            EACH_SUM sums[w][v] += load_part(in + w * taps->in_step + at, taps->channels - at) *
                                   load_part(weights + v * stride + at, taps->channels - at);
    }
    EACH_SUM {
        const int64_t at = (window + w) * taps->out_step + v;
        taps->out[at] = sum_of_lanes(sums[w][v]) + (extras->bias ? extras->bias[v] : 0) +
                        (extras->residual ? extras->residual[at] : 0);
    }
}

INLINE void dot_windows(int filters, int64_t stride, struct taps taps, struct extras extras) {
    const int together = LANES == 16 || filters <= 2 ? MOST_WINDOWS : 2;
    int64_t window = 0;
    for (; window + together <= taps.windows; window += together)
        dot_tile(together, filters, stride, &taps, &extras, window);
    for (; window < taps.windows; window++) dot_tile(1, filters, stride, &taps, &extras, window);
}

void OWN(dot_taps)(const struct taps *taps, int filters, int64_t stride, const float *weights, const float *bias,
                   const float *residual, const struct activation *activation) {
    const struct extras extras = {weights, bias, residual};
    switch (filters) {
    case 1: dot_windows(1, stride, *taps, extras); break;
    case 2: dot_windows(2, stride, *taps, extras); break;
    case 3: dot_windows(3, stride, *taps, extras); break;
    default: dot_windows(DOT_MOST_FILTERS, stride, *taps, extras);
    }
    OWN(activate)(activation, taps->out, taps->windows, filters, taps->out_step);
}

enum { MOST_BAND_TAPS = 7 };

/* Loads each pixel of a row once, for all the windows that it is in. Bit i of `inside` is set if column i exists. */
INLINE void band_tile(bool bytes, int size, int stride, int64_t part, const struct band *band,
                      const struct extras *extras, uint32_t inside, int64_t windows, int64_t channel) {
    const int64_t channels = band->channels;
    const int64_t in_size = bytes ? 1 : sizeof(float);
    const float *weights = band->weights + channel;
    const char *row = (const char *)band->in + channel * in_size;
    const vec bias = extras->bias ? load_part(extras->bias + channel, part) : splat(0),
              zero = splat(bytes ? *band->in_zero : 0);
    vec sums[BAND_WINDOWS], taps[MOST_BAND_TAPS];
    UNROLLED for (int w = 0; w < BAND_WINDOWS; w++) sums[w] = bytes ? splat(0) : bias;
    for (int64_t left = band->rows; left > 0; left--, row += band->row_pitch * in_size) {
        UNROLLED for (int t = 0; t < size; t++, weights += channels) taps[t] = load_part(weights, part);
        const char *in = row;
        UNROLLED for (int column = 0; column < (BAND_WINDOWS - 1) * stride + size;
                      column++, in += band->in_pitch * in_size) {
            /* One pointer that steps, since there are too few registers for one to each column. */
            __asm__("" : "+r"(in), "+r"(inside));
            if (__builtin_expect(!(inside >> column & 1), false)) continue;
            vec x = bytes ? load_bytes((const uint8_t *)in, part) - zero : load_part((const float *)in, part);
            UNROLLED for (int w = 0; w < BAND_WINDOWS; w++) {
                int t = column - w * stride;
                if (t >= 0 && t < size) sums[w] = add_product(sums[w], x, taps[t]);
            }
        }
    }
    const vec low = splat(extras->bounds.low), high = splat(extras->bounds.high);
    const vec scale = bytes && band->scale ? load_part(band->scale + channel, part) : splat(1);
    const float out_zero = bytes && band->out_zero ? *band->out_zero : 0;
    UNROLLED for (int w = 0; w < BAND_WINDOWS; w++, channel += band->out_pitch) {
        if (w >= windows) break;
        if (bytes) sums[w] = sums[w] * scale + bias;
        if (extras->residual) sums[w] += load_part(extras->residual + channel, part);
        if (bytes && band->out_zero)
            store_bytes((uint8_t *)band->out + channel, quantized(clip(sums[w], low, high), out_zero, 0), part);
        else
            store_part((float *)band->out + channel, clip(sums[w], low, high), part);
    }
}

INLINE void filter_band(bool bytes, int size, int stride, struct band band, struct extras extras) {
    const int64_t in_pixel = band.in_pitch * (bytes ? 1 : 4), out_pixel = band.out_pitch * (band.out_zero ? 1 : 4);
    const int columns = (BAND_WINDOWS - 1) * stride + size;
    for (band.in = (const char *)band.in + band.origin * in_pixel;; band.windows -= BAND_WINDOWS) {
        int64_t first = MIN(MAX(-band.origin, 0), columns), end = MIN(MAX(band.width - band.origin, 0), columns),
                channel = 0;
        uint32_t inside = ((1U << end) - 1) >> first << first;
        for (; channel + LANES <= band.channels; channel += LANES)
            band_tile(bytes, size, stride, LANES, &band, &extras, inside, band.windows, channel);
        if (channel < band.channels)
            band_tile(bytes, size, stride, band.channels - channel, &band, &extras, inside, band.windows, channel);
        if (band.windows <= BAND_WINDOWS) return;
        band.origin += BAND_WINDOWS * stride;
        band.in = (const char *)band.in + BAND_WINDOWS * stride * in_pixel;
        band.out = (char *)band.out + BAND_WINDOWS * out_pixel;
        if (extras.residual) extras.residual += BAND_WINDOWS * band.out_pitch;
    }
}

INLINE void filter_any_band(bool bytes, const struct band *band, struct extras extras) {
    switch (band->size * 10 + band->stride) {
    case 31: filter_band(bytes, 3, 1, *band, extras); break;
    case 32: filter_band(bytes, 3, 2, *band, extras); break;
    case 51: filter_band(bytes, 5, 1, *band, extras); break;
    case 52: filter_band(bytes, 5, 2, *band, extras); break;
    case 71: filter_band(bytes, 7, 1, *band, extras); break;
    default: filter_band(bytes, 7, 2, *band, extras);
    }
}

void OWN(filter_band)(const struct band *band, const float *bias, const float *residual,
                      const struct activation *activation) {
    struct extras extras = {NULL, bias, residual, bounds_of(activation)};
    if (band->in_zero)
        filter_any_band(true, band, extras);
    else
        filter_any_band(false, band, extras);
    if (extras.bounds.formula_left)
        OWN(activate)(activation, band->out, band->windows, band->channels, band->out_pitch);
}
