#include "engine/import/resizing.h"
#include "engine/import/fraction.h"

static struct node *polynomial(struct graph *graph, struct node *x, const double coefficients[4]) {
    struct node *sum = shifted(graph, scaled(graph, x, coefficients[0]), coefficients[1]);
    for (int i = 2; i < 4; i++) sum = shifted(graph, multiply(graph, sum, x), coefficients[i]);
    return sum;
}

struct node *sample_weight(struct graph *graph, enum interpolation mode, struct node *distance, double a) {
    struct node *x = build_unary(graph, FORMULA_ABSOLUTE, distance);
    struct node *zero = scalar_like(graph, x, 0), *one = scalar_like(graph, x, 1);
    if (mode == INTERPOLATE_LINEAR) return maximum(graph, subtract(graph, one, x), zero);
    struct node *far = build_select(graph, less(graph, x, scalar_like(graph, x, 2)),
                                    polynomial(graph, x, (double[]){a, -5 * a, 8 * a, -4 * a}), zero);
    return build_select(graph, at_most(graph, x, one), polynomial(graph, x, (double[]){a + 2, -(a + 3), 0, 1}), far);
}

struct node *index_within(struct graph *graph, struct node *position, int64_t extent) {
    return clamp(graph, build_cast(graph, position, DTYPE_I64), build_scalar(graph, DTYPE_I64, 0),
                 dim_scalar(graph, DTYPE_I64, dim_subtract(graph->dims, extent, 1)));
}

struct node *lies_within(struct graph *graph, struct node *position, int64_t extent) {
    struct node *last = dim_scalar(graph, dtype_of(position), dim_subtract(graph->dims, extent, 1));
    return both(graph, at_most(graph, scalar_like(graph, position, 0), position), at_most(graph, position, last));
}

/* Where each output element lies in the input. */
static struct node *sources(const struct resizing *how, const struct stretch *stretch) {
    struct graph *graph = how->graph;
    struct node *at = positions(graph, how->real, stretch->to, 0, 1), *one = scalar_like(graph, at, 1);
    struct node *from = dim_scalar(graph, how->real, stretch->from), *to = dim_scalar(graph, how->real, stretch->to);
    struct node *several = less(graph, one, to), *gaps = maximum(graph, shifted(graph, to, -1), one);
    struct node *last = shifted(graph, from, -1);
    struct node *edge = divide(graph, shifted(graph, at, 0.5), stretch->scale), *center = shifted(graph, edge, -0.5);
    switch (how->transform) {
    case HALF_PIXEL: return center;
    case HALF_PIXEL_SYMMETRIC: {
        struct node *lost = subtract(graph, one, divide(graph, to, multiply(graph, from, stretch->scale)));
        return shifted(graph, add(graph, multiply(graph, scaled(graph, from, 0.5), lost), edge), -0.5);
    }
    case PYTORCH_HALF_PIXEL: return build_select(graph, several, center, scalar_like(graph, at, 0));
    case ALIGN_CORNERS: return divide(graph, multiply(graph, at, last), gaps);
    case ASYMMETRIC: return divide(graph, at, stretch->scale);
    case TF_NEAREST: return edge;
    default: {
        struct node *part = build_select(graph, several, divide(graph, at, gaps), scalar_like(graph, at, 0.5));
        struct node *place =
            add(graph, stretch->start, multiply(graph, part, subtract(graph, stretch->end, stretch->start)));
        return multiply(graph, place, last);
    }
    }
}

static struct node *nearest(const struct resizing *how, const struct stretch *stretch, struct node *x,
                            struct node *source) {
    static const double nudges[] = {[PREFER_FLOOR] = -0.5, [PREFER_CEILING] = 0.5, [FLOOR] = 0, [CEILING] = 0};
    bool up = how->rounding == PREFER_FLOOR || how->rounding == CEILING;
    struct node *place = build_unary(how->graph, up ? FORMULA_ROUND_UP : FORMULA_ROUND_DOWN,
                                     shifted(how->graph, source, nudges[how->rounding]));
    return build_gather(how->graph, x, index_within(how->graph, place, stretch->from), stretch->axis);
}

static struct node *weight_at(const struct resizing *how, const struct stretch *stretch, struct node *place,
                              struct node *distance) {
    struct graph *graph = how->graph;
    struct node *weight = sample_weight(graph, how->mode, distance, how->cubic);
    if (!how->excludes_outside) return weight;
    return multiply(graph, weight, build_cast(graph, lies_within(graph, place, stretch->from), how->real));
}

/* A sum of two or four gathers, which the compiler makes one pass of. */
static struct node *blend(const struct resizing *how, const struct stretch *stretch, struct node *x,
                          struct node *source) {
    struct graph *graph = how->graph;
    int taps = how->mode == INTERPOLATE_CUBIC ? 4 : 2, lowest = 1 - taps / 2;
    struct node *base = build_unary(graph, FORMULA_ROUND_DOWN, source), *total = NULL, *sum = NULL, *places[4],
                *weights[4];
    for (int i = 0; i < taps; i++) {
        places[i] = shifted(graph, base, lowest + i);
        weights[i] = weight_at(how, stretch, places[i], subtract(graph, places[i], source));
        total = add_optional(graph, weights[i], total);
    }
    for (int i = 0; i < taps; i++) {
        struct node *weight = how->excludes_outside ? divide(graph, weights[i], total) : weights[i];
        struct node *sample = build_gather(graph, x, index_within(graph, places[i], stretch->from), stretch->axis);
        sum = add_optional(graph, multiply(graph, sample, along_axis(graph, weight, stretch->axis, rank_of(x))), sum);
    }
    return sum;
}

