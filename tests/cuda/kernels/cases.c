#include "tests/cuda/kernels/cases.h"
#include "engine/cuda/gpu.h"
#include "engine/runtime/plan.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { PRECISIONS = 4 };

static struct device *device;

/* Opening a card takes seconds, and its threads would not survive a fork. */
__attribute__((constructor)) static void share_one_process(void) { setenv("CK_FORK", "no", 1); }
static void close_gpu(void) { device_close(device); }

struct device *the_gpu(void) {
    struct error err = {0};
    if (device) return device;
    ck_assert_ok(device_open("cuda:0", 0, &device, &err));
    atexit(close_gpu);
    ck_assert_msg(device->barred == 0, "the self-check barred kernels %#lx", device->barred);
    return device;
}

static bool is_emulated(void) { return dlsym(RTLD_DEFAULT, "double_lock"); }
int case_turns(size_t count) { return (int)count * (is_emulated() ? 1 : PRECISIONS); }

void set_element(struct tensor *tensor, int64_t index, double value) {
    dtype_convert(tensor->dtype, (char *)tensor->data + (size_t)index * dtype_size(tensor->dtype), 1, DTYPE_F64, &value,
                  1, 1);
}

struct node *trimmed(struct trial *trial, struct node *x, int axis, int64_t skipped) {
    return build_slice(trial->graph, x, axis, skipped, 1,
                       dim_subtract(trial->graph->dims, x->shape.dim[axis], skipped));
}

/* The plan that lane_run uses for these inputs. */
static struct plan *plan_for(struct trial *trial, const struct tensor inputs[]) {
    struct error err = {0};
    struct shape shapes[MAX_OPERANDS];
    int64_t rows = job_rows(trial->job, inputs);
    for (int i = 0; i < job_signature(trial->job)->input_count; i++) {
        shapes[i] = inputs[i].shape;
        if (rows) shapes[i].dim[0] = plan_padded_rows(rows);
    }
    struct plan *plan;
    ck_assert_ok(plan_acquire(trial->job, shapes, trial_lane(trial)->threads, &plan, &err));
    return plan;
}

struct block {
    void *data;
    size_t bytes;
};

/* Zeros that end where the tensor does, and are aligned as it is. Returns the tensor's address. */
static void *place_alone(const struct strided *tensor, struct block *block) {
    struct error err = {0};
    int64_t size = (int64_t)dtype_size(tensor->dtype), low = 0, high = size;
    if (shape_elements(&tensor->shape) == 0) return NULL;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        *(tensor->stride[axis] < 0 ? &low : &high) += tensor->stride[axis] * (tensor->shape.dim[axis] - 1) * size;
    int64_t origin = (((intptr_t)tensor->data + low) & 15) - low;
    block->bytes = (size_t)(origin + high);
    void *zeros = calloc(1, block->bytes);
    ck_assert_ptr_nonnull(zeros);
    ck_assert_ok(device->backend->allocate(device, block->bytes, &block->data, &err));
    ck_assert_ok(device->backend->upload(device, block->data, zeros, block->bytes, &err));
    free(zeros);
    return (char *)block->data + origin;
}

/* In an arena a stray access lands in a neighbour. With each operand in an allocation of its own, a sanitizer sees it.
 */
static void run_step_alone(struct trial *trial, const struct planned_step *planned) {
    struct error err = {0};
    const struct step *step = &planned->step;
    struct block blocks[MAX_OPERANDS + 1] = {0};
    struct lane *lane = trial_lane(trial);
    struct launch launch = {lane, .out = place_alone(&step->out, &blocks[MAX_OPERANDS]), .fault = lane->fault};
    for (int i = 0; i < step->input_count; i++) {
        struct location place = planned->in[i];
        if (place.weight == PLACE_ARENA) launch.in[i] = place_alone(&step->in[i], &blocks[i]);
        if (place.weight >= 0) launch.in[i] = (char *)trial_weights(trial)->data[place.weight] + place.offset;
    }
    ck_assert_ok(step->task->kernel->run(step, &launch, &err) && device->backend->finish(lane, &err));
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (blocks[i].data) device->backend->free(device, blocks[i].data, blocks[i].bytes);
}

/* A graph's kernels overlap more tightly than a stream's, and must still give the same bits. */
static void check_replay(struct trial *trial, struct plan *plan, const struct tensor inputs[]) {
    struct error err = {0};
    int count = job_signature(trial->job)->output_count;
    struct tensor outputs[2][count];
    for (int captured = 0; captured < 2; captured++) {
        struct call call = {inputs, outputs[captured]};
        if (captured) ck_assert_ok(device->backend->warm(device, plan, trial_weights(trial), &err));
        lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&call}, 1);
        ck_assert_msg(call.error.code == ERR_NONE, "%s", call.error.message);
    }
    for (int i = 0; i < count; i++) {
        ck_assert_msg(memcmp(outputs[0][i].data, outputs[1][i].data, tensor_bytes(&outputs[0][i])) == 0,
                      "output %d changes when the plan is captured", i);
        tensor_free(&outputs[0][i]);
        tensor_free(&outputs[1][i]);
    }
}

static void run_sizes(struct trial *trial, const struct kernel_case *row, const int64_t sizes[], int precision,
                      const char *kernel) {
    static const double tolerances[] = {[0] = 5e-5, [FP32] = 5e-5, [TF32] = 3e-3, [FP16] = 3e-3, [BF16] = 2e-2};
    struct tensor *inputs = trial_inputs(trial, sizes, 5);
    if (row->edit) row->edit(trial, inputs, row->choice);
    trial_compare(trial, inputs, tolerances[precision]);
    struct plan *plan = plan_for(trial, inputs);
    bool used = shape_elements(&plan->outputs[0].tensor.shape) == 0;
    for (const struct planned_step *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        ck_assert_msg(!planned->on_host, "a step runs on the host: %s", trial_kernels(trial, inputs));
        used |= strstr(planned->step.task->kernel->name, kernel) != NULL;
        if (planned->step.scratch_bytes == 0) run_step_alone(trial, planned);
    }
    ck_assert_msg(used, "no step is '%s': %s", kernel, trial_kernels(trial, inputs));
    if (plan->step_count > 1 && sizes != row->large) check_replay(trial, plan, inputs);
    plan_release(plan);
}

void case_run(const struct kernel_case cases[], int turn, const char *kernel) {
    const struct kernel_case *row = &cases[turn / case_turns(1)];
    int precision = is_emulated() || !row->precision ? row->precision : FP32 + turn % PRECISIONS;
    if (!precision && turn % case_turns(1)) return;
    struct setting setting = {row->choice, precision == FP16 ? DTYPE_F16 : precision == BF16 ? DTYPE_BF16 : DTYPE_F32};
    struct trial trial;
    trial_compile(&trial, row->build, &setting, (uint64_t)turn, the_gpu(), precision ? precision : FP32);
    /* Small sizes are planned for a small device, so that they take the paths that large ones do on a real one. */
    int multiprocessors = gpu_of(device)->multiprocessors;
    gpu_of(device)->multiprocessors = 2;
    for (size_t i = 0; i == 0 || (i < COUNT(row->sizes) && row->sizes[i][0]); i++)
        run_sizes(&trial, row, row->sizes[i], precision, kernel);
    gpu_of(device)->multiprocessors = multiprocessors;
    if (row->large[0] && !is_emulated()) run_sizes(&trial, row, row->large, precision, kernel);
    trial_finish(&trial);
}
