#include "engine/import/oneflow/step.h"
#include <math.h>

/* Added to a formula. */
enum { SWAPPED = 1 << 8, NEGATED = 1 << 9, LOGICAL = 1 << 10 };

static struct node *unary(struct flow_step *step) { return build_unary(step->graph, step->variant, step->in[0]); }

static struct node *combine(const struct flow_step *step, struct node *a, struct node *b) {
    struct graph *graph = step->graph;
    enum formula formula = step->variant % SWAPPED;
    if (step->variant & LOGICAL) a = build_cast(graph, a, DTYPE_BOOL), b = build_cast(graph, b, DTYPE_BOOL);
    struct node *y = step->variant & SWAPPED ? build_binary(graph, formula, b, a) : build_binary(graph, formula, a, b);
    if (step->variant & NEGATED) y = logical_not(graph, y);
    /* Before 0.6.0 there was no type for truth. */
    const struct flow_model *model = step->order->file->structure;
    return model->is_lazy && dtype_of(y) == DTYPE_BOOL ? build_cast(graph, y, DTYPE_I8) : y;
}

static struct node *binary(struct flow_step *step) { return combine(step, step->in[0], step->in[1]); }

static struct node *sum_all(struct flow_step *step) {
    struct node *sum = step->in[0];
    for (int i = 1; i < step->input_count; i++) sum = add(step->graph, sum, step->in[i]);
    return sum;
}

static struct node *operand_of(const struct flow_step *step) {
    enum dtype dtype = step->in[0]->dtype;
    if (flow_flag(step, "has_bool_operand")) return build_scalar(step->graph, dtype, flow_flag(step, "bool_operand"));
    return flow_scalar(step, dtype, flow_flag(step, "has_int_operand"), "int_operand", "float_operand");
}

static struct node *with_scalar(struct flow_step *step) { return combine(step, step->in[0], operand_of(step)); }

/* OneFlow spells a mean as a sum times a constant, and norms are found by their means. */
static struct node *times_scalar(struct flow_step *step) {
    struct node *x = step->in[0], *sum = x->op == OP_RESHAPE ? x->inputs[0] : x;
    if (sum->op != OP_REDUCE || sum->as.reduce.reduction != REDUCE_SUM || !dtype_is_real(x->dtype) ||
        !flow_flag(step, "has_float_operand"))
        return with_scalar(step);
    int64_t count = 1;
    for (int axis = 0; axis < sum->shape.rank; axis++)
        if (sum->as.reduce.axes >> axis & 1) count = dim_multiply(step->dims, count, sum->inputs[0]->shape.dim[axis]);
    if (!dim_is_number(count) || (float)flow_real(step, "float_operand", 0) != (float)(1 / (double)count))
        return with_scalar(step);
    return build_reshape(step->graph,
                         build_reduce(step->graph, REDUCE_MEAN, sum->inputs[0], (unsigned)sum->as.reduce.axes, true),
                         &x->shape);
}

static struct node *by_tensor(struct flow_step *step) {
    return combine(step, step->in[0], build_reshape(step->graph, step->in[1], &(struct shape){0}));
}

static struct node *between(struct graph *graph, struct node *x, double low, double high) {
    return clamp(graph, x, scalar_like(graph, x, low), scalar_like(graph, x, high));
}

static struct node *if_positive(struct graph *graph, struct node *x, struct node *otherwise) {
    return build_select(graph, less(graph, scalar_like(graph, x, 0), x), x, otherwise);
}

static struct node *exponential_less_one(struct graph *graph, struct node *x) {
    return shifted(graph, build_unary(graph, FORMULA_EXPONENTIAL, x), -1);
}

enum composite {
    SQUARE,
    RECIPROCAL,
    RSQRT,
    LOG1P,
    LOG2,
    EXPM1,
    ERFC,
    SOFTSIGN,
    LOG_SIGMOID,
    MISH,
    HARD_SIGMOID,
    HARD_TANH,
    LEAKY,
    ELU,
    SELU,
    NOT
};

