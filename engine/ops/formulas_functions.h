/* engine/ops/formulas_functions.h: the real functions of formulas.h, by the names that C and CUDA share. Its text is
 * also part of each CUDA kernel, so it holds nothing else. */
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