/* At least as many elements as a widened kernel reaches on each side. A bound from the sizes alone lets requests be
 * batched, and allows for a size that was rounded up by a half. */
static int64_t kernel_radius(const struct resizing *how, const struct stretch *stretch, struct node *squeeze) {
    struct graph *graph = how->graph;
    struct dims *dims = graph->dims;
    int64_t plain = how->mode == INTERPOLATE_CUBIC ? 2 : 1;
    struct node *reach = divide(graph, scalar_like(graph, squeeze, (double)plain), squeeze);
    if (!reach || reach->known) return whole_dim(graph, build_unary(graph, FORMULA_ROUND_UP, reach));
    int64_t halves = dim_subtract(dims, dim_multiply(dims, stretch->to, 2), 1);
    return dim_max(dims, dim_ceil_divide(dims, dim_multiply(dims, stretch->from, 2 * plain), halves), plain);
}

/* Against aliasing, the kernel widens as the image shrinks. Its taps lie along an axis of their own. */
static struct node *blend_widely(const struct resizing *how, const struct stretch *stretch, struct node *x,
                                 struct node *source) {
    struct graph *graph = how->graph;
    struct node *squeeze = minimum(graph, stretch->scale, scalar_like(graph, source, 1));
    int64_t radius = kernel_radius(how, stretch, squeeze);
    struct node *offsets =
        build_range(graph, dim_subtract(graph->dims, 1, radius), 1, dim_multiply(graph->dims, radius, 2));
    source = insert_axis(graph, source, 1);
    struct node *places =
        add(graph, build_unary(graph, FORMULA_ROUND_DOWN, source), build_cast(graph, offsets, how->real));
    struct node *weights = weight_at(how, stretch, places, multiply(graph, subtract(graph, places, source), squeeze));
    weights = divide(graph, weights, build_reduce(graph, REDUCE_SUM, weights, 1U << 1, true));
    for (int axis = stretch->axis + 1; axis < rank_of(x); axis++) weights = insert_axis(graph, weights, 2);
    struct node *samples = build_gather(graph, x, index_within(graph, places, stretch->from), stretch->axis);
    return build_reduce(graph, REDUCE_SUM, multiply(graph, samples, weights), 2U << stretch->axis, false);
}

/* Whether each element is just repeated a whole number of times. */
static bool repeats(const struct resizing *how, const struct stretch *stretch, int64_t *times) {
    double scale;
    bool centered = how->transform <= PYTORCH_HALF_PIXEL && how->rounding <= PREFER_CEILING;
    bool cornered = (how->transform == ASYMMETRIC || how->transform == TF_NEAREST) && how->rounding == FLOOR;
    if (!dim_divides(how->graph->dims, stretch->to, stretch->from, times) || !node_scalar(stretch->scale, &scale) ||
        scale != (double)*times)
        return false;
    return (*times == 1 && how->transform != TF_CROP) || (how->mode == INTERPOLATE_NEAREST && (centered || cornered));
}

static struct node *resize_axis(const struct resizing *how, const struct stretch *stretch, struct node *x) {
    struct graph *graph = how->graph;
    struct node *source = sources(how, stretch);
    struct node *y = (how->mode == INTERPOLATE_NEAREST ? nearest
                      : how->antialias                 ? blend_widely
                                                       : blend)(how, stretch, x, source);
    if (how->transform != TF_CROP) return y;
    struct node *inside = along_axis(graph, lies_within(graph, source, stretch->from), stretch->axis, rank_of(x));
    return build_select(graph, inside, y, scalar_like(graph, y, how->extrapolation));
}

static bool shrinks(const struct stretch *stretch) {
    double scale;
    return dim_is_number(stretch->from) && dim_is_number(stretch->to)
               ? stretch->to < stretch->from
               : node_scalar(stretch->scale, &scale) && scale < 1;
}

/* The innermost axis is the slowest to gather along, so it has its turn when the image is smallest: after the axes that
 * shrink, and before those that grow. */
struct node *resize_axes(const struct resizing *how, const struct stretch stretches[], int count, struct node *x) {
    int64_t times[MAX_RANK], own;
    for (int axis = 0; axis < MAX_RANK; axis++) times[axis] = 1;
    for (int turn = 0; turn < 2 * count && !graph_failed(how->graph); turn++) {
        const struct stretch *stretch = &stretches[turn < count ? turn : 2 * count - 1 - turn];
        if (shrinks(stretch) != (turn < count) || (stretch->from == 0 && stretch->to == 0)) continue;
        struct resizing axis_how = *how;
        if (stretch->rounds_up) axis_how.rounding = CEILING;
        if (repeats(&axis_how, stretch, &own))
            times[stretch->axis] = own;
        else
            x = resize_axis(&axis_how, stretch, x);
    }
    return graph_failed(how->graph) ? NULL : repeat_axes(how->graph, x, times, REPEAT_EACH);
}

struct node *resize_ratio(const struct resizing *how, int64_t top, int64_t bottom) {
    int64_t times;
    if (dim_divides(how->graph->dims, top, bottom, &times)) return dim_scalar(how->graph, how->real, times);
    return divide(how->graph, dim_scalar(how->graph, how->real, top), dim_scalar(how->graph, how->real, bottom));
}
