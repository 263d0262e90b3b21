#include "engine/stash/excerpt.h"
#include "engine/stash/line.h"
#include <math.h>
#include <stdlib.h>

enum { NARROWEST = 4, ELEMENTS_AT_ONCE = 1 << 16 };

/* The last row of a tensor, or of its transpose. They are sorted by width and size. */
struct excerpt {
    int64_t width;
    double size; /* of the first element */
    float *row;
    const struct stored *tensor;
    bool *found;
};

static bool add_row(struct excerpts *excerpts, struct excerpt excerpt, int64_t width, int64_t step, struct error *err) {
    int64_t first = shape_elements(&excerpt.tensor->shape) - 1 - (width - 1) * step;
    if (!(excerpt.row = POOL_NEW(&excerpts->pool, float, width))) return error_no_memory(err);
    for (int64_t at = 0, run = step == 1 ? width : 1; at < width; at += run)
        if (!stored_fetch(excerpt.tensor, first + at * step, run, DTYPE_F32, excerpt.row + at, err)) return false;
    excerpt.width = width;
    excerpt.size = fabsf(*excerpt.row);
    excerpts->sorted = false;
    return !isfinite(excerpt.size) || POOL_APPEND(&excerpts->pool, excerpts->items, excerpts->count, excerpt) ||
           error_no_memory(err);
}

bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, bool *found, struct error *err) {
    const struct excerpt excerpt = {.tensor = tensor, .found = found};
    struct shape shape = shape_without_ones(&tensor->shape);
    if (shape.rank == 0) return add_row(excerpts, excerpt, 1, 1, err);
    if (shape.rank > 2) return true;
    int64_t width = shape.dim[shape.rank - 1];
    return (width < NARROWEST || add_row(excerpts, excerpt, width, 1, err)) &&
           (shape.rank == 1 || shape.dim[0] < NARROWEST || add_row(excerpts, excerpt, shape.dim[0], width, err));
}

