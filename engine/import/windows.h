/* engine/import/windows.h: what the convolutions and pools of every format share. Channels come first. */
#pragma once
#include "engine/import/compose.h"

/* How far the window reaches along one axis. */
int64_t window_reach(struct dims *dims, const struct window *window, int axis);
/* Shares padding between the two ends of an axis. */
void share_padding(struct dims *dims, struct window *window, int axis, int64_t total, bool more_after);
/* Sets the padding that gives one output for each stride over x. */
void pad_to_same(struct dims *dims, struct window *window, const struct node *x, bool more_after);
/* The window with its trailing padding cut or stretched to end where the last of the outputs' windows does. */
struct window window_to_last(struct dims *dims, struct window window, const struct node *x, const struct node *outputs);
/* The weight is [channels, filters / groups, window...]. The window's padding crops the result, and `extra` lengthens
 * each of its axes. */
struct node *transposed_conv(struct graph *graph, struct node *x, struct node *weight, const struct window *window,
                             const int64_t extra[], int64_t groups);
