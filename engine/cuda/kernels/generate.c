/* RANGE and DIMS. They cost the host nothing, but a step there would cut a CUDA graph in two. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(generate_text, "generate.cu");

static bool compile(struct task *task, struct error *err) {
    struct source source;
    source_begin(&source);
    source_type(&source, "OUT", task->node->dtype);
    return source_compile_task(&source, generate_text, task->kernel->name, task, err);
}

static bool plan_range(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct shape *shape = &step->out.shape;
    struct range_parameters *p = &launcher.as.range;
    p->count = (unsigned)shape_elements(shape), p->rank = shape->rank, p->start = step->as->range.start;
    for (int axis = 0; axis < shape->rank; axis++) {
        p->extent[axis] = divisor_of(shape->dim[shape->rank - 1 - axis]);
        p->step[axis] = step->as->range.step[shape->rank - 1 - axis];
    }
    launcher.grid = spread_grid(step->task->device, p->count, MAP_THREADS);
    return launcher_keep(step, &launcher, err);
}

static bool plan_dims(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    launcher.grid.threads[0] = (unsigned)shape_elements(&step->out.shape);
    for (unsigned i = 0; i < launcher.grid.threads[0]; i++) launcher.as.dims.element[i] = step->as->dims.element[i];
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_range = {.name = "range", .op = OP_RANGE, .compile = compile, .plan = plan_range, LAUNCHED};
const struct kernel cuda_dims = {.name = "dims", .op = OP_DIMS, .compile = compile, .plan = plan_dims, LAUNCHED};
