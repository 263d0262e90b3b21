/* Finds LayerNorm and RMSNorm where they are spelled out, and gathers their neighbours into them. */
#include "engine/compile/rewrite.h"

/* What `node` is the mean of, along one axis. */
static struct node *match_mean(const struct node *node, int64_t *axes) {
    if (!node || node->op != OP_REDUCE || node->as.reduce.reduction != REDUCE_MEAN) return NULL;
    *axes = node->as.reduce.axes;
    return *axes & (*axes - 1) ? NULL : node->inputs[0];
}

static struct node *match_power(struct node *node, double exponent, struct pins *pins) {
    if (exponent == 0.5 && node_formula(node) == FORMULA_SQUARE_ROOT) return node->inputs[0];
    if (exponent == 2 && node_formula(node) == FORMULA_MULTIPLY && node->inputs[0] == node->inputs[1])
        return node->inputs[0];
    double scalar;
    if (exponent < 0 && node_formula(node) == FORMULA_QUOTIENT && read_scalar(pins, node->inputs[0], &scalar))
        return scalar == 1 ? match_power(node->inputs[1], -exponent, pins) : NULL;
    struct node *base = match_with_scalar(node, FORMULA_RAISE, pins, &scalar);
    return base && scalar == exponent ? base : NULL;
}

/* deviations * (mean(deviations^2) + epsilon)^-0.5, where `factor` is that last factor to some power. */
static struct node *match_normalized(struct graph *graph, struct node *deviations, struct node *factor,
                                     double exponent) {
    struct pins pins = {0};
    double epsilon;
    int64_t axes = 0, mean_axes = 0;
    struct node *variance = match_with_scalar(match_power(factor, exponent, &pins), FORMULA_ADD, &pins, &epsilon);
    if (match_power(match_mean(variance, &axes), 2, &pins) != deviations ||
        factor->shape.rank != deviations->shape.rank)
        return NULL;
    pin_all(&pins);
    bool centered = node_formula(deviations) == FORMULA_SUBTRACT &&
                    match_mean(deviations->inputs[1], &mean_axes) == deviations->inputs[0] && mean_axes == axes;
    int rank = deviations->shape.rank, axis = __builtin_ctzll((uint64_t)axes), to_end[MAX_RANK], back[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        to_end[i] = i == rank - 1 ? axis : i + (i >= axis);
        back[to_end[i]] = i;
    }
    struct node *rows = build_transpose(graph, centered ? deviations->inputs[0] : deviations, to_end);
    return build_transpose(graph, build_norm(graph, rows, NULL, NULL, -1, epsilon, centered), back);
}

static struct node *absorb_vector(struct graph *graph, const struct node *node, int slot) {
    for (int i = 0; i < 2; i++) {
        struct node *norm = node->inputs[i];
        if (norm->op != OP_NORM || !used_once(norm) || norm->inputs[slot] || norm->inputs[NORM_SHIFT] ||
            !shape_equal(&norm->shape, &node->shape))
            continue;
        struct node *inputs[] = {norm->inputs[NORM_X], norm->inputs[NORM_SCALE], NULL, norm->inputs[NORM_RESIDUAL]};
        inputs[slot] = as_channel_vector(graph, node->inputs[1 - i], &norm->shape, norm->shape.rank - 1);
        if (inputs[slot]) return rebuild(graph, norm, inputs);
    }
    return NULL;
}

struct node *fuse_norm(struct graph *graph, struct node *node) {
    if (node->dtype != DTYPE_F32) return NULL;
    switch (node_formula(node)) {
    case FORMULA_QUOTIENT: return match_normalized(graph, node->inputs[0], node->inputs[1], 0.5);
    case FORMULA_ADD: return absorb_vector(graph, node, NORM_SHIFT);
    case FORMULA_MULTIPLY:
        for (int i = 0; i < 2; i++) {
            struct node *norm = match_normalized(graph, node->inputs[i], node->inputs[1 - i], -0.5);
            if (norm) return norm;
        }
        return absorb_vector(graph, node, NORM_SCALE);
    default: return NULL;
    }
}

struct node *fuse_norm_residual(struct graph *graph, struct node *node) {
    if (node->op != OP_NORM || node->inputs[NORM_RESIDUAL]) return NULL;
    struct node *sum = node->inputs[NORM_X];
    if (node_formula(sum) != FORMULA_ADD || !used_once(sum) ||
        !shape_equal(&sum->inputs[0]->shape, &sum->inputs[1]->shape))
        return NULL;
    return rebuild(
        graph, node,
        (struct node *[]){sum->inputs[0], node->inputs[NORM_SCALE], node->inputs[NORM_SHIFT], sum->inputs[1]});
}
