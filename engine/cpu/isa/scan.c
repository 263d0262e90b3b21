/* Running sums. Those of FP32 are kept in double precision. */
#include "engine/cpu/isa/vector.h"

#define DEFINE_SCAN(name, type, sum_type)                                                                        \
    static void name(struct scanning lines) {                                                                    \
        typedef type element;                                                                                    \
        const element *in = lines.in;                                                                            \
        element *out = lines.out;                                                                                \
        if (lines.exclusive) {                                                                                   \
            memset(out, 0, sizeof *out *(size_t)lines.width);                                                    \
            out += lines.stride, lines.length--;                                                                 \
        }                                                                                                        \
        if (lines.width == 1) {                                                                                  \
            sum_type sum = 0;                                                                                    \
            for (int64_t at = 0; lines.length-- > 0; at += lines.stride) out[at] = (element)(sum += in[at]);     \
            return;                                                                                              \
        }                                                                                                        \
        sum_type sums[SCAN_MOST_WIDTH];                                                                          \
        memset(sums, 0, sizeof *sums *(size_t)lines.width);                                                      \
        for (int64_t at = 0; lines.length-- > 0; at += lines.stride)                                             \
            VECTORIZED for (int64_t i = 0; i < lines.width; i++) out[at + i] = (element)(sums[i] += in[at + i]); \
    }
DEFINE_SCAN(scan_reals, float, double)
DEFINE_SCAN(scan_words, int32_t, int32_t)
DEFINE_SCAN(scan_integers, int64_t, int64_t)

void OWN(scan)(const struct scanning *lines) {
    (lines->dtype == DTYPE_F32 ? scan_reals : lines->dtype == DTYPE_I32 ? scan_words : scan_integers)(*lines);
}
