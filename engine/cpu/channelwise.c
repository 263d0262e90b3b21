/* Windows whose vectors run across channels: depthwise convolution and pooling, in which each channel keeps to itself,
 * and convolution with too few filters to fill a vector. */
#include "engine/cpu/feed.h"
#include "engine/cpu/geometry.h"

enum { LONGEST_BAND = 32 * BAND_WINDOWS };

struct channelwise {
    struct share share;
    struct geometry geometry;
    int64_t most_taps; /* that can lie inside the image */
};

static bool is_integer(const struct step *step) { return step->task->node->op == OP_INTEGER_CONV; }

static bool is_narrow(const struct step *step) { return step->task->kernel == &cpu_narrow_conv; }

static bool goes_by_bands(const struct step *step) {
    return step->task->node->op != OP_POOL && !is_narrow(step) &&
           is_usual_depthwise(&step->as->conv.window, step->out.shape.rank);
}

static bool plan_windows(struct step *step, const struct window *window, struct error *err) {
    struct geometry geometry = geometry_of(step, window);
    int64_t taps = 1, vectors = CEIL_DIV(geometry.channels, isa_of(step->task)->lanes);
    for (int at = 0; at < MAX_SPACE; at++) taps *= MIN(geometry.axis[at].size, geometry.axis[at].in);
    double cycles = (double)(geometry.batch * geometry.pixels * vectors) * (double)(taps + 2);
    if (is_narrow(step)) cycles *= (double)step->out.shape.dim[1];
    struct channelwise *plan = share_plan(step, sizeof *plan, cycles, err);
    if (!plan) return false;
    plan->geometry = geometry, plan->most_taps = taps;
    const struct axis *y = &geometry.axis[AXIS_Y];
    if (goes_by_bands(step)) feed_accept(step, MIN((y->size - 1) * y->dilation + 1, y->in) * y->pitch);
    share_scratch(step, 0,
                  is_integer(step) ? sizeof(float) * (size_t)(geometry.taps * geometry.channels)
                                   : 2 * sizeof(int64_t) * (size_t)taps);
    return true;
}

/* Returns how many lie inside the image. */
static int64_t list_taps(const struct geometry *geometry, const struct stretch *stretch, int64_t pixel[],
                         int64_t weight[]) {
    const struct axis *z = &geometry->axis[AXIS_Z], *y = z + 1, *x = z + 2;
    const struct reach *deep = &stretch->reach[AXIS_Z], *down = deep + 1, *across = deep + 2;
    int64_t count = 0;
    for (int64_t k = deep->first; k < deep->end; k++)
        for (int64_t j = down->first; j < down->end; j++) {
            int64_t row = (deep->origin + k * z->dilation) * z->pitch + (down->origin + j * y->dilation) * y->pitch;
            for (int64_t i = across->first; i < across->end; i++, count++) {
                pixel[count] = row + (across->origin + i * x->dilation) * x->pitch;
                weight[count] = ((k * y->size + j) * x->size + i) * geometry->channels;
            }
        }
    return count;
}

/* The taps that lie inside the image or its padding. */
static double padded_taps(const struct geometry *geometry, const struct stretch *stretch) {
    double count = 1;
    for (int at = 0; at < MAX_SPACE; at++) {
        struct axis padded = geometry->axis[at];
        padded.in += padded.before + padded.after, padded.before = 0;
        count *= (double)axis_reach(&padded, stretch->output[at]).end;
    }
    return count;
}

