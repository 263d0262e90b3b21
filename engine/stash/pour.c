/* Reads variables from their files straight into the panels of a matrix. The general way goes through a row-major copy
 * of each, which does not fit a core's cache and so costs two more trips to memory. */
#include "engine/cpu/isa.h"
#include "engine/stash/preparation.h"
#include <string.h>

/* Where one variable lies in the panels. */
struct inset {
    float *panels;
    int64_t depth, columns, panel; /* of the whole matrix, with its padding */
    int64_t top, left;
    bool sideways; /* the variable's rows are columns of the matrix */
};

enum direction { INTO_PANELS, OUT_OF_PANELS };

/* The processor cannot foresee the jump from one panel to the next. */
static void prefetch(const float *floats, int64_t count) {
    for (int64_t at = 0; at < count; at += 16) __builtin_prefetch(floats + at, 0, 2);
}

/* Copies `count` packed rows of the variable, from row `first` on. */
static void copy_rows(const struct inset *inset, enum direction direction, float *rows, int64_t first, int64_t count,
                      int64_t length) {
    const struct isa *isa = isa_best();
    const bool sideways = inset->sideways;
    const int64_t top = inset->top + (sideways ? 0 : first), left = inset->left + (sideways ? first : 0);
    const int64_t height = sideways ? length : count, right = left + (sideways ? count : length);
    for (int64_t column = left, run; column < right; column += run) {
        const int64_t start = column - column % inset->panel, width = MIN(inset->panel, inset->columns - start);
        float *packed = inset->panels + start * inset->depth + top * width + column - start;
        float *loose = rows + (column - left) * (sideways ? length : 1);
        run = MIN(start + width, right) - column;
        if (direction == OUT_OF_PANELS && !sideways && column + run < right)
            prefetch(packed + width * inset->depth, height * width);
        if (direction == INTO_PANELS)
            isa->copy_matrix(packed, width, loose, sideways ? 1 : length, sideways ? length : 1, height, run);
        else if (sideways)
            isa->copy_matrix(loose, length, packed, 1, width, run, height);
        else
            isa->copy_matrix(loose, length, packed, width, 1, height, run);
    }
}

static void take_band(void *context, int64_t first, const struct strided *band) {
    struct inset transposed = *(const struct inset *)context;
    transposed.sideways = !transposed.sideways;
    copy_rows(&transposed, INTO_PANELS, band->data, first, band->shape.dim[0], band->shape.dim[1]);
}

/* Content goes by the variable's own rows. Those of a transposed file are whole only once all of it is in. */
static bool pour_variable(struct preparation *work, int position, struct inset *inset, struct error *err) {
    const struct source *source = work->arrivals[position].source;
    const struct paging paging = paging_of(source->dtype, &source->shape);
    struct content content = content_start(source->dtype, &source->shape);
    struct reader reader = {source};
    struct scratch *scratch = scratch_take(&work->scratches, paging.page_bytes, err);
    if (!scratch) return false;
    bool ok = !source->transposed || source_read_bands(source, take_band, inset, err);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        const int64_t first = page << paging.shift, rows = paging_rows(&paging, page);
        if (!source->transposed && !(ok = reader_rows(&reader, first, rows, scratch->data, err))) break;
        copy_rows(inset, source->transposed ? OUT_OF_PANELS : INTO_PANELS, scratch->data, first, rows,
                  paging.row_elements);
        struct content part = content_of_page(source->dtype, scratch->data, rows * paging.row_bytes);
        content_join(&content, page, &part);
    }
    scratch->busy = false;
    reader_close(&reader);
    return ok && arrival_accept(work, position, content, err);
}

static bool lies_as_a_block(const struct place *place) {
    const struct strided *within = &place->within;
    const int64_t columns = place->shape.dim[1];
    if (within->shape.rank != 2 || MIN(within->shape.dim[0], within->shape.dim[1]) < 2) return false;
    if (MIN(within->stride[0], within->stride[1]) != 1 || MAX(within->stride[0], within->stride[1]) != columns)
        return false;
    return place->start % columns + within->shape.dim[within->stride[1] == 1] <= columns;
}

bool weight_can_be_poured(const struct preparation *work, int index) {
    const struct weight *weight = &work->program->weights[index];
    const struct packing *packing = weight_packing(weight);
    if (!packing || !packing->panels.width) return false;
    int64_t covered = 0;
    for (int i = 0; i < weight->variable_count; i++) {
        const struct arrival *arrival = &work->arrivals[weight->variables[i]];
        const struct place *place = &work->program->places[weight->variables[i]];
        if (arrival->known || arrival->source->resident || arrival->last_weight != index ||
            place->kind != PLACE_WEIGHT || place->weight != index || !lies_as_a_block(place))
            return false;
        covered += shape_elements(&place->within.shape);
    }
    return covered && covered == shape_elements(&weight->node->shape);
}

bool weight_pour(struct preparation *work, int index, struct buffer **out, struct error *err) {
    const struct weight *weight = &work->program->weights[index];
    const struct packing *packing = weight_packing(weight);
    const int64_t depth = weight->node->shape.dim[0], columns = weight->node->shape.dim[1];
    if (!buffer_create(NULL, packing->bytes, out, err)) return false;
    struct inset inset = {(*out)->data, depth, packing->panels.columns, packing->panels.width};
    if (inset.columns > columns) {
        const int64_t last = (columns - columns % inset.panel) * depth;
        memset(inset.panels + last, 0, (size_t)(inset.columns * depth - last) * sizeof(float));
    }
    for (int i = 0; i < weight->variable_count; i++) {
        const struct place *place = &work->program->places[weight->variables[i]];
        inset.top = place->start / columns, inset.left = place->start % columns;
        inset.sideways = place->within.stride[0] == 1;
        if (!pour_variable(work, weight->variables[i], &inset, err))
            return arrival_blame(work, weight->variables[i], err);
    }
    return !packing->panels.finish || packing->panels.finish(weight->task, weight->input, inset.panels, err);
}
