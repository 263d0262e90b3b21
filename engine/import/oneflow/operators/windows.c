/* Convolutions, pools and upsampling. Whatever the file says, they are lowered with the channels first. */
#include "engine/import/windows.h"
#include "engine/import/fraction.h"
#include "engine/import/oneflow/step.h"
#include "engine/import/resizing.h"
#include <math.h>
#include <string.h>

/* The number of spatial axes, or 0 after a failure. */
static int space_of(const struct flow_step *step) {
    int space = rank_of(step->in[0]) - 2;
    return REQUIRE(step->graph, space >= 1 && space <= MAX_SPACE,
                   "the input needs a batch, channels and 1 to %d more axes", MAX_SPACE)
               ? space
               : 0;
}

/* A number from `least` up for each spatial axis, which is `least` where the attribute is absent. */
static void read_axes(const struct flow_step *step, const char *name, int64_t least, int64_t out[MAX_SPACE]) {
    int space = space_of(step);
    bool given = flow_attribute(step, name);
    struct shape list = flow_list(step, name, given ? space : -1);
    for (int i = 0; i < space; i++) {
        bool valid = given && REQUIRE(step->graph, list.dim[i] >= least && list.dim[i] <= INT32_MAX,
                                      "attribute '%s' is out of range", name);
        out[i] = valid ? list.dim[i] : least;
    }
}

static struct window window_of(const struct flow_step *step, const char *size, const char *stride, const char *dilation,
                               const char *before, const char *after) {
    struct window window = {0};
    if (!flow_attribute(step, size)) graph_fail(step->graph, ERR_INVALID, "attribute '%s' is missing", size);
    read_axes(step, size, 1, window.size);
    read_axes(step, stride, 1, window.stride);
    read_axes(step, dilation, 1, window.dilation);
    read_axes(step, before, 0, window.before);
    read_axes(step, after, 0, window.after);
    return window;
}

static struct window conv_window(const struct flow_step *step) {
    struct window window =
        window_of(step, "kernel_size", "strides", "dilation_rate", "padding_before", "padding_before");
    bool fits = !step->in[1] || rank_of(step->in[1]) == rank_of(step->in[0]);
    for (int i = 0; step->in[1] && i < space_of(step); i++) fits &= extent_of(step->in[1], 2 + i) == window.size[i];
    if (!fits) graph_fail(step->graph, ERR_INVALID, "the weight does not fit attribute 'kernel_size'");
    return window;
}

static struct node *conv(struct flow_step *step) {
    struct window window = conv_window(step);
    return build_conv(step->graph, step->in[0], step->in[1], step->in[2], &window, flow_count(step, "groups", 1));
}

static struct node *deconv(struct flow_step *step) {
    struct window window = conv_window(step);
    int64_t extra[MAX_SPACE] = {0};
    read_axes(step, "output_padding", 0, extra);
    struct node *y =
        transposed_conv(step->graph, step->in[0], step->in[1], &window, extra, flow_count(step, "groups", 1));
    return step->in[2] ? add(step->graph, y, along_axis(step->graph, step->in[2], 1, rank_of(y))) : y;
}

static struct node *same_padding(struct flow_step *step) {
    struct node *x = step->in[0];
    struct window window = window_of(step, "kernel_size", "strides", "dilation_rate", "", "");
    bool more_after = flow_choice(step, "padding", "same_lower same_upper");
    if (graph_failed(step->graph)) return NULL;
    pad_to_same(step->dims, &window, x, more_after);
    for (int i = 0; i < space_of(step); i++)
        x = pad_axis(step->graph, x, 2 + i, window.before[i], window.after[i], scalar_like(step->graph, x, 0));
    return x;
}

static struct node *tensorflow_pool(const struct flow_step *step) {
    enum {
        VALID,
        SAME_LOWER,
        SAME_UPPER,
        CUSTOM
    } padding = flow_choice(step, "padding", "valid same_lower same_upper customized");
    bool custom = padding == CUSTOM;
    struct window window =
        window_of(step, "pool_size", "strides", "", custom ? "padding_before" : "", custom ? "padding_after" : "");
    if (graph_failed(step->graph)) return NULL;
    if (padding == SAME_LOWER || padding == SAME_UPPER)
        pad_to_same(step->dims, &window, step->in[0], padding == SAME_UPPER);
    /* Padding counts for nothing here, so more of it rounds up, and drops no last window. */
    for (int i = 0; custom && flow_flag(step, "ceil_mode") && i < space_of(step); i++)
        window.after[i] += window.stride[i] - 1;
    return build_pool(step->graph, step->in[0], step->variant, &window, false);
}

/* The same names have stood for TensorFlow's pools and for PyTorch's. */
static struct node *pool(struct flow_step *step) {
    if (flow_attribute(step, "pool_size")) return tensorflow_pool(step);
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct window window = window_of(step, "kernel_size", "stride", "dilation", "padding", "padding");
    enum pooling pooling = flow_flag(step, "count_include_pad") ? POOL_MEAN_WITH_PADDING : step->variant;
    struct node *y = build_pool(graph, x, pooling, &window, flow_flag(step, "ceil_mode"));
    double divisor = (double)flow_integer(step, "divisor_override", 0), area = 1;
    if (!y || divisor == 0) return y;
    window = window_to_last(step->dims, window, x, y);
    for (int i = 0; i < space_of(step); i++) area *= (double)window.size[i];
    return scaled(graph, build_pool(graph, x, POOL_MEAN_WITH_PADDING, &window, false), area / divisor);
}

