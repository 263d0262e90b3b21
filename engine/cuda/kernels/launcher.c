#include "engine/cuda/kernels/launcher.h"
#include <stdlib.h>

_Static_assert((int)KERNEL_INPUTS == MAX_OPERANDS && (int)KERNEL_AXES == MAX_RANK && (int)KERNEL_SPACE == MAX_SPACE &&
                   sizeof(struct fault) == 3 * sizeof(long long),
               "parameters.h repeats these");

/* Leaves room for the threads of a last block, which count on past the end. */
#define LONGEST_REACH (INT32_MAX - (1 << 16))

bool check_reach(const struct strided *tensor, struct error *err) {
    int64_t reach = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        reach += (tensor->shape.dim[axis] - 1) * llabs(tensor->stride[axis]);
    return MAX(reach, shape_elements(&tensor->shape)) <= LONGEST_REACH ||
           error_set(err, ERR_TOO_LARGE, "a tensor of shape %s spans more than the %d elements that a GPU kernel takes",
                     shape_text(&tensor->shape).text, LONGEST_REACH);
}

bool launcher_begin(const struct step *step, int first, struct launcher *launcher, struct error *err) {
    *launcher = (struct launcher){.function = {step->task->state}};
    for (int i = first; i < step->input_count; i++)
        if (step->in[i].shape.rank >= 0 && !check_reach(&step->in[i], err)) return false;
    return check_reach(&step->out, err);
}

bool launcher_keep(struct step *step, const struct launcher *launcher, struct error *err) {
    struct launcher *kept = step->state = malloc(sizeof *kept);
    if (!kept) return error_no_memory(err);
    *kept = *launcher;
    kept->grid.overlaps = true;
    return true;
}

void launcher_release(struct step *step) { free(step->state); }

bool launcher_run(const struct step *step, const struct launch *launch, struct error *err) {
    const struct launcher *launcher = step->state;
    union parameters parameters = launcher->as;
    for (int i = 0; i < step->input_count; i++) parameters.at.in[i] = launch->in[i];
    parameters.at.out = launch->out;
    parameters.at.fault = (long long *)launch->fault;
    return gpu_launch(launch->lane, launcher->function, &launcher->grid, &parameters, err);
}

struct divisor divisor_of(int64_t value) {
    struct divisor divisor = {.value = (unsigned)MAX(value, 1)};
    while (UINT64_C(1) << divisor.shift < divisor.value) divisor.shift++;
    divisor.magic = (unsigned)((((UINT64_C(1) << divisor.shift) - divisor.value) << 32) / divisor.value + 1);
    return divisor;
}

unsigned power_covering(unsigned count, unsigned most) {
    unsigned power = 1;
    while (power < count && power < most) power *= 2;
    return power;
}

bool starts_vectors(const struct strided *tensor, int inner, int lanes) {
    int64_t size = (int64_t)dtype_size(tensor->dtype), alignment = MIN(16, lanes * size);
    bool aligned = (intptr_t)tensor->data % alignment == 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        aligned &= axis == inner || tensor->shape.dim[axis] == 1 || tensor->stride[axis] * size % alignment == 0;
    return aligned;
}

struct walk walk_of(const struct strided tensors[], int count, int lanes) {
    struct strided merged[KERNEL_INPUTS + 1];
    for (int t = 0; t < count; t++) merged[t] = tensors[t];
    strided_coalesce(merged, count);
    const struct shape *shape = &merged[0].shape;
    int inner = shape->rank - 1;
    bool vectored = lanes > 1 && shape->dim[inner] % lanes == 0 && merged[0].stride[inner] == 1;
    for (int t = 0; t < count; t++)
        vectored &=
            merged[t].stride[inner] == 0 || (merged[t].stride[inner] == 1 && starts_vectors(&merged[t], inner, lanes));
    int width = vectored ? lanes : 1;
    struct walk walk = {(unsigned)(shape_elements(shape) / width), shape->rank, vectored};
    for (int axis = 0; axis <= inner; axis++, width = 1) {
        walk.axis[axis].extent = divisor_of(shape->dim[inner - axis] / width);
        for (int t = 0; t < count; t++) walk.axis[axis].stride[t] = (int)merged[t].stride[inner - axis] * width;
    }
    return walk;
}

struct gpu_grid spread_grid(const struct device *device, unsigned wanted, unsigned threads) {
    while (threads > 32 && wanted <= threads / 2 * (unsigned)gpu_of(device)->multiprocessors) threads /= 2;
    return (struct gpu_grid){.blocks = {CEIL_DIV(wanted, threads)}, .threads = {threads}};
}

struct gpu_grid walk_grid(const struct device *device, const struct walk *walk, unsigned repeat) {
    return spread_grid(device, walk->vectored ? walk->count : CEIL_DIV(walk->count, repeat), MAP_THREADS);
}

int node_lanes(const struct node *node) {
    bool halves = dtype_is_half(node->dtype);
    for (int i = 0; i < node->input_count; i++) halves |= node->inputs[i] && dtype_is_half(node->inputs[i]->dtype);
    return halves ? 8 : 4;
}

static bool is_float(enum dtype dtype) { return dtype == DTYPE_F32 || dtype_is_half(dtype); }

bool works_in_floats(const struct device *device, const struct node *node) {
    (void)device;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !is_float(node->inputs[i]->dtype)) return false;
    return is_float(node->dtype);
}
