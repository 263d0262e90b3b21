/* engine/base/dtype.h: element types. */
#pragma once
#include "engine/base/macros.h"

/* X(identifier, name in the V2 protocol, C type of one stored element) */
#define DTYPES(X)              \
    X(F32, "FP32", float)      \
    X(F64, "FP64", double)     \
    X(F16, "FP16", uint16_t)   \
    X(BF16, "BF16", uint16_t)  \
    X(I8, "INT8", int8_t)      \
    X(I16, "INT16", int16_t)   \
    X(I32, "INT32", int32_t)   \
    X(I64, "INT64", int64_t)   \
    X(U8, "UINT8", uint8_t)    \
    X(U16, "UINT16", uint16_t) \
    X(U32, "UINT32", uint32_t) \
    X(U64, "UINT64", uint64_t) \
    X(BOOL, "BOOL", uint8_t)

enum dtype {
#define X(id, name, type) DTYPE_##id,
    DTYPES(X)
#undef X
        DTYPE_COUNT
};

size_t dtype_size(enum dtype dtype);
const char *dtype_name(enum dtype dtype);
bool dtype_parse(const char *name, enum dtype *out);
static inline bool dtype_is_real(enum dtype dtype) { return dtype <= DTYPE_BF16; }
static inline bool dtype_is_half(enum dtype dtype) { return dtype == DTYPE_F16 || dtype == DTYPE_BF16; }

/* Converts `count` elements; the steps count elements. Reals round to the nearest even. A real becomes an integer by
 * truncation, saturating at the limits of INT64 (of UINT64 for that type) with NaN as 0, and integers wrap into
 * narrower ones. */
void dtype_convert(enum dtype to, void *out, int64_t out_step, enum dtype from, const void *in, int64_t in_step,
                   int64_t count);
/* Adds one packed array to another. */
void dtype_accumulate(enum dtype dtype, void *sums, const void *terms, int64_t count);
/* Element `index` of a packed array. */
double dtype_real_at(enum dtype dtype, const void *data, int64_t index);
int64_t dtype_integer_at(enum dtype dtype, const void *data, int64_t index);
