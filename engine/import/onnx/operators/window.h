/* engine/import/onnx/operators/window.h: the attributes that convolutions and pools share. */
#pragma once
#include "engine/import/onnx/step.h"
#include "engine/import/windows.h"

#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"
#define SPACE_LIMIT "Up to 3 spatial axes"

enum automatic { AUTO_NONE, AUTO_VALID, AUTO_SAME_UPPER, AUTO_SAME_LOWER };
enum automatic automatic_padding(const struct step *step);
/* The number of spatial axes, or 0 after a failure. */
int space_of(const struct step *step, const struct node *x);
/* An attribute of `count` numbers from `least` up, each of which is `least` if it is absent. */
struct list spatial_attribute(const struct step *step, const char *name, int count, int64_t least);
/* The window over `space` axes, before any automatic padding. `size` is NULL if kernel_shape gives it. */
struct window window_attributes(const struct step *step, int space, const int64_t size[]);
/* The same over x, with automatic padding. */
struct window window_over(const struct step *step, const struct node *x, const int64_t size[]);