static int by_width_and_size(const void *left, const void *right) {
    const struct excerpt *a = left, *b = right;
    if (a->width != b->width) return a->width < b->width ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

/* The first of that width whose size is from `least` to `most`, or with `after` the next such. NULL if there is none.
 */
static const struct excerpt *next_within(const struct excerpts *excerpts, const struct excerpt *after, int64_t width,
                                         double least, double most) {
    int at = after ? (int)(after - excerpts->items) + 1 : 0;
    for (int end = after ? at : excerpts->count; at < end;) {
        int middle = at + (end - at) / 2;
        if (by_width_and_size(&excerpts->items[middle], &(struct excerpt){width, least}) < 0)
            at = middle + 1;
        else
            end = middle;
    }
    if (at == excerpts->count) return NULL;
    return excerpts->items[at].width == width && excerpts->items[at].size <= most ? &excerpts->items[at] : NULL;
}

static bool has_width(const struct excerpts *excerpts, int64_t width) {
    return next_within(excerpts, NULL, width, 0, INFINITY) != NULL;
}

/* Allows for an export in halves. Zeros prove nothing, and resemble nothing. */
static bool resembles(const float *row, const float *other, float factor, int64_t width) {
    float size = 0;
    for (int64_t i = 0; i < width; i++) {
        size = MAX(size, fabsf(row[i]));
        if (!(fabsf(row[i] - factor * other[i]) <= size / 128 + 1e-7F)) return false;
    }
    return size > 1e-5F && isfinite(size);
}

static void find_row(struct excerpts *excerpts, const float *row, float factor, int64_t width) {
    double size = fabsf(factor * *row), slack = size / 100 + 2e-7; /* more than `resembles` allows */
    for (const struct excerpt *each = NULL;
         width > 1 && (each = next_within(excerpts, each, width, size - slack, size + slack));)
        if (resembles(each->row, row, factor, width)) *each->found = true, excerpts->latest = each->tensor;
}

/* The sums of a matrix and of its squares along one axis, for each place on the other. */
struct totals {
    float *sums, *squares;
    int64_t count, terms;
};

/* Leaves the squares as their roots. */
static void find_totals(struct excerpts *excerpts, const struct totals *totals) {
    const float factors[] = {1, 1 / (float)totals->terms, 0.5F, -0.5F, -1};
    for (size_t i = 0; i < COUNT(factors); i++) {
        find_row(excerpts, totals->sums, factors[i], totals->count);
        find_row(excerpts, totals->squares, factors[i], totals->count);
    }
    for (int64_t i = 0; i < totals->count; i++) totals->squares[i] = sqrtf(totals->squares[i]);
    find_row(excerpts, totals->squares, 1, totals->count);
}

static bool search_rows(struct excerpts *excerpts, const struct stored *parameter, struct error *err) {
    int64_t rows = parameter->shape.dim[0], width = parameter->shape.dim[1],
            at_once = CEIL_DIV(ELEMENTS_AT_ONCE, width);
    float *band = calloc((size_t)((at_once + 2) * width + 2 * rows), sizeof *band);
    if (!band) return error_no_memory(err);
    const struct totals down = {band + at_once * width, band + (at_once + 1) * width, width, rows};
    const struct totals across = {down.squares + width, down.squares + width + rows, rows, width};
    bool ok = true;
    for (int64_t row = 0; ok && row < rows; row++) {
        if (row % at_once == 0)
            ok = stored_fetch(parameter, row * width, MIN(at_once, rows - row) * width, DTYPE_F32, band, err);
        const float *x = band + row % at_once * width;
        float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
        for (int64_t i = 0; i < width; i++) {
            down.sums[i] += x[i], down.squares[i] += x[i] * x[i];
            sum += x[i], squares += x[i] * x[i];
        }
        across.sums[row] = sum, across.squares[row] = squares;
        find_row(excerpts, x, 1, width);
    }
    find_totals(excerpts, &down);
    find_totals(excerpts, &across);
    free(band);
    return ok;
}

static void find_number(struct excerpts *excerpts, double least, double most) {
    const struct excerpt *found = next_within(excerpts, NULL, 1, least, most);
    if (found) excerpts->latest = found->tensor;
}

/* Or its reciprocal. So many are compared that only a close likeness counts. */
static void find_statistic(struct excerpts *excerpts, double number, double error) {
    double least = fabs(number) - error, most = fabs(number) + error;
    if (!isfinite(most)) return;
    find_number(excerpts, least, most);
    if (least > 0) find_number(excerpts, 1 / most, 1 / least);
}

static bool search_numbers(struct excerpts *excerpts, const struct stored *parameter, struct error *err) {
    enum { BAND = 4096 }; /* a parameter of more has any one number by chance */
    float x[BAND], low = INFINITY, high = -INFINITY;
    double sum = 0, sizes = 0, squares = 0;
    int64_t total = shape_elements(&parameter->shape);
    for (int64_t first = 0; first < total; first += BAND) {
        int64_t count = MIN(BAND, total - first);
        if (!stored_fetch(parameter, first, count, DTYPE_F32, x, err)) return false;
#pragma omp simd reduction(+ : sum, sizes, squares) reduction(min : low) reduction(max : high)
        for (int64_t i = 0; i < count; i++) {
            sum += x[i], sizes += fabsf(x[i]), squares += (double)x[i] * x[i];
            low = MIN(low, x[i]), high = MAX(high, x[i]);
        }
        for (int64_t i = 0; total <= BAND && i < count; i++) find_number(excerpts, fabsf(x[i]), fabsf(x[i]));
    }
    const double n = (double)total, spread = squares - sum * sum / n, rounding = 1e-6;
    const double totals[] = {sizes, sizes / n, squares, squares / n, spread / n, spread / (n - 1), -low, high};
    for (size_t i = 0; i < COUNT(totals); i++) {
        find_statistic(excerpts, totals[i], fabs(totals[i]) * rounding);
        find_statistic(excerpts, sqrt(totals[i]), sqrt(totals[i]) * rounding);
    }
    find_statistic(excerpts, sum, (fabs(sum) + sqrt(squares)) * rounding);
    find_statistic(excerpts, sum / n, (fabs(sum) + sqrt(squares)) / n * rounding);
    return true;
}

bool excerpts_search(struct excerpts *excerpts, const struct stored *parameter, const struct stored **out,
                     struct error *err) {
    const struct shape *shape = &parameter->shape;
    *out = excerpts->latest = NULL;
    if (!excerpts->count || !dtype_is_real(parameter->dtype) || !shape_elements(shape)) return true;
    if (!excerpts->sorted) qsort(excerpts->items, (size_t)excerpts->count, sizeof *excerpts->items, by_width_and_size);
    excerpts->sorted = true;
    bool rows = false;
    for (int axis = 0; shape->rank == 2 && axis < 2; axis++)
        rows |= shape->dim[axis] > 1 && has_width(excerpts, shape->dim[axis]);
    bool ok = (!rows || search_rows(excerpts, parameter, err)) &&
              (!has_width(excerpts, 1) || search_numbers(excerpts, parameter, err));
    *out = excerpts->latest;
    return ok;
}
