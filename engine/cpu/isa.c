#include "engine/cpu/isa.h"
#include <stdlib.h>
#include <string.h>

extern const struct isa isa_portable, isa_avx2, isa_avx512;

const struct isa *isa_supported(int index) {
#ifdef __x86_64__
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &isa_avx2;
    if (index == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return &isa_avx512;
#endif
    return index == 0 ? &isa_portable : NULL;
}

const struct isa *isa_best(void) {
    int index = 0;
    while (isa_supported(index + 1)) index++;
    return isa_supported(index);
}

bool isa_choose(const struct isa **out, struct error *err) {
    static const char *const names[] = {"portable", "avx2", "avx512"};
    const char *limit = getenv("HEARTH_CPU_ISA");
    int index = (int)COUNT(names) - 1;
    while (limit && *limit && strcmp(limit, names[index]) != 0)
        if (--index < 0)
            return error_set(err, ERR_INVALID, "HEARTH_CPU_ISA is '%s', expected portable, avx2 or avx512", limit);
    while (!isa_supported(index)) index--;
    *out = isa_supported(index);
    return true;
}
