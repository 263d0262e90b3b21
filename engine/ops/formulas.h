/* engine/ops/formulas.h: every elementwise formula, once. The reference kernel, the CPU's vector loops and the
 * generated CUDA kernels all expand these lists.
 *
 * X(identifier, operand count, expression in a and b). The expander supplies:
 *   K(x)                    a real literal of the working type
 *   EXP, LOG, ERF and so on the real functions, in upper case
 *   DIVIDE, REMAINDER       truncating; an integer divisor of 0 gives 0, and INT64_MIN / -1 wraps
 *   POWER                   for integers, by repeated squaring; a negative exponent gives 0 unless the base is 1 or -1
 * FP16 and BF16 are worked in FP32. Integers and BOOL are worked in 64 bits, and wrap into their type after each step.
 */
#pragma once
#include "engine/base/dtype.h"

/* Reals and integers. */
#define NUMERIC_FORMULAS(X)                                                                                 \
    X(ADD, 2, a + b)                                                                                        \
    X(SUBTRACT, 2, a - b)                                                                                   \
    X(MULTIPLY, 2, (a * b))                                                                                 \
    X(QUOTIENT, 2, DIVIDE(a, b))                                                                            \
    X(TRUNCATED_MOD, 2, REMAINDER(a, b))                                                                    \
    X(FLOORED_MOD, 2, REMAINDER(a, b) + (REMAINDER(a, b) != 0 && (REMAINDER(a, b) < 0) != (b < 0) ? b : 0)) \
    X(RAISE, 2, POWER(a, b))                                                                                \
    X(MINIMUM, 2, ((a < b) | (a != a)) ? a : b)                                                             \
    X(MAXIMUM, 2, ((a > b) | (a != a)) ? a : b)                                                             \
    X(NEGATE, 1, -a)                                                                                        \
    X(ABSOLUTE, 1, a <= 0 ? 0 - a : a)                                                                      \
    X(SIGN, 1, a > 0 ? 1 : a < 0 ? -1 : a)                                                                  \
    X(RELU, 1, a < 0 ? 0 : a)                                                                               \
    X(LEAKY_RELU, 2, (a < 0 ? a * b : a))

/* Reals and integers, giving BOOL. */
#define COMPARISON_FORMULAS(X) \
    X(EQUAL, 2, a == b)        \
    X(LESS, 2, a < b)          \
    X(LESS_OR_EQUAL, 2, a <= b)

#define REAL_FORMULAS(X)                                                                                    \
    X(EXPONENTIAL, 1, EXP(a))                                                                               \
    X(LOGARITHM, 1, LOG(a))                                                                                 \
    X(SQUARE_ROOT, 1, SQRT(a))                                                                              \
    X(ERROR_FUNCTION, 1, ERF(a))                                                                            \
    X(ROUND_DOWN, 1, FLOOR(a))                                                                              \
    X(ROUND_UP, 1, CEIL(a))                                                                                 \
    X(ROUND_TO_EVEN, 1, RINT(a))                                                                            \
    X(SINE, 1, SIN(a))                                                                                      \
    X(COSINE, 1, COS(a))                                                                                    \
    X(TANGENT, 1, TAN(a))                                                                                   \
    X(ARCSINE, 1, ASIN(a))                                                                                  \
    X(ARCCOSINE, 1, ACOS(a))                                                                                \
    X(ARCTANGENT, 1, ATAN(a))                                                                               \
    X(HYPERBOLIC_SINE, 1, SINH(a))                                                                          \
    X(HYPERBOLIC_COSINE, 1, COSH(a))                                                                        \
    X(HYPERBOLIC_TANGENT, 1, TANH(a))                                                                       \
    X(AREA_SINE, 1, ASINH(a))                                                                               \
    X(AREA_COSINE, 1, ACOSH(a))                                                                             \
    X(AREA_TANGENT, 1, ATANH(a))                                                                            \
    X(SOFTPLUS, 1, (a < 0 ? 0 : a) + LOG1P(EXP(a < 0 ? a : -a)))                                            \
    X(SIGMOID, 1, K(1.0) / (K(1.0) + EXP(-a)))                                                              \
    X(SILU, 1, a / (K(1.0) + EXP(-a)))                                                                      \
    X(GELU, 1, (K(0.5) * a * (K(1.0) + ERF(a * K(0.70710678118654752)))))                                   \
    X(GELU_TANH, 1, (K(0.5) * a * (K(1.0) + TANH(K(0.79788456080286536) * (a + K(0.044715) * a * a * a))))) \
    X(MISH, 1, a > 20 ? a : a * (EXP(a) * (EXP(a) + 2) / (EXP(a) * (EXP(a) + 2) + 2)))                      \
    X(HARD_SWISH, 1, (a * (a < -3 ? 0 : a > 3 ? 1 : a * K(0.16666666666666667) + K(0.5))))

/* Integers and BOOL. */
#define INTEGER_FORMULAS(X)                      \
    X(AND, 2, (a & b))                           \
    X(OR, 2, a | b)                              \
    X(XOR, 2, a ^ b)                             \
    X(SHIFT_LEFT, 2, b >> 6 ? 0 : a << (b & 63)) \
    X(SHIFT_RIGHT, 2, b >> 6 ? 0 : a >> (b & 63))

#define ALL_FORMULAS(X) NUMERIC_FORMULAS(X) COMPARISON_FORMULAS(X) REAL_FORMULAS(X) INTEGER_FORMULAS(X)

enum formula {
    FORMULA_LOAD,    /* the map's input number operand[0] */
    FORMULA_LITERAL, /* the instruction's own value */
    FORMULA_CAST,    /* a, by the rules of dtype_convert */
    FORMULA_SELECT,  /* a ? b : c, with a BOOL */
#define X(id, operands, expression) FORMULA_##id,
    ALL_FORMULAS(X)
#undef X
        FORMULA_COUNT
};

/* POWER, for integers. The exponent's sign comes apart, so that it may be UINT64 too. */
static inline int64_t formula_power(int64_t base, uint64_t exponent, bool negative) {
    if (negative && base != 1 && base != -1) return 0;
    int64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

/* In lower case. */
const char *formula_name(enum formula formula);
bool formula_compares(enum formula formula);
bool formula_takes(enum formula formula, enum dtype dtype);
/* How many earlier results it reads. */
int formula_operands(enum formula formula);
