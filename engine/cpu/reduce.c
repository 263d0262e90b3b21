/* Sums, means and extremes over any axes, read in the order that the input lies in memory. */
#include "engine/cpu/kernels.h"
#include <math.h>

enum { BLOCK = 256 };

struct reduce {
    struct share share;
    struct strided kept[2]; /* the input's other axes, and the output's */
    struct strided reduced;
    bool across; /* vectors run along the last kept axis, and not the last reduced one */
};

static bool accepts(const struct device *device, const struct node *node) {
    return cpu_accepts_floats(device, node) && node->as.reduce.reduction != REDUCE_PRODUCT;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[0] = LAYOUT_ANY;
    return true;
}

static int64_t last_stride(const struct strided *tensor) { return tensor->stride[tensor->shape.rank - 1]; }
static int64_t last_dim(const struct strided *tensor) { return tensor->shape.dim[tensor->shape.rank - 1]; }

static bool plan(struct step *step, struct error *err) {
    struct reduce *reduce = share_plan(step, sizeof *reduce, 0.3 * (double)shape_elements(&step->in[0].shape), err);
    if (!reduce) return false;
    reduce->kept[0] = reduce->reduced = step->in[0], reduce->kept[1] = step->out;
    for (int axis = 0; axis < step->out.shape.rank; axis++)
        (step->as->reduce.axes >> axis & 1 ? &reduce->kept[0] : &reduce->reduced)->shape.dim[axis] = 1;
    strided_coalesce(reduce->kept, 2);
    strided_coalesce(&reduce->reduced, 1);
    int64_t kept = last_dim(&reduce->kept[0]), reduced = last_dim(&reduce->reduced);
    reduce->across = kept > 1 && (last_stride(&reduce->kept[0]) == 1 || reduced < MIN(kept, 16));
    return true;
}

/* Elements `stride` apart, side by side: where they are, or in `buffer`. */
static const float *side_by_side(const float *in, int64_t stride, int64_t count, float buffer[BLOCK]) {
    if (stride == 1) return in;
    for (int64_t i = 0; i < count; i++) buffer[i] = in[i * stride];
    return buffer;
}

static void fold(const struct step *step, const float *in, double totals[], int64_t count) {
    const struct isa *isa = isa_of(step->task);
    const struct reduce *reduce = step->state;
    const struct strided *reduced = &reduce->reduced;
    const enum reduction reduction = (enum reduction)step->as->reduce.reduction;
    const int64_t length = last_dim(reduced), stride = last_stride(reduced), most = stride == 1 ? length : BLOCK;
    float buffer[BLOCK];
    for (int64_t row = 0, rows = shape_span(&reduced->shape, 0, reduced->shape.rank - 1); row < rows; row++) {
        const float *start = in + offset_at(reduced, reduced->shape.rank - 1, row);
        for (int64_t i = 0; reduce->across && i < length; i++)
            isa->reduce_across(reduction, totals,
                               side_by_side(start + i * stride, last_stride(&reduce->kept[0]), count, buffer), count);
        for (int64_t i = 0; !reduce->across && i < length; i += most) {
            int64_t part = MIN(most, length - i);
            isa->reduce_along(reduction, totals, side_by_side(start + i * stride, stride, part, buffer), part);
        }
    }
}

static void reduce_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct execution *execution = context;
    const struct reduce *reduce = execution->step->state;
    const struct strided *in = &reduce->kept[0], *out = &reduce->kept[1];
    const int64_t reduction = execution->step->as->reduce.reduction;
    const double divisor = reduction == REDUCE_MEAN ? (double)shape_elements(&reduce->reduced.shape) : 1;
    double totals[BLOCK];
    for (int64_t count; first < end; first += count) {
        count = reduce->across ? MIN(MIN(end - first, BLOCK), last_dim(in) - first % last_dim(in)) : 1;
        for (int64_t i = 0; i < count; i++)
            totals[i] = reduction == REDUCE_MAX ? -INFINITY : reduction == REDUCE_MIN ? INFINITY : 0;
        fold(execution->step, (const float *)execution->launch->in[0] + offset_at(in, in->shape.rank, first), totals,
             count);
        float *to = (float *)execution->launch->out + offset_at(out, out->shape.rank, first);
        for (int64_t i = 0; i < count; i++) to[i * last_stride(out)] = (float)(totals[i] / divisor);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, reduce_span, &(struct execution){step, launch}, shape_elements(&step->out.shape));
    return true;
}

const struct kernel cpu_reduce = {.name = "reduce",
                                  .op = OP_REDUCE,
                                  .accepts = accepts,
                                  .compile = compile,
                                  .plan = plan,
                                  .release_step = share_release,
                                  .run = run};
