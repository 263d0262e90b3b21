/* Sums, means, products, extremes and their positions, over any axes, read in the order that the input lies in memory.
 */
#include "engine/cpu/feed.h"
#include "engine/cpu/kernels.h"
#include "engine/ops/op.h"
#include "engine/runtime/layout.h"
#include <math.h>
#include <string.h>

/* Threads part at whole cache lines. */
enum { BLOCK = 512, LINE = 16, CHUNK = 8192, MOST_STRETCHES = 16, LONGEST_TURNED = 64 };

struct reduce {
    struct share share;
    struct strided kept[2]; /* the input's other axes, and the output's */
    struct strided reduced;
    enum reduction folded; /* for a position, the extreme that is looked for */
    int64_t items;
    /* Where the input is packed matrices that are each reduced down its columns, threads may share each in stretches of
     * rows, and read them as they were written. */
    int64_t stretches, columns, chunk_rows;
    bool across; /* vectors run along the last kept axis, and not the last reduced one */
    bool turns;  /* for which short rows are first turned on end */
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    const enum dtype dtype = node->inputs[0]->dtype;
    const int64_t reduction = node->as.reduce.reduction;
    if (dtype_is_half(dtype) || dtype == DTYPE_U64) return false;
    if (dtype == DTYPE_F32 || (dtype == DTYPE_F64 && reduction == REDUCE_MEAN)) return true;
    return reduction == REDUCE_SUM || reduction == REDUCE_MAX || reduction == REDUCE_MIN;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[0] = task->output_layout = LAYOUT_ANY;
    return true;
}

static int64_t last_stride(const struct strided *tensor) { return tensor->stride[tensor->shape.rank - 1]; }
static int64_t last_dim(const struct strided *tensor) { return tensor->shape.dim[tensor->shape.rank - 1]; }

/* The stretches depend on a matrix's size alone, so the threads and the batch do not change a sum's order. */
static void plan_stretches(struct step *step, struct reduce *reduce) {
    const struct strided *kept = reduce->kept;
    const int64_t rows = last_dim(&reduce->reduced), columns = last_stride(&reduce->reduced),
                  outputs = shape_elements(&step->out.shape);
    if (reduce->reduced.shape.rank > 1 || step->out.dtype != DTYPE_F32 || reduce->folded == REDUCE_PRODUCT ||
        !layout_holds(LAYOUT_DENSE, &step->in[0]) ||
        (columns > 1 && (last_dim(kept) != columns || last_stride(&kept[1]) != 1)))
        return;
    const int64_t stretches = MIN(MIN(rows / (2 * LINE), rows * columns / (2 * CHUNK)), MOST_STRETCHES);
    if (stretches < 2) return;
    reduce->stretches = stretches, reduce->columns = columns,
    reduce->chunk_rows = ROUND_UP(CEIL_DIV(CHUNK, columns), LINE);
    feed_accept(step, reduce->chunk_rows * columns);
    share_scratch(step, sizeof(double) * (size_t)(stretches * outputs), 0);
}

