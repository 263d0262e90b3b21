/* engine/cuda/kernels/launcher.h: what our kernels' steps share. `plan` settles a function, a grid and parameters, and
 * `run` only fills in the addresses. */
#pragma once
#include "engine/cuda/gpu.h"
#include "engine/cuda/kernels/parameters.h"

union parameters {
    struct addresses at;
    struct map_parameters map;
    struct transpose_parameters transpose;
    struct row_parameters row;
    struct attention_parameters attention;
    struct window_parameters window;
    struct gather_parameters gather;
    struct reduce_parameters reduce;
    struct scan_parameters scan;
    struct sort_parameters sort;
};

/* A step's `state`. */
struct launcher {
    struct gpu_function function; /* starts as the task's */
    struct gpu_grid grid;
    union parameters as;
};

/* Refuses operands, from input `first` on, that 32-bit offsets cannot cover. */
MUST_USE bool launcher_begin(const struct step *step, int first, struct launcher *launcher, struct error *err);
/* Makes a copy of it the step's state. */
MUST_USE bool launcher_keep(struct step *step, const struct launcher *launcher, struct error *err);
void launcher_release(struct step *step);
bool launcher_run(const struct step *step, const struct launch *launch, struct error *err);
#define LAUNCHED .release_step = launcher_release, .run = launcher_run

/* Whether both the count of elements and every offset are below 2^31. */
MUST_USE bool check_reach(const struct strided *tensor, struct error *err);
struct divisor divisor_of(int64_t value);
/* The least power of two that is at least `count`, but no more than `most`. */
unsigned power_covering(unsigned count, unsigned most);
/* Coalesces tensors of one shape. The walk is vectored if each has stride 0 or whole aligned vectors of `lanes` along
 * the axis that is innermost in the first. */
struct walk walk_of(const struct strided tensors[], int count, int lanes);
/* At least `wanted` threads, in blocks of `threads`; or in smaller ones, if that puts more multiprocessors to work. */
struct gpu_grid spread_grid(const struct device *device, unsigned wanted, unsigned threads);
/* A thread for each vector, or for `repeat` single elements. */
struct gpu_grid walk_grid(const struct device *device, const struct walk *walk, unsigned repeat);
/* Whether every offset along the axes other than `inner` starts an aligned vector of `lanes`. */
bool starts_vectors(const struct strided *tensor, int inner, int lanes);

static inline const struct node *optional_input(const struct node *node, int input) {
    return input < node->input_count ? node->inputs[input] : NULL;
}
/* How many elements make 16 bytes of the narrowest real operand; 4 if there is none. */
int node_lanes(const struct node *node);
/* Whether the output and the inputs are all FP32, FP16 or BF16. */
bool works_in_floats(const struct device *device, const struct node *node);
