#include "engine/cpu/panels.h"
#include "engine/base/pace.h"
#include "engine/cpu/crossed.h"
#include <stdlib.h>
#include <string.h>

enum { WIDEST_BAND = 256, FEWEST_PAIRED_TERMS = 16 };

/* Packs the matrix as rows `first` onward of one with `depth` rows. */
static void pack_rows(const struct isa *isa, float *packed, int64_t depth, int64_t first, const struct matrix *matrix) {
    /* A band of rows at a time, where that reads the source in order. */
    int64_t band = matrix->column_stride == 1 ? 16 : matrix->rows;
    for (int64_t row = 0; row < matrix->rows; row += band)
        for (int64_t column = 0; column < matrix->columns; column += isa->panel) {
            int64_t rows = MIN(band, matrix->rows - row), columns = MIN(isa->panel, matrix->columns - column);
            int64_t width = columns == isa->panel ? columns : ROUND_UP(columns, isa->lanes);
            float *to = packed + column * depth + (first + row) * width;
            if (width > columns) memset(to, 0, (size_t)(rows * width) * sizeof(float));
            isa->copy_matrix(to, width, matrix->data + row * matrix->row_stride + column * matrix->column_stride,
                             matrix->row_stride, matrix->column_stride, rows, columns);
        }
}

void panels_pack(const struct isa *isa, float *packed, const struct matrix *matrix) {
    pack_rows(isa, packed, matrix->rows, 0, matrix);
}

void panels_pack_filters(const struct isa *isa, float *packed, const struct strided *filters, int64_t groups) {
    const struct shape *shape = &filters->shape;
    int64_t channels = shape->dim[1], taps = shape_span(shape, 2, shape->rank), count = shape->dim[0] / groups;
    struct strided window = *filters;
    window.shape.dim[0] = window.shape.dim[1] = 1;
    /* Where each filter runs along memory, one panel's filters stay in cache for all their taps. */
    int64_t most = filters->stride[0] == 1 ? WIDEST_BAND : isa->panel;
    for (int64_t group = 0; group < groups; group++, packed += panels_floats(isa, channels * taps, count))
        for (int64_t first = 0; first < count; first += most)
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t start = (group * count + first) * filters->stride[0] + offset_at(&window, shape->rank, tap);
                struct matrix part = {(const float *)filters->data + start, channels, MIN(most, count - first),
                                      filters->stride[1], filters->stride[0]};
                pack_rows(isa, packed + first * channels * taps, channels * taps, tap * channels, &part);
                pace();
            }
}

/* All that the packed bytes depend on. */
union variant {
    uint64_t word;
    struct {
        uint64_t lanes : 5, panel : 7, transposed : 1, groups : 31, shape : 20;
    };
};

/* A matrix is the transpose of filters with no window. */
static struct strided as_filters(union variant variant, const struct strided *weight) {
    return variant.transposed ? strided_permute(weight, (const int[]){1, 0}) : *weight;
}

static struct shape filters_shape(const struct task *task) {
    const struct strided weight = {.shape = task->node->inputs[LAYER_WEIGHT]->shape};
    return as_filters((union variant){.transposed = task->node->op != OP_CONV}, &weight).shape;
}

static bool write_notes(const struct task *task, int input, void *packed, struct error *err) {
    (void)input;
    const struct shape filters = filters_shape(task);
    return crossed_write_notes(isa_of(task),
                               (float *)packed + panels_floats(isa_of(task), filters.dim[1], filters.dim[0]), packed,
                               filters.dim[1], filters.dim[0], err);
}

static bool pack(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err) {
    union variant variant = {task->packing[input].variant};
    struct strided filters = as_filters(variant, weight);
    panels_pack_filters(isa_of(task), packed, &filters, variant.groups);
    return !panels_are_crossed(task) || write_notes(task, input, packed, err);
}

