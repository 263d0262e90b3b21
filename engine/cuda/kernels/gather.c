/* GATHER and GATHER_ND, with every index checked. Only the indexed axes use 64-bit offsets, so a table has no limit. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(gather_text, "gather.cu");

static int coordinate_count(const struct node *node) {
    const struct shape *indices = &node->inputs[1]->shape;
    return node->op == OP_GATHER ? 1 : (int)indices->dim[indices->rank - 1];
}

static bool compile(struct task *task, struct error *err) {
    const struct node *node = task->node;
    task->input_layout[0] = task->input_layout[1] = LAYOUT_ANY;
    if (node->op == OP_GATHER) packing_page_table(task);
    struct source source;
    source_begin(&source);
    source_type(&source, "DATA", node->inputs[0]->dtype);
    source_type(&source, "INDEX", node->inputs[1]->dtype);
    source_type(&source, "OUT", node->dtype);
    source_number(&source, "LANES", node_lanes(node));
    source_number(&source, "COORDINATES", coordinate_count(node));
    source_number(&source, "PAGED", task->packing[0].paged);
    return source_compile_task(&source, gather_text, "gather", task, err);
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 1, &launcher, err)) return false;
    const struct node *node = step->task->node;
    const struct packing *packing = &step->task->packing[0];
    const struct strided *indices = &step->in[1];
    struct strided data =
        packing->paged ? strided_packed(step->in[0].dtype, &step->in[0].shape, NULL, NULL) : step->in[0];
    int axis = (int)step->as->along.axis, coordinates = coordinate_count(node), lanes = node_lanes(node);
    /* The output's axes are the data's before `axis`, then those that pick, then the rest of the data's. */
    int rest = step->out.shape.rank - (data.shape.rank - axis - coordinates);
    int first_index_axis = node->op == OP_GATHER ? axis : 0;
    struct strided walked[] = {step->out,
                               {data.dtype, step->out.shape, {0}, data.data},
                               {indices->dtype, step->out.shape, {0}, indices->data}};
    for (int i = 0; i < step->out.shape.rank; i++) {
        if (i < axis || i >= rest) walked[1].stride[i] = data.stride[i < axis ? i : i - rest + axis + coordinates];
        if (i >= first_index_axis && i < rest) walked[2].stride[i] = indices->stride[i - first_index_axis];
    }
    if (!check_reach(&walked[1], err)) return false;

    struct gather_parameters *p = &launcher.as.gather;
    p->step = step->index + 1, p->page_shift = packing->page_shift;
    p->coordinate_stride = node->op == OP_GATHER ? 0 : (int)indices->stride[indices->shape.rank - 1];
    for (int i = 0; i < coordinates; i++) {
        p->extent[i] = data.shape.dim[axis + i], p->stride[i] = data.stride[axis + i];
        if (p->stride[i] % MIN(lanes, 16 / (int)dtype_size(data.dtype))) lanes = 1;
    }
    p->walk = walk_of(walked, COUNT(walked), lanes);
    if (p->walk.vectored && p->walk.axis[0].stride[2] != 0) p->walk = walk_of(walked, COUNT(walked), 1);
    launcher.grid = walk_grid(step->task->device, &p->walk, 1);
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_gather = {.name = "gather", .op = OP_GATHER, .compile = compile, .plan = plan, LAUNCHED};
const struct kernel cuda_gather_nd = {
    .name = "gather_nd", .op = OP_GATHER_ND, .compile = compile, .plan = plan, LAUNCHED};
