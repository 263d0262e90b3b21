/* engine/runtime/backend.h: what a kind of device provides: memory, lanes and a table of kernels.
 *
 * A kernel meets a node three times. `compile` binds it once for a job, as a task. `plan` fits it to one set of shapes,
 * as a step. `run` executes the step, and allocates nothing. No value of a weight is seen before `run`.
 * Views and concatenation need no kernels: the planner turns them into strides and copies. A node that no kernel
 * accepts runs on the host, on its reference kernel. */
#pragma once
#include "engine/graph/graph.h"
#include "engine/runtime/device.h"
#include <sched.h>

/* A plug-in exports `const struct backend hearth_backend`, and is refused unless its `version` is this one. */
#define BACKEND_VERSION HEARTH_VERSION
/* Arenas, weights, scratch space and every tensor in them start on a multiple of this, or of 64 in host memory, where a
 * request's own tensors may start on any multiple of 16. */
enum { DEVICE_ALIGNMENT = 256, MAX_OPERANDS = MAP_MAX_INPUTS };

/* How a tensor lies in memory. The planner copies an input that is not as its kernel asks. */
enum layout {
    LAYOUT_PACKED,        /* row-major */
    LAYOUT_CHANNELS_LAST, /* packed, with axis 1 innermost */
    LAYOUT_HEADS_INSIDE,  /* packed, with axes 1 and 2 swapped, so that merging attention heads is free */
    LAYOUT_PIXELS,        /* inputs only: as CHANNELS_LAST, or some of the channels of such a tensor */
    LAYOUT_ROWS,          /* inputs only: the last axis has stride 1, the others any that is not negative */
    LAYOUT_MATRIX,        /* inputs only: as ROWS, with the leading axes evenly spaced and not overlapping */
    LAYOUT_DENSE,         /* inputs only: packed, in any order of axes */
    LAYOUT_ANY,           /* any strides. An output is packed, in whichever order of axes suits its neighbours */
};

struct task;

/* The form in which a kernel wants a weight: an input whose stage is not STAGE_RUN. Left zeroed, it is a tensor like
 * any other. The stash makes it on the host, copies it to the device, and shares it wherever all of these are equal:
 * the weight's contents, the device, `name`, `variant` and `bytes`. */
struct packing {
    const char *name;
    uint64_t variant; /* covers whatever else the packed bytes depend on */
    size_t bytes;
    /* Any thread, which must stay on one core. `weight` has any strides. Writes all of `packed`. */
    bool (*pack)(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err);
    /* Optional: the exact inverse, which lets the packed form be the only copy. It needs no task, so it outlives jobs.
     */
    void (*unpack)(uint64_t variant, const void *packed, const struct strided *weight);
    /* Optional, with `unpack`: the weight is an FP32 matrix, and the packed form starts with its columns in row-major
     * panels of `width`. They have `columns` in all, of which the last few may be zeros. `finish`, if there is one,
     * writes what follows them. */
    struct {
        int64_t width, columns;
        bool (*finish)(const struct task *task, int input, void *packed, struct error *err);
    } panels;
    /* Instead of the above: the weight is an array of pointers to row-major pages of 2^page_shift rows each, so that
     * snapshots share the pages that they have in common. Set by packing_page_table. */
    bool paged;
    int page_shift;
};

/* A node bound to its kernel. It lives as long as the job, and is read by many threads at once. */
struct task {
    const struct node *node; /* its shapes are symbolic */
    const struct kernel *kernel;
    struct device *device;
    enum precision precision; /* never PRECISION_AUTO */
    /* Set by `compile`. They start as LAYOUT_PACKED, false, unpacked and NULL. */
    enum layout input_layout[MAX_OPERANDS], output_layout;
    bool fills_slices; /* where its output would be channels-last, it may instead be as LAYOUT_PIXELS */
    struct packing packing[MAX_OPERANDS];
    void *state;
};

