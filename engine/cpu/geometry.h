/* engine/cpu/geometry.h: where the windows of a convolution or a pool fall on a channels-last image. */
#pragma once
#include "engine/cpu/kernels.h"

/* Every image has three axes here: those that it lacks come first, with a size of 1. */
enum { AXIS_Z, AXIS_Y, AXIS_X };

struct axis {
    int64_t in, out, size, stride, dilation, before, after;
    int64_t pitch; /* elements from one input pixel to the next */
};

struct geometry {
    int64_t batch, channels, taps;
    int64_t image_pitch, pixels; /* elements in an input image, and pixels in an output image */
    int64_t out_pitch;           /* elements from one output pixel to the next, in the residual too */
    struct axis axis[MAX_SPACE];
};

struct geometry geometry_of(const struct step *step, const struct window *window);
/* Whether each window is one pixel, so that the image is the matrix of them already. */
bool geometry_is_pointwise(const struct geometry *geometry);
/* For `compile`: asks for the image, the residual and the output to be channels-last. */
void geometry_request_layout(struct task *task);
/* Likewise, for a kernel that goes by the pitches: the image and the output may be slices of wider ones. */
void geometry_accept_slices(struct task *task);

/* The taps `first` to `end` - 1 of a window lie inside the image. Tap 0 is at coordinate `origin`. */
struct reach {
    int64_t origin, first, end;
};

static inline struct reach axis_reach(const struct axis *axis, int64_t output) {
    struct reach reach = {output * axis->stride - axis->before, 0, axis->size};
    if (reach.origin < 0) reach.first = MIN(CEIL_DIV(-reach.origin, axis->dilation), axis->size);
    if (reach.origin + (axis->size - 1) * axis->dilation >= axis->in)
        reach.end = MAX(CEIL_DIV(MAX(axis->in - reach.origin, 0), axis->dilation), reach.first);
    return reach;
}

/* Neighbouring output pixels, of one row, whose windows have the same taps inside the image. */
struct stretch {
    int64_t image, output[MAX_SPACE], count;
    struct reach reach[MAX_SPACE];
};
/* The longest that starts at `pixel`, counted through the whole batch, and ends by `end`. */
struct stretch geometry_stretch(const struct geometry *geometry, int64_t pixel, int64_t end);

/* Some terms of some windows. A window's terms go by tap, and then by channel. */
struct window_part {
    int64_t row, rows, term, terms;
    int64_t source, source_stride; /* in the images */
};

/* What writes windows as the rows of a matrix. */
struct gatherer {
    const void *context;
    void (*copy)(const void *context, const struct window_part *part);
    /* Fills whole rows with padding, before anything is copied to them. */
    void (*blank)(const void *context, int64_t row, int64_t rows);
};
/* Gathers the first `channels` channels of the windows of `rows` output pixels, as rows 0 onward. */
void geometry_gather(const struct geometry *geometry, int64_t channels, int64_t first, int64_t rows,
                     const struct gatherer *gatherer);

/* The outputs `first` to `end` - 1 of an axis have this tap inside the image. Output 0 has it at coordinate `origin`.
 */
static inline struct reach axis_outputs(const struct axis *axis, int64_t tap) {
    /* Outputs step over the image as taps do, with the stride and the dilation in each other's place. */
    return axis_reach(&(struct axis){axis->in, .size = axis->out, .stride = axis->dilation, .dilation = axis->stride,
                                     .before = axis->before},
                      tap);
}
