/* Loops along one row: norms, softmaxes and reductions. */
#include "engine/cpu/isa/maths.h"

/* Runs the statements for each vector of a row, with `at` its offset and `part` its number of elements. Whole vectors
 * get a copy of their own, which has no masks. */
#define EACH_VECTOR(count, ...)                                              \
    do {                                                                     \
        int64_t at = 0;                                                      \
        _Pragma("GCC unroll 2") for (; at + LANES <= (count); at += LANES) { \
            const int64_t part = LANES;                                      \
            __VA_ARGS__;                                                     \
        }                                                                    \
        if (at < (count)) {                                                  \
            const int64_t part = (count)-at;                                 \
            __VA_ARGS__;                                                     \
        }                                                                    \
    } while (0)

/* Sums move to double precision this often, before FP32's rounding can build up. */
enum { STRETCH = 128 * LANES };

INLINE vec padded(vec x, int64_t part, float padding) {
    return part == LANES ? x : choose(first_lanes(part), x, splat(padding));
}

/* The sum of x - center, or of its squares. */
INLINE double sum_about(const float *x, int64_t count, float center, bool squares) {
    enum { CHAINS = 4 };
    double total = 0;
    for (; count > 0; count -= STRETCH, x += STRETCH) {
        vec sums[CHAINS] = {0};
        int64_t length = MIN(count, STRETCH), done = 0;
        for (; done + CHAINS * LANES <= length; done += CHAINS * LANES) UNROLLED for (int c = 0; c < CHAINS; c++) {
                vec term = load(x + done + c * LANES) - center;
                sums[c] += squares ? term * term : term;
            }
        EACH_VECTOR(length - done, {
            vec term = padded(load_part(x + done + at, part) - center, part, 0);
            sums[0] += squares ? term * term : term;
        });
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
        if (count <= STRETCH) break;
    }
    return total;
}

void OWN(normalize)(const struct norm_attributes *as, float *out, const float *const operands[4], int64_t count) {
    const float *x = operands[NORM_X], *residual = operands[NORM_RESIDUAL];
    const float *scale = operands[NORM_SCALE], *shift = operands[NORM_SHIFT];
    if (residual) {
        EACH_VECTOR(count, store_part(out + at, load_part(x + at, part) + load_part(residual + at, part), part));
        x = out;
    }
    float mean = as->centered ? (float)(sum_about(x, count, 0, false) / (double)count) : 0;
    float factor = 1 / sqrtf((float)(sum_about(x, count, mean, true) / (double)count + as->epsilon));
    EACH_VECTOR(count, {
        vec y = (load_part(x + at, part) - mean) * factor;
        if (scale) y *= load_part(scale + at, part);
        if (shift) y += load_part(shift + at, part);
        store_part(out + at, y, part);
    });
}

void OWN(scale)(float *out, const float *in, float factor, int64_t count) {
    EACH_VECTOR(count, store_part(out + at, load_part(in + at, part) * factor, part));
}

INLINE vec exponentiate_vectors(int count, int64_t part, float *out, const float *in, float peak, vec sum) {
    vec x[LOCKSTEP];
    TOGETHER x[i] = (padded(load_part(in + i * LANES, part), part, -INFINITY) - peak) * LOG2_E;
    powers_of_two(count, x);
    TOGETHER store_part(out + i * LANES, x[i], part), sum += x[i];
    return sum;
}

/* Writes exp(in - peak), and returns its sum. */
INLINE float exponentiate(float *out, const float *in, int64_t count, float peak) {
    vec sum = {0};
    int64_t at = 0;
    for (; at + LOCKSTEP * LANES <= count; at += LOCKSTEP * LANES)
        sum = exponentiate_vectors(LOCKSTEP, LANES, out + at, in + at, peak, sum);
    for (; at + LANES <= count; at += LANES) sum = exponentiate_vectors(1, LANES, out + at, in + at, peak, sum);
    if (at < count) sum = exponentiate_vectors(1, count - at, out + at, in + at, peak, sum);
    return sum_of_lanes(sum);
}

