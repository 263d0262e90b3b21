/* engine/runtime/layout.h: whether strides suit a kernel, and which to give an output. */
#pragma once
#include "engine/runtime/backend.h"

bool layout_holds(enum layout layout, const struct strided *tensor);
/* The order of axes in which the largest of these inputs lies, among those of the output's rank. Following it keeps a
 * convolution's layout through the ops between, with no copy. */
void layout_order_like(const struct strided inputs[], int count, int rank, int order[MAX_RANK]);
/* The order in which to copy a tensor into a layout: its own, where the layout leaves that open. */
void layout_order_for(enum layout layout, const struct strided *tensor, int order[MAX_RANK]);
