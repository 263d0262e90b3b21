/* GATHER and GATHER_ND of any type, and BLEND. The data is `outer` tables of slices, or one table kept as pages. An
 * item finds the slices of a few positions once, and then takes them from several tables. */
#include "engine/cpu/kernels.h"
#include <string.h>

enum {
    MOST_LOOKUPS = 256,
    ITEM_BYTES = 32 << 10,
    LOOKAHEAD = 8, /* rows of a large table are far apart, so each is asked for this many lookups early */
};

struct gather {
    struct share share;
    int64_t outer, positions, taps, slice_bytes;
    int64_t extents[MAX_RANK], table_bytes;
    int coordinates;
    int64_t batch_positions; /* indices that go with one table each are taken as one list, which moves on this often */
    int64_t item_positions, item_tables;
    bool takes_words;
};

static bool is_batched(const struct node *node) {
    return node->op == OP_GATHER_ND || (node->op == OP_BLEND && node->as.blend.batched);
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    const struct node *node = task->node, *data = node->inputs[0];
    if (is_batched(node)) return true;
    packing_page_table(task);
    /* Resizing and padding gather along an image's axes, and leave it in the order that it has. */
    if (data->stage == STAGE_RUN && data->shape.rank >= 3 && node->shape.rank == data->shape.rank)
        task->input_layout[0] = LAYOUT_DENSE, task->output_layout = LAYOUT_ANY;
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const struct node *node = step->task->node;
    const struct shape *data = &step->in[0].shape, *indices = &step->in[1].shape;
    const int axis = (int)step->as->along.axis, picked = indices->rank - (node->op != OP_GATHER);
    struct gather g = {.coordinates = node->op == OP_GATHER_ND ? (int)indices->dim[picked] : 1,
                       .taps = node->op == OP_BLEND ? indices->dim[picked] : 1,
                       .positions = shape_span(indices, 0, picked)};
    const int64_t slice = step->task->output_layout == LAYOUT_ANY ? step->out.stride[axis]
                                                                  : shape_span(data, axis + g.coordinates, data->rank);
    g.slice_bytes = slice * (int64_t)dtype_size(step->out.dtype);
    g.outer = shape_elements(&step->out.shape) / slice / g.positions;
    g.table_bytes = shape_span(data, axis, axis + g.coordinates) * g.slice_bytes;
    g.batch_positions = is_batched(node) ? shape_span(indices, axis, picked) : g.positions;
    memcpy(g.extents, data->dim + axis, (size_t)g.coordinates * sizeof(int64_t));
    g.takes_words = node->op != OP_BLEND && g.slice_bytes == sizeof(uint32_t) && g.outer == 1 && g.coordinates == 1 &&
                    step->in[1].dtype == DTYPE_I64 && dtype_size(step->out.dtype) == sizeof(uint32_t) &&
                    !step->task->packing[0].paged;
    const int64_t listed = g.takes_words ? g.positions : MOST_LOOKUPS / MAX(g.taps, 1);
    g.item_positions = MIN(MAX(MIN(listed, ITEM_BYTES / g.slice_bytes), 1), g.positions);
    g.item_tables = MAX(ITEM_BYTES / (g.item_positions * g.slice_bytes), 1);
    struct gather *gather = share_plan(
        step, sizeof *gather, (double)(g.outer * g.positions) * (double)g.taps * (3 + (double)g.slice_bytes / 8), err);
    if (!gather) return false;
    g.share = gather->share;
    *gather = g;
    return true;
}

static inline __attribute__((always_inline)) bool find_slices_as(bool narrow, int coordinates,
                                                                 const struct execution *execution, int64_t first,
                                                                 int64_t count, const char *slices[]) {
    const struct gather *gather = execution->step->state;
    const struct packing *packing = &execution->step->task->packing[0];
    const void *data = execution->launch->in[0], *indices = execution->launch->in[1];
    const int64_t batch = gather->batch_positions * gather->taps, bytes = gather->slice_bytes;
    const int shift = packing->paged ? packing->page_shift : -1;
    const char *table = (const char *)data + first / batch * gather->table_bytes;
    for (int64_t i = 0, left = batch - first % batch; i < count; i++, left--) {
        if (left == 0) left = batch, table += gather->table_bytes;
        int64_t row = 0;
        for (int64_t c = 0, at = (first + i) * coordinates; c < coordinates; c++, at++) {
            const int64_t given = narrow ? ((const int32_t *)indices)[at] : ((const int64_t *)indices)[at];
            const int64_t extent = gather->extents[c], index = given < 0 ? given + extent : given;
            if ((uint64_t)index >= (uint64_t)extent) return refuse_index(execution, given, extent);
            row = row * extent + index;
        }
        slices[i] = shift < 0 ? table + row * bytes
                              : ((const char *const *)data)[row >> shift] + (row & ((INT64_C(1) << shift) - 1)) * bytes;
    }
    return true;
}

/* Where lookups `first` onward lie, in the first table. False, with the fault reported, if one is outside its axis. */
static bool find_slices(const struct execution *execution, int64_t first, int64_t count, const char *slices[]) {
    const int coordinates = ((const struct gather *)execution->step->state)->coordinates;
    const bool narrow = execution->step->in[1].dtype == DTYPE_I32;
    return coordinates == 1 && !narrow ? find_slices_as(false, 1, execution, first, count, slices)
                                       : find_slices_as(narrow, coordinates, execution, first, count, slices);
}

/* Some positions of some tables. */
struct portion {
    int64_t position, positions, table, end_table;
};

