/* Resizing, one axis at a time: a few gathers, whose indices and weights follow from the shapes. */
#include "engine/import/fraction.h"
#include "engine/import/onnx/operators/interpolation.h"
#include <math.h>

enum transform { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, TF_NEAREST, TF_CROP };
enum rounding { PREFER_FLOOR, PREFER_CEILING, FLOOR, CEILING };

struct resizing {
    const struct step *step;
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
};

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
    case PYTORCH_HALF_PIXEL:
        return build_select(graph, several, center, scalar_like(graph, at, how->mode == INTERPOLATE_CUBIC ? -0.5 : 0));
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

/* Against aliasing, the kernel widens as the image shrinks. Its taps lie along an axis of their own. */
static struct node *blend_widely(const struct resizing *how, const struct stretch *stretch, struct node *x,
                                 struct node *source) {
    struct graph *graph = how->graph;
    struct node *squeeze = minimum(graph, stretch->scale, scalar_like(graph, source, 1));
    struct node *reach = divide(graph, scalar_like(graph, source, how->mode == INTERPOLATE_CUBIC ? 2 : 1), squeeze);
    int64_t radius = whole_dim(how->step, build_unary(graph, FORMULA_ROUND_UP, reach));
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
    int64_t times;
    if (stretch->from == 0 && stretch->to == 0) return x;
    if (repeats(how, stretch, &times)) return repeat_each(graph, x, stretch->axis, times);
    struct node *source = sources(how, stretch);
    struct node *y = (how->mode == INTERPOLATE_NEAREST ? nearest
                      : how->antialias                 ? blend_widely
                                                       : blend)(how, stretch, x, source);
    if (how->transform != TF_CROP) return y;
    struct node *inside = along_axis(graph, lies_within(graph, source, stretch->from), stretch->axis, rank_of(x));
    return build_select(graph, inside, y, scalar_like(graph, y, how->extrapolation));
}

static struct node *ratio(const struct resizing *how, int64_t top, int64_t bottom) {
    int64_t times;
    if (dim_divides(how->graph->dims, top, bottom, &times)) return dim_scalar(how->graph, how->real, times);
    return divide(how->graph, dim_scalar(how->graph, how->real, top), dim_scalar(how->graph, how->real, bottom));
}

static void stretch_by_scale(const struct resizing *how, struct node *scales, int index, struct stretch *stretch) {
    struct graph *graph = how->graph;
    struct dims *dims = graph->dims;
    struct fraction exact;
    bool is_fraction = node_fraction(graph, scales, index, &exact), whole = false;
    if (scales->known && dim_is_number(stretch->from)) {
        double scale = dtype_real_at(scales->dtype, scales->known, index);
        float size = (float)scale * (float)stretch->from;
        if (!REQUIRE(graph, scale > 0 && size <= MAX_ELEMENTS, "a scale is out of range")) return;
        graph_pin(scales);
        stretch->to = (int64_t)size, stretch->scale = build_scalar(graph, how->real, scale);
        whole = size == (float)stretch->to;
    } else if (is_fraction) {
        int64_t size = dim_multiply(dims, stretch->from, exact.top);
        graph_require(graph, 0, RELATION_AT_MOST, exact.top, "a scale");
        stretch->to = dim_divide(dims, size, exact.bottom), stretch->scale = ratio(how, exact.top, exact.bottom);
        whole = how->transform != ALIGN_CORNERS ||
                graph_require(graph, size, RELATION_EQUAL, dim_multiply(dims, stretch->to, exact.bottom),
                              "Resize with align_corners needs a scale that gives a whole size");
    } else {
        struct node *scale = pick(graph, scales, 0, index);
        stretch->scale = build_cast(graph, scale, how->real);
        stretch->to = whole_dim(how->step, multiply(graph, scale, dim_scalar(graph, scales->dtype, stretch->from)));
    }
    /* ONNX's tests then put the last corner at the size before rounding, and ONNX Runtime at the size after it. */
    if (how->transform == ALIGN_CORNERS && !whole)
        UNSUPPORTED(graph,
                    "Resize with align_corners needs a fixed scale that gives a whole size: export it with sizes");
}

