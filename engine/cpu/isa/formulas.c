/* A vector loop for each elementwise formula. */
#include "engine/cpu/isa/loops.h"
#include "engine/cpu/isa/maths.h"

WITH_VECTOR_FORM(sinf)
WITH_VECTOR_FORM(cosf)
WITH_VECTOR_FORM(powf)
WITH_LATER_VECTOR_FORM(tanf)
WITH_LATER_VECTOR_FORM(asinf)
WITH_LATER_VECTOR_FORM(acosf)
WITH_LATER_VECTOR_FORM(atanf)

#define K(x) x##F
#define DIVIDE(a, b) ((a) / (b))
#define REMAINDER fmodf
#define POWER powf
#define EXP exponential
#define LOG logarithm
#define LOG1P logarithm_of_one_plus
#define SQRT sqrtf
#define ERF error_function
#define FLOOR floorf
#define CEIL ceilf
#define RINT rintf
#define SIN sinf
#define COS cosf
#define TAN tanf
#define ASIN asinf
#define ACOS acosf
#define ATAN atanf
#define SINH sinhf
#define COSH coshf
#define TANH(x) (at_hand == FORMULA_GELU_TANH ? coarse_hyperbolic_tangent(x) : hyperbolic_tangent(x))
#define ASINH asinhf
#define ACOSH acoshf
#define ATANH atanhf

/* Whether all are one small whole number, as the exponents of a model's squares and cubes are. */
static bool is_small_exponent(const float *exponents, int64_t count) {
    int same = exponents[0] == 2 || exponents[0] == 3;
    _Pragma("omp simd reduction(&:same)") for (int64_t i = 0; i < count; i++) same &= exponents[i] == exponents[0];
    return same;
}

INLINE void gate_tile(bool gelu, int rows, int vectors, int64_t part, float *out, const float *in, int64_t stride) {
    const int count = rows * vectors;
    vec x[LOCKSTEP];
    TOGETHER x[i] = load_part(in + i / vectors * stride + i % vectors * LANES, part);
    if (gelu)
        gelus(count, x);
    else
        silus(count, x);
    TOGETHER store_part(out + i / vectors * stride + i % vectors * LANES, x[i], part);
}

INLINE void gate_rows_as(bool gelu, float *out, const float *in, int64_t rows, int64_t columns, int64_t stride) {
    enum { PANEL_ROWS = LOCKSTEP / PANEL_VECTORS };
    for (; columns == PANEL && rows >= PANEL_ROWS;
         rows -= PANEL_ROWS, in += PANEL_ROWS * stride, out += PANEL_ROWS * stride)
        gate_tile(gelu, PANEL_ROWS, PANEL_VECTORS, LANES, out, in, stride);
    for (; columns < LOCKSTEP * LANES && rows >= LOCKSTEP;
         rows -= LOCKSTEP, in += LOCKSTEP * stride, out += LOCKSTEP * stride)
        for (int64_t at = 0; at < columns; at += LANES)
            gate_tile(gelu, LOCKSTEP, 1, columns - at, out + at, in + at, stride);
    for (; rows > 0; rows--, in += stride, out += stride) {
        int64_t at = 0;
        for (; at + LOCKSTEP * LANES <= columns; at += LOCKSTEP * LANES)
            gate_tile(gelu, 1, LOCKSTEP, LANES, out + at, in + at, 0);
        for (; at < columns; at += LANES) gate_tile(gelu, 1, 1, columns - at, out + at, in + at, 0);
    }
}

static bool is_gate(enum formula formula) { return formula == FORMULA_GELU || formula == FORMULA_SILU; }

static void gate_rows(enum formula formula, float *out, const float *in, int64_t rows, int64_t columns,
                      int64_t stride) {
    if (formula == FORMULA_GELU)
        gate_rows_as(true, out, in, rows, columns, stride);
    else
        gate_rows_as(false, out, in, rows, columns, stride);
}

