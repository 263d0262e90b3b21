/* NORM and SOFTMAX, which read each row once and keep it in registers. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(rows_text, "rows.cu");

/* The fewest threads that keep a row between them. */
static unsigned team_for(int64_t vectors) {
    return power_covering((unsigned)MIN(CEIL_DIV(vectors, ROW_KEPT), ROW_THREADS), ROW_THREADS);
}

static void begin(struct source *source, struct task *task) {
    const struct node *node = task->node;
    int lanes = node_lanes(node);
    int64_t width = node->shape.dim[node->shape.rank - 1], kept = ROW_KEPT + 1;
    if (dim_is_number(width)) kept = MAX(CEIL_DIV(width / lanes, team_for(width / lanes)), 1);
    task->input_layout[NORM_X] = task->input_layout[NORM_RESIDUAL] = LAYOUT_ROWS;
    source_begin(source);
    source_type(source, "X", node->inputs[0]->dtype);
    source_type(source, "OUT", node->dtype);
    source_number(source, "LANES", lanes);
    source_number(source, "KEPT", MIN(kept, ROW_KEPT));
    source_number(source, "LONG_ROWS", kept > ROW_KEPT);
}

static bool compile_norm(struct task *task, struct error *err) {
    struct source source;
    begin(&source, task);
    source_number(&source, "CENTERED", task->node->as.norm.centered != 0);
    source_optional(&source, "SCALE", task->node, NORM_SCALE);
    source_optional(&source, "SHIFT", task->node, NORM_SHIFT);
    source_optional(&source, "RESIDUAL", task->node, NORM_RESIDUAL);
    return source_compile_task(&source, rows_text, "norm_rows", task, err);
}

static bool compile_softmax(struct task *task, struct error *err) {
    struct source source;
    begin(&source, task);
    source_number(&source, "LOGARITHM", task->node->as.softmax.logarithm != 0);
    return source_compile_task(&source, rows_text, "softmax_rows", task, err);
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct node *node = step->task->node;
    struct row_parameters *p = &launcher.as.row;
    int inner = step->out.shape.rank - 1, lanes = node_lanes(node);
    p->width = (int)step->out.shape.dim[inner], p->inverse_width = 1.0F / (float)p->width;
    p->epsilon = node->op == OP_NORM ? (float)step->as->norm.epsilon : 0;
    p->vectored = p->width % lanes == 0 && starts_vectors(&step->out, inner, lanes);
    for (int i = 0; i < step->input_count; i++)
        if (node->inputs[i]) p->vectored &= starts_vectors(&step->in[i], step->in[i].shape.rank - 1, lanes);
    struct strided rows[] = {step->out, step->in[NORM_X],
                             step->in[optional_input(node, NORM_RESIDUAL) ? NORM_RESIDUAL : NORM_X]};
    rows[0].shape.dim[inner] = 1;
    p->rows = walk_of(rows, COUNT(rows), 1);

    /* Teams within a warp share a block, if there are rows enough for every multiprocessor. */
    unsigned team = team_for(p->width / (p->vectored ? lanes : 1)), threads = MAX(team, 32);
    if (team <= 32 && p->rows.count / (128 / team) >= (unsigned)gpu_of(step->task->device)->multiprocessors)
        threads = 128;
    launcher.grid = (struct gpu_grid){.blocks = {CEIL_DIV(p->rows.count, threads / team)},
                                      .threads = {team, threads / team},
                                      .shared_bytes = team > 32 ? 2 * sizeof(float[ROW_THREADS / 32]) : 0};
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_norm = {
    .name = "norm", .op = OP_NORM, .accepts = works_in_floats, .compile = compile_norm, .plan = plan, LAUNCHED};
const struct kernel cuda_softmax = {.name = "softmax",
                                    .op = OP_SOFTMAX,
                                    .accepts = works_in_floats,
                                    .compile = compile_softmax,
                                    .plan = plan,
                                    LAUNCHED};
