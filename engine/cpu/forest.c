/* FOREST. Its reference kernel is quick already, so threads only share out the rows. */
#include "engine/cpu/kernels.h"
#include "engine/ops/op.h"

static bool plan(struct step *step, struct error *err) {
    enum { CYCLES_A_FORK = 3 };
    return share_plan(step, sizeof(struct share),
                      CYCLES_A_FORK * (double)step->as->forest.longest_walk * (double)step->out.shape.dim[0], err);
}

static struct tensor rows_of(const struct strided *tensor, const void *data, int64_t first, int64_t end) {
    const int64_t columns = tensor->shape.dim[1];
    return (struct tensor){tensor->dtype, SHAPE(end - first, columns),
                           (char *)data + first * columns * (int64_t)dtype_size(tensor->dtype)};
}

/* Each item reads every tree, so a thread has just one. */
static void vote(const void *context, int64_t item, struct worker *worker) {
    (void)worker;
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const int64_t rows = step->out.shape.dim[0], items = ((const struct share *)step->state)->threads;
    const int64_t first = share_start(rows, items, item), end = share_start(rows, items, item + 1);
    struct tensor in[FOREST_VOTES + 1] = {rows_of(&step->in[FOREST_X], launch->in[FOREST_X], first, end)};
    const struct tensor out = rows_of(&step->out, launch->out, first, end);
    for (int i = FOREST_ROOTS; i <= FOREST_VOTES; i++)
        in[i] = (struct tensor){step->in[i].dtype, step->in[i].shape, (void *)launch->in[i]};
    if (first < end) op_forest.reference(&(struct operands){step->as, COUNT(in), in, &out}, NULL);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_run(step, launch, vote, &(struct execution){step, launch}, ((const struct share *)step->state)->threads);
    return true;
}

const struct kernel cpu_forest = {
    .name = "forest", .op = OP_FOREST, .plan = plan, .release_step = share_release, .run = run};
