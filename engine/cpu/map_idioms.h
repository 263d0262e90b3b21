/* engine/cpu/map_idioms.h: finds the runs of a MAP's instructions that one loop can do. Most go in and out of 8-bit
 * integers, as quantised models do between all their layers, which then need not be widened to 64 bits. Any thread may
 * call it. */
#pragma once
#include "engine/runtime/backend.h"

/* Each mask has a bit for each instruction. */
struct map_idioms {
    uint32_t floating; /* its 8-bit result is only ever cast to FP32, so it is held as that */
    /* Each of these ends a chain that is one loop, where its zero point and its scale are single numbers: */
    uint32_t quantizes;   /* cast(clamp(round(x / scale) + zero)), over its type's whole range */
    uint32_t dequantizes; /* (cast(x) - zero) * scale, of bytes that are loaded for nothing else */
                          /* And these, whatever their operands: */
    uint32_t shifts;      /* x * scale + zero, as after a norm */
    uint32_t rectifies;   /* those of them that end in a ReLU */
    uint32_t absorbed;    /* the steps before any of those, which are not run */
    struct map_chain {
        int8_t x, zero, scale; /* instructions; the last two may be -1 for none */
    } chains[MAP_MAX_INSTRUCTIONS];
    bool is_sum; /* it only quantises the sum of two dequantised inputs, which lie as the output does */
};

/* `varying` marks the instructions whose elements are not all the same. */
struct map_idioms map_find_idioms(const struct step *step, uint32_t varying);
