#include "server/codec/decimal.h"
#include <charconv>
#include <fast_float/fast_float.h>

template <typename Real> static Real parse(const char *text, const char *end) {
    Real value = 0;
    fast_float::from_chars(text, end, value);
    return value;
}

float decimal_to_float(const char *text, const char *end) { return parse<float>(text, end); }
double decimal_to_double(const char *text, const char *end) { return parse<double>(text, end); }

char *decimal_write_double(char *out, double value) { return std::to_chars(out, out + 24, value).ptr; }
