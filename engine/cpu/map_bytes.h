/* engine/cpu/map_bytes.h: finds where a MAP goes in and out of 8-bit integers, as quantised models do between all their
 * layers, so that it need not widen them to 64 bits. Any thread may call it. */
#pragma once
#include "engine/runtime/backend.h"

/* Each mask has a bit for each instruction. */
struct map_bytes {
    uint32_t floating; /* its 8-bit result is only ever cast to FP32, so it is held as that */
    /* Among those, a cast that ends cast(clamp(round(x) + zero)) over its type's whole range, which is one loop; */
    uint32_t quantizes;
    uint32_t absorbed; /* and the steps before it, which are not run */
    uint8_t x[MAP_MAX_INSTRUCTIONS];
    int8_t zero[MAP_MAX_INSTRUCTIONS]; /* -1 if none is added */
};

struct map_bytes map_find_bytes(const struct step *step);
