/* engine/import/resizing.h: resizes one axis at a time, by a few gathers whose indices and weights follow from the
 * shapes. */
#pragma once
#include "engine/import/compose.h"

enum interpolation { INTERPOLATE_NEAREST, INTERPOLATE_LINEAR, INTERPOLATE_CUBIC };
enum transform { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, TF_NEAREST, TF_CROP };
enum rounding { PREFER_FLOOR, PREFER_CEILING, FLOOR, CEILING };

struct resizing {
    struct graph *graph;
    enum interpolation mode;
    enum transform transform;
    enum rounding rounding;
    enum dtype real; /* of positions and weights */
    bool antialias, excludes_outside;
    double cubic, extrapolation;
};

struct stretch {
    int axis;
    int64_t from, to;
    struct node *scale;       /* a real scalar, which need not be to / from */
    struct node *start, *end; /* of the region, for TF_CROP */
    bool rounds_up;           /* whatever the resizing says, as early opsets do along an axis that shrinks */
};

/* The stretches come outermost first. */
struct node *resize_axes(const struct resizing *how, const struct stretch stretches[], int count, struct node *x);
/* The quotient of two dims, as a scale. */
struct node *resize_ratio(const struct resizing *how, int64_t top, int64_t bottom);

/* The weight of a sample at a signed distance. A linear one reaches 1 each way, and a cubic one, shaped by `a`, 2. */
struct node *sample_weight(struct graph *graph, enum interpolation mode, struct node *distance, double a);
/* A whole real position as an INT64 index, brought within an axis. */
struct node *index_within(struct graph *graph, struct node *position, int64_t extent);
/* Whether a real position is from 0 to extent - 1. */
struct node *lies_within(struct graph *graph, struct node *position, int64_t extent);