static bool plan(struct step *step, struct error *err) {
    struct reduce *reduce = share_plan(step, sizeof *reduce, 0.3 * (double)shape_elements(&step->in[0].shape), err);
    if (!reduce) return false;
    reduce->kept[0] = reduce->reduced = step->in[0], reduce->kept[1] = step->out;
    for (int axis = 0; axis < step->out.shape.rank; axis++)
        (step->as->reduce.axes >> axis & 1 ? &reduce->kept[0] : &reduce->reduced)->shape.dim[axis] = 1;
    strided_coalesce(reduce->kept, 2);
    strided_coalesce(&reduce->reduced, 1);
    int64_t kept = last_dim(&reduce->kept[0]), reduced = last_dim(&reduce->reduced),
            outputs = shape_elements(&step->out.shape);
    const bool has_rows = reduce->reduced.shape.rank == 1 && last_stride(&reduce->reduced) == 1;
    /* A row's position costs far more to find by itself than its sum does. */
    const int64_t short_row = has_rows && step->out.dtype != step->in[0].dtype ? LONGEST_TURNED : LINE;
    reduce->across = kept > 1 && (last_stride(&reduce->kept[0]) == 1 || reduced < MIN(kept, short_row));
    reduce->turns = reduce->across && has_rows && reduced > 0 && last_stride(&reduce->kept[0]) != 1;
    reduce->folded = (enum reduction)step->as->reduce.reduction;
    if (reduce->folded == REDUCE_FIRST_MAX || reduce->folded == REDUCE_LAST_MAX) reduce->folded = REDUCE_MAX;
    if (reduce->folded == REDUCE_FIRST_MIN || reduce->folded == REDUCE_LAST_MIN) reduce->folded = REDUCE_MIN;
    plan_stretches(step, reduce);
    if (reduce->stretches) return true;
    /* Each output then comes from one stretch of the input, and these follow each other. */
    if (!reduce->across && has_rows) feed_accept(step, reduced);
    share_scratch(step, 0, 0);
    /* Across, a narrow item would read a little of each of many rows. */
    int64_t items = share_items(&reduce->share, reduce->across && outputs < BLOCK * 8 * reduce->share.threads ? 1 : 8);
    reduce->items = MIN(items, reduce->across ? CEIL_DIV(outputs, LINE) : outputs);
    return true;
}

/* Elements `stride` apart, side by side: where they are, or in `buffer`. */
static const float *side_by_side(const float *in, int64_t stride, int64_t count, float buffer[BLOCK]) {
    if (stride == 1) return in;
    for (int64_t i = 0; i < count; i++) buffer[i] = in[i * stride];
    return buffer;
}

static double first_total(enum reduction folded) {
    return folded == REDUCE_MAX ? -INFINITY : folded == REDUCE_MIN ? INFINITY : folded == REDUCE_PRODUCT;
}

/* What some outputs come from. */
struct terms {
    const float *data;
    const struct strided *reduced;
    int64_t kept_stride;
};

static void fold(const struct step *step, const struct terms *terms, double totals[], int64_t count) {
    const struct isa *isa = isa_of(step->task);
    const struct reduce *reduce = step->state;
    const struct strided *reduced = terms->reduced;
    const int64_t length = last_dim(reduced), stride = last_stride(reduced), kept_stride = terms->kept_stride;
    const int64_t most = !reduce->across ? (stride == 1 ? length : BLOCK) : kept_stride == 1 ? length : 1;
    float buffer[BLOCK];
    for (int64_t i = 0; i < count; i++) totals[i] = first_total(reduce->folded);

    for (int64_t row = 0, rows = shape_span(&reduced->shape, 0, reduced->shape.rank - 1); row < rows; row++)
        for (int64_t i = 0; i < length; i += most) {
            const float *start = terms->data + offset_at(reduced, reduced->shape.rank - 1, row) + i * stride;
            int64_t part = MIN(most, length - i);
            if (reduce->across)
                isa->reduce_across(reduce->folded, totals, side_by_side(start, kept_stride, count, buffer), part,
                                   stride, count);
            else
                isa->reduce_along(reduce->folded, totals, side_by_side(start, stride, part, buffer), part);
        }
}

static enum formula formula_of(enum reduction folded) {
    return folded == REDUCE_MAX ? FORMULA_MAXIMUM : folded == REDUCE_MIN ? FORMULA_MINIMUM : FORMULA_ADD;
}

/* Writes real totals as the output's type, or their means. */
static void store_totals(const struct step *step, double totals[], void *out, int64_t count) {
    const struct reduce *reduce = step->state;
    const int64_t stride = last_stride(&reduce->kept[1]);
    const double terms = (double)MAX(shape_elements(&reduce->reduced.shape), 1);
    for (int64_t i = 0; reduce->folded == REDUCE_MEAN && i < count; i++) totals[i] /= terms;
    if (stride == 1 || count == 1)
        isa_of(step->task)->convert(step->out.dtype, out, DTYPE_F64, totals, count);
    else
        dtype_convert(step->out.dtype, out, stride, DTYPE_F64, totals, 1, count);
}