static void slide(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct isa *isa = isa_of(step->task);
    const struct channelwise *plan = step->state;
    const struct geometry *geometry = &plan->geometry;
    int64_t *pixel = worker->scratch, *weight = plan->most_taps ? pixel + plan->most_taps : NULL;
    while (first < end) {
        struct stretch stretch = geometry_stretch(geometry, first, end);
        struct taps taps = {.count = list_taps(geometry, &stretch, pixel, weight),
                            .pixel = pixel,
                            .weight = weight,
                            .windows = stretch.count,
                            .channels = geometry->channels,
                            .in = (const float *)launch->in[0] + stretch.image * geometry->image_pitch,
                            .in_step = geometry->axis[AXIS_X].stride * geometry->axis[AXIS_X].pitch,
                            .out_step = geometry->out_pitch,
                            .out = (float *)launch->out + first * geometry->out_pitch};
        const float *residual = optional_at(launch->in[LAYER_RESIDUAL], first * geometry->out_pitch);
        if (is_narrow(step)) {
            isa->dot_taps(&taps, (int)step->out.shape.dim[1], geometry->taps * geometry->channels,
                          launch->in[LAYER_WEIGHT], launch->in[LAYER_BIAS], residual, &step->as->conv.activation);
        } else if (step->task->node->op == OP_CONV) {
            isa->filter_taps(&taps, launch->in[LAYER_WEIGHT], launch->in[LAYER_BIAS], residual,
                             &step->as->conv.activation);
        } else {
            /* Neighbouring windows pool like further channels of one, which fills the vectors. */
            if (taps.in_step == taps.channels && taps.out_step == taps.channels && taps.channels % isa->lanes)
                taps.channels *= taps.windows, taps.windows = 1;
            int64_t pooling = step->as->pool.pooling;
            double count = pooling == POOL_MEAN_WITH_PADDING ? padded_taps(geometry, &stretch) : (double)taps.count;
            isa->pool_taps(&taps, pooling == POOL_MAX, (float)(1 / count));
        }
        first += stretch.count;
    }
}

/* Integers are multiplied as floats, which hold their sums exactly. */
static const float *centre_weights(const struct step *step, const struct launch *launch, struct worker *worker) {
    const struct geometry *geometry = &((const struct channelwise *)step->state)->geometry;
    const float *zeros = launch->in[LAYER_WEIGHT_ZERO];
    float *weights = worker->scratch;
    if (worker->holds[0] >= 0) return weights;
    worker->holds[0] = 0;
    isa_of(step->task)
        ->bytes_to_floats(&(struct byte_scale){true, 0, 1}, weights, launch->in[LAYER_WEIGHT],
                          geometry->taps * geometry->channels);
    for (float *tap = weights; zeros && tap < weights + geometry->taps * geometry->channels; tap += geometry->channels)
        isa_of(step->task)->real_formula(FORMULA_SUBTRACT, tap, tap, zeros, geometry->channels);
    return weights;
}

