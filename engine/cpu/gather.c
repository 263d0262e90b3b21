/* GATHER of any type, from a plain tensor or from a table kept as pages. */
#include "engine/cpu/kernels.h"
#include <string.h>

/* Rows of a large table are far apart, so each is asked for this many lookups early. */
enum { LOOKAHEAD = 8 };

struct gather {
    struct share share;
    int64_t extent, indices, slices, slice_bytes;
};

static bool compile(struct task *task, struct error *err) {
    (void)err;
    const struct node *node = task->node, *data = node->inputs[0];
    packing_page_table(task);
    /* Resizing and padding gather along an image's axes, and then whole pixels can move. */
    if (data->stage == STAGE_RUN && data->shape.rank >= 4 && node->as.along.axis >= 2 &&
        node->inputs[1]->shape.rank == 1)
        task->input_layout[0] = task->output_layout = LAYOUT_CHANNELS_LAST;
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const struct shape *data = &step->in[0].shape;
    int axis = (int)step->as->along.axis;
    int64_t slice =
        shape_span(data, axis + 1, data->rank) * (step->task->output_layout == LAYOUT_CHANNELS_LAST ? data->dim[1] : 1);
    int64_t slices = shape_elements(&step->out.shape) / slice,
            slice_bytes = slice * (int64_t)dtype_size(step->out.dtype);
    struct gather *gather = share_plan(step, sizeof *gather, (double)slices * (10 + (double)slice_bytes / 8), err);
    if (!gather) return false;
    *gather = (struct gather){gather->share, data->dim[axis], shape_elements(&step->in[1].shape), slices, slice_bytes};
    return true;
}

/* NULL, with the fault reported, if the index is outside its axis. */
static inline const char *find_slice(const struct step *step, const struct launch *launch, int64_t outer,
                                     int64_t position) {
    const struct gather *gather = step->state;
    const struct packing *packing = &step->task->packing[0];
    int64_t given = step->in[1].dtype == DTYPE_I32 ? ((const int32_t *)launch->in[1])[position]
                                                   : ((const int64_t *)launch->in[1])[position];
    int64_t index = given < 0 ? given + gather->extent : given, none = 0;
    if (index < 0 || index >= gather->extent) {
        if (__atomic_compare_exchange_n(&launch->fault->step, &none, step->index + 1, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            launch->fault->index = given, launch->fault->extent = gather->extent;
        return NULL;
    }
    if (!packing->paged) return (const char *)launch->in[0] + (outer * gather->extent + index) * gather->slice_bytes;
    const char *page = ((const char *const *)launch->in[0])[index >> packing->page_shift];
    return page + (index & ((INT64_C(1) << packing->page_shift) - 1)) * gather->slice_bytes;
}

static void gather_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct gather *gather = step->state;
    const size_t bytes = (size_t)gather->slice_bytes;
    int64_t outer = first / gather->indices, position = first % gather->indices;
    char *to = (char *)launch->out + first * gather->slice_bytes;
    while (first < end) {
        const char *slices[LOOKAHEAD];
        int count = (int)MIN(LOOKAHEAD, end - first);
        for (int i = 0; i < count; i++) {
            slices[i] = find_slice(step, launch, outer, position);
            __builtin_prefetch(slices[i]);
            if (++position == gather->indices) position = 0, outer++;
        }
        for (int i = 0; i < count; i++, to += bytes)
            if (!slices[i])
                memset(to, 0, bytes);
            else if (bytes == sizeof(float))
                memcpy(to, slices[i], sizeof(float));
            else
                memcpy(to, slices[i], bytes);
        first += count;
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, gather_span, &(struct execution){step, launch},
               ((const struct gather *)step->state)->slices);
    return true;
}

const struct kernel cpu_gather = {
    .name = "gather", .op = OP_GATHER, .compile = compile, .plan = plan, .release_step = share_release, .run = run};
