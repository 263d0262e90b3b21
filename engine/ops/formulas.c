/* The formulas in double precision and in 64-bit integers, for the reference kernels. */
#include "engine/ops/formulas_libm.h"
#include "engine/ops/map.h"
#include <math.h>

enum domain { ON_REALS = 1, ON_INTEGERS = 2, COMPARES = 4 };

static const struct {
    int operands;
    unsigned domain;
} formulas[] = {[FORMULA_LOAD] = {0, ON_REALS | ON_INTEGERS},
                [FORMULA_LITERAL] = {0, ON_REALS | ON_INTEGERS},
                [FORMULA_CAST] = {1, ON_REALS | ON_INTEGERS},
                [FORMULA_SELECT] = {3, ON_REALS | ON_INTEGERS},
#define NUMERIC(id, operands, expression) [FORMULA_##id] = {operands, ON_REALS | ON_INTEGERS},
#define COMPARISON(id, operands, expression) [FORMULA_##id] = {operands, ON_REALS | ON_INTEGERS | COMPARES},
#define REAL(id, operands, expression) [FORMULA_##id] = {operands, ON_REALS},
#define INTEGER(id, operands, expression) [FORMULA_##id] = {operands, ON_INTEGERS},
                NUMERIC_FORMULAS(NUMERIC) COMPARISON_FORMULAS(COMPARISON) REAL_FORMULAS(REAL)
                    INTEGER_FORMULAS(INTEGER)};

static char names[][24] = {"LOAD", "LITERAL", "CAST", "SELECT",
#define NAME(id, operands, expression) #id,
                           ALL_FORMULAS(NAME)};

__attribute__((constructor)) static void lower_names(void) {
    for (size_t i = 0; i < COUNT(names); i++)
        for (char *letter = names[i]; *letter; letter++)
            if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
}

const char *formula_name(enum formula formula) { return names[formula]; }
int formula_operands(enum formula formula) { return formulas[formula].operands; }
bool formula_compares(enum formula formula) { return formulas[formula].domain & COMPARES; }

bool formula_takes(enum formula formula, enum dtype dtype) {
    return formulas[formula].domain & (dtype_is_real(dtype) ? ON_REALS : ON_INTEGERS);
}

/* A case that fills `result` from `left` and `right`, whose elements have the type `number`. */
#define CASE(id, result, expression)                                  \
    case FORMULA_##id:                                                \
        for (int i = 0; i < count; i++) {                             \
            number a = left[i], b __attribute__((unused)) = right[i]; \
            (result)[i] = (expression);                               \
        }                                                             \
        break;
#define TO_REAL(id, operands, expression) CASE(id, out->real, expression)
#define TO_INTEGER(id, operands, expression) CASE(id, out->integer, (int64_t)(expression))

static void apply_to_reals(enum formula formula, const double *left, const double *right, union block *out, int count) {
    typedef double number;
    switch (formula) {
        NUMERIC_FORMULAS(TO_REAL)
        REAL_FORMULAS(TO_REAL)
        COMPARISON_FORMULAS(TO_INTEGER)
    default: break;
    }
}

#undef DIVIDE
#undef REMAINDER
#undef POWER
#define IS_MINUS_ONE(b) ((b) < 0 && (b) + 1 == 0)
#define DIVIDE(a, b) ((b) == 0 ? 0 : IS_MINUS_ONE(b) ? 0 - (a) : (a) / (b))
#define REMAINDER(a, b) ((b) == 0 || IS_MINUS_ONE(b) ? 0 : (a) % (b))
#define POWER(a, b) formula_power((int64_t)(a), (uint64_t)(b), (b) < 0)
#define APPLY_TO_INTEGERS(name, type)                                                                          \
    static void name(enum formula formula, const type *left, const type *right, union block *out, int count) { \
        typedef type number;                                                                                   \
        switch (formula) {                                                                                     \
            NUMERIC_FORMULAS(TO_INTEGER)                                                                       \
            INTEGER_FORMULAS(TO_INTEGER)                                                                       \
            COMPARISON_FORMULAS(TO_INTEGER)                                                                    \
        default: break;                                                                                        \
        }                                                                                                      \
    }

/* One text serves signed and unsigned numbers, so some of its tests are always false. */
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wsign-compare"
APPLY_TO_INTEGERS(apply_to_signed, int64_t)
APPLY_TO_INTEGERS(apply_to_unsigned, uint64_t)

void formula_apply_block(enum formula formula, enum dtype dtype, const union block *a, const union block *b,
                         union block *out, int count) {
    if (dtype_is_real(dtype))
        apply_to_reals(formula, a->real, b->real, out, count);
    else if (dtype == DTYPE_U64)
        apply_to_unsigned(formula, (const uint64_t *)a->integer, (const uint64_t *)b->integer, out, count);
    else
        apply_to_signed(formula, a->integer, b->integer, out, count);
}

double formula_apply(enum formula formula, double a, double b) {
    union block out;
    out.real[0] = NAN;
    apply_to_reals(formula, &a, &b, &out, 1);
    return formula_compares(formula) ? (double)out.integer[0] : out.real[0];
}

double activation_apply(const struct activation *activation, double x) {
    if (activation->kind == ACTIVATION_FORMULA) return formula_apply(activation->formula, x, activation->low);
    if (activation->kind == ACTIVATION_NONE) return x;
    return formula_apply(FORMULA_MINIMUM, formula_apply(FORMULA_MAXIMUM, x, activation->low), activation->high);
}
