/* engine/ops/formulas_libm.h: what formulas.h asks of an expander, in double precision from the C library. */
#pragma once
#include "engine/ops/formulas_functions.h"
#include <math.h>

#define K(x) x
#define DIVIDE(a, b) ((a) / (b))
#define REMAINDER fmod
#define POWER pow
