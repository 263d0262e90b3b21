#include "engine/import/fraction.h"
#include "engine/import/onnx/step.h"
#include "engine/import/resizing.h"
#include <math.h>
#include <string.h>

static void stretch_by_scale(const struct step *step, const struct resizing *how, struct node *scales, int index,
                             struct stretch *stretch) {
    /* Where a size is rounded, ONNX's tests align the last corner with the size before that. ONNX Runtime and PyTorch
     * use the size after it, so only PyTorch's own files are known to mean one of the two. */
    bool must_be_whole = how->transform == ALIGN_CORNERS && strcmp(model_producer(step), "pytorch") != 0;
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
        stretch->to = dim_divide(dims, size, exact.bottom), stretch->scale = resize_ratio(how, exact.top, exact.bottom);
        whole =
            !must_be_whole || graph_require(graph, size, RELATION_EQUAL, dim_multiply(dims, stretch->to, exact.bottom),
                                            "Resize with align_corners needs a scale that gives a whole size");
    } else {
        struct node *scale = pick(graph, scales, 0, index);
        stretch->scale = build_cast(graph, scale, how->real);
        stretch->to = whole_dim(graph, multiply(graph, scale, dim_scalar(graph, scales->dtype, stretch->from)));
    }
    if (must_be_whole && !whole)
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
        stretch->scale =
            policy == STRETCH ? resize_ratio(how, stretch->to, stretch->from) : resize_ratio(how, top, bottom);
    }
}

static struct resizing resizing_of(const struct step *step, bool old) {
    struct resizing how = {step->graph, .transform = ASYMMETRIC, .rounding = FLOOR,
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
        if (!sizes.count) stretch_by_scale(step, &how, scales, i, stretch);
        if (how.transform != TF_CROP) continue;
        stretch->start = build_cast(graph, pick(graph, step->in[1], 0, i), how.real);
        stretch->end = build_cast(graph, pick(graph, step->in[1], 0, count + i), how.real);
    }
    if (sizes.count) stretch_to_sizes(step, &how, &sizes, stretches);
    if (old) how.rounding = FLOOR;
    for (int i = 0; old && i < count; i++) {
        double scale;
        if (!node_scalar(stretches[i].scale, &scale)) continue;
        graph_pin(stretches[i].scale);
        stretches[i].rounds_up = scale < 1;
    }
    x = resize_axes(&how, stretches, count, x);
    return dtype_of(x) == step->in[0]->dtype ? x : to_integers(&how, x, step->in[0]->dtype);
}

const struct onnx_operator onnx_resize_operators[] = {
    {"Resize", 10, 1, 4, resize, false,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     "Integers are blended in FP32, and not in cubic mode. With `align_corners`, scales must be fixed and give whole "
     "sizes, unless PyTorch wrote the file"},
    {"Upsample", 7, 1, 2, resize, true, "mode scales"},
    {0},
};
