/* SCAN. An item is one line or, where the axis is not the last, a bundle of lines that lie side by side. */
#include "engine/cpu/kernels.h"

struct scan {
    struct share share;
    int64_t outer, length, inner, bundle;
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    return node->dtype == DTYPE_F32 || node->dtype == DTYPE_I32 || node->dtype == DTYPE_I64;
}

static bool plan(struct step *step, struct error *err) {
    const struct shape *shape = &step->out.shape;
    const int axis = (int)step->as->scan.axis;
    struct scan *scan = share_plan(step, sizeof *scan, (double)shape_elements(shape), err);
    if (!scan) return false;
    *scan = (struct scan){scan->share, shape_span(shape, 0, axis), shape->dim[axis],
                          shape_span(shape, axis + 1, shape->rank)};
    scan->bundle =
        MIN(ROUND_UP(CEIL_DIV(scan->inner, CEIL_DIV(scan->share.threads, scan->outer)), 32), SCAN_MOST_WIDTH);
    return true;
}

static void scan_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct scan *scan = step->state;
    const bool reverse = step->as->scan.reverse;
    const int64_t bundles = CEIL_DIV(scan->inner, scan->bundle), size = (int64_t)dtype_size(step->out.dtype);
    for (int64_t item = first; item < end; item++) {
        const int64_t column = item % bundles * scan->bundle;
        const int64_t start =
            ((item / bundles * scan->length + (reverse ? scan->length - 1 : 0)) * scan->inner + column) * size;
        isa_of(step->task)
            ->scan(&(struct scanning){step->out.dtype, (char *)launch->out + start, (const char *)launch->in[0] + start,
                                      scan->length, reverse ? -scan->inner : scan->inner,
                                      MIN(scan->bundle, scan->inner - column), step->as->scan.exclusive});
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct scan *scan = step->state;
    team_split(step, launch, scan_span, &(struct execution){step, launch},
               scan->outer * CEIL_DIV(scan->inner, scan->bundle));
    return true;
}

const struct kernel cpu_scan = {
    .name = "scan", .op = OP_SCAN, .accepts = accepts, .plan = plan, .release_step = share_release, .run = run};
