#include "engine/cpu/geometry.h"

struct geometry geometry_of(const struct step *step, const struct window *window) {
    const struct shape *in = &step->in[0].shape, *out = &step->out.shape;
    struct geometry geometry = {in->dim[0],  in->dim[1],
                                .taps = 1,   .image_pitch = layout_pixel_pitch(&step->in[0]),
                                .pixels = 1, .out_pitch = layout_pixel_pitch(&step->out)};
    for (int at = AXIS_X, i = in->rank - 3; at >= 0; at--, i--) {
        struct axis *axis = &geometry.axis[at];
        *axis = i < 0 ? (struct axis){1, 1, 1, 1, 1}
                      : (struct axis){in->dim[2 + i],      out->dim[2 + i],   window->size[i], window->stride[i],
                                      window->dilation[i], window->before[i], window->after[i]};
        axis->pitch = geometry.image_pitch;
        geometry.image_pitch *= axis->in;
        geometry.taps *= axis->size;
        geometry.pixels *= axis->out;
    }
    return geometry;
}

bool geometry_is_pointwise(const struct geometry *geometry) {
    for (const struct axis *axis = geometry->axis; axis < geometry->axis + MAX_SPACE; axis++)
        if (axis->size > 1 || axis->stride > 1 || axis->before || axis->after) return false;
    return true;
}

void geometry_request_layout(struct task *task) {
    task->input_layout[LAYER_X] = task->input_layout[LAYER_RESIDUAL] = task->output_layout = LAYOUT_CHANNELS_LAST;
    task->fills_slices = false;
}

void geometry_accept_slices(struct task *task) {
    const struct node *node = task->node;
    geometry_request_layout(task);
    task->input_layout[LAYER_X] = LAYOUT_PIXELS;
    task->fills_slices = node->input_count <= LAYER_RESIDUAL || !node->inputs[LAYER_RESIDUAL];
}

struct stretch geometry_stretch(const struct geometry *geometry, int64_t pixel, int64_t end) {
    struct stretch stretch = {.image = pixel, .count = 1};
    for (int at = AXIS_X; at >= 0; at--) {
        const struct axis *axis = &geometry->axis[at];
        if (axis->out > 1) stretch.output[at] = stretch.image % axis->out, stretch.image /= axis->out;
        stretch.reach[at] = axis_reach(axis, stretch.output[at]);
    }
    const struct axis *x = &geometry->axis[AXIS_X];
    const struct reach *reach = &stretch.reach[AXIS_X];
    if (reach->end - reach->first == x->size) {
        int64_t room = x->in - 1 - (reach->origin + (x->size - 1) * x->dilation);
        stretch.count = MIN(room / x->stride + 1, MIN(x->out - stretch.output[AXIS_X], end - pixel));
    }
    return stretch;
}

static void gather_stretch(const struct geometry *geometry, int64_t channels, const struct stretch *stretch,
                           int64_t row, const struct gatherer *gatherer) {
    const struct axis *z = &geometry->axis[AXIS_Z], *y = z + 1, *x = z + 2;
    const struct reach *deep = &stretch->reach[AXIS_Z], *down = deep + 1, *across = deep + 2;
    const int64_t taps = across->end - across->first;
    if ((deep->end - deep->first) * (down->end - down->first) * taps < geometry->taps)
        gatherer->blank(gatherer->context, row, stretch->count);
    /* Where they touch, the taps of a row are copied as one. */
    const int64_t joined = x->dilation * x->pitch == channels ? taps : 1;
    struct window_part part = {row, stretch->count, .terms = joined * channels, .source_stride = x->stride * x->pitch};
    for (int64_t k = deep->first; k < deep->end; k++)
        for (int64_t j = down->first; j < down->end; j++)
            for (int64_t i = across->first; i < across->end; i += joined) {
                part.term = ((k * y->size + j) * x->size + i) * channels;
                part.source = stretch->image * geometry->image_pitch + (deep->origin + k * z->dilation) * z->pitch +
                              (down->origin + j * y->dilation) * y->pitch +
                              (across->origin + i * x->dilation) * x->pitch;
                gatherer->copy(gatherer->context, &part);
            }
}

void geometry_gather(const struct geometry *geometry, int64_t channels, int64_t first, int64_t rows,
                     const struct gatherer *gatherer) {
    for (int64_t row = 0; row < rows;) {
        struct stretch stretch = geometry_stretch(geometry, first + row, first + rows);
        gather_stretch(geometry, channels, &stretch, row, gatherer);
        row += stretch.count;
    }
}
