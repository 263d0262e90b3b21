/* The transforms of Winograd's F(2, 3) and F(4, 3), a vector of channels at a time.
 * F(2, 3) interpolates at 0, 1, -1 and infinity. F(4, 3) does so at 0, +-NEAR, +-FAR and infinity: these round several
 * times less than the usual 1 and 2, and their powers are exact. */
#include "engine/cpu/isa/vector.h"

#define NEAR 0.625F
#define FAR 1.5F
enum { MOST_SIDE = 6 };

INLINE void transform_filter(int size, vec to[MOST_SIDE], const vec g[3]) {
    to[size + 1] = g[2];
    if (size == 2) {
        to[0] = -g[0];
        to[1] = (g[0] + g[2] + g[1]) * 0.5F;
        to[2] = (g[0] + g[2] - g[1]) * 0.5F;
        return;
    }
    to[0] = g[0] / (NEAR * NEAR * FAR * FAR);
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        float point = pair ? FAR : NEAR, other = pair ? NEAR : FAR;
        float divisor = 2 * point * point * (point * point - other * other);
        vec even = g[0] + point * point * g[2];
        to[1 + 2 * pair] = (even + point * g[1]) / divisor;
        to[2 + 2 * pair] = (even - point * g[1]) / divisor;
    }
}

INLINE void transform_input(int size, vec to[MOST_SIDE], const vec d[MOST_SIDE]) {
    if (size == 2) {
        to[0] = d[2] - d[0], to[1] = d[2] + d[1], to[2] = d[2] - d[1], to[3] = d[3] - d[1];
        return;
    }
    const float product = NEAR * NEAR * FAR * FAR, sum = NEAR * NEAR + FAR * FAR;
    to[0] = d[4] + product * d[0] - sum * d[2];
    to[5] = d[5] + product * d[1] - sum * d[3];
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        float point = pair ? FAR : NEAR, other = pair ? NEAR : FAR;
        vec even = d[4] - other * other * d[2], odd = d[3] - other * other * d[1];
        to[1 + 2 * pair] = even + point * odd;
        to[2 + 2 * pair] = even - point * odd;
    }
}

INLINE void transform_output(int size, vec to[MOST_SIDE], const vec m[MOST_SIDE]) {
    vec near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    if (size == 2) {
        to[0] = m[0] + near_sum, to[1] = m[3] + near_difference;
        return;
    }
    vec far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    to[0] = m[0] + near_sum + far_sum;
    to[1] = NEAR * near_difference + FAR * far_difference;
    to[2] = NEAR * NEAR * near_sum + FAR * FAR * far_sum;
    to[3] = m[5] + NEAR * NEAR * NEAR * near_difference + FAR * FAR * FAR * far_difference;
}

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

INLINE void filters(int size, float *to, int64_t plane, const float *from, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        vec rows[3][MOST_SIDE], line[MOST_SIDE], result[MOST_SIDE];
        EACH(y, 3) {
            EACH(x, 3) line[x] = load(from + (y * 3 + x) * count + at);
            transform_filter(size, rows[y], line);
        }
        EACH(x, size + 2) {
            EACH(y, 3) line[y] = rows[y][x];
            transform_filter(size, result, line);
            EACH(y, size + 2) store(to + (y * (size + 2) + x) * plane + at, result[y]);
        }
    }
}

void OWN(winograd_filters)(int size, float *to, int64_t plane, const float *from, int64_t count) {
    if (size == 2)
        filters(2, to, plane, from, count);
    else
        filters(4, to, plane, from, count);
}

/* The transformed form has room for whole vectors. */
INLINE void input(int size, bool whole, struct patch patch, float *to, const float *pixels) {
    if (whole) patch.top = patch.left = 0, patch.bottom = patch.right = size + 2;
    for (int64_t at = 0; at < patch.channels; at += LANES) {
        int64_t part = whole ? LANES : patch.channels - at;
        vec rows[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], result[MOST_SIDE];
        for (int y = 0; y < size + 2; y++) {
            if (y < patch.top || y >= patch.bottom) {
                EACH(x, size + 2) rows[y][x] = splat(0);
                continue;
            }
            const float *row = pixels + (y - patch.top) * patch.row_stride + at;
            EACH(x, size + 2)
            line[x] = x >= patch.left && x < patch.right ? load_part(row + (x - patch.left) * patch.column_stride, part)
                                                         : splat(0);
            transform_input(size, rows[y], line);
        }
        for (int x = 0; x < size + 2; x++) {
            EACH(y, size + 2) line[y] = rows[y][x];
            transform_input(size, result, line);
            EACH(y, size + 2) store(to + (y * (size + 2) + x) * patch.plane + at, result[y]);
        }
    }
}

void OWN(winograd_input)(const struct patch *patch, float *to, const float *pixels) {
    int side = patch->size + 2;
    bool whole =
        patch->bottom - patch->top == side && patch->right - patch->left == side && patch->channels % LANES == 0;
    if (patch->size == 2)
        whole ? input(2, true, *patch, to, pixels) : input(2, false, *patch, to, pixels);
    else
        whole ? input(4, true, *patch, to, pixels) : input(4, false, *patch, to, pixels);
}

INLINE void output(int size, struct patch patch, float *pixels, const float *from, const float *bias,
                   const float *residual, struct bounds bounds) {
    for (int64_t at = 0; at < patch.channels; at += LANES) {
        int64_t part = patch.channels - at;
        vec columns[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], result[MOST_SIDE];
        for (int x = 0; x < size + 2; x++) {
            EACH(y, size + 2) line[y] = load(from + (y * (size + 2) + x) * patch.plane + at);
            transform_output(size, columns[x], line);
        }
        vec offset = bias ? load_part(bias + at, part) : splat(0);
        for (int y = 0; y < patch.bottom; y++) {
            EACH(x, size + 2) line[x] = columns[x][y];
            transform_output(size, result, line);
            EACH(x, size) if (x < patch.right) {
                int64_t place = y * patch.row_stride + x * patch.column_stride + at;
                vec sum = result[x] + offset;
                if (residual) sum += load_part(residual + place, part);
                store_part(pixels + place, clip(sum, splat(bounds.low), splat(bounds.high)), part);
            }
        }
    }
}

void OWN(winograd_output)(const struct patch *patch, float *pixels, const float *from, const float *bias,
                          const float *residual, const struct activation *activation) {
    struct bounds bounds = bounds_of(activation);
    if (patch->size == 2)
        output(2, *patch, pixels, from, bias, residual, bounds);
    else
        output(4, *patch, pixels, from, bias, residual, bounds);
    for (int y = 0; bounds.formula_left && y < patch->bottom; y++)
        OWN(activate)(activation, pixels + y * patch->row_stride, patch->right, patch->channels, patch->column_stride);
}
