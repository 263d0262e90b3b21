/* SCATTER that replaces slices of any type, or adds to them in FP32. Each thread owns a stretch of the output: it
 * copies that, and then goes through all the indices in order, so that repeated ones end as in the reference. */
#include "engine/cpu/kernels.h"
#include <string.h>

struct scatter {
    struct share share;
    int64_t batches, batch_slices, batch_positions, slice_bytes;
    int coordinates;
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    const int64_t formula = node->as.scatter.formula;
    return formula == FORMULA_LOAD || (formula == FORMULA_ADD && node->dtype == DTYPE_F32);
}

static bool plan(struct step *step, struct error *err) {
    const struct shape *out = &step->out.shape, *indices = &step->in[SCATTER_INDICES].shape;
    const int shared = (int)step->as->scatter.axis, picked = indices->rank - 1, coordinates = (int)indices->dim[picked];
    const int64_t slice_bytes = shape_span(out, shared + coordinates, out->rank) * (int64_t)dtype_size(step->out.dtype);
    /* Reading the indices is not shared, within a batch. */
    const double cycles = 0.5 * (double)(shape_elements(out) + shape_elements(&step->in[SCATTER_UPDATES].shape));
    struct scatter *scatter = share_plan(step, sizeof *scatter, cycles, err);
    if (scatter)
        *scatter = (struct scatter){scatter->share,
                                    shape_span(out, 0, shared),
                                    shape_span(out, shared, shared + coordinates),
                                    shape_span(indices, shared, picked),
                                    slice_bytes,
                                    coordinates};
    return scatter != NULL;
}

/* Lists which of the positions `first` to `end` - 1 of one batch name one of its slices `low` to `high` - 1. Returns
 * how many, or -1 after a fault. There is no branch to mispredict. */
static int list_own(const struct execution *execution, int64_t first, int64_t end, int64_t low, int64_t high,
                    int64_t positions[], int64_t slices[]) {
    const struct step *step = execution->step;
    const int coordinates = ((const struct scatter *)step->state)->coordinates;
    const int64_t *extents = step->out.shape.dim + step->as->scatter.axis;
    const void *indices = execution->launch->in[SCATTER_INDICES];
    const bool narrow = step->in[SCATTER_INDICES].dtype == DTYPE_I32;
    int count = 0;
    for (int64_t position = first, at = first * coordinates; position < end; position++) {
        int64_t slice = 0;
        for (int c = 0; c < coordinates; c++, at++) {
            const int64_t given = narrow ? ((const int32_t *)indices)[at] : ((const int64_t *)indices)[at];
            const int64_t index = given < 0 ? given + extents[c] : given;
            if ((uint64_t)index >= (uint64_t)extents[c]) return refuse_index(execution, given, extents[c]), -1;
            slice = slice * extents[c] + index;
        }
        positions[count] = position, slices[count] = slice;
        count += (slice >= low) & (slice < high);
    }
    return count;
}

static void scatter_batch(const struct execution *execution, int64_t batch, int64_t low, int64_t high) {
    enum { LISTED = 256 };
    const struct scatter *scatter = execution->step->state;
    const int64_t bytes = scatter->slice_bytes, stop = (batch + 1) * scatter->batch_positions;
    const char *updates = execution->launch->in[SCATTER_UPDATES];
    char *out = (char *)execution->launch->out + batch * scatter->batch_slices * bytes;
    int64_t positions[LISTED], slices[LISTED];
    for (int64_t first = batch * scatter->batch_positions; first < stop; first += LISTED) {
        const int count = list_own(execution, first, MIN(first + LISTED, stop), low, high, positions, slices);
        if (count < 0) return;
        if (execution->step->as->scatter.formula == FORMULA_ADD)
            isa_of(execution->step->task)
                ->add_rows((float *)out, slices, (const float *)updates, positions, count,
                           bytes / (int64_t)sizeof(float));
        else if (bytes == sizeof(float))
            for (int i = 0; i < count; i++)
                memcpy(out + slices[i] * bytes, updates + positions[i] * bytes, sizeof(float));
        else
            for (int i = 0; i < count; i++)
                memcpy(out + slices[i] * bytes, updates + positions[i] * bytes, (size_t)bytes);
    }
}

static int64_t item_count(const struct scatter *scatter) {
    return MIN(scatter->share.threads, scatter->batches * scatter->batch_slices);
}

static void scatter_item(const void *context, int64_t item, struct worker *worker) {
    (void)worker;
    const struct execution *execution = context;
    const struct scatter *scatter = execution->step->state;
    const int64_t each = scatter->batch_slices, total = scatter->batches * each, bytes = scatter->slice_bytes;
    const int64_t first = share_start(total, item_count(scatter), item),
                  end = share_start(total, item_count(scatter), item + 1);
    memcpy((char *)execution->launch->out + first * bytes,
           (const char *)execution->launch->in[SCATTER_DATA] + first * bytes, (size_t)((end - first) * bytes));
    for (int64_t batch = first / each; batch * each < end; batch++)
        scatter_batch(execution, batch, first - batch * each, end - batch * each);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_run(step, launch, scatter_item, &(struct execution){step, launch}, item_count(step->state));
    return true;
}

const struct kernel cpu_scatter = {
    .name = "scatter", .op = OP_SCATTER, .accepts = accepts, .plan = plan, .release_step = share_release, .run = run};
