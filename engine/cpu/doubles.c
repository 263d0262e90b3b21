/* LINEAR and MATMUL in FP64, which classical models are exported in. Threads share the rows. */
#include "engine/cpu/kernels.h"

/* The compiler fuses nothing into an FP64 layer. */
static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    for (int i = 2; i < node->input_count; i++)
        if (node->inputs[i]) return false;
    return node->dtype == DTYPE_F64 && (node->op == OP_MATMUL || node->as.linear.activation.kind == ACTIVATION_NONE);
}

static int64_t last_dim(const struct strided *tensor) { return tensor->shape.dim[tensor->shape.rank - 1]; }

static bool plan(struct step *step, struct error *err) {
    const double terms = (double)shape_elements(&step->out.shape) * (double)last_dim(&step->in[0]);
    return share_plan(step, sizeof(struct share), terms / isa_of(step->task)->lanes, err);
}

static void multiply_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct shape *out = &step->out.shape;
    const int64_t depth = last_dim(&step->in[0]), columns = last_dim(&step->out),
                  total = shape_span(out, 0, out->rank - 1);
    const int64_t each = step->task->node->op == OP_MATMUL ? out->dim[out->rank - 2] : total;
    end = MIN(end * TILE_ROWS, total);
    for (int64_t row = first * TILE_ROWS, rows; row < end; row += rows) {
        rows = MIN(end - row, each - row % each);
        isa_of(step->task)
            ->double_multiply((double *)launch->out + row * columns, (const double *)launch->in[0] + row * depth,
                              (const double *)launch->in[1] + row / each * depth * columns, rows, depth, columns);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, multiply_span, &(struct execution){step, launch},
               CEIL_DIV(shape_span(&step->out.shape, 0, step->out.shape.rank - 1), TILE_ROWS));
    return true;
}

const struct kernel cpu_double_linear = {
    .name = "doubles", .op = OP_LINEAR, .accepts = accepts, .plan = plan, .release_step = share_release, .run = run};
const struct kernel cpu_double_matmul = {
    .name = "doubles", .op = OP_MATMUL, .accepts = accepts, .plan = plan, .release_step = share_release, .run = run};
