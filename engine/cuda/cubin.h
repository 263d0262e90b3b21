/* engine/cuda/cubin.h: device code, from NVRTC or from a cache on disk. It needs no GPU. Any thread may call these. */
#pragma once
#include "engine/base/error.h"

/* The caller frees `data`, even after a failure. */
struct cubin {
    char *data;
    size_t bytes;
};

/* `architecture` is 90 for compute capability 9.0. `scruples` is NULL, or up to four further options and then NULL,
 * with which any remark from the compiler is a failure. */
MUST_USE bool cubin_compile(const char *source, const char *name, int architecture, const char *const scruples[],
                            struct cubin *out, struct error *err);
/* From the cache, or else compiled and put there. A cache that is damaged or cannot be written costs only time. */
MUST_USE bool cubin_obtain(const char *source, const char *name, int architecture, struct cubin *out,
                           struct error *err);
