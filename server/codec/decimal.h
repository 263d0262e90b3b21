/* server/codec/decimal.h: the C face of the libraries that convert between reals and decimals. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Correctly rounded, from a valid JSON number. What is too large becomes infinite. */
float decimal_to_float(const char *text, const char *end);
double decimal_to_double(const char *text, const char *end);

/* Writes the shortest text that reads back as a finite `value`, at most 24 bytes, and returns its end. */
char *decimal_write_double(char *out, double value);

#ifdef __cplusplus
}
#endif
