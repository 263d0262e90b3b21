/* Copies between any strides, which is how views, concatenations and changes of layout become real. */
#include "engine/cpu/kernels.h"

/* Threads part at whole cache lines of either side. */
enum { SLAB = 16 };

struct copy {
    struct share share;
    struct strided pair[2]; /* to and from, with the fewest axes */
    int divided;            /* the axis that threads share */
    int64_t unit;
    int rows; /* with the last axis, this one makes matrices that the vector code copies; or -1 */
};

static bool plan(struct step *step, struct error *err) {
    struct copy *copy = share_plan(step, sizeof *copy, 0.5 * (double)shape_elements(&step->out.shape), err);
    if (!copy) return false;
    copy->pair[0] = step->out, copy->pair[1] = step->in[0];
    strided_coalesce(copy->pair, 2);
    const struct strided *to = &copy->pair[0], *from = &copy->pair[1];
    const int last = to->shape.rank - 1;
    copy->rows =
        to->dtype == from->dtype && dtype_size(to->dtype) == sizeof(float) && to->stride[last] == 1 ? last - 1 : -1;
    for (int axis = 0; copy->rows >= 0 && from->stride[last] != 1 && axis < last; axis++)
        if (from->stride[axis] == 1) copy->rows = axis;
    /* The outermost axis that has enough parts, or else the one with the most. */
    for (int64_t axis = 0, most = 0; axis <= last && most < 4 * copy->share.threads; axis++) {
        int64_t unit = axis == last || from->stride[axis] == 1 ? SLAB : 1, parts = CEIL_DIV(to->shape.dim[axis], unit);
        if (parts > most) most = parts, copy->divided = (int)axis, copy->unit = unit;
    }
    return true;
}

static void copy_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct execution *execution = context;
    const struct copy *copy = execution->step->state;
    struct strided to = copy->pair[0], from = copy->pair[1];
    const int axis = copy->divided, rows = copy->rows, last = to.shape.rank - 1;
    first *= copy->unit;
    to.shape.dim[axis] = from.shape.dim[axis] = MIN(end * copy->unit, to.shape.dim[axis]) - first;
    to.data = (char *)execution->launch->out + first * to.stride[axis] * (int64_t)dtype_size(to.dtype);
    from.data = (char *)execution->launch->in[0] + first * from.stride[axis] * (int64_t)dtype_size(from.dtype);
    if (rows < 0) {
        strided_copy(&to, &from);
        return;
    }
    struct shape outer = to.shape;
    outer.dim[rows] = outer.dim[last] = 1;
    int64_t index[MAX_RANK] = {0};
    do {
        isa_of(execution->step->task)
            ->copy_matrix((float *)to.data + strided_offset(&to, index), to.stride[rows],
                          (const float *)from.data + strided_offset(&from, index), from.stride[rows], from.stride[last],
                          to.shape.dim[rows], to.shape.dim[last]);
    } while (shape_next(&outer, index));
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct copy *copy = step->state;
    team_split(step, launch, copy_span, &(struct execution){step, launch},
               CEIL_DIV(copy->pair[0].shape.dim[copy->divided], copy->unit));
    return true;
}

const struct kernel cpu_copy = {.name = "copy", .op = OP_VIEW, .plan = plan, .release_step = share_release, .run = run};
