#include "engine/stash/excerpt.h"
#include <math.h>
#include <stdlib.h>

enum { NARROWEST = 4, ELEMENTS_AT_ONCE = 1 << 16 };

/* The last row of a tensor, or of its transpose. */
struct excerpt {
    float *row;
    int64_t width;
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
    struct excerpt excerpt = {POOL_NEW(&excerpts->pool, float, width), width};
    if (!excerpt.row) return error_no_memory(err);
    for (int64_t at = 0, run = step == 1 ? width : 1; at < width; at += run)
        if (!stored_fetch(tensor, first + at * step, run, DTYPE_F32, excerpt.row + at, err)) return false;
    return POOL_APPEND(&excerpts->pool, excerpts->items, excerpts->count, excerpt) || error_no_memory(err);
}

bool excerpts_add(struct excerpts *excerpts, const struct stored *tensor, struct error *err) {
    struct shape shape = shape_without_ones(&tensor->shape);
    if (shape.rank == 0 || shape.rank > 2) return true;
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

static bool has_row(const struct excerpts *excerpts, const float *row, float factor, int64_t width) {
    for (const struct excerpt *each = excerpts->items; each < excerpts->items + excerpts->count; each++)
        if (each->width == width && resembles(each->row, row, factor, width)) return true;
    return false;
}

/* The sums of a matrix and of its squares along one axis, for each place on the other. */
struct totals {
    float *sums, *squares;
    int64_t count, terms;
};

/* Leaves the squares as their roots. */
static bool has_statistic(const struct excerpts *excerpts, const struct totals *totals) {
    const float factors[] = {1, 1 / (float)totals->terms, 0.5F, -0.5F, -1};
    for (size_t i = 0; i < COUNT(factors); i++)
        if (has_row(excerpts, totals->sums, factors[i], totals->count) ||
            has_row(excerpts, totals->squares, factors[i], totals->count))
            return true;
    for (int64_t i = 0; i < totals->count; i++) totals->squares[i] = sqrtf(totals->squares[i]);
    return has_row(excerpts, totals->squares, 1, totals->count);
}

static bool search_rows(const struct excerpts *excerpts, const struct stored *parameter, bool *out, struct error *err) {
    int64_t rows = parameter->shape.dim[0], width = parameter->shape.dim[1],
            at_once = CEIL_DIV(ELEMENTS_AT_ONCE, width);
    float *band = calloc((size_t)((at_once + 2) * width + 2 * rows), sizeof *band);
    if (!band) return error_no_memory(err);
    const struct totals down = {band + at_once * width, band + (at_once + 1) * width, width, rows};
    const struct totals across = {down.squares + width, down.squares + width + rows, rows, width};
    bool ok = true;
    for (int64_t row = 0; ok && !*out && row < rows; row++) {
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
        *out = has_row(excerpts, x, 1, width);
    }
    *out = *out || has_statistic(excerpts, &down) || has_statistic(excerpts, &across);
    free(band);
    return ok;
}

bool excerpts_come_from(const struct excerpts *excerpts, const struct stored *parameter, bool *out, struct error *err) {
    *out = false;
    for (int i = 0; parameter->shape.rank == 2 && dtype_is_real(parameter->dtype) && i < excerpts->count; i++)
        if (shape_elements(&parameter->shape) && (excerpts->items[i].width == parameter->shape.dim[0] ||
                                                  excerpts->items[i].width == parameter->shape.dim[1]))
            return search_rows(excerpts, parameter, out, err);
    return true;
}