static void stretch_to_sizes(const struct step *step, const struct resizing *how, const struct list *sizes,
                             struct stretch stretches[]) {
    struct dims *dims = step->dims;
    enum {
        STRETCH,
        NOT_LARGER,
        NOT_SMALLER
    } policy = choice_attribute(step, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    int64_t top = sizes->at[0], bottom = stretches[0].from;
    for (int i = 1; policy != STRETCH && i < sizes->count; i++) {
        int64_t own = dim_multiply(dims, sizes->at[i], bottom), best = dim_multiply(dims, top, stretches[i].from);
        int64_t better = policy == NOT_LARGER ? dim_less(dims, own, best) : dim_less(dims, best, own);
        top = dim_select(dims, better, sizes->at[i], top), bottom = dim_select(dims, better, stretches[i].from, bottom);
    }
    for (int i = 0; i < sizes->count; i++) {
        struct stretch *stretch = &stretches[i];
        graph_require(step->graph, 0, RELATION_AT_MOST, sizes->at[i], "a size");
        stretch->to = sizes->at[i];
        if (policy != STRETCH) { /* rounded to the nearest */
            int64_t twice = dim_multiply(dims, dim_multiply(dims, stretch->from, top), 2);
            stretch->to = dim_divide(dims, dim_add(dims, twice, bottom), dim_multiply(dims, bottom, 2));
        }
        stretch->scale = policy == STRETCH ? ratio(how, stretch->to, stretch->from) : ratio(how, top, bottom);
    }
}

static struct resizing resizing_of(const struct step *step, bool old) {
    struct resizing how = {step, step->graph, .transform = ASYMMETRIC, .rounding = FLOOR,
                           .real = step->in[0]->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32};
    how.mode = choice_attribute(step, "mode", old ? "nearest linear bilinear" : "nearest linear cubic");
    if (old) return how.mode = MIN(how.mode, INTERPOLATE_LINEAR), how;
    how.transform = choice_attribute(step, "coordinate_transformation_mode",
                                     "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                                     "tf_half_pixel_for_nn tf_crop_and_resize");
    how.rounding = choice_attribute(step, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    how.antialias = integer_attribute(step, "antialias", 0);
    how.excludes_outside = integer_attribute(step, "exclude_outside", 0);
    how.cubic = real_attribute(step, "cubic_coeff_a", -0.75);
    how.extrapolation = real_attribute(step, "extrapolation_value", 0);
    return how;
}

/* ONNX Runtime, whose quantiser writes such nodes, truncates unless it antialiases. The nudge keeps flat areas flat. */
static struct node *to_integers(const struct resizing *how, struct node *x, enum dtype dtype) {
    struct graph *graph = how->graph;
    struct node *nudge = scaled(graph, build_unary(graph, FORMULA_SIGN, x), how->antialias ? 0.5 : 0x1p-12);
    return build_cast(graph, add(graph, x, nudge), dtype);
}

static struct node *resize(struct step *step) {
    struct graph *graph = step->graph;
    bool old = step->variant || step->opset < 11;
    struct resizing how = resizing_of(step, old);
    struct node *x = step->in[0], *scales = step->in[old ? 1 : 2];
    const Onnx__Attribute *listed = find_attribute(step, "scales", ATTRIBUTE_REALS);
    if (listed)
        scales = graph_constant(graph, DTYPE_F32, &SHAPE((int64_t)MIN(listed->n_floats, MAX_RANK + 1)), listed->floats);
    struct list axes = axes_operand(step, -1, "axes", x->shape.rank), sizes = sizes_input(step, 3, "sizes");
    int count = axes.count ? axes.count : x->shape.rank;
    if (how.mode != INTERPOLATE_NEAREST && !dtype_is_real(x->dtype)) {
        if (how.mode == INTERPOLATE_CUBIC)
            return UNSUPPORTED(graph, "Resize of integers is not supported in cubic mode");
        x = build_cast(graph, x, how.real);
    }
    if (!REQUIRE(graph, sizes.count ? sizes.count == count : scales && shape_equal(&scales->shape, &SHAPE(count)),
                 "it needs scales or sizes for %d axes", count))
        return NULL;
    struct stretch stretches[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        struct stretch *stretch = &stretches[i];
        stretch->axis = axes.count ? (int)axes.at[i] : i, stretch->from = x->shape.dim[stretch->axis];
        if (!sizes.count) stretch_by_scale(&how, scales, i, stretch);
        if (how.transform != TF_CROP) continue;
        stretch->start = build_cast(graph, pick(graph, step->in[1], 0, i), how.real);
        stretch->end = build_cast(graph, pick(graph, step->in[1], 0, count + i), how.real);
    }
    if (sizes.count) stretch_to_sizes(step, &how, &sizes, stretches);
    /* The innermost axis is the slowest to gather along, so it goes first, while an image that grows is still small. */
    for (int i = count - 1; i >= 0; i--) {
        double scale;
        if (old) how.rounding = node_scalar(stretches[i].scale, &scale) && scale < 1 ? CEILING : FLOOR;
        x = resize_axis(&how, &stretches[i], x);
    }
    return dtype_of(x) == step->in[0]->dtype ? x : to_integers(&how, x, step->in[0]->dtype);
}

const struct onnx_operator onnx_resize_operators[] = {
    {"Resize", 10, 1, 4, resize, false,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     "Integers are blended in FP32, and not in cubic mode. With `align_corners`, scales must be fixed and give whole "
     "sizes"},
    {"Upsample", 7, 1, 2, resize, true, "mode scales"},
    {0},
};
