/* The conversions that elementwise chains are full of, as masks and indices meet reals. */
#include "engine/cpu/isa/vector.h"

#define PAIR(from, to) ((from)*DTYPE_COUNT + (to))
#define CONVERT(in_type, out_type, expression)         \
    VECTORIZED for (int64_t i = 0; i < count; i++) {   \
        const in_type x = ((const in_type *)in)[i];    \
        ((out_type *)out)[i] = (out_type)(expression); \
    }                                                  \
    break

void OWN(convert)(enum dtype to, void *out, enum dtype from, const void *in, int64_t count) {
    switch (PAIR(from, to)) {
    case PAIR(DTYPE_BOOL, DTYPE_I64): CONVERT(uint8_t, int64_t, x != 0);
    case PAIR(DTYPE_BOOL, DTYPE_F32): CONVERT(uint8_t, float, x != 0);
    case PAIR(DTYPE_U8, DTYPE_I64): CONVERT(uint8_t, int64_t, x);
    case PAIR(DTYPE_U8, DTYPE_F32): CONVERT(uint8_t, float, x);
    case PAIR(DTYPE_I32, DTYPE_I64): CONVERT(int32_t, int64_t, x);
    case PAIR(DTYPE_I32, DTYPE_F32): CONVERT(int32_t, float, x);
    case PAIR(DTYPE_I64, DTYPE_BOOL): CONVERT(int64_t, uint8_t, x != 0);
    case PAIR(DTYPE_I64, DTYPE_U8): CONVERT(int64_t, uint8_t, x);
    case PAIR(DTYPE_I64, DTYPE_I32): CONVERT(int64_t, int32_t, x);
    case PAIR(DTYPE_I64, DTYPE_F32): CONVERT(int64_t, float, (double)x);
    case PAIR(DTYPE_F32, DTYPE_F64): CONVERT(float, double, x);
    case PAIR(DTYPE_F64, DTYPE_F32): CONVERT(double, float, x);
    case PAIR(DTYPE_F32, DTYPE_I64):
        CONVERT(float, int64_t, x >= 0x1p63F ? INT64_MAX : (int64_t)(x >= -0x1p63F ? x : x < 0 ? -0x1p63F : 0));
    default: dtype_convert(to, out, 1, from, in, 1, count);
    }
}

void OWN(wrap_integers)(enum dtype dtype, int64_t *values, int64_t count) {
    void *out = values, *in = values;
    switch (dtype) {
    case DTYPE_BOOL: CONVERT(int64_t, int64_t, x != 0);
    case DTYPE_I8: CONVERT(int64_t, int64_t, (int8_t)x);
    case DTYPE_I16: CONVERT(int64_t, int64_t, (int16_t)x);
    case DTYPE_I32: CONVERT(int64_t, int64_t, (int32_t)x);
    case DTYPE_U8: CONVERT(int64_t, int64_t, (uint8_t)x);
    case DTYPE_U16: CONVERT(int64_t, int64_t, (uint16_t)x);
    case DTYPE_U32: CONVERT(int64_t, int64_t, (uint32_t)x);
    default: break;
    }
}
