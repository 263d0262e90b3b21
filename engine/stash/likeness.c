#include "engine/stash/likeness.h"
#include "engine/stash/excerpt.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LINES = 4, LONGEST_LINE = 32, PLACES = 8, LONGEST_RUN = 4 };

/* Evenly spaced elements of a tensor. */
struct line {
    int64_t first, step;
    int count;
};

static bool read_line(const struct stored *tensor, struct line line, double out[], struct error *err) {
    for (int at = 0, run = line.step == 1 ? line.count : 1; at < line.count; at += run)
        if (!stored_fetch(tensor, line.first + at * line.step, run, DTYPE_F64, out + at, err)) return false;
    return true;
}

static int64_t step_along(const struct shape *shape, int axis) {
    int64_t step = 1;
    while (++axis < shape->rank) step *= shape->dim[axis];
    return step;
}

/* Number `index` of `lines`, spread from the tensor's start to its end. */
static struct line line_along(const struct shape *shape, int axis, int longest, int index, int lines) {
    int64_t step = step_along(shape, axis), length = shape->dim[axis], count = MIN(length, longest);
    int64_t across = (shape_elements(shape) / length - 1) * index / MAX(lines - 1, 1);
    int64_t along = (length - count) * index / MAX(lines - 1, 1);
    return (struct line){(across / step * length + along) * step + across % step, step, (int)count};
}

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
            if (!read_line(tensor, line, x, err)) return false;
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
    int lines = (int)MIN(PLACES, CEIL_DIV(flat.dim[0], LONGEST_LINE));
    *out = true;
    for (int i = 0; *out && i < lines; i++) {
        struct line line = line_along(&flat, 0, LONGEST_LINE, i, lines);
        if (!read_line(tensor, line, x, err)) return false;
        for (int j = 0; *out && j < line.count; j++) *out = is_literal(fabs(x[j]), rounding);
    }
    return true;
}

static bool keeps_order(const double y[], const double x[], int count) {
    bool rises = false, falls = false;
    for (int i = 0; i < count && !(rises && falls); i++)
        for (int j = 0; j < i; j++) {
            double slope = (y[i] - y[j]) * (x[i] - x[j]);
            rises |= slope > 0;
            falls |= slope < 0 || (x[i] == x[j] && y[i] != y[j]);
            rises |= x[i] == x[j] && y[i] != y[j];
        }
    return !(rises && falls);
}

/* The number of ways to arrange the values, of which two are in order. */
static double odds_of_order(const double y[], int count) {
    double ways = 1;
    for (int i = 0; i < count; i++) {
        int equal = 1;
        for (int j = 0; j < i; j++) equal += y[j] == y[i];
        ways *= (double)(i + 1) / equal;
    }
    return MAX(ways / 2, 1);
}

static bool follows_as(const struct stored *tensor, const struct shape *shape, const struct stored *parameter, int axis,
                       bool transposed, double *odds, struct error *err) {
    int lines = (int)MIN(LINES, shape_elements(shape) / MIN(shape->dim[axis], LONGEST_LINE));
    *odds = 1;
    for (int i = 0; *odds && i < lines; i++) {
        struct line own = line_along(shape, axis, LONGEST_LINE, i, lines), other = own;
        double x[LONGEST_LINE], y[LONGEST_LINE];
        if (transposed) {
            other.first = own.first % shape->dim[1] * shape->dim[0] + own.first / shape->dim[1];
            other.step = axis ? shape->dim[0] : 1;
        }
        if (!read_line(tensor, own, y, err) || !read_line(parameter, other, x, err)) return false;
        bool follows = keeps_order(y, x, own.count);
        for (int j = 0; j < own.count; j++) x[j] = fabs(x[j]);
        *odds *= follows || keeps_order(y, x, own.count) ? odds_of_order(y, own.count) : 0;
    }
    return true;
}

bool likeness_follows(const struct stored *tensor, const struct stored *parameter, bool first_axis, double *odds,
                      struct error *err) {
    *odds = 0;
    if (shape_elements(&tensor->shape) != shape_elements(&parameter->shape)) return true;
    struct shape own = shape_without_ones(&tensor->shape), other = shape_without_ones(&parameter->shape);
    if (first_axis && own.rank < 2) return true;
    if (!own.rank) return *odds = 1, true;
    bool swapped = own.rank == 2 && other.rank == 2 && own.dim[0] == other.dim[1];
    if (own.rank > 2) own = SHAPE(own.dim[0], step_along(&own, 0));
    int axis = first_axis ? 0 : own.rank - 1;
    return follows_as(tensor, &own, parameter, axis, false, odds, err) &&
           (*odds || !swapped || follows_as(tensor, &own, parameter, axis, true, odds, err));
}