static bool pack_pairs(const struct task *task, int input, const struct strided *weight, void *packed,
                       struct error *err) {
    const struct isa *isa = isa_of(task);
    const union variant variant = {task->packing[input].variant};
    const struct strided filters = as_filters(variant, weight);
    const int64_t terms = shape_span(&filters.shape, 1, filters.shape.rank),
                  count = filters.shape.dim[0] / variant.groups;
    float *panel = malloc(sizeof(float) * (size_t)panels_floats(isa, terms, MIN(count, isa->panel))), *to = packed;
    if (!panel) return error_no_memory(err);
    struct strided part = filters;
    for (int64_t first = 0; first < filters.shape.dim[0]; first += part.shape.dim[0]) {
        part.shape.dim[0] = MIN(isa->panel, count - first % count);
        part.data = (float *)filters.data + first * filters.stride[0];
        panels_pack_filters(isa, panel, &part, 1);
        isa->pair_rows(to, panel, terms, ROUND_UP(part.shape.dim[0], isa->lanes));
        to += panels_floats(isa, panels_depth(true, terms), part.shape.dim[0]);
    }
    free(panel);
    return true;
}

static void unpack(uint64_t word, const void *packed, const struct strided *weight) {
    union variant variant = {word};
    const struct strided filters = as_filters(variant, weight);
    const int64_t lanes = variant.lanes, groups = variant.groups, count = filters.shape.dim[0] / groups;
    const int rank = filters.shape.rank;
    int order[MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i + 2 : rank - 1 - i;
    for (int64_t group = 0; group < groups; group++)
        for (int64_t first = 0; first < count; first += variant.panel) {
            struct strided to = filters;
            int64_t columns = MIN((int64_t)variant.panel, count - first);
            to.shape.dim[0] = ROUND_UP(columns, lanes);
            struct strided from = strided_packed(DTYPE_F32, &to.shape, order, (void *)packed);
            packed = (const float *)packed + shape_elements(&to.shape);
            to.shape.dim[0] = from.shape.dim[0] = columns;
            to.data = (float *)filters.data + (group * count + first) * filters.stride[0];
            strided_copy(&to, &from);
        }
}

bool panels_are_paired(const struct task *task) {
    const struct node *node = task->node, *weight = node->inputs[LAYER_WEIGHT];
    if (task->precision != PRECISION_BF16 || weight->stage == STAGE_RUN || !shape_elements(&weight->shape))
        return false;
    if (node->op != OP_CONV) return node->op == OP_LINEAR && weight->shape.dim[0] >= FEWEST_PAIRED_TERMS;
    /* A dilated window may go tap by tap, on the image as it is. */
    for (int axis = 0; axis < node->shape.rank - 2; axis++)
        if (node->as.conv.window.dilation[axis] > 1) return false;
    return shape_span(&weight->shape, 1, weight->shape.rank) >= FEWEST_PAIRED_TERMS;
}

bool panels_are_crossed(const struct task *task) {
    const struct node *node = task->node;
    if (node->inputs[LAYER_WEIGHT]->stage == STAGE_RUN || panels_are_paired(task)) return false;
    const struct shape filters = filters_shape(task);
    const bool is_matrix = node->op == OP_CONV ? node->as.conv.groups == 1 && shape_span(&filters, 2, filters.rank) == 1
                                               : node->op == OP_LINEAR;
    return is_matrix && crossed_repays(isa_of(task), filters.dim[1], filters.dim[0]);
}

void panels_request(struct task *task, int64_t groups) {
    const struct isa *isa = isa_of(task);
    const struct shape *weight = &task->node->inputs[LAYER_WEIGHT]->shape, filters = filters_shape(task);
    const union variant variant = {.lanes = isa->lanes,
                                   .panel = isa->panel,
                                   .transposed = task->node->op != OP_CONV,
                                   .groups = groups,
                                   .shape = digest_of(weight->dim, sizeof(int64_t) * (size_t)weight->rank).low};
    const bool paired = panels_are_paired(task);
    const int64_t depth = panels_depth(paired, shape_span(&filters, 1, filters.rank));
    const size_t bytes = sizeof(float) * (size_t)(groups * panels_floats(isa, depth, filters.dim[0] / groups));
    struct packing *packing = &task->packing[LAYER_WEIGHT];
    *packing = paired ? (struct packing){"paired panels", variant.word, bytes, pack_pairs}
                      : (struct packing){"panels", variant.word, bytes, pack, unpack};
    if (!paired && variant.transposed && groups == 1)
        packing->panels.width = isa->panel, packing->panels.columns = ROUND_UP(filters.dim[0], isa->lanes);
    if (!panels_are_crossed(task)) return;
    packing->name = "crossed panels";
    packing->bytes += crossed_notes_bytes(filters.dim[0]);
    packing->panels.finish = write_notes;
}
