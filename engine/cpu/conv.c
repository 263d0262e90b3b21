/* Any convolution, as a matrix product for each group. A row of the left matrix is one window; a thread gathers a
 * block of them at a time, unless each window is one pixel and the image is that matrix already, or direct.c does
 * without. Where most taps fall in the padding, as with wide dilations, each tap is a product of its own over just the
 * pixels that it reaches. All add the terms in the same order. */
#include "engine/cpu/direct.h"
#include "engine/cpu/feed.h"
#include "engine/cpu/product.h"
#include <string.h>

struct conv {
    struct share share;
    struct product product;
    struct geometry geometry;
    int64_t group_channels, group_floats; /* of the image, and of the packed filters */
    struct direct direct;
    bool by_tap, paired;
};

static bool compile(struct task *task, struct error *err) {
    (void)err;
    geometry_accept_slices(task);
    if (task->node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN)
        panels_request(task, task->node->as.conv.groups);
    else
        task->input_layout[LAYER_WEIGHT] = LAYOUT_ANY;
    return true;
}

static bool packs_filters(const struct step *step) { return !step->task->packing[LAYER_WEIGHT].pack; }

static bool is_quicker_by_tap(const struct geometry *geometry, int64_t channels) {
    enum { FEWEST_CHANNELS = 16, SHORTEST_TILE = 4 };
    double share = 1;
    for (int at = 0; at < MAX_SPACE; at++) {
        const struct axis *axis = &geometry->axis[at];
        double reached = 0;
        for (int64_t tap = 0; tap < axis->size; tap++) {
            struct reach outputs = axis_outputs(axis, tap);
            int64_t count = outputs.end - outputs.first;
            reached += (double)(at == AXIS_X && count > 0 ? MAX(count, SHORTEST_TILE) : count);
        }
        share *= reached / (double)axis->size / (double)axis->out;
    }
    return channels >= FEWEST_CHANNELS && share < 0.6;
}

static produce_function produce;

