/* Sampling at places that come from data. */
#include "engine/import/onnx/operators/window.h"
#include "engine/import/onnx/step.h"
#include "engine/import/resizing.h"
#include <math.h>

enum border { BORDER_ZEROS, BORDER_EDGE, BORDER_MIRROR };

struct sampler {
    struct graph *graph;
    enum interpolation mode;
    enum border border;
    bool corners;
    int space, taps;                                         /* along each axis */
    struct node *index[MAX_SPACE][4], *weight[MAX_SPACE][4]; /* of each tap, for each place */
};

static struct node *within_border(const struct sampler *sampler, struct node *at, int64_t extent) {
    struct graph *graph = sampler->graph;
    struct node *last = dim_scalar(graph, dtype_of(at), dim_subtract(graph->dims, extent, 1));
    if (sampler->border == BORDER_ZEROS) return at;
    if (sampler->border == BORDER_MIRROR) {
        double margin = sampler->corners ? 0 : 0.5;
        struct node *period =
            maximum(graph, scaled(graph, shifted(graph, last, 2 * margin), 2), scalar_like(graph, at, 1));
        at = modulo(graph, shifted(graph, at, margin), period);
        at = shifted(graph, minimum(graph, at, subtract(graph, period, at)), -margin);
    }
    return clamp(graph, at, scalar_like(graph, at, 0), last);
}

static void find_taps(struct sampler *sampler, int axis, struct node *at, int64_t extent) {
    struct graph *graph = sampler->graph;
    bool nearest = sampler->mode == INTERPOLATE_NEAREST, cubic = sampler->mode == INTERPOLATE_CUBIC;
    if (!cubic) at = within_border(sampler, at, extent);
    struct node *base = build_unary(graph, nearest ? FORMULA_ROUND_TO_EVEN : FORMULA_ROUND_DOWN, at);
    for (int i = 0; i < sampler->taps; i++) {
        struct node *place = shifted(graph, base, i - cubic);
        struct node *weight = nearest ? scalar_like(graph, at, 1)
                                      : sample_weight(graph, sampler->mode, subtract(graph, place, at), -0.75);
        if (sampler->border == BORDER_ZEROS)
            weight = build_select(graph, lies_within(graph, place, extent), weight, scalar_like(graph, at, 0));
        sampler->weight[axis][i] = weight;
        sampler->index[axis][i] = index_within(graph, cubic ? within_border(sampler, place, extent) : place, extent);
    }
}

/* From x [batch, channels, space...] to [batch, places..., channels]. */
static struct node *sum_taps(const struct sampler *sampler, struct node *x) {
    struct graph *graph = sampler->graph;
    struct node *pixels = move_axis(graph, merge_axes(graph, x, 2, x->shape.rank), 1, 2), *sum = NULL;
    struct shape taps = {sampler->space, {sampler->taps, sampler->taps, sampler->taps}};
    int64_t tap[MAX_RANK] = {0};
    do {
        struct node *index = sampler->index[0][tap[0]], *weight = sampler->weight[0][tap[0]];
        for (int i = 1; i < sampler->space; i++) {
            index = add(graph, multiply(graph, index, dim_scalar(graph, DTYPE_I64, x->shape.dim[2 + i])),
                        sampler->index[i][tap[i]]);
            weight = multiply(graph, weight, sampler->weight[i][tap[i]]);
        }
        struct node *sample = build_gather_nd(graph, pixels, index, 1);
        sum = add_optional(graph, multiply(graph, sample, build_cast(graph, weight, x->dtype)), sum);
    } while (shape_next(&taps, tap));
    return sum;
}

static struct node *grid_sample(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *grid = step->in[1];
    static const enum interpolation modes[] = {INTERPOLATE_LINEAR, INTERPOLATE_LINEAR, INTERPOLATE_NEAREST,
                                               INTERPOLATE_CUBIC, INTERPOLATE_CUBIC};
    struct sampler sampler = {graph, modes[choice_attribute(step, "mode", "linear bilinear nearest cubic bicubic")],
                              choice_attribute(step, "padding_mode", "zeros border reflection"),
                              integer_attribute(step, "align_corners", 0), x->shape.rank - 2};
    sampler.taps = 1 << sampler.mode;
    if (!dtype_is_real(x->dtype)) UNSUPPORTED(graph, "GridSample of integers is not supported");
    if (!require_rank(step, 0, 3, 2 + MAX_SPACE) || !require_rank(step, 1, x->shape.rank, x->shape.rank) ||
        !graph_require(graph, extent_of(grid, -1), RELATION_EQUAL, sampler.space, "the grid's last dimension"))
        return NULL;
    for (int i = 0; i < sampler.space; i++) { /* The grid lists the innermost axis first, from -1 to 1. */
        int64_t extent = x->shape.dim[2 + i];
        struct node *at = shifted(graph, build_slice(graph, grid, -1, sampler.space - 1 - i, 1, 1), 1);
        at = multiply(graph, at, dim_scalar(graph, grid->dtype, dim_subtract(step->dims, extent, sampler.corners)));
        find_taps(&sampler, i, scaled(graph, shifted(graph, at, sampler.corners ? 0 : -1), 0.5), extent);
    }
    return move_axis(graph, sum_taps(&sampler, x), x->shape.rank - 1, 1);
}

