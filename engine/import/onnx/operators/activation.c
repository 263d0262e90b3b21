#include "engine/import/onnx/step.h"
#include <math.h>

static struct node *by_sign(struct graph *graph, struct node *x, struct node *negative, struct node *otherwise) {
    return build_select(graph, less(graph, x, scalar_like(graph, x, 0)), negative, otherwise);
}

static struct node *hard_sigmoid(struct graph *graph, struct node *x, double alpha, double beta) {
    struct node *line = shifted(graph, scaled(graph, x, alpha), beta);
    return clamp(graph, line, scalar_like(graph, x, 0), scalar_like(graph, x, 1));
}

static struct node *softsign(struct graph *graph, struct node *x) {
    return divide(graph, x, shifted(graph, build_unary(graph, FORMULA_ABSOLUTE, x), 1));
}

/* x where it is positive, and alpha * (exp(x * rate) - 1) elsewhere. */
static struct node *exponential_unit(struct graph *graph, struct node *x, double alpha, double rate) {
    struct node *curve = shifted(graph, build_unary(graph, FORMULA_EXPONENTIAL, scaled(graph, x, rate)), -1);
    return by_sign(graph, x, scaled(graph, curve, alpha), x);
}

static struct node *formula(struct step *step) { return build_unary(step->graph, step->variant, step->in[0]); }

static struct node *gelu(struct step *step) {
    bool approximate = choice_attribute(step, "approximate", "none tanh");
    return build_unary(step->graph, approximate ? FORMULA_GELU_TANH : FORMULA_GELU, step->in[0]);
}

static struct node *leaky(struct step *step) {
    struct node *x = step->in[0];
    return build_binary(step->graph, FORMULA_LEAKY_RELU, x,
                        scalar_like(step->graph, x, real_attribute(step, "alpha", 0.01)));
}

static struct node *parametric(struct step *step) {
    return build_binary(step->graph, FORMULA_LEAKY_RELU, step->in[0], step->in[1]);
}

static struct node *thresholded(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *threshold = scalar_like(graph, x, real_attribute(step, "alpha", 1));
    return build_select(graph, less(graph, threshold, x), x, scalar_like(graph, x, 0));
}

static struct node *elu(struct step *step) {
    return exponential_unit(step->graph, step->in[0], real_attribute(step, "alpha", 1), 1);
}

static struct node *celu(struct step *step) {
    double alpha = real_attribute(step, "alpha", 1);
    return exponential_unit(step->graph, step->in[0], alpha, 1 / alpha);
}

static struct node *selu(struct step *step) {
    struct node *unit =
        exponential_unit(step->graph, step->in[0], real_attribute(step, "alpha", 1.6732632423543772), 1);
    return scaled(step->graph, unit, real_attribute(step, "gamma", 1.0507009873554805));
}

static struct node *hard(struct step *step) {
    return hard_sigmoid(step->graph, step->in[0], real_attribute(step, "alpha", 0.2),
                        real_attribute(step, "beta", 0.5));
}

static struct node *soft_sign(struct step *step) { return softsign(step->graph, step->in[0]); }

static struct node *mish(struct step *step) {
    struct node *soft = build_unary(step->graph, FORMULA_SOFTPLUS, step->in[0]);
    return multiply(step->graph, step->in[0], build_unary(step->graph, FORMULA_HYPERBOLIC_TANGENT, soft));
}

static struct node *swish(struct step *step) {
    struct graph *graph = step->graph;
    double alpha = real_attribute(step, "alpha", 1);
    if (alpha == 1) return build_unary(graph, FORMULA_SILU, step->in[0]);
    return multiply(graph, step->in[0], build_unary(graph, FORMULA_SIGMOID, scaled(graph, step->in[0], alpha)));
}

