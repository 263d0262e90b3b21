/* engine/import/norms.h: the normalisations that work by channel, for the lowerings of every format. */
#pragma once
#include "engine/import/compose.h"

/* x * scale + shift, each of which is a vector along `axis`. */
struct node *per_channel(struct graph *graph, struct node *x, struct node *scale, struct node *shift, int axis);

struct batch_statistics {
    struct node *scale, *shift, *mean, *variance;
};
struct node *batch_normalized(struct graph *graph, struct node *x, const struct batch_statistics *given, double epsilon,
                              int axis);
/* x is not NULL, and is [batch, channels, ...]. */
struct node *normalized_in_groups(struct graph *graph, struct node *x, int64_t groups, double epsilon);
