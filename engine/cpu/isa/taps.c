/* Windows in which each channel keeps to itself: depthwise convolutions and pooling. */
#include "engine/cpu/isa/vector.h"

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
    const int64_t step = taps->in_step, channels = taps->channels;
    for (int64_t tap = 0; tap < taps->count; tap++) {
        const float *in = taps->in + (window * step + channel + taps->pixel[tap]);
        EACH_SUM {
            vec x = load_part(in + w * step + v * LANES, part);
            if (operation == FILTER)
                sums[w][v] += x * load_part(extras->weights + taps->weight[tap] + channel + v * LANES, part);
            if (operation == SUM) sums[w][v] += x;
            /* `larger` keeps a NaN that is already there, and a new one sets every bit. */
            if (operation == LARGEST) sums[w][v] = (vec)((vec_mask)larger(x, sums[w][v]) | (x != x));
        }
    }
    int64_t first = window * channels + channel;
    if (extras->residual) EACH_SUM sums[w][v] += load_part(extras->residual + first + w * channels + v * LANES, part);
    if (operation == FILTER)
        EACH_SUM sums[w][v] = clip(sums[w][v], splat(extras->bounds.low), splat(extras->bounds.high));
    if (operation == SUM) EACH_SUM sums[w][v] *= extras->factor;
    float *out = taps->out + first;
    EACH_SUM store_part(out + w * channels + v * LANES, sums[w][v], part);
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
    if (bounds.formula_left) OWN(activate)(activation, taps->out, taps->windows, taps->channels, taps->channels);
}

void OWN(pool_taps)(const struct taps *taps, bool largest, float factor) {
    if (largest)
        combine(LARGEST, *taps, (struct extras){0});
    else
        combine(SUM, *taps, (struct extras){.factor = factor});
}
