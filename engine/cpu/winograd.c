/* 3 x 3 convolutions by Winograd's method, which needs a quarter to four ninths of the multiplications.
 *
 * The image is cut into tiles. Each tile's inputs are transformed; for each position in the transformed tile, one
 * matrix product for each group takes channels to filters; and the results are transformed back. With many tiles, a
 * thread does all three for a block of them, in its own cache. With few, the threads share each stage, and so share out
 * the weights.
 * In a volume, the planes that a window spans are like further channels. */
#include "engine/cpu/geometry.h"
#include "engine/cpu/product.h"

enum {
    FEWEST_CHANNELS = 16,
    /* Narrower groups are as quick in `grouped`. Their filters must also fill whole vectors. */
    FEWEST_GROUP_FILTERS = 64,
    /* The larger tile makes weights four times their size. Past this many filters by channels, images are small, and
     * reading such weights takes longer than the arithmetic saved. */
    MOST_FOR_LARGE_TILE = 256 * 256,
    /* Past this many, a direct convolution in BF16 is quicker. The transforms cannot bear its rounding. */
    MOST_BESIDE_BF16 = 128 * 128,
    FEWEST_BLOCK_TILES = 24,
    /* Keeps the planes from falling in the same sets of the cache. */
    PLANE_GAP = 16,
};

struct winograd {
    struct share share;
    struct geometry geometry;
    int size, positions;
    int64_t filters, groups, tiles_down, tiles_across, tiles;
    int64_t in_width, out_width, plane; /* floats in a transformed pixel, and in one position's matrix */
    int64_t blocks;                     /* 0 if the stages are shared */
    struct product product;
};

/* What each product sums over: a group's channels, in each plane of the window. */
static int64_t terms_of(const struct node *node) {
    const struct shape *filters = &node->inputs[LAYER_WEIGHT]->shape;
    return shape_span(filters, 1, filters->rank - 2);
}

static int64_t matrix_size(const struct node *node) {
    return node->inputs[LAYER_WEIGHT]->shape.dim[0] * terms_of(node);
}

static bool accepts(const struct device *device, const struct node *node) {
    const struct window *window = &node->as.conv.window;
    const struct node *weight = node->inputs[LAYER_WEIGHT];
    const int space = node->shape.rank - 2;
    if (!cpu_accepts_floats(device, node) || space < 2 || weight->stage == STAGE_RUN) return false;
    for (int i = space - 2; i < space; i++)
        if (window->size[i] != 3 || window->stride[i] != 1 || window->dilation[i] != 1 || node->shape.dim[2 + i] < 3)
            return false;
    const int64_t groups = node->as.conv.groups, filters = weight->shape.dim[0] / groups;
    if (space > 2 && groups > 1) return false;
    return MIN(filters, weight->shape.dim[1]) >= FEWEST_CHANNELS &&
           (groups == 1 ||
            (filters >= FEWEST_GROUP_FILTERS && filters % ((const struct isa *)device->state)->lanes == 0));
}

static bool suits(const struct node *node, enum precision precision) {
    return precision != PRECISION_BF16 || matrix_size(node) <= MOST_BESIDE_BF16;
}

/* The side of a tile's output. */
static int tile_size(const struct node *node) { return matrix_size(node) <= MOST_FOR_LARGE_TILE ? 4 : 2; }

