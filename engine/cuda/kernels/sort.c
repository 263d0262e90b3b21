/* SORT, where shared memory holds a whole row, or twice as many elements as are wanted of it. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(sort_text, "sort.cu");

enum { LARGEST_CAPACITY = 4096 };

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    const struct node *x = node->inputs[0];
    /* A dim that is not a number compares as huge. */
    return dtype_size(x->dtype) <= 4 &&
           (x->shape.dim[x->shape.rank - 1] <= LARGEST_CAPACITY || node->as.sort.count <= LARGEST_CAPACITY / 2);
}

static bool compile(struct task *task, struct error *err) {
    task->input_layout[0] = LAYOUT_ROWS;
    struct source source;
    source_begin(&source);
    source_type(&source, "X", task->node->inputs[0]->dtype);
    source_number(&source, "DESCENDING", task->node->as.sort.descending != 0);
    return source_compile_task(&source, sort_text, "sort", task, err);
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    struct sort_parameters *p = &launcher.as.sort;
    struct strided rows[] = {step->out, step->in[0]};
    int inner = step->out.shape.rank - 1;
    p->width = (unsigned)rows[1].shape.dim[inner], p->count = (unsigned)rows[0].shape.dim[inner];
    p->capacity = power_covering(p->width, LARGEST_CAPACITY);
    rows[0].shape.dim[inner] = 1;
    p->rows = walk_of(rows, 2, 1);
    launcher.grid = (struct gpu_grid){.blocks = {p->rows.count},
                                      .threads = {power_covering(p->capacity / 2, SORT_THREADS)},
                                      .shared_bytes = p->capacity * sizeof(uint64_t)};
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_sort = {
    .name = "sort", .op = OP_SORT, .accepts = accepts, .compile = compile, .plan = plan, LAUNCHED};
