/* NORM and SOFTMAX, which work on each row of the last axis by itself. */
#include "engine/cpu/kernels.h"

static bool compile(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[NORM_X] = task->input_layout[NORM_RESIDUAL] =
        task->node->op == OP_NORM ? LAYOUT_ROWS : LAYOUT_MATRIX;
    return true;
}

static bool plan(struct step *step, struct error *err) {
    return share_plan(step, sizeof(struct share), 0.75 * (double)shape_elements(&step->out.shape), err);
}

static void run_rows(const void *context, int64_t first, int64_t end, struct worker *worker) {
    (void)worker;
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const int last = step->out.shape.rank - 1;
    const int64_t length = step->out.shape.dim[last];
    if (step->task->node->op == OP_SOFTMAX) {
        int64_t stride = matrix_stride(&step->in[0]);
        isa_of(step->task)
            ->softmax((float *)launch->out + first * length, (const float *)launch->in[0] + first * stride, end - first,
                      stride, length, step->as->softmax.logarithm);
        return;
    }
    for (int64_t row = first; row < end; row++) {
        const float *x = (const float *)launch->in[0] + offset_at(&step->in[0], last, row),
                    *residual = launch->in[NORM_RESIDUAL];
        float *out = (float *)launch->out + row * length;
        if (residual) residual += offset_at(&step->in[NORM_RESIDUAL], last, row);
        const float *operands[] = {x, launch->in[NORM_SCALE], launch->in[NORM_SHIFT], residual};
        isa_of(step->task)->normalize(&step->as->norm, out, operands, length);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, run_rows, &(struct execution){step, launch},
               shape_span(&step->out.shape, 0, step->out.shape.rank - 1));
    return true;
}

const struct kernel cpu_norm = {.name = "norm",
                                .op = OP_NORM,
                                .accepts = cpu_accepts_floats,
                                .compile = compile,
                                .plan = plan,
                                .release_step = share_release,
                                .run = run};

const struct kernel cpu_softmax = {.name = "softmax",
                                   .op = OP_SOFTMAX,
                                   .accepts = cpu_accepts_floats,
                                   .compile = compile,
                                   .plan = plan,
                                   .release_step = share_release,
                                   .run = run};
