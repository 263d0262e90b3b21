#include "engine/stash/likeness.h"
#include "engine/stash/line.h"
#include <math.h>
#include <stdlib.h>

/* Relative, with room for the few operations that made a number. */
static double rounding_of(enum dtype dtype) {
    return dtype == DTYPE_BF16 ? 0x1p-8 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-22;
}

/* All three kinds of table have x[i - 1] + x[i + 1] = c * x[i]. A flat line shows nothing. */
static void judge_line(const double x[], int count, double rounding, bool *regular, bool *irregular) {
    double low = x[0], high = x[0], products = 0, squares = 0;
    for (int i = 1; i < count; i++) low = MIN(low, x[i]), high = MAX(high, x[i]);
    for (int i = 1; i < count - 1; i++) products += (x[i - 1] + x[i + 1]) * x[i], squares += x[i] * x[i];
    double noise = 8 * rounding * MAX(-low, high);
    if (high - low <= 16 * noise) return;
    for (int i = 1; i < count - 1; i++)
        *irregular |= !(fabs(x[i - 1] + x[i + 1] - products / squares * x[i]) <= noise + (high - low) * 1e-4);
    *regular = true;
}

bool likeness_regular(const struct stored *tensor, bool *out, struct error *err) {
    enum { SHORTEST = 4, LONGEST = 7 };
    const struct shape *shape = &tensor->shape;
    *out = false;
    for (int axis = 0; !*out && axis < shape->rank; axis++) {
        bool regular = false, irregular = false;
        for (int i = 0; shape->dim[axis] >= SHORTEST && !irregular && i < LINES; i++) {
            /* Near its start, past a row for padding: further on, frequencies may repeat or be rescaled. */
            struct line line = line_along(shape, axis, (int)MIN(shape->dim[axis], INT32_MAX), i, LINES);
            double x[LONGEST];
            line.first += line.count > 2 * LONGEST ? line.step : 0;
            line.count = MIN(line.count, LONGEST);
            if (!line_read(tensor, line, x, err)) return false;
            judge_line(x, line.count, rounding_of(tensor->dtype), &regular, &irregular);
        }
        *out = regular && !irregular;
    }
    return true;
}

static bool is_whole(double x, double most, double rounding) { return x <= most && fabs(x - rint(x)) <= x * rounding; }

static bool is_short(double x, int digits, double rounding) {
    return is_whole(x * pow(10, digits - 1 - floor(log10(x))), INFINITY, rounding);
}

/* Every form added here lets more learned numbers pass: about one in 300 does. */
static bool is_literal(double x, double rounding) {
    /* GELU's, SELU's, and CLIP's means and deviations of colours. */
    static const double known[] = {0.044715,  0.035677408, 1.050700987, 1.673263242, 1.758099341, 0.48145466,
                                   0.4578275, 0.40821073,  0.26862954,  0.26130258,  0.27577711};
    static const double units[] = {M_PI, M_1_PI, M_LN2, M_LOG2E, M_LN10, M_LOG10E};
    static const int powers[] = {1, -1, 2, -2, 4, -4};
    if (!(x > 1e-30 && x < 1e9) || x == rint(x) || is_short(x, 4, rounding)) return true;
    for (size_t i = 0; i < COUNT(known); i++)
        if (fabs(x - known[i]) <= x * rounding) return true;
    for (size_t i = 0; i < COUNT(powers); i++) {
        double y = pow(x, powers[i]), slack = rounding * abs(powers[i]);
        if (is_short(y, 2, slack) || is_whole(y, 4096.0 / abs(powers[i]), slack)) return true;
        for (size_t j = 0; j < COUNT(units); j++)
            if (is_whole(y * units[j], 256, slack)) return true;
    }
    /* The slopes of ALiBi, and the logarithms that put distances in buckets. */
    return is_whole(fabs(8 * log2(x)), 256, rounding) || is_whole(exp(x), 256, x * rounding) ||
           is_whole(128 * exp(x), 1024, x * rounding);
}

bool likeness_literal(const struct stored *tensor, bool uniform, bool *out, struct error *err) {
    const struct shape flat = SHAPE(uniform ? 1 : shape_elements(&tensor->shape));
    /* To the precision of halves, any number is a short one. */
    double x[LONGEST_LINE], rounding = rounding_of(uniform ? tensor->dtype : DTYPE_F32);
    int lines = (int)MIN(2 * LINES, CEIL_DIV(flat.dim[0], LONGEST_LINE));
    *out = true;
    for (int i = 0; *out && i < lines; i++) {
        struct line line = line_along(&flat, 0, LONGEST_LINE, i, lines);
        if (!line_read(tensor, line, x, err)) return false;
        for (int j = 0; *out && j < line.count; j++) *out = is_literal(fabs(x[j]), rounding);
    }
    return true;
}
