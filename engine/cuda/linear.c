/* LINEAR, with its weight stored as [columns, depth]: the form that the matrix units read fastest. */
#include "engine/cuda/layers.h"

static bool pack_weight(const struct task *task, int input, const struct strided *weight, void *packed,
                        struct error *err) {
    (void)input, (void)err;
    struct strided to = strided_packed(task->node->dtype, &weight->shape, (int[]){1, 0}, packed);
    strided_copy(&to, weight);
    return true;
}

static bool compile(struct task *task, struct error *err) {
    const struct node *node = task->node;
    size_t bytes = (size_t)shape_elements(&node->inputs[LAYER_WEIGHT]->shape) * dtype_size(node->dtype);
    task->input_layout[LAYER_X] = LAYOUT_MATRIX;
    task->packing[LAYER_WEIGHT] = (struct packing){"cuda linear", node->dtype, bytes, pack_weight};
    return layer_compile(task, &node->as.linear.activation, err);
}

static bool plan(struct step *step, struct error *err) {
    const struct strided *x = &step->in[LAYER_X];
    int64_t depth = step->in[LAYER_WEIGHT].shape.dim[0], columns = step->in[LAYER_WEIGHT].shape.dim[1];
    int64_t pitch = depth;
    for (int i = 0; i < x->shape.rank - 1; i++)
        if (x->shape.dim[i] > 1) pitch = x->stride[i];
    struct statement statement = statement_of(PROBLEM_PRODUCT, step, step->in, step->input_count);
    statement.activation = step->as->linear.activation;
    statement.product =
        (struct product){1, shape_elements(&x->shape) / depth, columns, depth, {0, pitch, 1}, {0, depth, 1}};
    return layer_plan(step, &statement, step->task->state, err);
}

const struct kernel cuda_linear = {
    .name = "linear",
    .op = OP_LINEAR,
    .accepts = layer_accepts,
    .compile = compile,
    .release_task = layer_release_task,
    .plan = plan,
    .release_step = layer_release_step,
    .run = layer_run,
};
