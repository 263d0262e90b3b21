/* LINEAR, whose weight is packed once, and MATMUL, whose right side is packed as it is used. */
#include "engine/cpu/product.h"

struct matmul {
    struct share share;
    struct product product;
    int64_t a_stride;
};

static bool plan_product(struct step *step, struct product product, int64_t a_stride, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    struct matmul *matmul = share_plan(step, sizeof *matmul, product_cycles(isa, &product), err);
    if (!matmul) return false;
    product_plan(isa, &matmul->share, &product);
    matmul->product = product, matmul->a_stride = a_stride;
    share_scratch(step, product.common_bytes, product.thread_bytes);
    return true;
}

static bool accepts_linear(const struct device *device, const struct node *node) {
    return cpu_accepts_floats(device, node) && shape_is_static(&node->inputs[LAYER_WEIGHT]->shape);
}

static bool compile_linear(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[LAYER_X] = LAYOUT_MATRIX;
    panels_request(task, 1);
    return true;
}

static bool plan_linear(struct step *step, struct error *err) {
    const struct strided *x = &step->in[LAYER_X];
    const struct shape *weight = &step->in[LAYER_WEIGHT].shape;
    const bool paired = panels_are_paired(step->task);
    struct product product = {1,
                              shape_span(&x->shape, 0, x->shape.rank - 1),
                              weight->dim[1],
                              panels_depth(paired, weight->dim[0]),
                              .gathers_left = paired,
                              .crosses = panels_are_crossed(step->task)};
    return plan_product(step, product, matrix_stride(x), err);
}

static void narrow_rows(const void *context, const float *x, int64_t first, int64_t rows, float *to) {
    const struct step *step = context;
    const struct matmul *matmul = step->state;
    const int64_t terms = step->in[LAYER_WEIGHT].shape.dim[0];
    panels_end_pairs(to, rows, terms);
    isa_of(step->task)
        ->narrow_matrix((uint16_t *)to, 2 * matmul->product.depth, x + first * matmul->a_stride, matmul->a_stride, rows,
                        terms);
}

static bool run_linear(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct matmul *matmul = step->state;
    struct factors factors = {.context = step,
                              .first = {.a = launch->in[LAYER_X],
                                        .a_stride = matmul->a_stride,
                                        .b = launch->in[LAYER_WEIGHT],
                                        .bias = launch->in[LAYER_BIAS],
                                        .residual = launch->in[LAYER_RESIDUAL],
                                        .out = launch->out,
                                        .out_stride = matmul->product.columns,
                                        .activation = &step->as->linear.activation,
                                        .paired = matmul->product.gathers_left},
                              .gather = narrow_rows};
    product_run(step, launch, &matmul->product, &factors);
    return true;
}

const struct kernel cpu_linear = {.name = "linear",
                                  .op = OP_LINEAR,
                                  .accepts = accepts_linear,
                                  .compile = compile_linear,
                                  .plan = plan_linear,
                                  .release_step = share_release,
                                  .run = run_linear};

static bool compile_matmul(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[0] = task->input_layout[1] = LAYOUT_ANY;
    return true;
}

static bool plan_matmul(struct step *step, struct error *err) {
    const struct strided *a = &step->in[0];
    const struct shape *out = &step->out.shape;
    int row = out->rank - 2, column = out->rank - 1;
    struct product product = {shape_span(out, 0, row),
                              out->dim[row],
                              out->dim[column],
                              a->shape.dim[column],
                              .gathers_left = a->stride[column] != 1,
                              .packs_right = true};
    return plan_product(step, product, a->stride[row], err);
}

static void locate(const void *context, int64_t batch, struct gemm *block) {
    const struct step *step = context;
    int axes = step->out.shape.rank - 2;
    block->a += offset_at(&step->in[0], axes, batch);
    block->b += offset_at(&step->in[1], axes, batch);
    block->out += offset_at(&step->out, axes, batch);
}

static void gather(const void *context, const float *data, int64_t first, int64_t rows, float *to) {
    const struct step *step = context;
    const struct strided *a = &step->in[0];
    int64_t depth = a->shape.dim[a->shape.rank - 1], row_stride = a->stride[a->shape.rank - 2];
    isa_of(step->task)
        ->copy_matrix(to, depth, data + first * row_stride, row_stride, a->stride[a->shape.rank - 1], rows, depth);
}

static bool run_matmul(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct matmul *matmul = step->state;
    const struct strided *b = &step->in[1];
    struct factors factors = {.context = step,
                              .first = {.a = launch->in[0],
                                        .a_stride = matmul->a_stride,
                                        .b = launch->in[1],
                                        .out = launch->out,
                                        .out_stride = matmul->product.columns},
                              .locate = locate,
                              .gather = gather,
                              .b_row_stride = b->stride[b->shape.rank - 2],
                              .b_column_stride = b->stride[b->shape.rank - 1]};
    product_run(step, launch, &matmul->product, &factors);
    return true;
}

const struct kernel cpu_matmul = {.name = "matmul",
                                  .op = OP_MATMUL,
                                  .accepts = cpu_accepts_floats,
                                  .compile = compile_matmul,
                                  .plan = plan_matmul,
                                  .release_step = share_release,
                                  .run = run_matmul};