static void filter_bands(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct geometry *geometry = &((const struct channelwise *)step->state)->geometry;
    const struct axis *y = &geometry->axis[AXIS_Y], *x = y + 1;
    const int64_t channels = geometry->channels, pieces = CEIL_DIV(x->out, LONGEST_BAND);
    const int64_t in_size = (int64_t)dtype_size(step->in[LAYER_X].dtype),
                  out_size = (int64_t)dtype_size(step->out.dtype);
    static const float no_zero = 0;
    const float *weights = is_integer(step) ? centre_weights(step, launch, worker) : launch->in[LAYER_WEIGHT];
    const float *in_zero = launch->in[LAYER_X_ZERO] || !is_integer(step) ? launch->in[LAYER_X_ZERO] : &no_zero;
    for (; first < end; first++) {
        int64_t row = first / pieces, column = first % pieces * LONGEST_BAND,
                start = (row * x->out + column) * geometry->out_pitch;
        struct reach down = axis_reach(y, row % y->out);
        const int64_t top = row / y->out * geometry->image_pitch + (down.origin + down.first * y->dilation) * y->pitch;
        const void *in = step->runs_source && down.end > down.first
                             ? (const void *)feed_read(step, launch, worker, top,
                                                       top + ((down.end - down.first - 1) * y->dilation + 1) * y->pitch)
                             : (const char *)launch->in[LAYER_X] + in_size * top;
        struct band band = {.size = (int)x->size,
                            .stride = (int)x->stride,
                            .rows = down.end - down.first,
                            .row_pitch = y->dilation * y->pitch,
                            .origin = column * x->stride - x->before,
                            .width = x->in,
                            .windows = MIN(LONGEST_BAND, x->out - column),
                            .channels = channels,
                            .in_pitch = x->pitch,
                            .out_pitch = geometry->out_pitch,
                            .in = in,
                            .weights = weights + down.first * x->size * channels,
                            .out = (char *)launch->out + out_size * start,
                            .in_zero = in_zero,
                            .scale = launch->in[LAYER_SCALE],
                            .out_zero = launch->in[LAYER_Y_ZERO]};
        isa_of(step->task)
            ->filter_band(&band, launch->in[LAYER_BIAS], optional_at(launch->in[LAYER_RESIDUAL], start),
                          &step->as->conv.activation);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct geometry *geometry = &((const struct channelwise *)step->state)->geometry;
    const struct execution execution = {step, launch};
    if (goes_by_bands(step))
        team_split(step, launch, filter_bands, &execution,
                   geometry->batch * geometry->axis[AXIS_Y].out * CEIL_DIV(geometry->axis[AXIS_X].out, LONGEST_BAND));
    else
        team_split(step, launch, slide, &execution, geometry->batch * geometry->pixels);
    return true;
}

static bool accepts_depthwise(const struct device *device, const struct node *node) {
    const struct node *weight = node->inputs[LAYER_WEIGHT];
    return cpu_accepts_floats(device, node) && weight->stage != STAGE_RUN && weight->shape.dim[1] == 1 &&
           weight->shape.dim[0] == node->as.conv.groups;
}

/* The filters with the axis that runs along the image's channels innermost: 0 if depthwise, and otherwise 1. */
static struct strided by_tap(uint64_t variant, const struct strided *filters, const void *packed) {
    const struct shape *shape = &filters->shape;
    const int axis = (int)(variant & 1);
    int order[MAX_RANK];
    for (int i = 0; i < shape->rank; i++) order[i] = i == shape->rank - 1 ? axis : i + (i >= axis);
    return strided_packed(filters->dtype, shape, order, (void *)packed);
}

static bool pack(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err) {
    (void)err;
    struct strided to = by_tap(task->packing[input].variant, weight, packed);
    strided_copy(&to, weight);
    return true;
}

static void unpack(uint64_t variant, const void *packed, const struct strided *weight) {
    struct strided from = by_tap(variant, weight, packed);
    strided_copy(weight, &from);
}

static bool compile_filters(struct task *task, struct error *err) {
    (void)err;
    const struct shape *filters = &task->node->inputs[LAYER_WEIGHT]->shape;
    const int axis = task->kernel == &cpu_narrow_conv;
    geometry_accept_slices(task);
    task->packing[LAYER_WEIGHT] =
        (struct packing){.name = "taps",
                         .variant = (uint64_t)(filters->dim[axis] << 1 | axis),
                         .bytes = dtype_size(task->node->inputs[LAYER_WEIGHT]->dtype) * (size_t)shape_elements(filters),
                         .pack = pack,
                         .unpack = unpack};
    return true;
}

static bool plan_filters(struct step *step, struct error *err) {
    return plan_windows(step, &step->as->conv.window, err);
}

const struct kernel cpu_depthwise = {.name = "depthwise",
                                     .op = OP_CONV,
                                     .accepts = accepts_depthwise,
                                     .compile = compile_filters,
                                     .plan = plan_filters,
                                     .release_step = share_release,
                                     .run = run};

static bool accepts_narrow(const struct device *device, const struct node *node) {
    const struct shape *filters = &node->inputs[LAYER_WEIGHT]->shape;
    /* Each output ends in a sum across lanes, which short windows do not repay. */
    return cpu_accepts_floats(device, node) && node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN &&
           node->as.conv.groups == 1 && filters->dim[0] <= DOT_MOST_FILTERS && filters->dim[1] >= 8 &&
           shape_span(filters, 1, filters->rank) >= 16 * filters->dim[0];
}

const struct kernel cpu_narrow_conv = {.name = "narrow",
                                       .op = OP_CONV,
                                       .accepts = accepts_narrow,
                                       .compile = compile_filters,
                                       .plan = plan_filters,
                                       .release_step = share_release,
                                       .run = run};

static bool accepts_integers(const struct device *device, const struct node *node) {
    (void)device;
    return node->as.conv.groups > 1;
}

const struct kernel cpu_integer_depthwise = {.name = "depthwise",
                                             .op = OP_INTEGER_CONV,
                                             .accepts = accepts_integers,
                                             .compile = compile_filters,
                                             .plan = plan_filters,
                                             .release_step = share_release,
                                             .run = run};

static bool compile_pool(struct task *task, struct error *err) {
    (void)err;
    geometry_accept_slices(task);
    return true;
}

static bool plan_pool(struct step *step, struct error *err) { return plan_windows(step, &step->as->pool.window, err); }

const struct kernel cpu_pool = {.name = "pool",
                                .op = OP_POOL,
                                .accepts = cpu_accepts_floats,
                                .compile = compile_pool,
                                .plan = plan_pool,
                                .release_step = share_release,
                                .run = run};
