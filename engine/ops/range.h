/* engine/ops/range.h: index tensors as affine functions of position, which lets a gather by one become a view. */
#pragma once
#include "engine/ops/op.h"

/* Whether `node` is an INT64 tensor that is such a function, when broadcast to `shape`. An axis of 1 has step 0. */
bool range_of_node(const struct node *node, const struct shape *shape, struct range_attributes *out);
/* The simpler form of a MAP, VIEW or RESHAPE of such tensors, or NULL. */
struct node *range_simplify(struct graph *graph, const struct node *node);
/* Has `view` read axis `axis` of `x` at the positions in `range`, whose `shape` begins at the view's axis `first`.
 * False unless they advance along one axis at most, and never count from the end. */
bool range_select(struct graph *graph, const struct range_attributes *range, const struct shape *shape, int first,
                  int axis, struct view_attributes *view);
/* Adds the view, with guards in place of the bounds checks that a gather would make. */
struct node *range_view(struct graph *graph, struct node *x, const struct view_attributes *view,
                        const struct shape *shape);
