/* INTEGER_LINEAR and INTEGER_CONV, as one product. A thread gathers a block of rows or windows in the form that the
 * tile multiplies, with the zero point for padding. */
#include "engine/base/pace.h"
#include "engine/cpu/geometry.h"
#include "engine/cpu/product.h"
#include <string.h>

struct integer {
    struct share share;
    struct product product; /* its depth counts the words of a gathered row */
    struct geometry geometry;
    int64_t terms, steps;
    int64_t x_stride; /* between rows, if the input is a matrix of them; else -1 */
    int group;
};

/* All that the packed bytes depend on. */
union variant {
    uint64_t word;
    struct {
        uint64_t lanes : 5, panel : 7, group : 3, transposed : 1, shape : 48;
    };
};

/* Moves each weight to or from its place in the panels. Terms go by tap, and then by channel. */
static void exchange(union variant variant, const struct strided *weight, int8_t *packed, bool packs) {
    const struct strided filters = variant.transposed ? strided_permute(weight, (const int[]){1, 0}) : *weight;
    const int64_t count = filters.shape.dim[0], channels = filters.shape.dim[1], stride = filters.stride[0];
    const int64_t taps = shape_span(&filters.shape, 2, filters.shape.rank), group = variant.group,
                  lanes = variant.lanes;
    const int64_t column_bytes = integer_column_bytes(CEIL_DIV(taps * channels, group), (int)group);
    struct strided window = filters;
    window.shape.dim[0] = window.shape.dim[1] = 1;
    for (int64_t first = 0; first < count; first += variant.panel, pace()) {
        const int64_t columns = MIN((int64_t)variant.panel, count - first), width = ROUND_UP(columns, lanes);
        int32_t *sums = (int32_t *)(packed + first * column_bytes);
        int8_t *step = (int8_t *)(sums + width);
        if (packs) memset(sums, 0, (size_t)(width * column_bytes));
        for (int64_t tap = 0, part = 0; tap < taps; tap++) {
            int8_t *plain = (int8_t *)filters.data + first * stride + offset_at(&window, window.shape.rank, tap);
            for (int64_t channel = 0; channel < channels; channel++, plain += filters.stride[1]) {
                for (int64_t i = 0; packs && i < columns; i++) sums[i] += step[i * group + part] = plain[i * stride];
                for (int64_t i = 0; !packs && i < columns; i++) plain[i * stride] = step[i * group + part];
                if (++part == group) part = 0, step += width * group;
            }
        }
    }
}

static bool pack(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err) {
    (void)err;
    exchange((union variant){task->packing[input].variant}, weight, packed, true);
    return true;
}

static void unpack(uint64_t variant, const void *packed, const struct strided *weight) {
    exchange((union variant){variant}, weight, (int8_t *)packed, false);
}

static bool is_conv(const struct task *task) { return task->node->op == OP_INTEGER_CONV; }

static bool compile(struct task *task, struct error *err) {
    (void)err;
    const struct isa *isa = isa_of(task);
    const struct shape *shape = &task->node->inputs[LAYER_WEIGHT]->shape;
    const int64_t filters = shape->dim[is_conv(task) ? 0 : 1], terms = shape_elements(shape) / filters;
    const int group = isa->integer_group();
    union variant variant = {.lanes = isa->lanes,
                             .panel = isa->panel,
                             .group = group,
                             .transposed = !is_conv(task),
                             .shape = digest_of(shape->dim, sizeof(int64_t) * (size_t)shape->rank).low};
    size_t bytes = (size_t)(ROUND_UP(filters, isa->lanes) * integer_column_bytes(CEIL_DIV(terms, group), group));
    task->packing[LAYER_WEIGHT] = (struct packing){"integer panels", variant.word, bytes, pack, unpack};
    if (is_conv(task))
        geometry_request_layout(task);
    else
        task->input_layout[LAYER_X] = LAYOUT_MATRIX;
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    const struct shape *weight = &step->in[LAYER_WEIGHT].shape;
    const int64_t filters = weight->dim[is_conv(step->task) ? 0 : 1];
    struct integer layer = {.terms = shape_elements(weight) / filters, .group = isa->integer_group()};
    layer.steps = CEIL_DIV(layer.terms, layer.group);
    /* A row has a word more for its sum, and an odd number of cache lines, so that rows spread over the cache's sets.
     */
    int64_t words = (CEIL_DIV(layer.steps + 1, 16) | 1) * 16;
    layer.product =
        (struct product){1, shape_elements(&step->out.shape) / filters, filters, words, .gathers_left = true};
    if (is_conv(step->task)) layer.geometry = geometry_of(step, &step->as->conv.window);
    layer.x_stride = !is_conv(step->task)                     ? matrix_stride(&step->in[LAYER_X])
                     : geometry_is_pointwise(&layer.geometry) ? layer.terms
                                                              : -1;
    struct integer *state = share_plan(step, sizeof layer, product_cycles(isa, &layer.product), err);
    if (!state) return false;
    layer.share = state->share;
    product_plan(isa, &layer.share, &layer.product);
    *state = layer;
    share_scratch(step, 0, layer.product.thread_bytes);
    return true;
}

