/* engine/import/slices.h: cuts axes and lengthens them, for the lowerings of every format. */
#pragma once
#include "engine/import/compose.h"

/* x[start:end:stride] on one axis, as in NumPy. */
struct node *slice_axis(struct graph *graph, struct node *x, int axis, int64_t start, int64_t end, int64_t stride);

enum padding { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };
/* Pads with the tensor's own elements. Negative amounts crop it first. */
struct node *pad_from_within(struct graph *graph, struct node *x, int axis, int64_t before, int64_t after,
                             enum padding mode);
