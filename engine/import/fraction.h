/* engine/import/fraction.h: follows shape arithmetic through floating point, as in `int(height / 2)`.
 * The constants that it relies on are pinned. */
#pragma once
#include "engine/import/compose.h"

struct fraction {
    int64_t top, bottom; /* dims; the bottom is not negative */
    bool rounded;        /* floating point holds it only nearly */
};

/* The simplest fraction that rounds to an FP32 number, if there is a simple one. */
bool real_fraction(double real, struct fraction *out);
/* Element `index` of a small tensor, if it follows from shapes and simple constants. */
bool node_fraction(struct graph *graph, struct node *node, int64_t index, struct fraction *out);
/* A real tensor that depends on a request's shapes alone, as integer dims. NULL for any other. */
struct node *truncated_dims(struct graph *graph, struct node *node, enum dtype dtype);
/* A count from a tensor of one element, which may be real. One that depends on a request's elements ends a region. */
int64_t whole_dim(struct graph *graph, struct node *x);