union wide_values {
    int64_t integer[BLOCK];
    double real[BLOCK];
};

static void combine(const struct step *step, union wide_values *totals, const void *terms, int64_t count) {
    const enum formula formula = formula_of(((const struct reduce *)step->state)->folded);
    if (step->out.dtype == DTYPE_F64)
        isa_of(step->task)->double_formula(formula, totals->real, totals->real, terms, count);
    else
        isa_of(step->task)->integer_formula(formula, totals->integer, totals->integer, terms, count);
}

/* Integers and FP64. Along, the totals are those of every BLOCK-th element at first, and are then folded in halves. */
static void reduce_wide(const struct step *step, const char *in, char *out, int64_t count) {
    const struct reduce *reduce = step->state;
    const struct strided *reduced = &reduce->reduced;
    const enum dtype held = reduced->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_I64;
    const int64_t size = (int64_t)dtype_size(reduced->dtype), length = last_dim(reduced);
    const int64_t stride = last_stride(reduce->across ? &reduce->kept[0] : reduced);
    union wide_values totals, terms;
    int64_t width = 0;
    for (int64_t row = 0, rows = shape_span(&reduced->shape, 0, reduced->shape.rank - 1); row < rows; row++)
        for (int64_t i = 0; i < length; i += reduce->across ? 1 : BLOCK) {
            const char *from =
                in + (offset_at(reduced, reduced->shape.rank - 1, row) + i * last_stride(reduced)) * size;
            const int64_t part = reduce->across ? count : MIN(BLOCK, length - i);
            dtype_convert(held, width ? &terms : &totals, 1, reduced->dtype, from, stride, part);
            if (width) combine(step, &totals, &terms, part);
            width = MAX(width, part);
        }
    for (; width > count; width -= width / 2) combine(step, &totals, totals.integer + width - width / 2, width / 2);
    if (held == DTYPE_F64)
        store_totals(step, totals.real, out, count);
    else
        dtype_convert(reduced->dtype, out, last_stride(&reduce->kept[1]), held, &totals, 1, count);
}

/* An extreme is NaN if any element is. */
static int64_t position_of(float extreme, const float *in, const struct strided *axis, bool last) {
    int64_t at = last ? last_dim(axis) - 1 : 0, stride = last_stride(axis);
    while (in[at * stride] != extreme && !isnan(in[at * stride])) at += last ? -1 : 1;
    return at;
}

static void store_positions(const struct step *step, const struct terms *terms, const double extremes[], int64_t *out,
                            int64_t count) {
    const struct reduce *reduce = step->state;
    const struct strided *reduced = terms->reduced;
    const float *in = terms->data;
    const int64_t stride = terms->kept_stride;
    const bool last = step->as->reduce.reduction >= REDUCE_LAST_MAX, located = count >= LINE && stride == 1;
    int64_t positions[BLOCK];
    if (located)
        isa_of(step->task)
            ->locate_across(last, memset(positions, 0, sizeof positions), extremes, in, last_dim(reduced),
                            last_stride(reduced), count);
    for (int64_t i = 0; i < count; i++)
        out[i * last_stride(&reduce->kept[1])] =
            located ? positions[i] : position_of((float)extremes[i], in + i * stride, reduced, last);
}