static struct node *shrink(struct step *step) {
    struct graph *graph = step->graph;
    enum dtype dtype = step->in[0]->dtype;
    struct node *x = build_cast(graph, step->in[0], dtype_is_real(dtype) ? dtype : DTYPE_F64);
    double bias = real_attribute(step, "bias", 0), limit = real_attribute(step, "lambd", 0.5);
    struct node *upper = build_select(graph, less(graph, scalar_like(graph, x, limit), x), shifted(graph, x, -bias),
                                      scalar_like(graph, x, 0));
    struct node *below = less(graph, x, scalar_like(graph, x, -limit));
    return build_cast(graph, build_select(graph, below, shifted(graph, x, bias), upper), dtype);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static struct node *softmax(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    /* Before opset 13, all the axes from this one on count as one. */
    bool merges = step->opset < 13;
    int axis = axis_attribute(step, "axis", merges ? 1 : -1, x->shape.rank);
    if (merges && axis + 1 < x->shape.rank) x = merge_axes(graph, x, axis, x->shape.rank);
    struct node *result;
    if (step->variant == HARDMAX) {
        struct node *never_empty = pad_axis(graph, x, axis, 0, 1, scalar_like(graph, x, -INFINITY));
        struct node *first = build_reduce(graph, REDUCE_FIRST_MAX, never_empty, 1u << axis, true);
        struct node *hit = equal(graph, first, positions(graph, DTYPE_I64, extent_of(x, axis), axis, rank_of(x)));
        result = build_cast(graph, hit, dtype_of(x));
    } else {
        result = build_softmax(graph, x, axis, step->variant == LOG_SOFTMAX);
    }
    return x == step->in[0] ? result : build_reshape(graph, result, &step->in[0]->shape);
}

static struct node *dropout(struct step *step) {
    double ratio = 0.5;
    if (node_scalar(step->in[1], &ratio) && step->in[2]) graph_pin(step->in[1]);
    if (ratio != 0)
        graph_require(step->graph, size_input(step, 2, "training_mode", 0), RELATION_EQUAL, 0,
                      "Dropout's training_mode");
    enum dtype mask = step->opset < 10 ? step->in[0]->dtype : DTYPE_BOOL;
    if (wants_output(step, 1)) set_output(step, 1, filled(step->graph, mask, &step->in[0]->shape, 1));
    return step->in[0];
}

const struct onnx_operator onnx_activation_operators[] = {
    {"Celu", 12, 1, 1, celu, 0, "alpha"},
    {"Dropout", 7, 1, 3, dropout, 0, "ratio seed", "Not in training mode"},
    {"Elu", 1, 1, 1, elu, 0, "alpha"},
    {"Gelu", 20, 1, 1, gelu, 0, "approximate"},
    {"HardSigmoid", 1, 1, 1, hard, 0, "alpha beta"},
    {"HardSwish", 14, 1, 1, formula, FORMULA_HARD_SWISH},
    {"Hardmax", 1, 1, 1, softmax, HARDMAX, "axis"},
    {"LeakyRelu", 1, 1, 1, leaky, 0, "alpha"},
    {"LogSoftmax", 1, 1, 1, softmax, LOG_SOFTMAX, "axis"},
    {"Mish", 18, 1, 1, mish},
    {"PRelu", 7, 2, 2, parametric},
    {"Relu", 1, 1, 1, formula, FORMULA_RELU},
    {"Selu", 1, 1, 1, selu, 0, "alpha gamma"},
    {"Shrink", 9, 1, 1, shrink, 0, "bias lambd"},
    {"Sigmoid", 1, 1, 1, formula, FORMULA_SIGMOID},
    {"Softmax", 1, 1, 1, softmax, SOFTMAX, "axis"},
    {"Softplus", 1, 1, 1, formula, FORMULA_SOFTPLUS},
    {"Softsign", 1, 1, 1, soft_sign},
    {"Swish", 24, 1, 1, swish, 0, "alpha"},
    {"Tanh", 1, 1, 1, formula, FORMULA_HYPERBOLIC_TANGENT},
    {"ThresholdedRelu", 1, 1, 1, thresholded, 0, "alpha"},
    {0},
};
