/* engine/ops/map.h: what the parts of the MAP primitive share. */
#pragma once
#include "engine/ops/op.h"

/* The reference works on runs of elements, to spread the cost of decoding an instruction. */
enum { BLOCK = 256 };
union block {
    double real[BLOCK];
    int64_t integer[BLOCK];
};

/* `dtype` is the operands'. */
void formula_apply_block(enum formula formula, enum dtype dtype, const union block *a, const union block *b,
                         union block *out, int count);
struct node *map_simplify(struct graph *graph, const struct node *node);
