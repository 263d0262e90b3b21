/* Losses, which a model may give beside its predictions. */
#include "engine/import/onnx/step.h"

static struct node *total(struct graph *graph, struct node *x) {
    return build_reduce(graph, REDUCE_SUM, x, axes_between(0, rank_of(x)), false);
}

static struct node *likelihood_loss(const struct step *step, struct node *logarithms) {
    struct graph *graph = step->graph;
    enum { MEAN, SUM, NONE } reduction = choice_attribute(step, "reduction", "mean sum none");
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    struct node *target = build_cast(graph, step->in[1], DTYPE_I64), *zero = scalar_like(graph, logarithms, 0);
    struct shape shape = shape_of(target);
    struct node *ignored = filled(graph, DTYPE_BOOL, &shape, 0);
    if (find_attribute(step, "ignore_index", ATTRIBUTE_INTEGER))
        ignored = equal(graph, target, dim_scalar(graph, DTYPE_I64, integer_attribute(step, "ignore_index", 0)));
    target = build_select(graph, ignored, scalar_like(graph, target, 0), target);
    struct node *weight = step->in[2] ? build_gather(graph, step->in[2], target, 0) : scalar_like(graph, zero, 1);
    struct node *chosen = remove_axis(graph, gather_elements(graph, logarithms, insert_axis(graph, target, 1), 1), 1);
    struct node *loss =
        build_select(graph, ignored, zero, multiply(graph, build_unary(graph, FORMULA_NEGATE, chosen), weight));
    if (reduction == NONE) return loss;
    loss = total(graph, loss);
    return reduction == SUM ? loss : divide(graph, loss, total(graph, build_select(graph, ignored, zero, weight)));
}

static struct node *negative_log_likelihood(struct step *step) { return likelihood_loss(step, step->in[0]); }

static struct node *cross_entropy(struct step *step) {
    struct node *logarithms = build_softmax(step->graph, step->in[0], 1, true);
    set_output(step, 1, logarithms);
    return likelihood_loss(step, logarithms);
}

const struct onnx_operator onnx_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, negative_log_likelihood, 0, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, cross_entropy, 0, "ignore_index reduction"},
    {0},
};
