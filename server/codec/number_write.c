#include "server/codec/decimal.h"
#include "server/codec/number.h"
#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define WORD(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define ZEROS UINT64_C(0x3030303030303030)

INLINE void store8(char *out, uint64_t bytes) { memcpy(out, &bytes, sizeof bytes); }

/* The digits of a number below 10^8, one a byte, in the order of text. Each step halves every group at once. */
INLINE uint64_t eight_digits(uint32_t number) {
    uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t hundreds = (fours * 10486) >> 20 & 0x0000007f0000007f;
    uint64_t pairs = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = (pairs * 103) >> 10 & 0x000f000f000f000f;
    return tens | (pairs - 10 * tens) << 8;
}

INLINE char *write_short_unsigned(char *out, uint32_t number) {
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

INLINE char *write_signed(char *out, int64_t number) {
    *out = '-';
    return write_unsigned(out + (number < 0), number < 0 ? -(uint64_t)number : (uint64_t)number);
}

INLINE char *write_special(char *out, double value) {
    if (isnan(value)) return WORD(out, "NaN");
    *out = '-';
    out += signbit(value) != 0;
    return value == 0 ? WORD(out, "0.0") : WORD(out, "Infinity");
}

/* Every real has a point or an exponent, so that no reader takes it for an integer. */
static char *write_double(char *out, double value) {
    if (value == 0 || !isfinite(value)) return write_special(out, value);
    char *end = decimal_write_double(out, value);
    *end = '\0';
    return strpbrk(out, ".e") ? end : WORD(end, ".0");
}

/* For each exponent of a float: the power of ten that makes the gap between neighbours from 1 to 10. */
static struct scaling {
    double factor, reach; /* what is nearer than `reach` to a scaled float reads back as it, also by way of a double */
    int exponent;
} scalings[255];

__attribute__((constructor)) static void make_scalings(void) {
    for (int biased = 0; biased < (int)COUNT(scalings); biased++) {
        double gap = ldexp(1, MAX(biased, 1) - 150), exponent = floor(log10(gap)), factor = pow(10, -exponent);
        scalings[biased] = (struct scaling){factor, gap * factor / 2 - 1e-6, (int)exponent};
    }
}

enum { BLOCK = 64 };

struct decimals { /* Nine digits each, of which the first is not zero. */
    uint32_t first[BLOCK];
    uint64_t rest[BLOCK]; /* as from eight_digits */
    int point[BLOCK];     /* how many digits come before it */
};

INLINE double nearest_integer(double value) { return (value + 0x1.8p52) - 0x1.8p52; }

/* Once a float is scaled, the nearest integer is always within reach, and at most one multiple of ten, which is
 * shorter. Each loop is short and has no branch, so many floats are under way at once. */
INLINE void find_decimals(const float values[], size_t count, struct decimals *out) {
    static const uint32_t powers[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000};
    uint32_t digits[BLOCK];
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits = MIN((bits & INT32_MAX) - 1, 0x7f7ffffe) + 1; /* Zeros and what is not finite are written another way. */
        float magnitude;
        memcpy(&magnitude, &bits, sizeof bits);
        const struct scaling *scaling =
            &scalings[(bits - 1) >> 23]; /* A power of two takes the smaller gap below it. */
        double scaled = magnitude * scaling->factor, tens = 10 * nearest_integer(scaled * 0.1);
        uint32_t longer = (uint32_t)nearest_integer(scaled),
                 use_tens = -(uint32_t)(fabs(scaled - tens) < scaling->reach);
        digits[i] = longer ^ ((longer ^ (uint32_t)tens) & use_tens);
        out->point[i] = scaling->exponent;
    }
    for (size_t i = 0; i < count; i++) {
        unsigned width = (32 - (unsigned)__builtin_clz(digits[i])) * 1233 >> 12;
        width += digits[i] >= powers[width];
        out->point[i] += (int)width;
        digits[i] *= powers[9 - width];
    }
    for (size_t i = 0; i < count; i++) {
        out->first[i] = digits[i] / 100000000;
        out->rest[i] = eight_digits(digits[i] % 100000000);
    }
}

/* Writes whole words and lets later ones overlap them, so that the usual range takes no branch on sign or length. */
INLINE char *write_decimal(char *out, char first, uint64_t rest, int point) {
    int count = 1 + (rest ? 8 - __builtin_clzll(rest) / 8 : 0);
    rest += ZEROS;
    if (point < -4 || point > 8) {
        out[0] = first;
        out[1] = '.';
        store8(out + 2, rest);
        out += count + (count > 1);
        *out++ = 'e';
        return write_signed(out, point - 1);
    }
    /* By point, from -4: where the first digit goes, where the point, and where the digits after the whole part. */
    static const struct {
        uint8_t first, point, tail, skipped_bits;
    } layouts[] = {{6, 1, 7, 0},  {5, 1, 6, 0},  {4, 1, 5, 0},  {3, 1, 4, 0},  {2, 1, 3, 0},
                   {0, 1, 2, 0},  {0, 2, 3, 8},  {0, 3, 4, 16}, {0, 4, 5, 24}, {0, 5, 6, 32},
                   {0, 6, 7, 40}, {0, 7, 8, 48}, {0, 8, 9, 56}};
    __auto_type layout = layouts[point + 4];
    store8(out, ZEROS);
    out[layout.first] = first;
    store8(out + layout.first + 1, rest);
    store8(out + layout.tail, rest >> layout.skipped_bits);
    out[layout.point] = '.';
    return out + layout.tail - layout.point + MAX(count, point + 1);
}

/* Where there are BMI2 and LZCNT, shifts and counts of zeros are several times quicker. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
__attribute__((target_clones("arch=x86-64-v3", "default")))
#endif
static char *
write_floats(char *out, enum dtype dtype, const char *data, size_t count) {
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t block = MIN(count - done, (size_t)BLOCK);
        float widened[BLOCK];
        const float *values = dtype == DTYPE_F32 ? (const float *)data + done : widened;
        if (dtype != DTYPE_F32)
            dtype_convert(DTYPE_F32, widened, 1, dtype, (const uint16_t *)data + done, 1, (int64_t)block);
        struct decimals decimals;
        find_decimals(values, block, &decimals);
        for (size_t i = 0; i < block; i++) {
            uint32_t bits;
            memcpy(&bits, &values[i], sizeof bits);
            *out = '-';
            out = (bits & INT32_MAX) - 1 < 0x7f7fffff
                      ? write_decimal(out + (bits >> 31), (char)('0' + decimals.first[i]), decimals.rest[i],
                                      decimals.point[i])
                      : write_special(out, values[i]);
            *out++ = ',';
        }
    }
    return out;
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
    case DTYPE_F64: EACH(double, write_double(out, element));
    case DTYPE_F16:
    case DTYPE_BF16:
    case DTYPE_F32: return write_floats(out, dtype, data, count);
    case DTYPE_I8: EACH(int8_t, write_signed(out, element));
    case DTYPE_I16: EACH(int16_t, write_signed(out, element));
    case DTYPE_I32: EACH(int32_t, write_signed(out, element));
    case DTYPE_I64: EACH(int64_t, write_signed(out, element));
    case DTYPE_U8: EACH(uint8_t, write_unsigned(out, element));
    case DTYPE_U16: EACH(uint16_t, write_unsigned(out, element));
    case DTYPE_U32: EACH(uint32_t, write_unsigned(out, element));
    case DTYPE_U64: EACH(uint64_t, write_unsigned(out, element));
    default: EACH(uint8_t, element ? WORD(out, "true") : WORD(out, "false"));
    }
#undef EACH
}
