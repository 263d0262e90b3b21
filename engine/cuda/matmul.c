/* MATMUL. cuBLASLt reads transposed and broadcast operands where they lie; any other is packed in scratch space first.
 */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/layers.h"
#include <stdlib.h>

struct operand {
    struct strided source;
    struct step copy; /* it has no task if none is needed */
    size_t offset;    /* of the copy, in scratch space */
};

struct matmul {
    struct problem *problem; /* NULL if the sums are empty */
    struct operand operands[2];
};

static bool compile(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[0] = task->input_layout[1] = LAYOUT_ANY;
    return true;
}

/* The strides of [batch, rows, columns], if it has ones that cuBLASLt takes. */
static bool as_matrices(const struct strided *tensor, int64_t stride[3]) {
    int rank = tensor->shape.rank;
    int64_t rows = tensor->shape.dim[rank - 2], columns = tensor->shape.dim[rank - 1];
    int64_t batch = shape_span(&tensor->shape, 0, rank - 2);
    struct strided flat;
    if (!strided_reshape(tensor, &SHAPE(batch, rows, columns), &flat)) return false;
    int64_t down = flat.stride[1], across = flat.stride[2];
    stride[0] = batch > 1 ? flat.stride[0] : 0;
    if ((across == 1 || columns == 1) && (down >= columns || rows == 1))
        stride[1] = rows > 1 ? down : columns, stride[2] = 1;
    else if ((down == 1 || rows == 1) && (across >= rows || columns == 1))
        stride[1] = 1, stride[2] = columns > 1 ? across : rows;
    else
        return false;
    return stride[0] >= 0;
}

static void release_step(struct step *step) {
    struct matmul *matmul = step->state;
    for (int i = 0; i < 2; i++)
        if (matmul->operands[i].copy.task && cuda_copy.release_step) cuda_copy.release_step(&matmul->operands[i].copy);
    problem_release(matmul->problem);
    free(matmul);
}

/* Leaves `tensor` as the product will find it. */
static bool plan_operand(const struct step *step, struct operand *operand, struct strided *tensor, int64_t stride[3],
                         size_t *copied_bytes, struct error *err) {
    if (as_matrices(tensor, stride)) return true;
    operand->source = *tensor, operand->offset = *copied_bytes;
    *tensor = strided_packed(tensor->dtype, &operand->source.shape, NULL, NULL);
    *copied_bytes += ROUND_UP((size_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype), DEVICE_ALIGNMENT);
    struct step copy = {.task = step->task, .as = step->as, .input_count = 1, .in = &operand->source, .out = *tensor};
    if (cuda_copy.plan && !cuda_copy.plan(&copy, err)) return false;
    operand->copy = copy;
    return as_matrices(tensor, stride);
}

static bool plan(struct step *step, struct error *err) {
    struct matmul *matmul = step->state = calloc(1, sizeof *matmul);
    if (!matmul) return error_no_memory(err);
    const struct shape *shape = &step->out.shape;
    int rank = shape->rank, swapped[MAX_RANK];
    struct product product = {shape_span(shape, 0, rank - 2), shape->dim[rank - 2], shape->dim[rank - 1],
                              step->in[0].shape.dim[rank - 1]};
    if (product.depth == 0) return true;
    for (int i = 0; i < rank; i++) swapped[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    struct strided in[] = {step->in[0], strided_permute(&step->in[1], swapped)};
    size_t copied_bytes = 0;
    if (!plan_operand(step, &matmul->operands[0], &in[0], product.x_stride, &copied_bytes, err) ||
        !plan_operand(step, &matmul->operands[1], &in[1], product.w_stride, &copied_bytes, err))
        return release_step(step), false;
    struct statement statement = statement_of(PROBLEM_PRODUCT, step, in, COUNT(in));
    statement.product = product;
    if (!problem_acquire(step->task->device, &statement, &(struct helpers){0}, &matmul->problem, err))
        return release_step(step), false;
    size_t own_bytes = ROUND_UP(problem_scratch_bytes(matmul->problem), DEVICE_ALIGNMENT);
    for (int i = 0; i < 2; i++) matmul->operands[i].offset += own_bytes;
    step->scratch_bytes = own_bytes + copied_bytes;
    return true;
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    const struct matmul *matmul = step->state;
    struct lane *lane = launch->lane;
    if (!matmul->problem) {
        size_t bytes = (size_t)shape_elements(&step->out.shape) * dtype_size(step->out.dtype);
        return gpu_check(lane->device, cudaMemsetAsync(launch->out, 0, bytes, gpu_lane_of(lane)->stream), "fill memory",
                         err);
    }
    struct launch product = *launch;
    for (int i = 0; i < 2; i++) {
        const struct operand *operand = &matmul->operands[i];
        if (!operand->copy.task) continue;
        struct launch copy = {lane, {launch->in[i]}, (char *)launch->scratch + operand->offset, NULL, launch->fault};
        if (!cuda_copy.run(&operand->copy, &copy, err)) return false;
        product.in[i] = copy.out;
    }
    return problem_run(matmul->problem, problem_method(matmul->problem, lane), &product, err);
}

const struct kernel cuda_matmul = {
    .name = "matmul",
    .op = OP_MATMUL,
    .accepts = layer_accepts,
    .compile = compile,
    .plan = plan,
    .release_step = release_step,
    .run = run,
};
