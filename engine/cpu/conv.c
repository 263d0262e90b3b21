/* Any convolution, as a matrix product for each group. A row of the left matrix is one window; a thread gathers a
 * block of them at a time, unless each window is one pixel and the image is that matrix already. */
#include "engine/cpu/geometry.h"
#include "engine/cpu/product.h"
#include <string.h>

struct conv {
    struct share share;
    struct product product;
    struct geometry geometry;
    int64_t group_channels, group_floats; /* of the image, and of the packed filters */
};

static bool compile(struct task *task, struct error *err) {
    (void)err;
    geometry_request_layout(task);
    if (task->node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN)
        panels_request(task, task->node->as.conv.groups);
    else
        task->input_layout[LAYER_WEIGHT] = LAYOUT_ANY;
    return true;
}

static bool packs_filters(const struct step *step) { return !step->task->packing[LAYER_WEIGHT].pack; }

static bool plan(struct step *step, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    const struct shape *filters = &step->in[LAYER_WEIGHT].shape;
    const struct geometry geometry = geometry_of(step, &step->as->conv.window);
    int64_t groups = step->as->conv.groups;
    struct product product = {groups, geometry.batch * geometry.pixels, filters->dim[0] / groups,
                              geometry.taps * filters->dim[1]};
    for (const struct axis *axis = geometry.axis; axis < geometry.axis + MAX_SPACE; axis++)
        product.gathers_left |= axis->size > 1 || axis->stride > 1 || axis->before || axis->after;
    struct conv *conv = share_plan(step, sizeof *conv, product_cycles(isa, &product), err);
    if (!conv) return false;
    product_plan(isa, &conv->share, &product);
    conv->product = product, conv->geometry = geometry;
    conv->group_channels = filters->dim[1], conv->group_floats = panels_floats(isa, product.depth, product.columns);
    share_scratch(step, packs_filters(step) ? sizeof(float) * (size_t)(groups * conv->group_floats) : 0,
                  product.thread_bytes);
    return true;
}

static void locate(const void *context, int64_t group, struct gemm *block) {
    const struct conv *conv = ((const struct step *)context)->state;
    int64_t filter = group * conv->product.columns;
    block->a += group * conv->group_channels;
    block->b += group * conv->group_floats;
    block->bias = optional_at(block->bias, filter);
    block->residual = optional_at(block->residual, filter);
    block->out += filter;
}

struct windows {
    const struct isa *isa;
    const float *images;
    float *rows;
    int64_t depth;
};

static void copy_part(const void *context, const struct window_part *part) {
    const struct windows *windows = context;
    windows->isa->copy_matrix(windows->rows + part->row * windows->depth + part->term, windows->depth,
                              windows->images + part->source, part->source_stride, 1, part->rows, part->terms);
}

static void blank(const void *context, int64_t row, int64_t rows) {
    const struct windows *windows = context;
    memset(windows->rows + row * windows->depth, 0, sizeof(float) * (size_t)(rows * windows->depth));
}

static void gather(const void *context, const float *images, int64_t first, int64_t rows, float *to) {
    const struct step *step = context;
    const struct conv *conv = step->state;
    struct windows windows = {isa_of(step->task), images, to, conv->product.depth};
    geometry_gather(&conv->geometry, conv->group_channels, first, rows, &(struct gatherer){&windows, copy_part, blank});
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct conv *conv = step->state;
    struct factors factors = {.context = step,
                              .first = {.a = launch->in[LAYER_X],
                                        .a_stride = conv->geometry.channels,
                                        .b = launch->in[LAYER_WEIGHT],
                                        .bias = launch->in[LAYER_BIAS],
                                        .residual = launch->in[LAYER_RESIDUAL],
                                        .out = launch->out,
                                        .out_stride = step->out.shape.dim[1],
                                        .activation = &step->as->conv.activation},
                              .locate = locate,
                              .gather = gather};
    if (packs_filters(step)) {
        struct strided filters = step->in[LAYER_WEIGHT];
        filters.data = (void *)launch->in[LAYER_WEIGHT];
        panels_pack_filters(isa_of(step->task), launch->scratch, &filters, conv->product.batches);
        factors.first.b = launch->scratch;
    }
    product_run(step, launch, &conv->product, &factors);
    return true;
}

const struct kernel cpu_conv = {.name = "conv",
                                .op = OP_CONV,
                                .accepts = cpu_accepts_floats,
                                .compile = compile,
                                .plan = plan,
                                .release_step = share_release,
                                .run = run};
