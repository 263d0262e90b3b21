/* server/codec/decimal.h: the C face of the libraries that convert between reals and decimals. */
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Correctly rounded, from a valid JSON number. What is too large becomes infinite. */
float decimal_to_float(const char *text, const char *end);
double decimal_to_double(const char *text, const char *end);

struct decimal { /* digits * 10^exponent */
    uint32_t digits;
    int exponent;
};
/* The shortest decimal that reads back as `value`, which is finite and positive. It may end in zeros. */
struct decimal decimal_of_float(float value);
/* Writes the shortest text that reads back as a finite `value`, at most 24 bytes, and returns its end. */
char *decimal_write_double(char *out, double value);

#ifdef __cplusplus
}
#endif
