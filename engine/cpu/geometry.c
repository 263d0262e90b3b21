#include "engine/cpu/geometry.h"

struct geometry geometry_of(const struct step *step, const struct window *window) {
    const struct shape *in = &step->in[0].shape, *out = &step->out.shape;
    struct geometry geometry = {in->dim[0], in->dim[1], .taps = 1, .image_pitch = in->dim[1], .pixels = 1};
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

void geometry_request_layout(struct task *task) {
    task->input_layout[LAYER_X] = task->input_layout[LAYER_RESIDUAL] = task->output_layout = LAYOUT_CHANNELS_LAST;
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
