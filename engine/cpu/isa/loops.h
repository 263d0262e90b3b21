/* engine/cpu/isa/loops.h: expands an elementwise formula into a vector loop. */
#pragma once
#include "engine/cpu/isa/vector.h"

/* glibc has vector forms of some functions, in libmvec, but declares them only under -ffast-math. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WITH_VECTOR_FORM(function) extern __typeof__(function) function __attribute__((simd("notinbranch")));
#else
#define WITH_VECTOR_FORM(function)
#endif
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 35
#define WITH_LATER_VECTOR_FORM WITH_VECTOR_FORM
#else
#define WITH_LATER_VECTOR_FORM(function)
#endif

#define EACH(...) VECTORIZED for (int64_t i = 0; i < count; i++) __VA_ARGS__
/* Whole vectors and then the rest, each of `part` elements from `at`. */
#define EACH_VECTOR(...)                                                              \
    do {                                                                              \
        int64_t at = 0;                                                               \
        for (const int64_t part = LANES; at + part <= count; at += part) __VA_ARGS__; \
        const int64_t part = count - at;                                              \
        if (part) __VA_ARGS__;                                                        \
    } while (0)
/* One case of a switch on the formula, over operands `left` and `right`. */
#define LOOP(id, operands, expression, operand_type, result_type)                                \
    case FORMULA_##id:                                                                           \
        EACH({                                                                                   \
            __attribute__((unused)) const enum formula at_hand = FORMULA_##id;                   \
            __attribute__((unused)) operand_type a = left[i], b = (operands) > 1 ? right[i] : 0; \
            ((result_type *)out)[i] = (expression);                                              \
        })                                                                                       \
        break;