void OWN(real_formula)(enum formula formula, void *out, const float *left, const float *right, int64_t count) {
    if (is_gate(formula)) {
        gate_rows(formula, out, left, 1, count, 0);
        return;
    }
    if (formula == FORMULA_RAISE && is_small_exponent(right, count)) {
        EACH(((float *)out)[i] = left[i] * left[i] * (right[i] == 3 ? left[i] : 1));
        return;
    }
    /* A vector form may round otherwise than the plain one, and a result must not depend on its place. */
    const int64_t rest = count % LANES;
    if (rest && (formula == FORMULA_RAISE || (formula >= FORMULA_SINE && formula <= FORMULA_ARCTANGENT))) {
        count -= rest;
        vec a = load_part(left + count, rest), b = formula == FORMULA_RAISE ? load_part(right + count, rest) : a;
        OWN(real_formula)(formula, &a, (float *)&a, (float *)&b, LANES);
        store_part((float *)out + count, a, rest);
    }
    switch (formula) {
#define X(id, operands, expression) LOOP(id, operands, expression, float, float)
        NUMERIC_FORMULAS(X)
        REAL_FORMULAS(X)
#undef X
#define X(id, operands, expression) LOOP(id, operands, expression, float, int64_t)
        COMPARISON_FORMULAS(X)
#undef X
    default: break;
    }
}

void OWN(scale_and_shift)(bool rectifies, float *out, const float *x, const float *scale, const float *shift,
                          int64_t count) {
    const vec low = splat(rectifies ? 0 : -INFINITY);
#define PRODUCT lone_product(load_part(x + at, part), load_part(scale + at, part))
    EACH_VECTOR(store_part(out + at, larger(low, PRODUCT + load_part(shift + at, part)), part));
}

void OWN(activate)(const struct activation *activation, float *data, int64_t rows, int64_t columns, int64_t stride) {
    /* Short rows are brought together, since a formula's steps wait on one another unless many vectors are in flight.
     */
    enum { BATCH = 512 };
    enum formula formula = (enum formula)activation->formula;
    float batch[BATCH] __attribute__((aligned(64)));
    if (stride == columns) columns *= rows, rows = 1;
    struct bounds bounds = bounds_of(activation);
    if (!bounds.formula_left) {
        for (float *row = data; bounds.clips && rows > 0; rows--, row += stride)
            for (int64_t at = 0; at < columns; at += LANES)
                store_part(row + at, clip(load_part(row + at, columns - at), splat(bounds.low), splat(bounds.high)),
                           columns - at);
        return;
    }
    if (formula == FORMULA_LEAKY_RELU) {
        for (float *row = data; rows > 0; rows--, row += stride)
            for (int64_t at = 0; at < columns; at += LANES) {
                const vec x = load_part(row + at, columns - at);
                store_part(row + at, choose(x < 0, x * activation->low, x), columns - at);
            }
        return;
    }
    if (is_gate(formula)) {
        gate_rows(formula, data, data, rows, columns, stride);
        return;
    }
    if (columns > BATCH / 2) {
        for (float *row = data; rows > 0; rows--, row += stride) OWN(real_formula)(formula, row, row, NULL, columns);
        return;
    }
    for (int64_t row = 0, most = BATCH / columns; row < rows; row += most) {
        int64_t count = MIN(most, rows - row);
        OWN(copy_matrix)(batch, columns, data + row * stride, stride, 1, count, columns);
        OWN(real_formula)(formula, batch, batch, NULL, count * columns);
        OWN(copy_matrix)(data + row * stride, stride, batch, columns, 1, count, columns);
    }
}

#undef DIVIDE
#undef REMAINDER
#undef POWER
#define DIVIDE(a, b) ((b) == 0 ? 0 : (b) == -1 ? -(a) : (a) / (b))
#define REMAINDER(a, b) ((b) == 0 || (b) == -1 ? 0 : (a) % (b))
#define POWER(a, b) formula_power(a, (uint64_t)(b), (b) < 0)

void OWN(integer_formula)(enum formula formula, int64_t *out, const int64_t *left, const int64_t *right,
                          int64_t count) {
    switch (formula) {
#define X(id, operands, expression) LOOP(id, operands, expression, int64_t, int64_t)
        NUMERIC_FORMULAS(X)
        COMPARISON_FORMULAS(X)
        INTEGER_FORMULAS(X)
#undef X
    default: break;
    }
}

#define SELECT(type)                                                        \
    EACH({                                                                  \
        type then = ((const type *)a)[i], otherwise = ((const type *)b)[i]; \
        ((type *)out)[i] = condition[i] ? then : otherwise;                 \
    })

void OWN(select)(enum dtype dtype, void *out, const int64_t *condition, const void *a, const void *b, int64_t count) {
    if (dtype == DTYPE_F32) {
        SELECT(float)
    } else if (dtype == DTYPE_F64) {
        SELECT(double)
    } else {
        SELECT(int64_t)
    }
}