/* Each position has the panels of all the groups, one after another. */
static bool pack(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err) {
    (void)input, (void)err;
    enum { TAPS = 9, MOST_FLOATS = 256 };
    const struct isa *isa = isa_of(task);
    const int64_t filters = weight->shape.dim[0], channels = weight->shape.dim[1], most = MOST_FLOATS / isa->panel;
    const int64_t group_filters = filters / task->node->as.conv.groups, terms = terms_of(task->node),
                  *stride = weight->stride;
    float taps[TAPS * MOST_FLOATS];
    for (int64_t filter = 0, count; filter < filters; filter += count) {
        count = MIN(isa->panel, group_filters - filter % group_filters);
        for (int64_t term = 0, some; term < terms; term += some) {
            const int last = weight->shape.rank - 1;
            const int64_t channel = term % channels, width = ROUND_UP(count, isa->lanes);
            some = MIN(most, channels - channel);
            const struct strided part = {DTYPE_F32,
                                         SHAPE(count, some, 3, 3),
                                         {stride[0], stride[1], stride[last - 1], stride[last]},
                                         (float *)weight->data + filter * stride[0] + channel * stride[1] +
                                             term / channels * stride[2]};
            panels_pack_filters(isa, taps, &part, 1);
            isa->winograd_filters(tile_size(task->node), (float *)packed + filter * terms + term * width,
                                  panels_floats(isa, terms, filters), taps, some * width);
        }
    }
    return true;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    const struct isa *isa = isa_of(task);
    const struct shape *filters = &task->node->inputs[LAYER_WEIGHT]->shape;
    int64_t side = tile_size(task->node) + 2;
    geometry_accept_slices(task);
    task->packing[LAYER_WEIGHT] = (struct packing){
        .name = "winograd",
        .variant = (uint64_t)(task->node->as.conv.groups << 40 | filters->dim[0] << 16 | side << 8 | isa->panel),
        .bytes = sizeof(float) * (size_t)(side * side * panels_floats(isa, terms_of(task->node), filters->dim[0])),
        .pack = pack};
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    struct winograd w = {.geometry = geometry_of(step, &step->as->conv.window), .size = tile_size(step->task->node)};
    w.positions = (w.size + 2) * (w.size + 2);
    w.filters = step->out.shape.dim[1], w.groups = step->as->conv.groups;
    w.tiles_down = CEIL_DIV(w.geometry.axis[AXIS_Y].out, w.size);
    w.tiles_across = CEIL_DIV(w.geometry.axis[AXIS_X].out, w.size);
    const struct axis *deep = &w.geometry.axis[AXIS_Z];
    w.tiles = w.geometry.batch * deep->out * w.tiles_down * w.tiles_across;
    w.in_width =
        ROUND_UP((deep->size - 1) * w.geometry.channels, isa->lanes) + ROUND_UP(w.geometry.channels, isa->lanes);
    w.out_width = ROUND_UP(w.filters, isa->lanes);
    w.product = (struct product){w.positions * w.groups, w.tiles, w.out_width / w.groups, terms_of(step->task->node)};
    struct winograd *state = share_plan(step, sizeof w, product_cycles(isa, &w.product), err);
    if (!state) return false;
    w.share = state->share;

    int64_t width = MAX(w.in_width, w.out_width), threads = w.share.threads;
    /* Each block reads all the weights, so large weights call for large blocks. */
    int64_t weight_bytes = w.positions * w.in_width * w.product.columns * (int64_t)sizeof(float);
    int64_t fewest = weight_bytes > 2 * cpu_cache_bytes() ? 2 * FEWEST_BLOCK_TILES : FEWEST_BLOCK_TILES;
    if (w.tiles >= threads * FEWEST_BLOCK_TILES) {
        int64_t fitting = cpu_cache_bytes() / 2 / (w.positions * width * (int64_t)sizeof(float));
        w.blocks = ROUND_UP(CEIL_DIV(w.tiles, MAX(fitting, fewest)), threads);
    } else {
        product_plan(isa, &w.share, &w.product);
        w.product.streams = true;
    }
    w.plane = ROUND_UP((w.blocks ? CEIL_DIV(w.tiles, w.blocks) : w.tiles) * width, 2 * PLANE_GAP) + PLANE_GAP;
    *state = w;
    size_t plane_bytes = sizeof(float) * (size_t)w.plane, positions = (size_t)w.positions;
    share_scratch(step, w.blocks ? 0 : 2 * positions * plane_bytes, w.blocks ? (positions + 1) * plane_bytes : 0);
    return true;
}

/* Transformed tiles, from number `first` on. */
struct planes {
    const struct step *step;
    const struct launch *launch;
    int64_t first;
    float *in, *out;
};

/* The first output pixel of a tile. Each plane of a volume counts as an image. */
struct corner {
    int64_t image, y, x;
};

static struct corner corner_of(const struct winograd *w, int64_t tile) {
    int64_t row = tile / w->tiles_across;
    return (struct corner){row / w->tiles_down, row % w->tiles_down * w->size, tile % w->tiles_across * w->size};
}

static int clamp(int64_t value, int most) { return (int)MAX(MIN(value, most), 0); }

