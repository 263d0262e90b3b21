/* engine/import/onnx/operators/interpolation.h: what resizing and sampling share. */
#pragma once
#include "engine/import/onnx/step.h"

enum interpolation { INTERPOLATE_NEAREST, INTERPOLATE_LINEAR, INTERPOLATE_CUBIC };

/* The weight of a sample at a signed distance. A linear one reaches 1 each way, and a cubic one, shaped by `a`, 2. */
struct node *sample_weight(struct graph *graph, enum interpolation mode, struct node *distance, double a);
/* A whole real position as an INT64 index, brought within an axis. */
struct node *index_within(struct graph *graph, struct node *position, int64_t extent);
/* Whether a real position is from 0 to extent - 1. */
struct node *lies_within(struct graph *graph, struct node *position, int64_t extent);