static char *output_at(const struct execution *execution, const struct portion *portion, int64_t table) {
    const struct gather *gather = execution->step->state;
    return (char *)execution->launch->out + (table * gather->positions + portion->position) * gather->slice_bytes;
}

/* Lone words, each fetched once, do not repay a list of their addresses. */
static bool copy_words(const struct execution *execution, const struct portion *portion) {
    const struct gather *gather = execution->step->state;
    const int64_t *indices = execution->launch->in[1], extent = gather->extents[0],
                  end = portion->position + portion->positions;
    uint32_t *out = execution->launch->out;
    for (int64_t at = portion->position, batch = at / gather->batch_positions; at < end; batch++) {
        const uint32_t *table = (const uint32_t *)execution->launch->in[0] + batch * extent;
        for (const int64_t stop = MIN(end, (batch + 1) * gather->batch_positions); at < stop; at++) {
            int64_t index = indices[at];
            if (__builtin_expect((uint64_t)index >= (uint64_t)extent, false) && (index >= 0 || (index += extent) < 0))
                return refuse_index(execution, indices[at], extent);
            out[at] = table[index];
        }
    }
    return true;
}

static bool copy_slices(const struct execution *execution, const struct portion *portion) {
    const struct gather *gather = execution->step->state;
    if (gather->takes_words) return copy_words(execution, portion);
    const int64_t bytes = gather->slice_bytes, count = portion->positions;
    const char *slices[MOST_LOOKUPS];
    if (!find_slices(execution, portion->position, count, slices)) return false;
    /* Neighbours move as one, as most of a padded row does. */
    int64_t starts[MOST_LOOKUPS + 1], runs = 0;
    const bool joins = bytes != sizeof(float) || gather->outer > 1;
    for (int64_t i = 0; joins && i < count; i++) starts[runs] = i, runs += i == 0 || slices[i] != slices[i - 1] + bytes;
    starts[runs] = count;
    for (int64_t table = portion->table; table < portion->end_table; table++) {
        char *to = output_at(execution, portion, table);
        const int64_t shift = table * gather->table_bytes;
        if (!joins || (bytes == sizeof(float) && runs * 8 > count)) {
            for (int64_t i = 0; i < count; i++) memcpy(to + i * sizeof(float), slices[i] + shift, sizeof(float));
            continue;
        }
        for (int64_t i = -LOOKAHEAD; i < runs; i++) {
            if (i + LOOKAHEAD < runs) __builtin_prefetch(slices[starts[i + LOOKAHEAD]] + shift);
            if (i >= 0)
                memcpy(to + starts[i] * bytes, slices[starts[i]] + shift,
                       (size_t)((starts[i + 1] - starts[i]) * bytes));
        }
    }
    return true;
}

/* A position with more taps than a list holds is alone in its portion, and takes several rounds. */
static bool blend_slices(const struct execution *execution, const struct portion *portion) {
    const struct gather *gather = execution->step->state;
    const float *given = execution->launch->in[BLEND_WEIGHTS],
                share = execution->step->as->blend.averages ? 1 / (float)gather->taps : 1;
    const char *slices[MOST_LOOKUPS];
    float weights[MOST_LOOKUPS];
    for (int64_t tap = 0; tap < gather->taps; tap += MOST_LOOKUPS) {
        const int64_t taps = MIN(gather->taps - tap, MOST_LOOKUPS), count = taps * portion->positions,
                      first = portion->position * gather->taps + tap;
        if (!find_slices(execution, first, count, slices)) return false;
        for (int64_t i = 0; i < count; i++) weights[i] = given ? given[first + i] * share : share;
        for (int64_t i = 0; portion->table && i < count; i++) slices[i] += portion->table * gather->table_bytes;
        const int64_t width = gather->slice_bytes / (int64_t)sizeof(float);
        isa_of(execution->step->task)
            ->blend(
                &(struct blending){(float *)output_at(execution, portion, portion->table), portion->positions, width,
                                   taps, (const float *const *)slices, weights, portion->end_table - portion->table,
                                   gather->table_bytes / (int64_t)sizeof(float), gather->positions * width, tap > 0});
    }
    return gather->taps > 0;
}

static void gather_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct execution *execution = context;
    const struct gather *gather = execution->step->state;
    const int64_t across = CEIL_DIV(gather->positions, gather->item_positions);
    for (int64_t item = first; item < end; item++) {
        struct portion portion = {item % across * gather->item_positions, .table = item / across * gather->item_tables};
        portion.positions = MIN(gather->item_positions, gather->positions - portion.position);
        portion.end_table = MIN(portion.table + gather->item_tables, gather->outer);
        if ((execution->step->task->node->op == OP_BLEND ? blend_slices : copy_slices)(execution, &portion)) continue;
        for (int64_t table = portion.table; table < portion.end_table; table++)
            memset(output_at(execution, &portion, table), 0, (size_t)(portion.positions * gather->slice_bytes));
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct gather *gather = step->state;
    team_split(step, launch, gather_span, &(struct execution){step, launch},
               CEIL_DIV(gather->positions, gather->item_positions) * CEIL_DIV(gather->outer, gather->item_tables));
    return true;
}

#define GATHER_KERNEL(kernel_name, kind) \
    { .name = (kernel_name), .op = (kind), .compile = compile, .plan = plan, .release_step = share_release, .run = run }
const struct kernel cpu_gather = GATHER_KERNEL("gather", OP_GATHER),
                    cpu_gather_nd = GATHER_KERNEL("gather", OP_GATHER_ND), cpu_blend = GATHER_KERNEL("blend", OP_BLEND);
