/* Restates GroupNorm and InstanceNorm as two reductions and a map. NORM needs each group in one row, so between
 * convolutions it would have the image transposed on its way in and out. These ops take it as it lies. */
#include "engine/compile/rewrite.h"

/* y = x * scale + shift, with one of each for a group or a channel. The mean is taken off x beforehand: within the
 * shift it would swamp the bias, as the scale of an even image is in the hundreds. */
struct affine {
    struct node *scale, *shift;
};

static bool is_by_group(const struct node *node) {
    const enum formula formula = node_formula(node);
    if (formula != FORMULA_MULTIPLY && formula != FORMULA_ADD) return false;
    const struct shape *shape = &node->inputs[1]->shape;
    return used_once(node) && shape_equal(&node->inputs[0]->shape, &node->shape) &&
           node->inputs[1]->stage != STAGE_RUN && (shape->rank == 0 || shape->dim[shape->rank - 1] == 1);
}

/* The image's axes with 1 for all but the first two. */
static struct shape one_pixel(const struct node *image) {
    struct shape shape = image->shape;
    for (int axis = 2; axis < shape.rank; axis++) shape.dim[axis] = 1;
    return shape;
}

static struct node *group_means(struct graph *graph, struct node *image, const struct shape *members) {
    struct node *means = build_reduce(graph, REDUCE_MEAN, image, (1U << image->shape.rank) - 4, true);
    return build_reduce(graph, REDUCE_MEAN, build_reshape(graph, means, members), 1U << 2, true);
}

static struct node *by_channel(struct graph *graph, struct node *by_group, const struct node *image,
                               const struct shape *members) {
    const struct shape pixel = one_pixel(image);
    return build_reshape(graph, build_expand(graph, by_group, members), &pixel);
}

/* `step` adds its second operand, or multiplies by it. */
static struct affine followed_by(struct graph *graph, struct affine affine, const struct node *step) {
    const enum formula formula = node_formula(step);
    if (formula == FORMULA_MULTIPLY) affine.scale = build_binary(graph, formula, affine.scale, step->inputs[1]);
    affine.shift = build_binary(graph, formula, affine.shift, step->inputs[1]);
    return affine;
}

/* What `node` makes of the image's deviations from `mean`: the norm, and then any steps by group. */
static struct affine affine_of(struct graph *graph, const struct node *node, struct node *image, struct node *mean,
                               const struct shape *members) {
    if (node->op != OP_NORM) return followed_by(graph, affine_of(graph, node->inputs[0], image, mean, members), node);
    struct node *deviations = build_binary(graph, FORMULA_SUBTRACT, image, mean);
    struct node *squares = build_binary(graph, FORMULA_MULTIPLY, deviations, deviations);
    if (!squares) return (struct affine){0};
    struct node *variance = build_binary(graph, FORMULA_ADD, group_means(graph, squares, members),
                                         build_scalar(graph, DTYPE_F32, node->as.norm.epsilon));
    struct node *scale = build_binary(graph, FORMULA_QUOTIENT, build_scalar(graph, DTYPE_F32, 1),
                                      build_unary(graph, FORMULA_SQUARE_ROOT, variance));
    /* The shift starts as zeros that are shaped and staged like the scale, which is what `absorb_step` looks for. */
    return (struct affine){scale, build_binary(graph, FORMULA_MULTIPLY, scale, build_scalar(graph, DTYPE_F32, 0))};
}

static bool is_by_channel(const struct node *operand, const struct node *image) {
    const struct shape pixel = one_pixel(image);
    return operand->stage == STAGE_RUN && shape_equal(&operand->shape, &pixel);
}

static struct node *apply_affine(struct graph *graph, struct node *image, struct affine affine) {
    return build_binary(graph, FORMULA_ADD, build_binary(graph, FORMULA_MULTIPLY, image, affine.scale), affine.shift);
}

/* The norm's own weight and bias join its scale and shift, which are far smaller than the image. */
static struct node *absorb_step(struct graph *graph, const struct node *node) {
    const enum formula formula = node_formula(node);
    if (formula != FORMULA_MULTIPLY && formula != FORMULA_ADD) return NULL;
    const struct node *sum = node->inputs[0], *product = node_formula(sum) == FORMULA_ADD ? sum->inputs[0] : NULL;
    if (node_formula(product) != FORMULA_MULTIPLY || !used_once(sum) || !used_once(product) ||
        !shape_equal(&product->inputs[0]->shape, &node->shape) || !is_by_channel(product->inputs[1], node) ||
        !is_by_channel(sum->inputs[1], node) || !as_channel_vector(graph, node->inputs[1], &node->shape, 1))
        return NULL;
    return apply_affine(graph, product->inputs[0],
                        followed_by(graph, (struct affine){product->inputs[1], sum->inputs[1]}, node));
}

static struct node *spell_out(struct graph *graph, struct node *node) {
    enum { MOST_STEPS = 2 };

    const struct node *last = node->op == OP_RESHAPE ? node->inputs[0] : node, *norm = last;
    for (int steps = 0; steps < MOST_STEPS && is_by_group(norm); steps++) norm = norm->inputs[0];
    if (norm->op != OP_NORM || norm->shape.rank != 3 || !norm->as.norm.centered) return NULL;
    for (int i = NORM_X + 1; i < norm->input_count; i++)
        if (norm->inputs[i]) return NULL;
    /* With one axis of space there may be no reshape, and only the layer before tells it from a LayerNorm. */
    const enum op_kind before = norm->inputs[NORM_X]->op;
    if (norm == node ? before != OP_CONV : before != OP_RESHAPE || !used_once(norm)) return NULL;
    const int64_t channels = node->shape.dim[1], groups = norm->shape.dim[1];
    if (node->shape.dim[0] != norm->shape.dim[0] || !dim_is_number(channels) || !dim_is_number(groups) || groups < 1 ||
        channels % groups)
        return NULL;

    const struct shape members = SHAPE(node->shape.dim[0], groups, channels / groups);
    struct node *image = build_reshape(graph, norm->inputs[NORM_X], &node->shape);
    if (!image) return NULL;
    struct node *mean = by_channel(graph, group_means(graph, image, &members), image, &members);
    const struct affine affine = affine_of(graph, last, image, mean, &members);
    /* A second subtraction would be merged with the variance's, whose result would then have to be stored. */
    struct node *deviations = build_binary(graph, FORMULA_ADD, image, build_unary(graph, FORMULA_NEGATE, mean));
    return apply_affine(graph, deviations,
                        (struct affine){by_channel(graph, affine.scale, image, &members),
                                        by_channel(graph, affine.shift, image, &members)});
}

struct node *spell_group_norm(struct graph *graph, struct node *node) {
    if (node->dtype != DTYPE_F32 || node->shape.rank < 3) return NULL;
    return node->op == OP_RESHAPE || node->op == OP_NORM ? spell_out(graph, node) : absorb_step(graph, node);
}
