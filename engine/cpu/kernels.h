/* engine/cpu/kernels.h: the CPU's kernels, and what they have in common. */
#pragma once
#include "engine/cpu/isa.h"
#include "engine/cpu/team.h"

extern const struct kernel cpu_linear, cpu_matmul, cpu_attention, cpu_winograd, cpu_depthwise, cpu_grouped, cpu_conv,
    cpu_pool, cpu_integer_linear, cpu_integer_depthwise, cpu_integer_conv, cpu_recurrence, cpu_norm, cpu_softmax,
    cpu_reduce, cpu_double_linear, cpu_double_matmul, cpu_forest, cpu_scan, cpu_sort, cpu_narrow_conv, cpu_gather,
    cpu_gather_nd, cpu_blend, cpu_scatter, cpu_map, cpu_copy;

/* A CPU device's state is its instruction set. */
static inline const struct isa *isa_of(const struct task *task) { return task->device->state; }
/* The size of one core's second-level cache. */
int64_t cpu_cache_bytes(void);
/* Whether the node's result and all its inputs are FP32. */
bool cpu_accepts_floats(const struct device *device, const struct node *node);

/* One execution of a step: the context of most work. */
struct execution {
    const struct step *step;
    const struct launch *launch;
};

/* Reports an index outside its axis, and returns false. */
static inline bool refuse_index(const struct execution *execution, int64_t index, int64_t extent) {
    struct fault *fault = execution->launch->fault;
    int64_t none = 0;
    if (__atomic_compare_exchange_n(&fault->step, &none, execution->step->index + 1, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
        fault->index = index, fault->extent = extent;
    return false;
}

/* The offset of the element at row-major position `position` among the tensor's first `axes` axes. */
static inline int64_t offset_at(const struct strided *tensor, int axes, int64_t position) {
    int64_t offset = 0;
    for (int axis = axes - 1; axis > 0; position /= tensor->shape.dim[axis--])
        offset += position % tensor->shape.dim[axis] * tensor->stride[axis];
    return axes > 0 ? offset + position * tensor->stride[0] : 0;
}

/* From one row to the next, in LAYOUT_MATRIX. */
static inline int64_t matrix_stride(const struct strided *matrix) {
    int axis = matrix->shape.rank - 2;
    while (axis >= 0 && matrix->shape.dim[axis] == 1) axis--;
    return axis >= 0 ? matrix->stride[axis] : 0;
}

/* For operands that may be absent. */
static inline const float *optional_at(const float *data, int64_t offset) { return data ? data + offset : NULL; }
