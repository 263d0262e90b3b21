/* Depthwise CONV, for which cuDNN has no fused tensor-core engine, and POOL. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"
#include "engine/ops/layer.h"
#include <stdlib.h>

EMBED_KERNEL_FILE(window_text, "window.cu");

/* The first bounds a row of a depthwise window, which is unrolled. The second keeps coordinates within 32 bits. */
enum { WIDEST_DEPTHWISE = 31, LONGEST_WINDOW = 1 << 24 };

static const struct window *window_of(const struct node *node, const union attributes *as) {
    return node->op == OP_CONV ? &as->conv.window : &as->pool.window;
}

static int channel_lanes(const struct node *node) {
    int lanes = dim_is_number(node->shape.dim[1]) ? node_lanes(node) : 1;
    /* A depthwise thread does better to spend its registers on pixels. */
    if (node->op == OP_CONV) lanes = MIN(lanes, 4);
    while (node->shape.dim[1] % lanes) lanes /= 2;
    return lanes;
}

static bool accepts_window(const struct device *device, const struct node *node) {
    const struct window *window = window_of(node, &node->as);
    double taps = 1;
    for (int i = 0; i < node->shape.rank - 2; i++) {
        taps *= (double)window->size[i];
        if ((double)window->size[i] * (double)window->dilation[i] + (double)window->stride[i] > LONGEST_WINDOW)
            return false;
    }
    return taps <= LONGEST_WINDOW && works_in_floats(device, node);
}

static bool accepts_depthwise(const struct device *device, const struct node *node) {
    const struct conv_attributes *conv = &node->as.conv;
    return conv->groups > 1 && conv->groups == node->shape.dim[1] &&
           conv->groups == node->inputs[LAYER_X]->shape.dim[1] && node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN &&
           conv->window.size[node->shape.rank - 3] <= WIDEST_DEPTHWISE && accepts_window(device, node);
}

static void begin(struct source *source, struct task *task) {
    const struct node *node = task->node;
    struct sweep_axis axes[MAX_SPACE];
    window_axes(window_of(node, &node->as), &node->inputs[0]->shape, &node->shape, axes);
    task->input_layout[LAYER_X] = task->input_layout[LAYER_RESIDUAL] = task->output_layout = LAYOUT_CHANNELS_LAST;
    source_begin(source);
    source_type(source, "X", node->inputs[0]->dtype);
    source_type(source, "OUT", node->dtype);
    source_number(source, "LANES", channel_lanes(node));
    for (int i = 0; i < MAX_SPACE; i++)
        source_add(source, "constexpr int SIZE_%c = %d, STRIDE_%c = %d, DILATION_%c = %d;\n", "ZYX"[i],
                   (int)axes[i].size, "ZYX"[i], (int)axes[i].stride, "ZYX"[i], (int)axes[i].dilation);
}

/* [channels, 1, window...] becomes FP32 [window..., channels]. */
static bool pack_taps(const struct task *task, int input, const struct strided *weight, void *packed,
                      struct error *err) {
    (void)task, (void)input, (void)err;
    int order[MAX_RANK];
    for (int axis = 0; axis < weight->shape.rank; axis++) order[axis] = (axis + 1) % weight->shape.rank;
    struct strided taps = strided_packed(DTYPE_F32, &weight->shape, order, packed);
    strided_copy(&taps, weight);
    return true;
}

static bool compile_depthwise(struct task *task, struct error *err) {
    const struct node *node = task->node;
    const struct shape *weight = &node->inputs[LAYER_WEIGHT]->shape;
    task->packing[LAYER_WEIGHT] = (struct packing){.name = "depthwise",
                                                   .variant = (uint64_t)weight->dim[0],
                                                   .bytes = (size_t)shape_elements(weight) * sizeof(float),
                                                   .pack = pack_taps};
    struct source source;
    begin(&source, task);
    source_number(&source, "PIXELS", DEPTHWISE_PIXELS);
    source_optional(&source, "BIAS", node, LAYER_BIAS);
    source_optional(&source, "RESIDUAL", node, LAYER_RESIDUAL);
    source_activation(&source, &node->as.conv.activation);
    return source_compile_task(&source, window_text, "depthwise", task, err);
}

static bool compile_pool(struct task *task, struct error *err) {
    struct source source;
    begin(&source, task);
    source_number(&source, "MAXIMUM", task->node->as.pool.pooling == POOL_MAX);
    source_number(&source, "COUNTS_PADDING", task->node->as.pool.pooling == POOL_MEAN_WITH_PADDING);
    return source_compile_task(&source, window_text, "pool", task, err);
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct node *node = step->task->node;
    struct window_parameters *p = &launcher.as.window;
    struct sweep_axis axes[MAX_SPACE];
    window_axes(window_of(node, step->as), &step->in[0].shape, &step->out.shape, axes);
    int lanes = channel_lanes(node);
    p->vectored = starts_vectors(&step->out, 1, lanes);
    for (int i = 0; i < step->input_count; i++)
        if (node->inputs[i] && i != LAYER_WEIGHT) p->vectored &= starts_vectors(&step->in[i], i != LAYER_BIAS, lanes);
    p->channels = (int)step->out.shape.dim[1];
    p->channel_vectors = divisor_of(p->channels / (p->vectored ? lanes : 1));
    p->count = (unsigned)step->out.shape.dim[0] * p->channel_vectors.value;
    for (int i = 0; i < MAX_SPACE; i++) {
        if (axes[i].in == 0 || llabs(axes[i].before) + axes[i].in + llabs(axes[i].after) > INT32_MAX / 2)
            return error_set(err, ERR_UNSUPPORTED, "a window cannot slide over %s with this padding on a GPU",
                             shape_text(&step->in[0].shape).text);
        p->in[i] = (int)axes[i].in, p->out[i] = (int)axes[i].out;
        p->before[i] = (int)axes[i].before, p->after[i] = (int)axes[i].after;
        p->tiles[i] =
            divisor_of(CEIL_DIV(axes[i].out, node->op == OP_CONV && i == MAX_SPACE - 1 ? DEPTHWISE_PIXELS : 1));
        p->count *= p->tiles[i].value;
    }
    launcher.grid = spread_grid(step->task->device, p->count, WINDOW_THREADS);
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_depthwise = {.name = "depthwise",
                                      .op = OP_CONV,
                                      .accepts = accepts_depthwise,
                                      .compile = compile_depthwise,
                                      .plan = plan,
                                      LAUNCHED};
const struct kernel cuda_pool = {
    .name = "pool", .op = OP_POOL, .accepts = accepts_window, .compile = compile_pool, .plan = plan, LAUNCHED};
