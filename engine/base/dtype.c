#include "engine/base/dtype.h"
#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
#define X(id, name, type) {name, sizeof(type)},
    DTYPES(X)
#undef X
};

size_t dtype_size(enum dtype dtype) { return dtypes[dtype].size; }
const char *dtype_name(enum dtype dtype) { return dtypes[dtype].name; }

bool dtype_parse(const char *name, enum dtype *out) {
    for (*out = 0; *out < DTYPE_COUNT; ++*out)
        if (strcmp(name, dtypes[*out].name) == 0) return true;
    return false;
}

union bits32 {
    float real;
    uint32_t bits;
};

static float widen_bf16(uint16_t value) { return (union bits32){.bits = (uint32_t)value << 16}.real; }

static uint16_t round_to_bf16(float value) {
    uint32_t bits = (union bits32){value}.bits;
    return (uint16_t)((isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static float widen_f16(uint16_t value) {
    uint32_t magnitude = (uint32_t)(value & 0x7fff) << 13;
    union bits32 wide = {(union bits32){.bits = magnitude}.real * 0x1p112F};
    if ((value & 0x7c00) == 0x7c00) wide.bits = magnitude | 0x7f800000;
    wide.bits |= (uint32_t)(value & 0x8000) << 16;
    return wide.real;
}

static uint16_t round_to_f16(double value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return sign | 0x7e00;
    if (fabs(value) >= 65520) return sign | 0x7c00;
    int exponent = MAX(ilogb(value), -14);
    /* The leading bit of the significand adds the missing 1 to the biased exponent. */
    return sign | (uint16_t)(((exponent + 14) << 10) + (int)nearbyint(ldexp(fabs(value), 10 - exponent)));
}

static int64_t truncate_real(double value, enum dtype to) {
    if (to == DTYPE_BOOL) return value != 0;
    if (to == DTYPE_U64 && value >= 0x1p63) return value >= 0x1p64 ? -1 : (int64_t)(uint64_t)value;
    return isnan(value) ? 0 : value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

enum { CHUNK = 256 };
union chunk {
    double real[CHUNK];
    int64_t integer[CHUNK];
};

#define EACH(statement)                            \
    for (int64_t i = 0; i < count; i++) statement; \
    break
#define IN(type) ((const type *)in)[i * step]
#define OUT(type) ((type *)out)[i * step]

static void load_chunk(union chunk *chunk, enum dtype from, const void *in, int64_t step, int64_t count) {
    switch (from) {
    case DTYPE_F32: EACH(chunk->real[i] = IN(float));
    case DTYPE_F64: EACH(chunk->real[i] = IN(double));
    case DTYPE_F16: EACH(chunk->real[i] = widen_f16(IN(uint16_t)));
    case DTYPE_BF16: EACH(chunk->real[i] = widen_bf16(IN(uint16_t)));
    case DTYPE_I8: EACH(chunk->integer[i] = (int64_t)IN(int8_t));
    case DTYPE_I16: EACH(chunk->integer[i] = IN(int16_t));
    case DTYPE_I32: EACH(chunk->integer[i] = IN(int32_t));
    case DTYPE_U8: EACH(chunk->integer[i] = IN(uint8_t));
    case DTYPE_U16: EACH(chunk->integer[i] = IN(uint16_t));
    case DTYPE_U32: EACH(chunk->integer[i] = IN(uint32_t));
    case DTYPE_BOOL: EACH(chunk->integer[i] = IN(uint8_t) != 0);
    default: EACH(chunk->integer[i] = IN(int64_t));
    }
}

static void store_chunk(const union chunk *chunk, enum dtype to, void *out, int64_t step, int64_t count) {
    switch (to) {
    case DTYPE_F32: EACH(OUT(float) = (float)chunk->real[i]);
    case DTYPE_F64: EACH(OUT(double) = chunk->real[i]);
    case DTYPE_F16: EACH(OUT(uint16_t) = round_to_f16(chunk->real[i]));
    case DTYPE_BF16: EACH(OUT(uint16_t) = round_to_bf16((float)chunk->real[i]));
    case DTYPE_BOOL: EACH(OUT(uint8_t) = chunk->integer[i] != 0);
    case DTYPE_I8:
    case DTYPE_U8: EACH(OUT(uint8_t) = (uint8_t)chunk->integer[i]);
    case DTYPE_I16:
    case DTYPE_U16: EACH(OUT(uint16_t) = (uint16_t)chunk->integer[i]);
    case DTYPE_I32:
    case DTYPE_U32: EACH(OUT(uint32_t) = (uint32_t)chunk->integer[i]);
    default: EACH(OUT(int64_t) = chunk->integer[i]);
    }
}

static void move_elements(size_t size, void *out, int64_t step, const void *in, int64_t in_step, int64_t count) {
    switch (step == 1 && in_step == 1 ? 0 : size) {
    case 0: memcpy(out, in, (size_t)count * size); break;
    case 1: EACH(OUT(uint8_t) = ((const uint8_t *)in)[i * in_step]);
    case 2: EACH(OUT(uint16_t) = ((const uint16_t *)in)[i * in_step]);
    case 4: EACH(OUT(uint32_t) = ((const uint32_t *)in)[i * in_step]);
    default: EACH(OUT(uint64_t) = ((const uint64_t *)in)[i * in_step]);
    }
}

#ifdef __x86_64__
/* Whole models' weights pass between FP32 and the half types at each load. Returns how many elements it did. */
__attribute__((target("avx2,f16c"))) static int64_t convert_halves(enum dtype to, void *out, enum dtype from,
                                                                   const void *in, int64_t in_step, int64_t count) {
    const float *reals = in;
    int64_t i = 0;
    if (from == DTYPE_F32 && to == DTYPE_F16)
        for (; i + 8 <= count; i += 8) {
            const float *p = reals + i * in_step;
            int64_t s = in_step;
            __m256 wide = s == 1
                              ? _mm256_loadu_ps(p)
                              : _mm256_setr_ps(p[0], p[s], p[2 * s], p[3 * s], p[4 * s], p[5 * s], p[6 * s], p[7 * s]);
            _mm_storeu_si128((__m128i *)((uint16_t *)out + i), _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
        }
    if (from == DTYPE_F16 && to == DTYPE_F32 && in_step == 1)
        for (; i + 8 <= count; i += 8)
            _mm256_storeu_ps((float *)out + i,
                             _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)((const uint16_t *)in + i))));
    if (from == DTYPE_F32 && to == DTYPE_BF16)
        for (; i < count; i++) ((uint16_t *)out)[i] = round_to_bf16(reals[i * in_step]);
    return i;
}
#endif

void dtype_convert(enum dtype to, void *out, int64_t out_step, enum dtype from, const void *in, int64_t in_step,
                   int64_t count) {
    if (count == 0) return;
    if (to == from) {
        move_elements(dtype_size(to), out, out_step, in, in_step, count);
        return;
    }
    int64_t done = 0;
#ifdef __x86_64__
    if (out_step == 1 && __builtin_cpu_supports("avx2")) done = convert_halves(to, out, from, in, in_step, count);
#endif
    for (union chunk chunk; done < count; done += CHUNK) {
        int64_t size = MIN(CHUNK, count - done);
        load_chunk(&chunk, from, (const char *)in + done * in_step * (int64_t)dtype_size(from), in_step, size);
        if (dtype_is_real(from) && !dtype_is_real(to))
            for (int64_t i = 0; i < size; i++) chunk.integer[i] = truncate_real(chunk.real[i], to);
        else if (!dtype_is_real(from) && dtype_is_real(to))
            for (int64_t i = 0; i < size; i++)
                chunk.real[i] = from == DTYPE_U64 ? (double)(uint64_t)chunk.integer[i] : (double)chunk.integer[i];
        store_chunk(&chunk, to, (char *)out + done * out_step * (int64_t)dtype_size(to), out_step, size);
    }
}

void dtype_accumulate(enum dtype dtype, void *sums, const void *terms, int64_t count) {
    if (dtype == DTYPE_F32) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) ((float *)sums)[i] += ((const float *)terms)[i];
        return;
    }
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t size = MIN(CHUNK, count - done), skipped = done * (int64_t)dtype_size(dtype);
        union chunk sum, term;
        load_chunk(&sum, dtype, (char *)sums + skipped, 1, size);
        load_chunk(&term, dtype, (const char *)terms + skipped, 1, size);
        for (int64_t i = 0; i < size; i++)
            if (dtype_is_real(dtype))
                sum.real[i] += term.real[i];
            else
                sum.integer[i] += term.integer[i];
        store_chunk(&sum, dtype, (char *)sums + skipped, 1, size);
    }
}

double dtype_real_at(enum dtype dtype, const void *data, int64_t index) {
    double value = 0;
    dtype_convert(DTYPE_F64, &value, 1, dtype, (const char *)data + index * (int64_t)dtype_size(dtype), 1, 1);
    return value;
}

int64_t dtype_integer_at(enum dtype dtype, const void *data, int64_t index) {
    int64_t value = 0;
    dtype_convert(DTYPE_I64, &value, 1, dtype, (const char *)data + index * (int64_t)dtype_size(dtype), 1, 1);
    return value;
}