/* A task fitted to actual shapes. It lives as long as its plan, and several lanes may run it at once. */
struct step {
    const struct task *task;
    const union attributes *as; /* with each dim a number */
    int index;                  /* in the plan */
    int threads;                /* of the lanes that run it */
    int input_count;
    /* Here `data` is no address but an offset in bytes from an aligned one, from which a kernel can tell alignment. An
     * absent input has rank -1, and a packed weight keeps its logical shape. A map's inputs come broadcast. Inputs may
     * be empty; the output is not, and overlaps none of them. */
    struct strided *in, out;
    const struct step
        *source; /* the step before, if its output is the first input as it lies, and nothing else reads it */
    /* Set by `plan`: */
    bool runs_source; /* it does that step's work too, which is then skipped */
    size_t scratch_bytes;
    void *state;
};

/* Where a kernel reports an index outside its axis. It then reads nothing, and yields zeros. Any writer may win. */
struct fault {
    int64_t step; /* step->index + 1, or 0 for none */
    int64_t index, extent;
};

/* The addresses of one execution of a step, all on the device. */
struct launch {
    struct lane *lane;
    const void *in[MAX_OPERANDS]; /* NULL if absent */
    void *out, *scratch;
    struct fault *fault;
    const struct launch *source; /* with `runs_source` */
};

struct kernel {
    const char *name;
    enum op_kind op;
    /* Optional. Of the kernels for an op, the first that accepts a node gets it, for every shape. */
    bool (*accepts)(const struct device *device, const struct node *node);
    /* Optional: a further condition, for the same purpose. */
    bool (*suits)(const struct node *node, enum precision precision);
    /* These four are optional. Any thread may call them, but for `compile` never one that serves requests. A release
     * follows each success, and nothing else. */
    bool (*compile)(struct task *task, struct error *err);
    void (*release_task)(struct task *task);
    bool (*plan)(struct step *step, struct error *err);
    void (*release_step)(struct step *step);
    /* On the lane's thread. It may return as soon as the work is queued. */
    bool (*run)(const struct step *step, const struct launch *launch, struct error *err);
};

struct plan;
/* One execution: a plan, with a snapshot's weights, in a lane's arena. */
struct run {
    struct lane *lane;
    struct plan *plan;
    struct weights *weights;
    void **ports; /* with host memory, where each input and then each output is: a lone call's are used in place */
};

/* How distinct devices of one kind exchange data without the host. */
struct collectives {
    /* Joins a serving lane of each. One that then waits longer than `timeout_ns` in `finish` must mark its device lost.
     * Success with no communicator leaves the exchanges to the host. */
    bool (*open)(struct lane *const lanes[], int count, int64_t timeout_ns, void **communicator, struct error *err);
    /* Queues lane->rank's part. Each rank's own thread calls it, for the same collective at about the same time. */
    bool (*exchange)(void *communicator, struct lane *lane, const struct collective_attributes *collective,
                     enum dtype dtype, const void *message, void *out, struct error *err);
    void (*close)(void *communicator);
};

struct backend {
    const char *version, *name;
    const struct kernel *const *kernels; /* ends with NULL */
    /* Copies in[0] to out, with any strides on both, converting between real types. Only its task's `device` is set. */
    const struct kernel *copy;
    const struct collectives *collectives; /* optional; without them ranks exchange through the host */
    bool host_memory;        /* device memory is ordinary memory: `upload`, `download` and staging are never used */
    bool merges_projections; /* one wide LINEAR beats several on the same input */
    bool stores_halves; /* at a 16-bit precision its activations are 16 bits too, and not just its products' factors */
    bool pads_rows;     /* batches are rounded up to a few sizes, so that their plans stay busy */

    /* Sets the device's `description`, `lanes`, `threads` and `state`. */
    bool (*open)(struct device *device, struct error *err);
    void (*close)(struct device *device);
    /* What it will compute in, when asked for `wanted`. */
    enum precision (*precision)(const struct device *device, enum precision wanted);

    /* For weights. Any thread; they block, and do not hold up the lanes. */
    size_t (*memory_available)(struct device *device);
    bool (*allocate)(struct device *device, size_t bytes, void **out, struct error *err);
    void (*free)(struct device *device, void *data, size_t bytes);
    bool (*upload)(struct device *device, void *to, const void *from, size_t bytes, struct error *err);

