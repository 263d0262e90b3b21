/* Looks for NaN and infinity among reals of any type, by their bits. */
#include "engine/cpu/isa/vector.h"

typedef uint64_t words __attribute__((vector_size(LANES * 4)));

/* The exponent bits of each real in a word. */
static const uint64_t exponent_masks[] = {
    [DTYPE_F32] = 0x7f8000007f800000,
    [DTYPE_F64] = 0x7ff0000000000000,
    [DTYPE_F16] = 0x7c007c007c007c00,
    [DTYPE_BF16] = 0x7f807f807f807f80,
};

/* Adding 1 to an exponent carries into the sign's place only if it is all ones. */
void OWN(check_finite)(enum dtype dtype, const void *reals, size_t bytes, bool *finite) {
    const uint64_t mask = exponent_masks[dtype], one = mask & ~(mask << 1), sign = mask << 1 & ~mask;
    words carries = {0}, last = {0};
    size_t at = 0;
    for (words next; at + sizeof next <= bytes; at += sizeof next) {
        memcpy(&next, (const char *)reals + at, sizeof next);
        carries |= (next & mask) + one;
    }
    memcpy(&last, (const char *)reals + at, bytes - at);
    carries |= (last & mask) + one;
    *finite = true;
    for (int lane = 0; lane < LANES / 2; lane++) *finite &= !(carries[lane] & sign);
}