static bool plan(struct step *step, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    const struct shape *filters = &step->in[LAYER_WEIGHT].shape;
    const struct geometry geometry = geometry_of(step, &step->as->conv.window);
    int64_t groups = step->as->conv.groups;
    const bool paired = panels_are_paired(step->task);
    struct product product = {groups,
                              geometry.batch * geometry.pixels,
                              filters->dim[0] / groups,
                              panels_depth(paired, geometry.taps * filters->dim[1]),
                              .gathers_left = paired || !geometry_is_pointwise(&geometry),
                              .crosses = panels_are_crossed(step->task)};
    struct conv *conv = share_plan(step, sizeof *conv, product_cycles(isa, &product), err);
    if (!conv) return false;
    product_plan(isa, &conv->share, &product);
    if (groups == 1) product_accept_feed(step, &product);
    conv->product = product, conv->geometry = geometry;
    conv->group_channels = filters->dim[1], conv->group_floats = panels_floats(isa, product.depth, product.columns);
    conv->paired = paired;
    const bool is_plain = !paired && !product.crosses;
    conv->by_tap = is_plain && is_quicker_by_tap(&geometry, conv->group_channels);
    if (groups == 1 && is_plain) conv->direct = direct_plan(isa, &conv->share, &geometry, product.columns);
    if (!conv->direct.items && !conv->by_tap && !packs_filters(step) && product_can_make_rows(&product))
        feed_offer(step, produce, product.columns, product.thread_bytes);
    share_scratch(step,
                  packs_filters(step) ? sizeof(float) * (size_t)(groups * conv->group_floats) : product.common_bytes,
                  conv->direct.items ? conv->direct.thread_bytes
                  : conv->by_tap     ? 0
                                     : product.thread_bytes);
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

static void narrow_part(const void *context, const struct window_part *part) {
    const struct windows *windows = context;
    windows->isa->narrow_matrix((uint16_t *)(windows->rows + part->row * windows->depth) + part->term,
                                2 * windows->depth, windows->images + part->source, part->source_stride, part->rows,
                                part->terms);
}

static void blank(const void *context, int64_t row, int64_t rows) {
    const struct windows *windows = context;
    memset(windows->rows + row * windows->depth, 0, sizeof(float) * (size_t)(rows * windows->depth));
}

static void gather(const void *context, const float *images, int64_t first, int64_t rows, float *to) {
    const struct step *step = context;
    const struct conv *conv = step->state;
    struct windows windows = {isa_of(step->task), images, to, conv->product.depth};
    if (conv->paired) panels_end_pairs(to, rows, conv->geometry.taps * conv->group_channels);
    geometry_gather(&conv->geometry, conv->group_channels, first, rows,
                    &(struct gatherer){&windows, conv->paired ? narrow_part : copy_part, blank});
}

/* `block` is one panel, for one image. */
static void add_tap(const struct step *step, const struct gemm *block, int64_t tap) {
    const struct isa *isa = isa_of(step->task);
    const struct conv *conv = step->state;
    const struct axis *z = &conv->geometry.axis[AXIS_Z], *y = z + 1, *x = z + 2;
    const struct reach deep = axis_outputs(z, tap / x->size / y->size), down = axis_outputs(y, tap / x->size % y->size),
                       across = axis_outputs(x, tap % x->size);
    struct gemm run = {across.end - across.first,
                       block->columns,
                       conv->group_channels,
                       .b = block->b + panels_floats(isa, tap * conv->group_channels, block->columns),
                       .a_stride = x->stride * x->pitch,
                       .out_stride = block->out_stride,
                       .accumulates = true};
    for (int64_t k = deep.first; run.rows > 0 && k < deep.end; k++)
        for (int64_t j = down.first; j < down.end; j++) {
            run.a = block->a + (deep.origin + k * z->stride) * z->pitch + (down.origin + j * y->stride) * y->pitch +
                    (across.origin + across.first * x->stride) * x->pitch;
            run.out = block->out + ((k * y->out + j) * x->out + across.first) * block->out_stride;
            isa->multiply(&run);
        }
}

static void convolve_by_tap(const void *context, int64_t item, struct worker *worker) {
    (void)worker;
    const struct factors *factors = context;
    const struct step *step = factors->context;
    const struct isa *isa = isa_of(step->task);
    const struct conv *conv = step->state;
    const struct geometry *geometry = &conv->geometry;
    const int64_t panels = CEIL_DIV(conv->product.columns, isa->panel), column = item % panels * isa->panel;
    const int64_t image = item / panels % geometry->batch;
    struct gemm whole = factors->first;
    locate(step, item / panels / geometry->batch, &whole);
    const int64_t start = image * geometry->pixels * whole.out_stride + column;
    /* With no depth, a product only starts or finishes its sums. */
    struct gemm block = {geometry->pixels,
                         MIN(isa->panel, conv->product.columns - column),
                         0,
                         whole.a + image * geometry->image_pitch,
                         whole.b + column * conv->product.depth,
                         optional_at(whole.bias, column),
                         .out = whole.out + start,
                         .out_stride = whole.out_stride};
    isa->multiply(&block);
    for (int64_t tap = 0; tap < geometry->taps; tap++) add_tap(step, &block, tap);
    block.accumulates = true, block.residual = optional_at(whole.residual, start), block.activation = whole.activation;
    isa->multiply(&block);
}

static struct factors factors_of(const struct step *step, const struct launch *launch) {
    const struct conv *conv = step->state;
    return (struct factors){.context = step,
                            .first = {.a = launch->in[LAYER_X],
                                      .a_stride = conv->geometry.axis[AXIS_X].pitch,
                                      .b = launch->in[LAYER_WEIGHT],
                                      .bias = launch->in[LAYER_BIAS],
                                      .residual = launch->in[LAYER_RESIDUAL],
                                      .out = launch->out,
                                      .out_stride = conv->geometry.out_pitch,
                                      .activation = &step->as->conv.activation,
                                      .paired = conv->paired},
                            .locate = locate,
                            .gather = gather};
}

static void produce(const struct step *step, const struct launch *launch, int64_t first, int64_t end, float *to,
                    void *scratch) {
    const struct product *product = &((const struct conv *)step->state)->product;
    const struct factors factors = factors_of(step, launch);
    product_make_rows(step, product, &factors, first / product->columns, end / product->columns, to, scratch);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct conv *conv = step->state;
    struct factors factors = factors_of(step, launch);
    if (packs_filters(step)) {
        struct strided filters = step->in[LAYER_WEIGHT];
        filters.data = (void *)launch->in[LAYER_WEIGHT];
        panels_pack_filters(isa_of(step->task), launch->scratch, &filters, conv->product.batches);
        factors.first.b = launch->scratch;
    }
    int64_t panels = conv->product.batches * CEIL_DIV(conv->product.columns, isa_of(step->task)->panel);
    if (conv->direct.items)
        direct_run(step, launch, &conv->direct, &factors.first);
    else if (conv->by_tap)
        team_run(step, launch, convolve_by_tap, &factors, conv->geometry.batch * panels);
    else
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