    /* The rest of a lane's calls come from one thread at a time. `open_lane` sets `fault` and `state`. */
    bool (*open_lane)(struct lane *lane, struct error *err);
    void (*close_lane)(struct lane *lane);
    /* Grows the lane's arena and staging to at least these sizes, losing their contents. The lane is idle. */
    bool (*reserve)(struct lane *lane, size_t arena_bytes, size_t staging_bytes, struct error *err);
    /* Optional: a memcpy to or from the staging area, which may use more cores. */
    void (*copy_staged)(struct lane *lane, void *to, const void *from, size_t bytes);
    /* Queue copies from and to host memory, which are fastest from and to the staging area. */
    bool (*copy_in)(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err);
    bool (*copy_out)(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err);
    /* Queues steps first to end - 1, by run_steps or by replaying what that did before. */
    bool (*launch)(const struct run *run, int first, int end, struct error *err);
    /* Optional, with host memory: shares items among the lane's threads, which are numbered from 0, and waits for them.
     */
    void (*spread)(struct lane *lane, void (*work)(void *context, int64_t item, int thread), void *context,
                   int64_t items);
    /* Optional. Waits for what is queued. */
    bool (*finish)(struct lane *lane, struct error *err);
    /* Optional, on a lane that serves no requests meanwhile: runs steps first to end - 1 for about `budget` seconds,
     * and gives the device's own median time. The inputs are placed, and so are the earlier steps: host steps with
     * none. */
    bool (*time)(const struct run *run, int first, int end, double budget, double *seconds, struct error *err);

    /* Optional, on a thread that serves no requests: readies a plan and weights for every serving lane. */
    bool (*warm)(struct device *device, struct plan *plan, struct weights *weights, struct error *err);
    /* Optional, on any thread: this plan or these weights are about to be freed. The other is NULL. */
    void (*forget)(struct device *device, const struct plan *plan, const struct weights *weights);
};

struct device {
    const struct backend *backend;
    char name[80], description[160];
    int ordinal;
    int lanes;                /* how many serving lanes keep it busy */
    int spare_lanes;          /* further ones, which take their threads from the others while they run */
    _Atomic uint64_t leaders; /* a bit for each lane that is dividing those threads */
    int threads;              /* of a serving lane. Before `open`, the user's wish, or 0 */
    uint64_t barred;          /* bit i: kernels[i] is not to be used */
    _Atomic bool lost;        /* it has failed for good */
    void *state;

    /* The runtime's own. A back end only ever sees a real device, whose one member is itself. */
    struct group *group;
    struct device *members[MAX_RANKS];
    int member_count;
    cpu_set_t cores; /* that its serving lanes keep to, if any */
};
/* The first rank that has the same member as `rank`. */
int device_first_rank(const struct device *device, int rank);

struct lane {
    struct device *device;
    enum lane_role role;
    int threads;
    void *arena, *staging; /* on the device, and on the host */
    size_t arena_bytes, staging_bytes;
    struct fault *fault; /* both the host and the device can reach it */
    void *state;
    int rank;                  /* in the group that it was opened on */
    struct crew *crew;         /* in a sharded group */
    struct lane **piece_lanes; /* NULL, or one for each thread, opened as it is first given a piece of a batch */
    bool settled;              /* its thread is on the device's cores */
};

/* What the runtime offers a back end. */
extern const struct backend cpu_backend;
/* Calls each step's kernel, with addresses in run->lane->arena. */
MUST_USE bool run_steps(const struct run *run, int first, int end, struct error *err);
/* For a GATHER's `compile`: asks for pages if its data is a large variable, gathered by row. */
void packing_page_table(struct task *task);
/* The order of axes, outermost first, of one of the three packed layouts. */
void layout_order(enum layout layout, int rank, int order[MAX_RANK]);
/* The elements from one pixel to the next, in LAYOUT_PIXELS. */
int64_t layout_pixel_pitch(const struct strided *image);
