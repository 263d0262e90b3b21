#include "engine/cuda/layers.h"
#include "engine/cuda/kernels/kernels.h"
#include <stdlib.h>

bool layer_accepts(const struct device *device, const struct node *node) {
    bool known = node->dtype == DTYPE_F32 || node->dtype == DTYPE_F16 ||
                 (node->dtype == DTYPE_BF16 && gpu_of(device)->architecture >= 80);
    for (int i = 0; i < node->input_count; i++) {
        const struct node *input = node->inputs[i];
        bool packed = (node->op == OP_LINEAR || node->op == OP_CONV) && (i == LAYER_WEIGHT || i == LAYER_BIAS) &&
                      input && input->stage != STAGE_RUN;
        if (input && !packed && input->dtype != node->dtype) return false;
        if (packed && shape_elements(&input->shape) == 0) return false;
    }
    return known;
}

static bool pack_bias(const struct task *task, int input, const struct strided *bias, void *packed, struct error *err) {
    (void)input, (void)err;
    struct strided to = strided_packed(task->node->dtype, &bias->shape, NULL, packed);
    strided_copy(&to, bias);
    return true;
}

bool layer_compile(struct task *task, const struct activation *activation, struct error *err) {
    const struct node *node = task->node, *bias = node->input_count > LAYER_BIAS ? node->inputs[LAYER_BIAS] : NULL;
    if (bias && bias->dtype != node->dtype)
        task->packing[LAYER_BIAS] =
            (struct packing){"cuda bias", node->dtype, (size_t)bias->shape.dim[0] * dtype_size(node->dtype), pack_bias};
    struct helpers helpers = {0};
    if (activation->kind != ACTIVATION_NONE &&
        !activation_compile(task->device, node->dtype, activation, &helpers.activate, err))
        return false;
    if (!(task->state = malloc(sizeof helpers))) return error_no_memory(err);
    *(struct helpers *)task->state = helpers;
    return true;
}

void layer_release_task(struct task *task) { free(task->state); }

bool layer_plan(struct step *step, const struct statement *statement, const struct helpers *helpers,
                struct error *err) {
    struct problem *problem;
    if (!problem_acquire(step->task->device, statement, helpers, &problem, err)) return false;
    step->state = problem, step->scratch_bytes = problem_scratch_bytes(problem);
    return true;
}

void layer_release_step(struct step *step) { problem_release(step->state); }

bool layer_run(const struct step *step, const struct launch *launch, struct error *err) {
    return problem_run(step->state, problem_method(step->state, launch->lane), launch, err);
}