static struct node *affine_grid(struct step *step) {
    struct graph *graph = step->graph;
    struct node *theta = step->in[0];
    struct list given = sizes_input(step, 1, "size");
    struct shape size = shape_from_list(step, &given);
    int space = size.rank - 2;
    bool corners = integer_attribute(step, "align_corners", 0);
    if (!REQUIRE(graph, space == 2 || space == 3, "the size must have 4 or 5 entries")) return NULL;
    struct shape matrices = SHAPE(extent_of(theta, 0));
    for (int i = 0; i < space; i++) shape_append(graph, &matrices, 1);
    shape_extend(graph, &matrices, &SHAPE(space, space + 1), 0, 2);
    theta = build_reshape(graph, theta, &matrices);
    struct node *grid = pick(graph, theta, size.rank, space);
    for (int i = 0; i < space; i++) {
        int64_t extent = size.dim[2 + i], span = dim_max(step->dims, dim_subtract(step->dims, extent, corners), 1);
        struct node *at =
            shifted(graph, scaled(graph, positions(graph, dtype_of(theta), extent, 1 + i, size.rank), 2), !corners);
        at = shifted(graph, divide(graph, at, dim_scalar(graph, dtype_of(theta), span)), -1);
        grid = add(graph, grid, multiply(graph, at, pick(graph, theta, size.rank, space - 1 - i)));
    }
    return grid;
}

/* Gathers what each tap of each window sees, as channels for a 1 x 1 convolution. */
static struct node *deformable_conv(struct step *step) {
    enum { X, WEIGHT, OFFSETS, BIAS, MASK };
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct node **in = step->in;
    if (!require_rank(step, X, 4, 4) || !require_rank(step, WEIGHT, 4, 4) || !require_rank(step, OFFSETS, 4, 4))
        return NULL;
    struct window window = window_attributes(step, 2, in[WEIGHT]->shape.dim + 2);
    const int64_t *size = in[X]->shape.dim, *out = in[OFFSETS]->shape.dim;
    int64_t groups = count_attribute(step, "offset_group", 1), images = dim_multiply(dims, size[0], groups);
    struct shape places = SHAPE(images, window.size[0], window.size[1], out[2], out[3], 1),
                 pairs = SHAPE(images, window.size[0], window.size[1], 2, out[2], out[3], 1);
    struct node *offsets = build_reshape(graph, in[OFFSETS], &pairs);
    struct sampler sampler = {graph, INTERPOLATE_LINEAR, BORDER_ZEROS, .space = 2, .taps = 2};
    for (int i = 0; i < 2; i++) {
        struct node *at =
            add(graph,
                along_axis(graph, build_range(graph, -window.before[i], window.dilation[i], window.size[i]), 1 + i, 6),
                along_axis(graph, build_range(graph, 0, window.stride[i], out[2 + i]), 3 + i, 6));
        find_taps(&sampler, i, add(graph, build_cast(graph, at, dtype_of(offsets)), pick(graph, offsets, 3, i)),
                  size[2 + i]);
    }
    struct node *x = build_reshape(graph, in[X], &SHAPE(images, dim_divide(dims, size[1], groups), size[2], size[3]));
    if (!x) return NULL;
    x = sum_taps(&sampler, x);
    if (in[MASK]) x = multiply(graph, x, build_reshape(graph, in[MASK], &places));
    int64_t channels = dim_multiply(dims, size[1], dim_multiply(dims, window.size[0], window.size[1]));
    x = build_reshape(graph, move_axis(graph, x, 5, 1), &SHAPE(size[0], channels, out[2], out[3]));
    struct node *weight = insert_axis(graph, insert_axis(graph, merge_axes(graph, in[WEIGHT], 1, 4), 2), 2);
    return build_conv(graph, x, weight, in[BIAS],
                      &(struct window){.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
                      count_attribute(step, "group", 1));
}

static struct node *roi_align(struct step *step) {
    struct graph *graph = step->graph;
    bool centered = find_attribute(step, "coordinate_transformation_mode", ATTRIBUTE_TEXT)
                        ? choice_attribute(step, "coordinate_transformation_mode", "output_half_pixel half_pixel")
                        : step->opset >= 16;
    union attributes as = {
        .crop = {{count_attribute(step, "output_height", 1), count_attribute(step, "output_width", 1)},
                 MAX(integer_attribute(step, "sampling_ratio", 0), 0),
                 choice_attribute(step, "mode", "avg max"),
                 centered ? -INFINITY : 1}};
    struct node *boxes =
        scaled(graph, build_cast(graph, step->in[1], DTYPE_F32), real_attribute(step, "spatial_scale", 1));
    struct node *inputs[] = {move_axis(graph, build_cast(graph, step->in[0], DTYPE_F32), 1, 3),
                             shifted(graph, boxes, centered ? -0.5 : 0), build_cast(graph, step->in[2], DTYPE_I64)};
    return build_cast(graph, move_axis(graph, graph_add(graph, OP_CROP, inputs, COUNT(inputs), &as), 3, 1),
                      step->in[0]->dtype);
}

const struct onnx_operator onnx_sampling_operators[] = {
    {"AffineGrid", 20, 2, 2, affine_grid, 0, "align_corners"},
    {"DeformConv", 19, 3, 5, deformable_conv, 0, "dilations group kernel_shape offset_group pads strides",
     "2 spatial axes"},
    {"GridSample", 16, 2, 2, grid_sample, 0, "align_corners mode padding_mode",
     "Floating point, with up to 3 spatial axes"},
    {"RoiAlign", 10, 3, 3, roi_align, 0,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale", "Computed in FP32"},
    {0},
};