static struct node *composite(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *one = scalar_like(graph, x, 1);
    switch ((enum composite)step->variant) {
    case SQUARE: return multiply(graph, x, x);
    case RECIPROCAL: return divide(graph, one, x);
    case RSQRT: return divide(graph, one, build_unary(graph, FORMULA_SQUARE_ROOT, x));
    case LOG1P: return build_unary(graph, FORMULA_LOGARITHM, add(graph, x, one));
    case LOG2: return scaled(graph, build_unary(graph, FORMULA_LOGARITHM, x), M_LOG2E);
    case EXPM1: return exponential_less_one(graph, x);
    case ERFC: return subtract(graph, one, build_unary(graph, FORMULA_ERROR_FUNCTION, x));
    case SOFTSIGN: return divide(graph, x, add(graph, build_unary(graph, FORMULA_ABSOLUTE, x), one));
    case LOG_SIGMOID: return scaled(graph, build_unary(graph, FORMULA_SOFTPLUS, scaled(graph, x, -1)), -1);
    case MISH:
        return multiply(graph, x,
                        build_unary(graph, FORMULA_HYPERBOLIC_TANGENT, build_unary(graph, FORMULA_SOFTPLUS, x)));
    case HARD_SIGMOID: return between(graph, shifted(graph, scaled(graph, x, 1.0 / 6), 0.5), 0, 1);
    case HARD_TANH: return between(graph, x, flow_real(step, "min_val", -1), flow_real(step, "max_val", 1));
    case LEAKY: return build_binary(graph, FORMULA_LEAKY_RELU, x, scalar_like(graph, x, flow_real(step, "alpha", 0)));
    case ELU: return if_positive(graph, x, scaled(graph, exponential_less_one(graph, x), flow_real(step, "alpha", 1)));
    case SELU:
        return scaled(graph, if_positive(graph, x, scaled(graph, exponential_less_one(graph, x), 1.6732632423543772)),
                      1.0507009873554805);
    default: return logical_not(graph, build_cast(graph, x, DTYPE_BOOL));
    }
}

/* A vector of slopes lies along axis 1. In 0.4.0 they have every axis but the first. */
static struct node *parametric_relu(struct flow_step *step) {
    struct node *x = step->in[0], *slopes = step->in[1];
    if (rank_of(slopes) == 1) slopes = along_axis(step->graph, slopes, 1, rank_of(x));
    return build_binary(step->graph, FORMULA_LEAKY_RELU, x, slopes);
}

enum { LOW = 1, HIGH = 2 };

static struct node *clip(struct flow_step *step) {
    struct node *x = step->in[0];
    enum dtype dtype = x->dtype;
    if (step->variant & LOW)
        x = maximum(step->graph, x, flow_scalar(step, dtype, !dtype_is_real(dtype), "integral_min", "floating_min"));
    if (step->variant & HIGH)
        x = minimum(step->graph, x, flow_scalar(step, dtype, !dtype_is_real(dtype), "integral_max", "floating_max"));
    return x;
}

static struct node *where(struct flow_step *step) {
    return build_select(step->graph, build_cast(step->graph, step->in[0], DTYPE_BOOL), step->in[1], step->in[2]);
}

static struct node *masked_fill(struct flow_step *step) {
    return build_select(step->graph, build_cast(step->graph, step->in[1], DTYPE_BOOL), operand_of(step), step->in[0]);
}

static struct node *cast(struct flow_step *step) {
    return flow_cast(step, step->in[0], flow_type(step, "dtype", DTYPE_F32));
}
static struct node *identity(struct flow_step *step) { return step->in[0]; }

