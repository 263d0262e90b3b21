#include "tests/unit/cpu/rig.h"
#include <math.h>
#include <string.h>

extern const struct isa isa_wide;

const struct isa *rig_isa(int index) {
    if (isa_supported(index)) return isa_supported(index);
    return isa_supported(index - 1) ? &isa_wide : NULL;
}

struct device *rig_open(const struct isa *isa, int threads) {
    struct error err = {0};
    struct device *device;
    ck_assert_ok(device_open("cpu", threads, &device, &err));
    device->state = (void *)isa;
    return device;
}

static void cut_to_bf16(void *floats, int64_t count) {
    for (int64_t i = 0; i < count; i++) ((uint32_t *)floats)[i] &= 0xffff0000;
}

static void build_in_bf16(struct trial *trial, const void *context) {
    const struct experiment *experiment = context;
    experiment->build(trial, experiment->context);
    FOR_EACH_NODE (node, trial->graph)
        if (node->op == OP_VARIABLE && shape_elements(&node->shape) > SMALL_TENSOR)
            cut_to_bf16((void *)trial->variables[node->as.leaf.stored], shape_elements(&node->shape));
}

static void run_on(const struct experiment *experiment, const struct isa *isa, int threads, enum precision precision) {
    struct device *device = rig_open(isa, threads);
    const bool in_bf16 = precision == PRECISION_BF16;
    struct trial trial;
    trial_compile(&trial, in_bf16 ? build_in_bf16 : experiment->build, in_bf16 ? experiment : experiment->context,
                  1 + (uint64_t)threads, device, precision);
    ck_assert_int_eq(job_precision(trial.job), precision);
    struct tensor *inputs = trial_inputs(&trial, experiment->sizes, MAX(experiment->bound, 2));
    if (in_bf16) cut_to_bf16(inputs[0].data, shape_elements(&inputs[0].shape));
    if (experiment->adjust) experiment->adjust(inputs, experiment->context);
    const char *kernels = trial_kernels(&trial, inputs);
    if (in_bf16)
        ck_assert_ptr_null(strstr(kernels, "reference")); /* but it may be another kernel */
    else if (experiment->kernel)
        ck_assert_msg(strstr(kernels, experiment->kernel), "no %s among: %s", experiment->kernel, kernels);
    trial_compare(&trial, inputs, experiment->tolerance ? experiment->tolerance : 2e-6);
    trial_finish(&trial);
    device_close(device);
}

void rig_run(const struct experiment *experiment) {
    /* The instruction sets take turns at the thread counts, differently for each experiment. */
    int turn = (int)(digest_of(experiment->sizes, sizeof experiment->sizes).low % 3);
    for (int i = 0; rig_isa(i); i++) {
        run_on(experiment, rig_isa(i), 1 + (turn + i) % 3, PRECISION_FP32);
        if (experiment->in_bf16 && rig_isa(i)->has_pairs())
            run_on(experiment, rig_isa(i), 1 + (turn + i) % 3, PRECISION_BF16);
    }
}

void rig_poison(struct tensor *tensor) {
    float *data = tensor->data;
    int64_t count = shape_elements(&tensor->shape);
    data[count / 7] = NAN;
    data[count / 2] = INFINITY;
    data[count - 1] = -INFINITY;
}

void rig_poison_first(struct tensor inputs[], const void *context) {
    (void)context;
    rig_poison(&inputs[0]);
}
