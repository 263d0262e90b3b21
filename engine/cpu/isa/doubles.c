/* FP64: formulas, and a product with no packing. */
#include "engine/cpu/isa/loops.h"
#include "engine/ops/formulas_libm.h"

WITH_VECTOR_FORM(exp)
WITH_VECTOR_FORM(log)
WITH_LATER_VECTOR_FORM(tanh)
WITH_LATER_VECTOR_FORM(erf)

typedef double doubles __attribute__((vector_size(sizeof(vec))));
enum { DOUBLE_LANES = LANES / 2 };

static bool is_real_only(enum formula formula) {
#define X(id, operands, expression) formula == FORMULA_##id ||
    return REAL_FORMULAS(X) false;
#undef X
}

void OWN(double_formula)(enum formula formula, void *out, const double *left, const double *right, int64_t count) {
    /* As for FP32: the last few elements also go through the vector form. */
    const int64_t rest = count % DOUBLE_LANES;
    if (rest && is_real_only(formula) && formula_operands(formula) == 1) {
        double last[DOUBLE_LANES] = {0};
        count -= rest;
        OWN(double_formula)(formula, last, memcpy(last, left + count, (size_t)rest * sizeof *last), NULL, DOUBLE_LANES);
        memcpy((double *)out + count, last, (size_t)rest * sizeof *last);
    }
    switch (formula) {
#define X(id, operands, expression) LOOP(id, operands, expression, double, double)
        NUMERIC_FORMULAS(X)
        REAL_FORMULAS(X)
#undef X
#define X(id, operands, expression) LOOP(id, operands, expression, double, int64_t)
        COMPARISON_FORMULAS(X)
#undef X
    default: break;
    }
}

/* Each of the vectors has `part` columns. */
INLINE void double_tile(int rows, int vectors, int64_t part, double *out, const double *a, const double *b,
                        int64_t depth, int64_t columns) {
    doubles sums[TILE_ROWS][PANEL_VECTORS] = {0};
    for (int64_t k = 0; k < depth; k++, b += columns) UNROLLED for (int v = 0; v < vectors; v++) {
            const doubles right = (doubles)load_part((const float *)(b + v * DOUBLE_LANES), 2 * part);
            UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += a[r * depth + k] * right;
        }
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        store_part((float *)(out + r * columns + v * DOUBLE_LANES), (vec)sums[r][v], 2 * part);
}

INLINE void double_rows(int rows, double *out, const double *a, const double *b, int64_t depth, int64_t columns) {
    int64_t at = 0;
    for (; at + PANEL_VECTORS * DOUBLE_LANES <= columns; at += PANEL_VECTORS * DOUBLE_LANES)
        double_tile(rows, PANEL_VECTORS, DOUBLE_LANES, out + at, a, b + at, depth, columns);
    for (; at < columns; at += DOUBLE_LANES) double_tile(rows, 1, columns - at, out + at, a, b + at, depth, columns);
}

void OWN(double_multiply)(double *out, const double *a, const double *b, int64_t rows, int64_t depth, int64_t columns) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        double_rows(TILE_ROWS, out + row * columns, a + row * depth, b, depth, columns);
    for (; row < rows; row++) double_rows(1, out + row * columns, a + row * depth, b, depth, columns);
}