static void softmax_row(float *out, const float *in, int64_t count, bool take_logarithm) {
    vec peaks = splat(-INFINITY);
    EACH_VECTOR(count, peaks = larger(padded(load_part(in + at, part), part, -INFINITY), peaks));
    float peak = largest_lane(peaks);
    double total = 0;
    for (int64_t at = 0; at < count; at += STRETCH)
        total += exponentiate(out + at, in + at, MIN(STRETCH, count - at), peak);
    if (take_logarithm) {
        float offset = (float)log(total);
        EACH_VECTOR(count, store_part(out + at, load_part(in + at, part) - peak - offset, part));
    } else {
        OWN(scale)(out, out, (float)(1 / total), count);
    }
}

enum { SHORT_ROW = 24 };

/* Up to a vector of rows at once, one in each lane. */
static void softmax_short_rows(float *out, const float *in, int64_t rows, int64_t stride, int64_t count,
                               bool take_logarithm) {
    vec columns[SHORT_ROW], weights[SHORT_ROW], peak = splat(-INFINITY), total = {0};
    for (int64_t i = 0; i < count; i++) {
        vec column;
        UNROLLED for (int lane = 0; lane < LANES; lane++) column[lane] = in[MIN(lane, rows - 1) * stride + i];
        peak = larger(columns[i] = column, peak);
    }
    for (int64_t i = 0; i < count; i++) {
        weights[i] = (columns[i] - peak) * LOG2_E;
        powers_of_two(1, &weights[i]);
        total += weights[i];
    }
    float totals[LANES];
    store(totals, total);
    if (take_logarithm) OWN(real_formula)(FORMULA_LOGARITHM, totals, totals, NULL, LANES);
    for (int64_t i = 0; i < count; i++)
        weights[i] = take_logarithm ? columns[i] - peak - load(totals) : weights[i] / total;
    for (int64_t i = 0; i < count; i++)
        for (int64_t lane = 0; lane < rows; lane++) out[lane * count + i] = weights[i][lane];
}

void OWN(softmax)(float *out, const float *in, int64_t rows, int64_t stride, int64_t count, bool take_logarithm) {
    for (int64_t row = 0; row < rows; row += count <= SHORT_ROW ? LANES : 1)
        if (count <= SHORT_ROW)
            softmax_short_rows(out + row * count, in + row * stride, MIN(LANES, rows - row), stride, count,
                               take_logarithm);
        else
            softmax_row(out + row * count, in + row * stride, count, take_logarithm);
}

/* Scales and masks a row, fills its last vector with -inf, and returns its largest score. */
INLINE float prepare_scores(float *row, int64_t count, float scale, bool masked, bool fills, const float *mask) {
    vec peaks = splat(-INFINITY), others = peaks;
    EACH_VECTOR(count, {
        vec score = load(row + at) * scale;
        if (masked) {
            vec bias = load_part(mask + at, part);
            score = fills ? choose(bias <= ATTENTION_FILL, bias, score + bias) : score + bias;
        }
        score = padded(score, part, -INFINITY);
        store(row + at, score);
        vec waiting = others;
        others = larger(score, peaks);
        peaks = waiting;
    });
    return largest_lane(larger(peaks, others));
}

void OWN(weigh_scores)(const struct scores *scores) {
    const int64_t count = scores->columns;
    /* Peaks first, for every row, so that no row's exponentials wait for its peak. */
    for (int64_t r = 0; r < scores->rows; r++) {
        float *row = scores->data + r * scores->stride, before = scores->peak[r];
        const float *mask = scores->mask ? scores->mask + r * scores->mask_stride : NULL;
        float peak = !mask                ? prepare_scores(row, count, scores->scale, false, false, NULL)
                     : scores->mask_fills ? prepare_scores(row, count, scores->scale, true, true, mask)
                                          : prepare_scores(row, count, scores->scale, true, false, mask);
        scores->peak[r] = MAX(peak, before);
        scores->decay[r] = before == -INFINITY ? 0 : exponential(before - scores->peak[r]);
    }
    for (int64_t r = 0; r < scores->rows; r++) {
        float *row = scores->data + r * scores->stride;
        float sum = exponentiate(row, row, ROUND_UP(count, LANES), scores->peak[r] == -INFINITY ? 0 : scores->peak[r]);
        scores->total[r] = scores->total[r] * scores->decay[r] + sum;
    }
}