/* Bins of unequal sizes, which may overlap. */
static struct node *mean_in_bins(struct graph *graph, struct node *x, int axis, int64_t bins) {
    struct dims *dims = graph->dims;
    if (bins > MOST_OPERANDS)
        return UNSUPPORTED(graph, "it has more than %d bins of unequal sizes on one axis", MOST_OPERANDS);
    struct node *parts[bins];
    for (int64_t i = 0, extent = extent_of(x, axis); i < bins; i++) {
        int64_t start = dim_divide(dims, dim_multiply(dims, extent, i), bins),
                end = dim_ceil_divide(dims, dim_multiply(dims, extent, i + 1), bins);
        parts[i] =
            build_reduce(graph, REDUCE_MEAN, build_slice(graph, x, axis, start, 1, dim_subtract(dims, end, start)),
                         1U << axis, true);
    }
    return build_concat(graph, parts, (int)bins, axis);
}

static struct node *adaptive_pool(struct flow_step *step) {
    struct node *x = step->in[0];
    int space = space_of(step);
    struct window window = {0};
    int64_t bins[MAX_SPACE] = {0};
    read_axes(step, "output_size", 1, bins);
    bool global = true, even = true;
    for (int i = 0; i < space; i++) {
        int64_t extent = extent_of(x, 2 + i);
        global &= bins[i] == 1;
        even &= dim_is_number(extent) && extent > 0 && extent % bins[i] == 0;
        window.size[i] = window.stride[i] = extent / bins[i], window.dilation[i] = 1;
    }
    if (global) return build_reduce(step->graph, REDUCE_MEAN, x, axes_between(2, 2 + space), true);
    if (even) return build_pool(step->graph, x, POOL_MEAN, &window, false);
    for (int i = 0; i < space; i++) x = mean_in_bins(step->graph, x, 2 + i, bins[i]);
    return x;
}

static struct stretch stretch_of(const struct flow_step *step, const struct resizing *how, int axis) {
    struct stretch stretch = {axis, extent_of(step->in[0], axis)};
    struct shape sizes = flow_list(step, "output_size", -1);
    double scale = flow_real(step, axis == 2 ? "height_scale" : "width_scale", 1);
    struct fraction exact;
    if (sizes.rank == 2) {
        stretch.to = sizes.dim[axis - 2];
        stretch.scale = resize_ratio(how, stretch.to, stretch.from);
        return stretch;
    }
    stretch.scale = build_scalar(step->graph, how->real, scale);
    if (!REQUIRE(step->graph, scale > 0 && scale < INT16_MAX, "a scale is out of range")) return stretch;
    if (dim_is_number(stretch.from))
        stretch.to = (int64_t)floor(scale * (double)stretch.from);
    else if (real_fraction((float)scale, &exact))
        stretch.to = dim_divide(step->dims, dim_multiply(step->dims, stretch.from, exact.top), exact.bottom);
    else
        UNSUPPORTED(step->graph, "a dynamic input needs a scale that is a simple fraction");
    return stretch;
}

/* The op of 0.4.0 takes the nearest to each pixel's centre, and later ones the nearest to its corner. */
static struct node *upsample(struct flow_step *step) {
    struct node *x = step->in[0];
    bool old = !strcmp(step->op->type, "upsample");
    struct resizing how = {step->graph, old ? flow_choice(step, "interpolation", "nearest bilinear") : step->variant,
                           .rounding = FLOOR, .real = x->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32};
    if (how.mode == INTERPOLATE_NEAREST)
        how.transform = old ? TF_NEAREST : ASYMMETRIC;
    else
        how.transform = flow_flag(step, "align_corners") ? ALIGN_CORNERS : HALF_PIXEL;
    if (!REQUIRE(step->graph, rank_of(x) == 4, "the input needs 4 axes")) return NULL;
    const struct stretch height = stretch_of(step, &how, 2), width = stretch_of(step, &how, 3);
    return resize_axes(&how, (struct stretch[]){height, width}, 2, x);
}

#define EACH_SPACE(name) name "1d " name "2d " name "3d "

const struct flow_operator flow_windows_operators[] = {
    {EACH_SPACE("adaptive_avg_pool"), X_TO_Y, adaptive_pool, 0, MANNER_SPATIAL},
    {EACH_SPACE("avg_pool_") EACH_SPACE("avgpool_") EACH_SPACE("tf_avg_pool_"), X_TO_Y, pool, POOL_MEAN,
     MANNER_SPATIAL},
    {EACH_SPACE("conv"), "in weight bias? _add_to_output?", "out", conv, 0, MANNER_SPATIAL},
    {EACH_SPACE("deconv"), "in weight bias?", "out", deconv, 0, MANNER_SPATIAL},
    {EACH_SPACE("max_pool_") EACH_SPACE("maxpool_") EACH_SPACE("tf_max_pool_"), "x", "y indice", pool, POOL_MAX,
     MANNER_SPATIAL},
    {"same_padding", X_TO_Y, same_padding, 0, MANNER_SPATIAL},
    {"upsample upsample_nearest_2d", X_TO_Y, upsample, INTERPOLATE_NEAREST, MANNER_SPATIAL},
    {"upsample_bilinear_2d", X_TO_Y, upsample, INTERPOLATE_LINEAR, MANNER_SPATIAL},
    {0},
};