static void reduce_item(const void *context, int64_t item, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct reduce *reduce = step->state;
    const struct strided *in = &reduce->kept[0], *out = &reduce->kept[1];
    const int64_t total = shape_elements(&out->shape), unit = reduce->across ? LINE : 1, units = CEIL_DIV(total, unit);
    const int64_t end = MIN(share_start(units, reduce->items, item + 1) * unit, total);
    const int64_t length = last_dim(&reduce->reduced);
    struct strided on_end = reduce->reduced;
    float turned[CHUNK];
    double totals[BLOCK];
    for (int64_t first = share_start(units, reduce->items, item) * unit, count; first < end; first += count) {
        const int64_t offset = offset_at(in, in->shape.rank, first);
        char *to = (char *)launch->out + offset_at(out, out->shape.rank, first) * (int64_t)dtype_size(out->dtype);
        count = reduce->across ? MIN(MIN(end - first, BLOCK), last_dim(in) - first % last_dim(in)) : 1;
        if (in->dtype != DTYPE_F32) {
            reduce_wide(step, (const char *)launch->in[0] + offset * (int64_t)dtype_size(in->dtype), to, count);
            continue;
        }
        struct terms terms = {feed_read(step, launch, worker, offset, offset + length), &reduce->reduced,
                              last_stride(in)};
        if (reduce->turns) {
            count = MIN(count, CHUNK / length / LINE * LINE);
            isa_of(step->task)->copy_matrix(turned, count, terms.data, 1, terms.kept_stride, length, count);
            on_end.stride[0] = count;
            terms = (struct terms){turned, &on_end, 1};
        }
        fold(step, &terms, totals, count);
        if (out->dtype == DTYPE_F32)
            store_totals(step, totals, to, count);
        else
            store_positions(step, &terms, totals, (int64_t *)to, count);
    }
}

static void fold_stretches(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct reduce *reduce = step->state;
    const int64_t rows = last_dim(&reduce->reduced), columns = reduce->columns;
    for (int64_t item = first; item < end; item++) {
        double *totals = (double *)launch->scratch + item * columns;
        const int64_t top = item / reduce->stretches * rows, stretch = item % reduce->stretches;
        const int64_t stop = top + share_start(rows, reduce->stretches, stretch + 1);
        for (int64_t i = 0; i < columns; i++) totals[i] = first_total(reduce->folded);
        for (int64_t row = top + share_start(rows, reduce->stretches, stretch), count; row < stop; row += count) {
            count = MIN(reduce->chunk_rows, stop - row);
            const float *in = feed_read(step, launch, worker, row * columns, (row + count) * columns);
            if (columns == 1)
                isa_of(step->task)->reduce_along(reduce->folded, totals, in, count);
            else
                isa_of(step->task)->reduce_across(reduce->folded, totals, in, count, columns, columns);
        }
    }
}

static void reduce_by_stretches(const struct step *step, const struct launch *launch) {
    const struct reduce *reduce = step->state;
    const int64_t columns = reduce->columns, matrices = shape_elements(&step->out.shape) / columns;
    team_split(step, launch, fold_stretches, &(struct execution){step, launch}, matrices * reduce->stretches);
    for (int64_t matrix = 0; matrix < matrices; matrix++) {
        double *totals = (double *)launch->scratch + matrix * reduce->stretches * columns;
        for (int64_t i = 1; i < reduce->stretches; i++)
            isa_of(step->task)
                ->double_formula(formula_of(reduce->folded), totals, totals, totals + i * columns, columns);
        store_totals(step, totals,
                     (float *)launch->out + offset_at(&reduce->kept[1], reduce->kept[1].shape.rank, matrix * columns),
                     columns);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    const struct tensor in = {step->in[0].dtype, step->in[0].shape},
                        out = {step->out.dtype, step->out.shape, launch->out};
    if (shape_elements(&in.shape) == 0 && in.dtype != DTYPE_F32) /* the reference knows each type's extremes */
        return op_reference(OP_REDUCE, &(struct operands){step->as, 1, &in, &out}, err);
    const struct reduce *reduce = step->state;
    if (reduce->stretches)
        reduce_by_stretches(step, launch);
    else
        team_run(step, launch, reduce_item, &(struct execution){step, launch}, reduce->items);
    return true;
}

const struct kernel cpu_reduce = {.name = "reduce",
                                  .op = OP_REDUCE,
                                  .accepts = accepts,
                                  .compile = compile,
                                  .plan = plan,
                                  .release_step = share_release,
                                  .run = run};
