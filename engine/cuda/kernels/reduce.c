/* REDUCE and SCAN, over any axes of any strides. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"
#include <inttypes.h>
#include <stdlib.h>

EMBED_KERNEL_FILE(reduce_text, "reduce.cu");
EMBED_KERNEL_FILE(scan_text, "scan.cu");

static void begin(struct source *source, struct task *task) {
    task->input_layout[0] = LAYOUT_ANY;
    source_begin(source);
    source_type(source, "X", task->node->inputs[0]->dtype);
    source_type(source, "OUT", task->node->dtype);
}

static bool compile_reduce(struct task *task, struct error *err) {
    enum dtype dtype = task->node->inputs[0]->dtype;
    bool has_sign = dtype < DTYPE_U8;
    uint64_t highest = UINT64_MAX >> (64 - 8 * dtype_size(dtype) + has_sign);
    struct source source;
    begin(&source, task);
    source_number(&source, "REDUCTION", task->node->as.reduce.reduction);
    source_add(&source, "constexpr U64 LOWEST = %" PRIu64 "ULL, HIGHEST = %" PRIu64 "ULL;\n", has_sign ? ~highest : 0,
               highest);
    return source_compile_task(&source, reduce_text, "reduce", task, err);
}

/* Lanes of a warp run along whatever is nearer in memory. Few outputs get more threads each. */
static struct gpu_grid reduce_grid(const struct device *device, const struct reduce_parameters *p) {
    enum { TERMS_A_THREAD = 4, THREADS_TO_FILL = 1024, USUAL_THREADS = 128 };
    unsigned filling = (unsigned)gpu_of(device)->multiprocessors * THREADS_TO_FILL;
    unsigned parts = MAX(filling / p->kept.count, p->along_x ? 32 : 1);
    parts = power_covering(MIN(parts, CEIL_DIV(p->reduced.count, TERMS_A_THREAD)), REDUCE_THREADS);
    unsigned outputs = 1;
    if (!p->along_x) outputs = power_covering(p->kept.count, 8), parts = MIN(parts, REDUCE_THREADS / outputs);
    outputs = MAX(outputs, power_covering(p->kept.count, USUAL_THREADS / parts));
    return (struct gpu_grid){.blocks = {CEIL_DIV(p->kept.count, outputs)},
                             .threads = {p->along_x ? parts : outputs, p->along_x ? outputs : parts},
                             .shared_bytes = (size_t)parts * outputs * (p->kept.vectored ? REDUCE_LANES : 1) *
                                             REDUCE_PARTIAL_BYTES};
}

static bool plan_reduce(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct strided *x = &step->in[0];
    struct strided kept[] = {step->out, *x}, reduced = *x;
    int nearest = -1;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(step->as->reduce.axes >> axis & 1)) reduced.shape.dim[axis] = 1;
        if (x->shape.dim[axis] > 1 && x->stride[axis] != 0 &&
            (nearest < 0 || llabs(x->stride[axis]) < llabs(x->stride[nearest])))
            nearest = axis;
    }
    struct reduce_parameters *p = &launcher.as.reduce;
    bool runs = nearest >= 0 && x->stride[nearest] == 1 && x->shape.dim[nearest] % REDUCE_LANES == 0 &&
                starts_vectors(x, nearest, REDUCE_LANES);
    p->along_x = nearest >= 0 && step->as->reduce.axes >> nearest & 1;
    p->terms = (unsigned)shape_elements(&reduced.shape);
    p->kept = walk_of(kept, 2, runs && !p->along_x ? REDUCE_LANES : 1);
    if (p->kept.vectored && p->kept.axis[0].stride[1] == 0) p->kept = walk_of(kept, 2, 1);
    p->reduced = walk_of(&reduced, 1, runs && p->along_x ? REDUCE_LANES : 1);
    launcher.grid = reduce_grid(step->task->device, p);
    return launcher_keep(step, &launcher, err);
}

static bool compile_scan(struct task *task, struct error *err) {
    struct source source;
    begin(&source, task);
    return source_compile_task(&source, scan_text, "scan", task, err);
}

static bool plan_scan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct scan_attributes *scan = &step->as->scan;
    struct strided lines[] = {step->out, step->in[0]};
    lines[0].shape.dim[scan->axis] = 1;
    launcher.as.scan = (struct scan_parameters){.length = (int)step->out.shape.dim[scan->axis],
                                                .exclusive = scan->exclusive != 0,
                                                .reverse = scan->reverse != 0,
                                                .out_stride = (int)lines[0].stride[scan->axis],
                                                .in_stride = (int)lines[1].stride[scan->axis],
                                                .lines = walk_of(lines, 2, 1)};
    launcher.grid =
        (struct gpu_grid){.blocks = {CEIL_DIV(launcher.as.scan.lines.count, SCAN_WARPS)}, .threads = {32 * SCAN_WARPS}};
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_reduce = {
    .name = "reduce", .op = OP_REDUCE, .compile = compile_reduce, .plan = plan_reduce, LAUNCHED};
const struct kernel cuda_scan = {.name = "scan", .op = OP_SCAN, .compile = compile_scan, .plan = plan_scan, LAUNCHED};
