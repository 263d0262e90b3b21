#include "engine/stash/excerpt.h"
#include <math.h>
#include <stdlib.h>

enum { NARROWEST = 4, ELEMENTS_AT_ONCE = 1 << 16 };

/* The last row of a tensor, or of its transpose. */
struct excerpt {
    const struct stored *tensor;
    float *row;
    int64_t width;
    bool found;
};

struct shape shape_without_ones(const struct shape *shape) {
    struct shape result = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dim[i] != 1) result.dim[result.rank++] = shape->dim[i];
    return result;
}

static bool add_row(struct excerpts *excerpts, const struct stored *tensor, int64_t width, int64_t step,
                    struct error *err) {
    int64_t count = shape_elements(&tensor->shape), first = count - 1 - (width - 1) * step;
    struct excerpt excerpt = {tensor, POOL_NEW(&excerpts->pool, float, width), width};
    if (!excerpt.row) return error_no_memory(err);
    for (int64_t at = 0, run = step == 1 ? width : 1; at < width; at += run)
        if (!stored_fetch(tensor, first + at * step, run, DTYPE_F32, excerpt.row + at, err)) return false;
    return POOL_APPEND(&excerpts->pool, excerpts->items, excerpts->count, excerpt) || error_no_memory(err);
}

bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, struct error *err) {
    struct shape shape = shape_without_ones(&tensor->shape);
    if (shape.rank == 0) return add_row(excerpts, tensor, 1, 1, err);
    if (shape.rank > 2) return true;
    int64_t width = shape.dim[shape.rank - 1];
    return (width < NARROWEST || add_row(excerpts, tensor, width, 1, err)) &&
           (shape.rank == 1 || shape.dim[0] < NARROWEST || add_row(excerpts, tensor, shape.dim[0], width, err));
}

/* Allows for an export in halves. Zeros prove nothing, and resemble nothing. */
static bool resembles(const float *row, const float *other, float factor, int64_t width) {
    float size = 0;
    for (int64_t i = 0; i < width; i++) {
        size = MAX(size, fabsf(row[i]));
        if (!(fabsf(row[i] - factor * other[i]) <= size / 128 + 1e-7F)) return false;
    }
    return size > 1e-5F;
}

static void find_row(struct excerpts *excerpts, const float *row, float factor, int64_t width) {
    for (struct excerpt *each = excerpts->items; each < excerpts->items + excerpts->count; each++)
        if (each->width == width && width > 1 && resembles(each->row, row, factor, width))
            each->found = true, excerpts->latest = each->tensor;
}

/* The sums of a matrix and of its squares along one axis, for each place on the other. */
struct totals {
    float *sums, *squares;
    int64_t count, terms;
};

/* Leaves the squares as their roots. */
static void find_statistics(struct excerpts *excerpts, const struct totals *totals) {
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
    find_statistics(excerpts, &down);
    find_statistics(excerpts, &across);
    free(band);
    return ok;
}

/* So many are compared that only a close likeness counts. */
static void find_number(struct excerpts *excerpts, double number, double error) {
    for (const struct excerpt *each = excerpts->items; each < excerpts->items + excerpts->count; each++) {
        double x = fabsf(*each->row), size = fabs(number);
        if (each->width == 1 && (fabs(x - size) <= error || (error && fabs(1 / x - size) <= error)))
            excerpts->latest = each->tensor;
    }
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
        for (int64_t i = 0; total <= BAND && i < count; i++) find_number(excerpts, x[i], 0);
    }
    const double n = (double)total, spread = squares - sum * sum / n, rounding = 1e-6;
    const double totals[] = {sizes, sizes / n, squares, squares / n, spread / n, spread / (n - 1), -low, high};
    for (size_t i = 0; i < COUNT(totals); i++) {
        find_number(excerpts, totals[i], fabs(totals[i]) * rounding);
        find_number(excerpts, sqrt(totals[i]), sqrt(totals[i]) * rounding);
    }
    find_number(excerpts, sum, (fabs(sum) + sqrt(squares)) * rounding);
    find_number(excerpts, sum / n, (fabs(sum) + sqrt(squares)) / n * rounding);
    return true;
}

bool excerpts_search(struct excerpts *excerpts, const struct stored *parameter, const struct stored **out,
                     struct error *err) {
    const struct shape *shape = &parameter->shape;
    bool rows = false, numbers = false;
    for (int i = 0; dtype_is_real(parameter->dtype) && shape_elements(shape) && i < excerpts->count; i++) {
        int64_t width = excerpts->items[i].width;
        numbers |= width == 1;
        rows |= width > 1 && shape->rank == 2 && (width == shape->dim[0] || width == shape->dim[1]);
    }
    excerpts->latest = NULL;
    bool ok =
        (!rows || search_rows(excerpts, parameter, err)) && (!numbers || search_numbers(excerpts, parameter, err));
    *out = excerpts->latest;
    return ok;
}

bool excerpts_explain(const struct excerpts *excerpts, const struct stored *tensor) {
    for (int i = 0; i < excerpts->count; i++)
        if (excerpts->items[i].tensor == tensor && excerpts->items[i].found) return true;
    return false;
}