/* Both keep NaN, from either side. */
#define GREATER(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define LESSER(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

void OWN(reduce_along)(enum reduction reduction, double *total, const float *in, int64_t count) {
    if (reduction == REDUCE_PRODUCT) { /* in order, since a zero may come before an overflow */
        for (int64_t i = 0; i < count; i++) *total *= in[i];
        return;
    }
    if (reduction != REDUCE_MAX && reduction != REDUCE_MIN) {
        *total += sum_about(in, count, 0, false);
        return;
    }
    float sign = reduction == REDUCE_MAX ? 1 : -1;
    vec peaks = splat(-INFINITY), unordered = {0};
    EACH_VECTOR(count, {
        vec x = padded(load_part(in + at, part) * sign, part, -INFINITY);
        peaks = larger(x, peaks);
        unordered = (vec)((vec_mask)unordered | nan_lanes(x));
    });
    double best = sign * largest_lane(peaks) + sum_of_lanes(unordered);
    *total = reduction == REDUCE_MAX ? GREATER(best, *total) : LESSER(best, *total);
}

INLINE void fold_columns(enum reduction reduction, double *totals, const float *in, int64_t rows, int64_t stride,
                         int64_t count) {
    enum { ROWS_IN_FP32 = 16 };
    for (int64_t top = 0; top < rows; top += ROWS_IN_FP32)
        EACH_VECTOR(count, {
            vec folded = splat(reduction == REDUCE_MAX ? -INFINITY : reduction == REDUCE_MIN ? INFINITY : 0);
            vec_mask unordered = {0};
            for (int64_t row = top; row < MIN(top + ROWS_IN_FP32, rows); row++) {
                vec x = load_part(in + row * stride + at, part);
                folded = reduction == REDUCE_MAX   ? larger(x, folded)
                         : reduction == REDUCE_MIN ? smaller(x, folded)
                                                   : folded + x;
                if (reduction != REDUCE_SUM) unordered |= nan_lanes(x);
            }
            float lanes[LANES];
            store(lanes, (vec)((vec_mask)folded | unordered));
            VECTORIZED for (int64_t i = 0; i < part; i++) {
                const double x = lanes[i], total = totals[at + i];
                totals[at + i] = reduction == REDUCE_MAX   ? GREATER(x, total)
                                 : reduction == REDUCE_MIN ? LESSER(x, total)
                                                           : total + x;
            }
        });
}

void OWN(reduce_across)(enum reduction reduction, double *totals, const float *in, int64_t rows, int64_t stride,
                        int64_t count) {
    if (reduction == REDUCE_MAX)
        fold_columns(REDUCE_MAX, totals, in, rows, stride, count);
    else if (reduction == REDUCE_MIN)
        fold_columns(REDUCE_MIN, totals, in, rows, stride, count);
    else if (reduction != REDUCE_PRODUCT)
        fold_columns(REDUCE_SUM, totals, in, rows, stride, count);
    else
        for (int64_t row = 0; row < rows; row++, in += stride)
            VECTORIZED for (int64_t i = 0; i < count; i++) totals[i] *= in[i];
}

void OWN(locate_across)(bool last, int64_t *positions, const double *extremes, const float *in, int64_t rows,
                        int64_t stride, int64_t count) {
    for (int64_t done = 0; done < rows; done++) {
        const int64_t row = last ? done : rows - 1 - done;
        const float *x = in + row * stride;
        VECTORIZED for (int64_t i = 0; i < count; i++) positions[i] =
            (x[i] == extremes[i]) | (x[i] != x[i]) ? row : positions[i];
    }
}
