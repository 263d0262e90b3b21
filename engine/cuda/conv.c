/* CONV, channels last. One spatial axis becomes two, and a 1x1 window is also a product.
 *
 * The matrix units need channels in eights, which an image lacks. So such an input is folded first: each stride-sized
 * block of pixels becomes one pixel with that many times the channels, padded to eights. A 7x7 stem of stride 2 turns
 * into a 4x4 one over 16 channels, and a vision transformer's patches into a product. */
#include "engine/cuda/direct.h"
#include "engine/cuda/layers.h"
#include <stdlib.h>
#include <string.h>

struct conv {
    struct problem *problem;
    bool folds;
    struct fold_parameters fold;
    size_t folded_offset; /* in scratch space */
};

/* Puts an axis of one before a lone spatial axis. */
static struct window window_in_plane(const struct window *window, int rank) {
    if (rank != 3) return *window;
    return (struct window){{0, window->before[0]},
                           {0, window->after[0]},
                           {1, window->size[0]},
                           {1, window->stride[0]},
                           {1, window->dilation[0]}};
}

static struct strided tensor_in_plane(struct strided tensor) {
    if (tensor.shape.rank != 3) return tensor;
    tensor.shape = SHAPE(tensor.shape.dim[0], tensor.shape.dim[1], 1, tensor.shape.dim[2]);
    tensor.stride[3] = tensor.stride[2];
    return tensor;
}

static bool folding_of(const struct node *node, struct folding *out) {
    const struct node *weight = node->inputs[LAYER_WEIGHT];
    struct window window = window_in_plane(&node->as.conv.window, node->shape.rank);
    if (node->shape.rank > 4 || node->as.conv.groups != 1 || weight->stage == STAGE_RUN ||
        weight->shape.dim[1] % FOLD_GROUP == 0 || window.dilation[0] != 1 || window.dilation[1] != 1)
        return false;
    out->channels = weight->shape.dim[1];
    for (int i = 0; i < 2; i++) {
        out->block[i] = MIN(window.size[i], window.stride[i]);
        out->size[i] = CEIL_DIV(window.size[i], window.stride[i]);
    }
    out->folded_channels = ROUND_UP(out->channels * out->block[0] * out->block[1], FOLD_GROUP);
    return true;
}

static bool pack_weight(const struct task *task, int input, const struct strided *weight, void *packed,
                        struct error *err) {
    (void)input, (void)err;
    int order[MAX_RANK];
    layout_order(LAYOUT_CHANNELS_LAST, weight->shape.rank, order);
    struct strided to = strided_packed(task->node->dtype, &weight->shape, order, packed);
    strided_copy(&to, weight);
    return true;
}

static bool pack_folded_weight(const struct task *task, int input, const struct strided *weight, void *packed,
                               struct error *err) {
    (void)err;
    struct folding folding = {0};
    folding_of(task->node, &folding);
    const int64_t *block = folding.block, *size = folding.size, pixel = folding.folded_channels;
    struct strided whole = tensor_in_plane(*weight);
    memset(packed, 0, task->packing[input].bytes);
    for (int64_t y = 0; y < size[0]; y++)
        for (int64_t x = 0; x < size[1]; x++) {
            struct strided from = whole;
            from.shape.dim[2] = MIN(block[0], whole.shape.dim[2] - y * block[0]);
            from.shape.dim[3] = MIN(block[1], whole.shape.dim[3] - x * block[1]);
            from.data = (char *)whole.data + (y * block[0] * whole.stride[2] + x * block[1] * whole.stride[3]) *
                                                 (int64_t)dtype_size(whole.dtype);
            struct strided to = {
                task->node->dtype, from.shape, {size[0] * size[1] * pixel, block[0] * block[1], block[1], 1}};
            to.data = (char *)packed + (y * size[1] + x) * pixel * (int64_t)dtype_size(to.dtype);
            strided_copy(&to, &from);
        }
    return true;
}

static bool compile(struct task *task, struct error *err) {
    const struct node *node = task->node, *weight = node->inputs[LAYER_WEIGHT];
    size_t element = dtype_size(node->dtype);
    struct folding folding;
    bool folds = folding_of(node, &folding);
    task->output_layout = task->input_layout[LAYER_RESIDUAL] = LAYOUT_CHANNELS_LAST;
    task->input_layout[LAYER_X] = folds ? LAYOUT_ANY : LAYOUT_CHANNELS_LAST;
    if (folds) {
        struct digest variant = digest_of(&folding, sizeof folding);
        int64_t count = weight->shape.dim[0] * folding.size[0] * folding.size[1] * folding.folded_channels;
        task->packing[LAYER_WEIGHT] = (struct packing){"cuda folded conv", variant.low + node->dtype,
                                                       (size_t)count * element, pack_folded_weight};
    } else if (weight->stage != STAGE_RUN) {
        task->packing[LAYER_WEIGHT] =
            (struct packing){"cuda conv", node->dtype, (size_t)shape_elements(&weight->shape) * element, pack_weight};
    } else {
        task->input_layout[LAYER_WEIGHT] = LAYOUT_CHANNELS_LAST;
    }
    if (!layer_compile(task, &node->as.conv.activation, err)) return false;
    struct helpers *helpers = task->state;
    if (direct_compile(task->device, node->dtype, &helpers->convolve, err) &&
        (!folds || fold_compile(task->device, node->dtype, &folding, &helpers->fold, err)))
        return true;
    layer_release_task(task);
    return false;
}