struct rows {
    const struct isa *isa;
    const struct integer *layer;
    const uint8_t *x;
    int32_t *words;
    int32_t zero;
};

static void place(const void *context, const struct window_part *part) {
    const struct rows *rows = context;
    const int64_t stride = rows->layer->product.depth;
    char *to = (char *)(rows->words + part->row * stride) + part->term * 4 / rows->layer->group;
    rows->isa->integer_place(to, stride, rows->x + part->source, part->source_stride, part->rows, part->terms);
}

static void blank(const void *context, int64_t first, int64_t count) {
    const struct rows *rows = context;
    const int64_t stride = rows->layer->product.depth;
    const int32_t word = rows->zero * (rows->layer->group == 4 ? 0x01010101 : 0x00010001);
    int32_t *to = rows->words + first * stride;
#pragma omp simd
    for (int64_t i = 0; i < count * stride; i++) to[i] = word;
}

static void sum_rows(const struct rows *rows, int64_t count) {
    const struct integer *layer = rows->layer;
    const int64_t bytes = layer->terms * 4 / layer->group; /* a widened term's other byte is 0 */
    for (int32_t *row = rows->words; count > 0; count--, row += layer->product.depth) {
        int32_t sum = -(int32_t)layer->terms * rows->zero;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < bytes; i++) sum += ((const uint8_t *)row)[i];
        row[layer->steps] = sum;
    }
}

struct layer_run {
    const struct step *step;
    const struct launch *launch;
    const float *weight_zeros; /* NULL if they are all 0, as they mostly are */
};

static void multiply_piece(const void *context, int64_t item, struct worker *worker) {
    const struct layer_run *run = context;
    const struct step *step = run->step;
    const void *const *in = run->launch->in;
    const struct integer *layer = step->state;
    const struct product_piece piece = product_piece(&layer->product, item);
    const struct rows rows = {isa_of(step->task), layer, in[LAYER_X], worker->scratch,
                              in[LAYER_X_ZERO] ? (int32_t) * (const float *)in[LAYER_X_ZERO] : 0};
    const int64_t stride = layer->x_stride;
    const bool in_place =
        layer->group == 4 && stride >= 0 && !run->weight_zeros && (layer->terms | stride | (intptr_t)rows.x) % 4 == 0;
    if (!in_place && worker->holds[0] != piece.row) {
        if (stride < 0)
            geometry_gather(&layer->geometry, layer->geometry.channels, piece.row, piece.rows,
                            &(struct gatherer){&rows, place, blank});
        else
            place(&rows, &(struct window_part){0, piece.rows, 0, layer->terms, piece.row * stride, stride});
        if (run->weight_zeros) sum_rows(&rows, piece.rows);
        worker->holds[0] = piece.row;
    }
    const int64_t start = piece.row * layer->product.columns + piece.column;
    rows.isa->integer_multiply(&(struct integer_gemm){
        .rows = piece.rows,
        .columns = piece.columns,
        .steps = layer->steps,
        .a = in_place ? (const int32_t *)(rows.x + piece.row * stride) : rows.words,
        .a_stride = in_place ? stride / 4 : layer->product.depth,
        .a_zero = rows.zero,
        .b = (const int8_t *)in[LAYER_WEIGHT] + piece.column * integer_column_bytes(layer->steps, layer->group),
        .b_zeros = optional_at(run->weight_zeros, piece.column),
        .scale = optional_at(in[LAYER_SCALE], piece.column),
        .bias = optional_at(in[LAYER_BIAS], piece.column),
        .residual = optional_at(in[LAYER_RESIDUAL], start),
        .out_zero = in[LAYER_Y_ZERO],
        .out = (char *)run->launch->out + start * (int64_t)dtype_size(step->out.dtype),
        .out_stride = layer->product.columns,
        .activation = is_conv(step->task) ? &step->as->conv.activation : &step->as->linear.activation});
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct product *product = &((const struct integer *)step->state)->product;
    const float *zeros = launch->in[LAYER_WEIGHT_ZERO];
    int any = 0;
    if (zeros) {
#pragma omp simd reduction(| : any)
        for (int64_t i = 0; i < product->columns; i++) any |= zeros[i] != 0;
    }
    team_run(step, launch, multiply_piece, &(struct layer_run){step, launch, any ? zeros : NULL},
             product_pieces(product));
    return true;
}

const struct kernel cpu_integer_linear = {.name = "integer",
                                          .op = OP_INTEGER_LINEAR,
                                          .compile = compile,
                                          .plan = plan,
                                          .release_step = share_release,
                                          .run = run};
const struct kernel cpu_integer_conv = {.name = "integer",
                                        .op = OP_INTEGER_CONV,
                                        .compile = compile,
                                        .plan = plan,
                                        .release_step = share_release,
                                        .run = run};
