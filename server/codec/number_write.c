#include "server/codec/decimal.h"
#include "server/codec/number.h"
#include <math.h>
#include <string.h>

#define ZEROS UINT64_C(0x3030303030303030)

static inline void store8(char *out, uint64_t bytes) { memcpy(out, &bytes, sizeof bytes); }

/* The digits of a number below 10^8, one a byte, in the order of text. Each step halves every group at once. */
static inline uint64_t eight_digits(uint32_t number) {
    uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t hundreds = (fours * 10486) >> 20 & 0x0000007f0000007f;
    uint64_t pairs = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = (pairs * 103) >> 10 & 0x000f000f000f000f;
    return tens | (pairs - 10 * tens) << 8;
}

static inline char *write_short_unsigned(char *out, uint32_t number) {
    uint64_t digits = eight_digits(number);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    store8(out, (digits + ZEROS) >> 8 * zeros);
    return out + 8 - zeros;
}

static char *write_unsigned(char *out, uint64_t number) {
    enum { GROUP = 100000000 };
    if (number < GROUP) return write_short_unsigned(out, (uint32_t)number);
    out = write_unsigned(out, number / GROUP);
    store8(out, eight_digits((uint32_t)(number % GROUP)) + ZEROS);
    return out + 8;
}

static inline char *write_signed(char *out, int64_t number) {
    *out = '-';
    return write_unsigned(out + (number < 0), number < 0 ? -(uint64_t)number : (uint64_t)number);
}

static char *write_special(char *out, double value) {
    if (value == 0) return stpcpy(out, signbit(value) ? "-0.0" : "0.0");
    return stpcpy(out, isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
}

/* Every real has a point or an exponent, so that no reader takes it for an integer. */
static char *write_double(char *out, double value) {
    if (value == 0 || !isfinite(value)) return write_special(out, value);
    char *end = decimal_write_double(out, value);
    *end = '\0';
    return strpbrk(out, ".e") ? end : stpcpy(end, ".0");
}

/* Writes whole words and lets later ones overlap them, so that the usual range takes no branch on sign or length. */
static inline char *write_float(char *out, float value) {
    static const uint32_t powers[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000};
    if (value == 0 || !isfinite(value)) return write_special(out, value);
    /* The one float whose shortest text turns into its neighbour when read as a double first, as most clients do. */
    if (fabsf(value) == 0x1.5c87fap-84F) return write_double(out, value);
    *out = '-';
    out += value < 0;

    struct decimal decimal = decimal_of_float(fabsf(value));
    int width = (32 - __builtin_clz(decimal.digits)) * 1233 >> 12;
    width += decimal.digits >= powers[width];
    uint32_t nine = decimal.digits * powers[9 - width];
    char first = (char)('0' + nine / powers[8]);
    uint64_t rest = eight_digits(nine % powers[8]);
    int count = 1 + (rest != 0) * (8 - __builtin_clzll(rest | 1) / 8);
    int point = width + decimal.exponent; /* how many digits come before it */
    rest += ZEROS;

    if (point < -4 || point > 8) {
        out[0] = first;
        out[1] = '.';
        store8(out + 2, rest);
        out += count + (count > 1);
        *out++ = 'e';
        return write_signed(out, point - 1);
    }
    int below_one = point <= 0, whole = MAX(point, 1), lead = below_one * (2 - point);
    store8(out, ZEROS);
    out[lead] = first;
    store8(out + lead + 1, rest);
    store8(out + lead + whole + 1 - below_one, rest >> 8 * (whole - 1));
    out[whole] = '.';
    return out + lead + MAX(count, point + 1) + 1 - below_one;
}

char *numbers_write(char *out, enum dtype dtype, const void *data, size_t count) {
#define EACH(type, expression)                  \
    for (size_t i = 0; i < count; i++) {        \
        type element = ((const type *)data)[i]; \
        out = (expression);                     \
        *out++ = ',';                           \
    }                                           \
    return out
    switch (dtype) {
    case DTYPE_F32: EACH(float, write_float(out, element));
    case DTYPE_F64: EACH(double, write_double(out, element));
    case DTYPE_F16:
    case DTYPE_BF16: EACH(uint16_t, write_float(out, (float)dtype_real_at(dtype, &element, 0)));
    case DTYPE_I8: EACH(int8_t, write_signed(out, element));
    case DTYPE_I16: EACH(int16_t, write_signed(out, element));
    case DTYPE_I32: EACH(int32_t, write_signed(out, element));
    case DTYPE_I64: EACH(int64_t, write_signed(out, element));
    case DTYPE_U8: EACH(uint8_t, write_unsigned(out, element));
    case DTYPE_U16: EACH(uint16_t, write_unsigned(out, element));
    case DTYPE_U32: EACH(uint32_t, write_unsigned(out, element));
    case DTYPE_U64: EACH(uint64_t, write_unsigned(out, element));
    default: EACH(uint8_t, stpcpy(out, element ? "true" : "false"));
    }
#undef EACH
}