static struct convolution convolution_of(const struct step *step) {
    struct shape x = tensor_in_plane(step->in[LAYER_X]).shape, out = tensor_in_plane(step->out).shape;
    struct convolution convolution = {x.rank - 2, x.dim[0], x.dim[1], out.dim[1], step->as->conv.groups};
    convolution.window = window_in_plane(&step->as->conv.window, step->out.shape.rank);
    for (int i = 2; i < x.rank; i++) convolution.in[i - 2] = x.dim[i], convolution.out[i - 2] = out.dim[i];
    return convolution;
}

/* Restates the convolution over the folded input, which has its padding within. */
static struct fold_parameters fold_convolution(const struct folding *folding, const struct strided *x,
                                               struct convolution *convolution) {
    struct window *window = &convolution->window;
    struct fold_parameters fold = {.groups = divisor_of(folding->folded_channels / FOLD_GROUP)};
    for (int i = 0; i < 4; i++) fold.stride[i] = (int)x->stride[i];
    convolution->channels = folding->folded_channels;
    for (int i = 0; i < 2; i++) {
        fold.in[i] = (int)convolution->in[i], fold.step[i] = (int)window->stride[i],
        fold.before[i] = (int)window->before[i];
        convolution->in[i] = convolution->out[i] + folding->size[i] - 1;
        fold.out[i] = divisor_of(convolution->in[i]);
        window->size[i] = folding->size[i], window->stride[i] = 1, window->before[i] = window->after[i] = 0;
    }
    fold.count = (unsigned)convolution->batch * fold.out[0].value * fold.out[1].value * fold.groups.value;
    return fold;
}

static void state_product(struct statement *statement) {
    const struct convolution *convolution = &statement->convolution;
    const struct window *window = &convolution->window;
    int64_t rows = convolution->batch, depth = convolution->channels;
    for (int i = 0; i < convolution->axes; i++) {
        if (window->size[i] != 1 || window->stride[i] != 1 || window->before[i] || window->after[i]) return;
        rows *= convolution->out[i];
    }
    if (convolution->groups == 1)
        statement->product = (struct product){1, rows, convolution->filters, depth, {0, depth, 1}, {0, depth, 1}};
}

static bool plan(struct step *step, struct error *err) {
    struct conv *conv = calloc(1, sizeof *conv);
    if (!conv) return error_no_memory(err);
    struct convolution convolution = convolution_of(step);
    struct strided in[STATEMENT_INPUTS];
    memcpy(in, step->in, (size_t)step->input_count * sizeof *in);
    struct folding folding;
    if ((conv->folds = folding_of(step->task->node, &folding))) {
        struct strided x = tensor_in_plane(in[LAYER_X]);
        conv->fold = fold_convolution(&folding, &x, &convolution);
        const int64_t *space = convolution.in, *size = folding.size, channels = folding.folded_channels;
        in[LAYER_X] = strided_packed(x.dtype, &SHAPE(convolution.batch, space[0], space[1], channels), NULL, NULL);
        in[LAYER_WEIGHT] = strided_packed(x.dtype, &SHAPE(convolution.filters, size[0], size[1], channels), NULL, NULL);
    }
    struct statement statement = statement_of(PROBLEM_CONVOLUTION, step, in, step->input_count);
    statement.activation = step->as->conv.activation;
    statement.convolution = convolution;
    state_product(&statement);
    if (!check_reach(&step->in[LAYER_X], err) || !check_reach(&in[LAYER_X], err) || !check_reach(&step->out, err) ||
        !problem_acquire(step->task->device, &statement, step->task->state, &conv->problem, err))
        return free(conv), false;
    conv->folded_offset = ROUND_UP(problem_scratch_bytes(conv->problem), DEVICE_ALIGNMENT);
    step->scratch_bytes = conv->folded_offset + (conv->folds ? statement.in_bytes[LAYER_X] : 0);
    step->state = conv;
    return true;
}

static void release_step(struct step *step) {
    problem_release(((struct conv *)step->state)->problem);
    free(step->state);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    const struct conv *conv = step->state;
    struct launch rest = *launch;
    if (conv->folds) {
        const struct helpers *helpers = step->task->state;
        struct fold_parameters fold = conv->fold;
        fold.from = launch->in[LAYER_X];
        rest.in[LAYER_X] = fold.to = (char *)launch->scratch + conv->folded_offset;
        if (!fold_launch(launch->lane, helpers->fold, &fold, err)) return false;
    }
    return problem_run(conv->problem, problem_method(conv->problem, launch->lane), &rest, err);
}

const struct kernel cuda_conv = {
    .name = "conv",
    .op = OP_CONV,
    .accepts = layer_accepts,
    .compile = compile,
    .release_task = layer_release_task,
    .plan = plan,
    .release_step = release_step,
    .run = run,
};
