/* ATTENTION without a mask, in 16 bits. Our own kernel is its first method, and cuDNN's, which is compiled for each
 * shape, takes over where the tuner finds it faster. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/layers.h"

static bool accepts(const struct device *device, const struct node *node) {
    bool masked = optional_input(node, ATTENTION_MASK);
    return !masked && dtype_is_half(node->dtype) && gpu_of(device)->architecture >= 80 && layer_accepts(device, node);
}

static bool compile(struct task *task, struct error *err) { return cuda_attention.compile(task, err); }

static bool plan(struct step *step, struct error *err) {
    struct step own = *step;
    if (!cuda_attention.plan(&own, err)) return false;
    struct helpers helpers = {.attend = *(struct launcher *)own.state};
    cuda_attention.release_step(&own);

    struct statement statement = statement_of(PROBLEM_ATTENTION, step, step->in, ATTENTION_MASK);
    struct attending *attending = &statement.attending;
    attending->scale = step->as->attention.scale, attending->zero_empty_rows = step->as->attention.zero_empty_rows;
    for (int at = 0; at < 4; at++) {
        const struct strided *tensor = at < 3 ? &step->in[at] : &step->out;
        for (int i = 0; i < 4; i++) {
            attending->dim[at][i] = tensor->shape.dim[i];
            attending->stride[at][i] = tensor->shape.dim[i] == 1 && i < 3 ? tensor->shape.dim[3] : tensor->stride[i];
        }
    }
    return layer_plan(step, &statement, &helpers, err);
}

const struct kernel unmasked_attention = {
    .name = "unmasked attention",
    .op = OP_ATTENTION,
    .accepts = accepts,
    .compile = compile,
    .plan = plan,
    .release_step = layer_release_step,
    .run = layer_run,
};