static void transform_inputs(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct planes *planes = context;
    const struct winograd *w = planes->step->state;
    const struct axis *deep = &w->geometry.axis[AXIS_Z], *down = deep + 1, *across = deep + 2;
    struct patch patch = {w->size, w->geometry.channels, w->plane, down->pitch, across->pitch};
    for (int64_t tile = first; tile < end; tile++) {
        struct corner corner = corner_of(w, tile);
        int64_t y = corner.y - down->before, x = corner.x - across->before;
        patch.top = clamp(-y, w->size + 2);
        patch.left = clamp(-x, w->size + 2), patch.right = clamp(across->in - x, w->size + 2);
        const struct reach reach = axis_reach(deep, corner.image % deep->out);
        const float *pixels = (const float *)planes->launch->in[LAYER_X] +
                              corner.image / deep->out * w->geometry.image_pitch + MAX(y, 0) * down->pitch +
                              MAX(x, 0) * across->pitch;
        /* In order, since each may write the rest of a vector past its channels. */
        for (int64_t tap = 0; tap < deep->size; tap++) {
            const bool inside = tap >= reach.first && tap < reach.end;
            patch.bottom = inside ? clamp(down->in - y, w->size + 2) : patch.top;
            isa_of(planes->step->task)
                ->winograd_input(&patch, planes->in + (tile - planes->first) * w->in_width + tap * patch.channels,
                                 pixels + (inside ? (reach.origin + tap * deep->dilation) * deep->pitch : 0));
        }
    }
}

static void transform_outputs(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct planes *planes = context;
    const struct launch *launch = planes->launch;
    const struct winograd *w = planes->step->state;
    const int64_t height = w->geometry.axis[AXIS_Y].out, width = w->geometry.axis[AXIS_X].out;
    struct patch patch = {w->size, w->filters, w->plane, width * w->geometry.out_pitch, w->geometry.out_pitch};
    for (int64_t tile = first; tile < end; tile++) {
        struct corner corner = corner_of(w, tile);
        patch.bottom = clamp(height - corner.y, w->size), patch.right = clamp(width - corner.x, w->size);
        int64_t start = ((corner.image * height + corner.y) * width + corner.x) * w->geometry.out_pitch;
        isa_of(planes->step->task)
            ->winograd_output(&patch, (float *)launch->out + start, planes->out + (tile - planes->first) * w->out_width,
                              launch->in[LAYER_BIAS], optional_at(launch->in[LAYER_RESIDUAL], start),
                              &planes->step->as->conv.activation);
    }
}

static struct gemm first_position(const struct winograd *w, const struct planes *planes, int64_t tiles) {
    return (struct gemm){.rows = tiles,
                         .columns = w->product.columns,
                         .depth = w->product.depth,
                         .a = planes->in,
                         .a_stride = w->in_width,
                         .b = planes->launch->in[LAYER_WEIGHT],
                         .out = planes->out,
                         .out_stride = w->out_width,
                         .streams = true};
}

static void locate(const void *context, int64_t number, struct gemm *block) {
    const struct winograd *w = context;
    const int64_t position = number / w->groups, group = number % w->groups;
    block->a += position * w->plane + group * w->product.depth;
    block->b += number * w->product.depth * w->product.columns;
    block->out += position * w->plane + group * w->product.columns;
}

static void convolve_block(const void *context, int64_t item, struct worker *worker) {
    struct planes planes = *(const struct planes *)context;
    const struct winograd *w = planes.step->state;
    int64_t end = share_start(w->tiles, w->blocks, item + 1);
    planes.first = share_start(w->tiles, w->blocks, item);
    /* Each position's result replaces the inputs of the one before. */
    planes.out = worker->scratch, planes.in = planes.out + w->plane;
    transform_inputs(&planes, planes.first, end, worker);
    for (int64_t number = 0; number < w->product.batches; number++) {
        struct gemm block = first_position(w, &planes, end - planes.first);
        locate(w, number, &block);
        isa_of(planes.step->task)->multiply(&block);
    }
    transform_outputs(&planes, planes.first, end, worker);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct winograd *w = step->state;
    struct planes planes = {step, launch};
    if (w->blocks) {
        team_run(step, launch, convolve_block, &planes, w->blocks);
        return true;
    }
    planes.in = launch->scratch, planes.out = planes.in + w->positions * w->plane;
    team_split(step, launch, transform_inputs, &planes, w->tiles);
    product_run(step, launch, &w->product, &(struct factors){w, first_position(w, &planes, w->tiles), locate});
    team_split(step, launch, transform_outputs, &planes, w->tiles);
    return true;
}

const struct kernel cpu_winograd = {.name = "winograd",
                                    .op = OP_CONV,
                                    .accepts = accepts,
                                    .suits = suits,
                                    .compile = compile,
                                    .plan = plan,
                                    .release_step = share_release,
                                    .run = run};
