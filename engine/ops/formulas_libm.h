/* engine/ops/formulas_libm.h: what formulas.h asks of an expander, in double precision from the C library. */
#pragma once
#include <math.h>

#define K(x) x
#define EXP exp
#define LOG log
#define LOG1P log1p
#define SQRT sqrt
#define ERF erf
#define FLOOR floor
#define CEIL ceil
#define RINT rint
#define SIN sin
#define COS cos
#define TAN tan
#define ASIN asin
#define ACOS acos
#define ATAN atan
#define SINH sinh
#define COSH cosh
#define TANH tanh
#define ASINH asinh
#define ACOSH acosh
#define ATANH atanh
#define DIVIDE(a, b) ((a) / (b))
#define REMAINDER fmod
#define POWER pow