#define UNARY(names, ports, formula) \
    { names, ports, unary, FORMULA_##formula, MANNER_ELEMENTWISE }
#define COMPOSITE(names, ports, kind) \
    { names, ports, composite, kind, MANNER_ELEMENTWISE }
#define BINARY(name, formula) \
    { "broadcast_" name, "x y", "z", binary, FORMULA_##formula, MANNER_ELEMENTWISE }
#define SCALAR(name, formula) \
    { "scalar_" name, IN_TO_OUT, with_scalar, FORMULA_##formula, MANNER_ELEMENTWISE }
#define BY_TENSOR(name, formula) \
    { "scalar_" name "_by_tensor", "x scalar", "y", by_tensor, FORMULA_##formula, MANNER_ELEMENTWISE }

// clang-format off
const struct flow_operator flow_elementwise_operators[] = {
    UNARY("abs", X_TO_Y, ABSOLUTE),
    UNARY("atan", X_TO_Y, ARCTANGENT),
    UNARY("ceil", X_TO_Y, ROUND_UP),
    UNARY("cos", X_TO_Y, COSINE),
    UNARY("erf", X_TO_Y, ERROR_FUNCTION),
    UNARY("exp", X_TO_Y, EXPONENTIAL),
    UNARY("fast_gelu", IN_TO_OUT, GELU_TANH),
    UNARY("floor", X_TO_Y, ROUND_DOWN),
    UNARY("gelu", IN_TO_OUT, GELU),
    UNARY("hardswish", IN_TO_OUT, HARD_SWISH),
    UNARY("log", X_TO_Y, LOGARITHM),
    UNARY("negative", X_TO_Y, NEGATE),
    UNARY("relu", X_TO_Y, RELU),
    UNARY("round", X_TO_Y, ROUND_TO_EVEN),
    UNARY("sigmoid sigmoid_v2", X_TO_Y, SIGMOID),
    UNARY("sign", X_TO_Y, SIGN),
    UNARY("silu", IN_TO_OUT, SILU),
    UNARY("sin", X_TO_Y, SINE),
    UNARY("sqrt", X_TO_Y, SQUARE_ROOT),
    UNARY("tanh", X_TO_Y, HYPERBOLIC_TANGENT),
    COMPOSITE("elu", IN_TO_OUT, ELU),
    COMPOSITE("erfc", X_TO_Y, ERFC),
    COMPOSITE("expm1", X_TO_Y, EXPM1),
    COMPOSITE("hardsigmoid", IN_TO_OUT, HARD_SIGMOID),
    COMPOSITE("hardtanh", IN_TO_OUT, HARD_TANH),
    COMPOSITE("leaky_relu", X_TO_Y, LEAKY),
    COMPOSITE("log1p", X_TO_Y, LOG1P),
    COMPOSITE("log2", X_TO_Y, LOG2),
    COMPOSITE("log_sigmoid", X_TO_Y, LOG_SIGMOID),
    COMPOSITE("logical_not", X_TO_Y, NOT),
    COMPOSITE("mish", IN_TO_OUT, MISH),
    COMPOSITE("reciprocal", X_TO_Y, RECIPROCAL),
    COMPOSITE("rsqrt", X_TO_Y, RSQRT),
    COMPOSITE("selu", IN_TO_OUT, SELU),
    COMPOSITE("softsign", IN_TO_OUT, SOFTSIGN),
    COMPOSITE("square", X_TO_Y, SQUARE),
    BINARY("add", ADD),
    BINARY("div", QUOTIENT),
    BINARY("equal", EQUAL),
    BINARY("greater", LESS | SWAPPED),
    BINARY("greater_equal", LESS_OR_EQUAL | SWAPPED),
    BINARY("less", LESS),
    BINARY("less_equal", LESS_OR_EQUAL),
    BINARY("logical_and", AND | LOGICAL),
    BINARY("logical_or", OR | LOGICAL),
    BINARY("maximum elementwise_maximum", MAXIMUM),
    BINARY("minimum elementwise_minimum", MINIMUM),
    BINARY("mul", MULTIPLY),
    BINARY("not_equal", EQUAL | NEGATED),
    BINARY("pow pow", RAISE),
    BINARY("sub", SUBTRACT),
    SCALAR("add", ADD),
    SCALAR("div", QUOTIENT),
    SCALAR("logical_equal", EQUAL),
    SCALAR("logical_greater", LESS | SWAPPED),
    SCALAR("logical_greater_equal", LESS_OR_EQUAL | SWAPPED),
    SCALAR("logical_less", LESS),
    SCALAR("logical_less_equal", LESS_OR_EQUAL),
    SCALAR("logical_not_equal", EQUAL | NEGATED),
    SCALAR("pow", RAISE),
    SCALAR("reverse_pow", RAISE | SWAPPED),
    BY_TENSOR("add", ADD),
    BY_TENSOR("div", QUOTIENT),
    BY_TENSOR("mul", MULTIPLY),
    BY_TENSOR("sub", SUBTRACT),
    {"add_n", "in*", "out", sum_all, 0, MANNER_ELEMENTWISE},
    {"cast", IN_TO_OUT, cast, 0, MANNER_ELEMENTWISE},
    {"clip_by_scalar", X_TO_Y, clip, LOW | HIGH, MANNER_ELEMENTWISE},
    {"clip_by_scalar_max", X_TO_Y, clip, HIGH, MANNER_ELEMENTWISE},
    {"clip_by_scalar_min", X_TO_Y, clip, LOW, MANNER_ELEMENTWISE},
    {"distribute_add_conf", "in*", "out", sum_all, 0, MANNER_ELEMENTWISE},
    {"dropout", "in _add_to_output?", "out mask", identity, 0, MANNER_ELEMENTWISE},
    {"identity amp_white_identity copy identity_conf copy_conf return_conf", IN_TO_OUT, identity, 0, MANNER_ELEMENTWISE},
    {"masked_fill", "x mask", "out", masked_fill, 0, MANNER_ELEMENTWISE},
    {"multiply", "x y", "out", binary, FORMULA_MULTIPLY, MANNER_ELEMENTWISE},
    {"prelu", "x alpha", "y", parametric_relu},
    {"scalar_mul", IN_TO_OUT, times_scalar, FORMULA_MULTIPLY, MANNER_ELEMENTWISE},
    {"where", "condition x y", "out", where, 0, MANNER_ELEMENTWISE},
    {"acc", IN_TO_OUT, sum_all, 0, MANNER_PACKS},
    {"repeat", IN_TO_OUT, identity, 0, MANNER_UNPACKS},
    {0},
};