/* Neighbours along one axis, at one of a tensor's places. A copy keeps those of some axis together. */
struct snippet {
    const struct stored *tensor;
    int place, count;
    float x[LONGEST_RUN];
    bool found;
};

static bool add_run(struct copies *copies, const struct stored *tensor, int place, struct line line,
                    struct error *err) {
    struct snippet run = {tensor, place, line.count};
    double x[LONGEST_RUN];
    bool flat = line.count > 1;
    if (!read_line(tensor, line, x, err)) return false;
    for (int i = 0; i < line.count; i++) run.x[i] = (float)x[i], flat &= x[i] == x[0];
    return flat || POOL_APPEND(&copies->pool, copies->runs, copies->count, run) || error_no_memory(err);
}

bool copies_add(struct copies *copies, const struct stored *tensor, struct error *err) {
    struct shape shape = shape_without_ones(&tensor->shape);
    if (!shape.rank) return add_run(copies, tensor, 0, (struct line){0, 1, 1}, err);
    for (int place = 0; place < PLACES; place++) {
        /* A diagonal crosses whatever was joined along any axis. */
        int64_t at[MAX_RANK], first = 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            at[axis] = (shape.dim[axis] - 1) * place / (PLACES - 1);
            first += at[axis] * step_along(&shape, axis);
        }
        for (int axis = 0; axis < shape.rank; axis++) {
            int64_t count = MIN(shape.dim[axis], LONGEST_RUN), step = step_along(&shape, axis);
            int64_t start = MIN(at[axis] / count * count, shape.dim[axis] - count);
            if (!add_run(copies, tensor, place, (struct line){first + (start - at[axis]) * step, step, (int)count},
                         err))
                return false;
        }
    }
    return true;
}

enum { BAND = 1 << 14 };

struct search {
    bool begins_run[UINT16_MAX + 1];
    double rounded[BAND + LONGEST_RUN];
    float x[BAND + LONGEST_RUN];
};

static uint16_t hash_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)(bits ^ bits >> 16);
}

/* For the runs of tensors of one type, to which the exporter rounded the parameter. */
static bool search_as(struct copies *copies, const struct stored *parameter, enum dtype dtype, struct search *search,
                      const struct stored **out, struct error *err) {
    enum { MOST_FOR_ONE = 256 }; /* a large parameter has any one number by chance */
    int64_t total = shape_elements(&parameter->shape);
    struct snippet *end = copies->runs + copies->count;
    bool wanted = false;
    for (const struct snippet *run = copies->runs; run < end; run++)
        if (run->tensor->dtype == dtype && !run->found && (run->count > 1 || total <= MOST_FOR_ONE))
            wanted = search->begins_run[hash_of(run->x[0])] = true;
    for (int64_t first = 0; wanted && first < total; first += BAND) {
        int64_t count = MIN(BAND + LONGEST_RUN, total - first);
        if (!stored_fetch(parameter, first, count, dtype, search->rounded, err)) return false;
        dtype_convert(DTYPE_F32, search->x, 1, dtype, search->rounded, 1, count);
        for (int64_t i = 0; i < MIN(count, BAND); i++) {
            if (!search->begins_run[hash_of(search->x[i])]) continue;
            for (struct snippet *run = copies->runs; run < end; run++)
                if (run->x[0] == search->x[i] && i + run->count <= count && (run->count > 1 || total <= MOST_FOR_ONE) &&
                    !memcmp(run->x, search->x + i, (size_t)run->count * sizeof *run->x))
                    run->found = true, *out = run->tensor;
        }
    }
    return true;
}

bool copies_search(struct copies *copies, const struct stored *parameter, const struct stored **out,
                   struct error *err) {
    *out = NULL;
    if (!copies->count) return true;
    struct search *search = malloc(sizeof *search);
    bool ok = search || error_no_memory(err);
    if (ok) memset(search->begins_run, 0, sizeof search->begins_run);
    for (enum dtype dtype = 0; ok && dtype_is_real(dtype); dtype++)
        ok = search_as(copies, parameter, dtype, search, out, err);
    free(search);
    return ok;
}

bool copies_explain(const struct copies *copies, const struct stored *tensor) {
    unsigned sampled = 0, found = 0;
    for (int i = 0; i < copies->count; i++) {
        const struct snippet *run = &copies->runs[i];
        if (run->tensor == tensor) sampled |= 1U << run->place, found |= (unsigned)run->found << run->place;
    }
    return sampled && found == sampled;
}
