/* engine/import/onnx/operators/window.h: the attributes that convolutions and pools share. */
#pragma once
#include "engine/import/onnx/step.h"

#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"

/* The window over `space` axes, before any automatic padding. `size` is NULL if kernel_shape gives it. */
struct window window_attributes(const struct step *step, int space, const int64_t size[]);
/* How far the window reaches along one axis. */
int64_t window_reach(struct dims *dims, const struct window *window, int axis);
/* A convolution with the step's attributes. `bias` may be NULL. */
struct node *convolve(const struct step *step, struct node *x, struct node *weight, struct node *bias);
