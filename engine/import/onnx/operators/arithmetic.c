/* Arithmetic, comparisons, logic and casts. */
#include "engine/import/fraction.h"
#include "engine/import/onnx/step.h"
#include <math.h>

static struct node *unary(struct step *step) { return build_unary(step->graph, step->variant, step->in[0]); }

/* Rounding and the error function are also defined for integers. */
static struct node *unary_in_reals(struct step *step) {
    struct node *x = step->in[0];
    if (dtype_is_real(x->dtype)) return unary(step);
    struct node *result = build_unary(step->graph, step->variant, build_cast(step->graph, x, DTYPE_F64));
    return build_cast(step->graph, result, x->dtype);
}

static struct node *complement(struct step *step) {
    return subtract(step->graph, scalar_like(step->graph, step->in[0], 1), unary(step));
}

static struct node *chain(struct step *step) {
    struct node *result = step->in[0];
    for (int i = 1; i < step->input_count; i++) result = build_binary(step->graph, step->variant, result, step->in[i]);
    return result;
}

static struct node *swapped(struct step *step) {
    return build_binary(step->graph, step->variant, step->in[1], step->in[0]);
}

static struct node *mean(struct step *step) {
    return divide(step->graph, chain(step), scalar_like(step->graph, step->in[0], step->input_count));
}

static struct node *mod(struct step *step) {
    enum formula formula = integer_attribute(step, "fmod", 0) ? FORMULA_TRUNCATED_MOD : FORMULA_FLOORED_MOD;
    return build_binary(step->graph, formula, step->in[0], step->in[1]);
}

static struct node *power(struct step *step) {
    struct graph *graph = step->graph;
    struct node *base = step->in[0], *exponent = step->in[1];
    enum dtype work = dtype_is_real(exponent->dtype) && !dtype_is_real(base->dtype) ? DTYPE_F64 : base->dtype;
    struct node *result =
        build_binary(graph, FORMULA_RAISE, build_cast(graph, base, work), build_cast(graph, exponent, work));
    return build_cast(graph, result, base->dtype);
}

static struct node *reciprocal(struct step *step) {
    return divide(step->graph, scalar_like(step->graph, step->in[0], 1), step->in[0]);
}

/* All ones, cast to BOOL, is true. */
static struct node *invert(struct step *step) {
    struct node *ones = build_cast(step->graph, build_scalar(step->graph, DTYPE_I64, -1), step->in[0]->dtype);
    return build_binary(step->graph, FORMULA_XOR, step->in[0], ones);
}

static struct node *shift(struct step *step) {
    enum formula formula = choice_attribute(step, "direction", "LEFT RIGHT") ? FORMULA_SHIFT_RIGHT : FORMULA_SHIFT_LEFT;
    return build_binary(step->graph, formula, step->in[0], step->in[1]);
}

static struct node *is_not_a_number(struct step *step) { return is_nan(step->graph, step->in[0]); }

static struct node *is_infinite(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    bool negative = integer_attribute(step, "detect_negative", 1);
    bool positive = integer_attribute(step, "detect_positive", 1);
    if (!negative && !positive) return filled(graph, DTYPE_BOOL, &x->shape, 0);
    if (negative && positive) x = build_unary(graph, FORMULA_ABSOLUTE, x);
    return equal(graph, x, scalar_like(graph, x, positive ? INFINITY : -INFINITY));
}

static struct node *where(struct step *step) {
    return build_select(step->graph, step->in[0], step->in[1], step->in[2]);
}

static struct node *clip(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *low = scalar_input(step, 1), *high = scalar_input(step, 2);
    if (find_attribute(step, "min", ATTRIBUTE_REAL)) low = scalar_like(graph, x, real_attribute(step, "min", 0));
    if (find_attribute(step, "max", ATTRIBUTE_REAL)) high = scalar_like(graph, x, real_attribute(step, "max", 0));
    if (low) x = maximum(graph, x, low);
    return high ? minimum(graph, x, high) : x;
}

static struct node *cast_to(struct step *step, enum dtype to) {
    struct node *dims = to == DTYPE_I64 || to == DTYPE_I32 ? truncated_dims(step->graph, step->in[0], to) : NULL;
    if (dims) return dims;
    return to == step->inputs[0].declared ? step->in[0] : cast_as_declared(step, step->in[0], to);
}

static struct node *cast(struct step *step) {
    if (!REQUIRE(step->graph, integer_attribute(step, "to", 0), "Cast lacks its attribute 'to'")) return NULL;
    return cast_to(step, dtype_attribute(step, "to", DTYPE_F32));
}

static struct node *cast_like(struct step *step) { return cast_to(step, step->inputs[1].declared); }

static struct node *bit_cast(struct step *step) {
    enum dtype to = dtype_attribute(step, "to", step->inputs[0].declared);
    struct node *bits = build_cast(step->graph, step->in[0], step->inputs[0].declared);
    bits = graph_add(step->graph, OP_REINTERPRET, &bits, 1,
                     &(union attributes){.reinterpret = {to == DTYPE_BOOL ? DTYPE_U8 : to}});
    return cast_as_declared(step, bits, to);
}

const struct onnx_operator onnx_arithmetic_operators[] = {
    {"Abs", 1, 1, 1, unary, FORMULA_ABSOLUTE},
    {"Acos", 7, 1, 1, unary, FORMULA_ARCCOSINE},
    {"Acosh", 9, 1, 1, unary, FORMULA_AREA_COSINE},
    {"Add", 7, 2, 2, chain, FORMULA_ADD},
    {"And", 7, 2, 2, chain, FORMULA_AND},
    {"Asin", 7, 1, 1, unary, FORMULA_ARCSINE},
    {"Asinh", 9, 1, 1, unary, FORMULA_AREA_SINE},
    {"Atan", 7, 1, 1, unary, FORMULA_ARCTANGENT},
    {"Atanh", 9, 1, 1, unary, FORMULA_AREA_TANGENT},
    {"BitCast", 26, 1, 1, bit_cast, 0, "to"},
    {"BitShift", 11, 2, 2, shift, 0, "direction"},
    {"BitwiseAnd", 18, 2, 2, chain, FORMULA_AND},
    {"BitwiseNot", 18, 1, 1, invert},
    {"BitwiseOr", 18, 2, 2, chain, FORMULA_OR},
    {"BitwiseXor", 18, 2, 2, chain, FORMULA_XOR},
    {"Cast", 6, 1, 1, cast, 0, "to saturate round_mode"},
    {"CastLike", 15, 2, 2, cast_like, 0, "saturate round_mode"},
    {"Ceil", 1, 1, 1, unary_in_reals, FORMULA_ROUND_UP},
    {"Clip", 1, 1, 3, clip, 0, "min max"},
    {"Cos", 7, 1, 1, unary, FORMULA_COSINE},
    {"Cosh", 9, 1, 1, unary, FORMULA_HYPERBOLIC_COSINE},
    {"Div", 7, 2, 2, chain, FORMULA_QUOTIENT, NULL, "An integer divided by 0 is 0"},
    {"Equal", 7, 2, 2, chain, FORMULA_EQUAL},
    {"Erf", 9, 1, 1, unary_in_reals, FORMULA_ERROR_FUNCTION},
    {"Erfc", 1, 1, 1, complement, FORMULA_ERROR_FUNCTION, NULL,
     "Not one of ONNX's: tf2onnx writes it for Keras's GELU. Computed as 1 - Erf"},
    {"Exp", 1, 1, 1, unary, FORMULA_EXPONENTIAL},
    {"Floor", 1, 1, 1, unary_in_reals, FORMULA_ROUND_DOWN},
    {"Greater", 7, 2, 2, swapped, FORMULA_LESS},
    {"GreaterOrEqual", 12, 2, 2, swapped, FORMULA_LESS_OR_EQUAL},
    {"IsInf", 10, 1, 1, is_infinite, 0, "detect_negative detect_positive"},
    {"IsNaN", 9, 1, 1, is_not_a_number},
    {"Less", 7, 2, 2, chain, FORMULA_LESS},
    {"LessOrEqual", 12, 2, 2, chain, FORMULA_LESS_OR_EQUAL},
    {"Log", 1, 1, 1, unary, FORMULA_LOGARITHM},
    {"Max", 1, 1, ANY_NUMBER, chain, FORMULA_MAXIMUM},
    {"Mean", 1, 1, ANY_NUMBER, mean, FORMULA_ADD},
    {"Min", 1, 1, ANY_NUMBER, chain, FORMULA_MINIMUM},
    {"Mod", 10, 2, 2, mod, 0, "fmod"},
    {"Mul", 7, 2, 2, chain, FORMULA_MULTIPLY},
    {"Neg", 1, 1, 1, unary, FORMULA_NEGATE},
    {"Not", 1, 1, 1, invert},
    {"Or", 7, 2, 2, chain, FORMULA_OR},
    {"Pow", 7, 2, 2, power},
    {"Reciprocal", 1, 1, 1, reciprocal},
    {"Round", 11, 1, 1, unary_in_reals, FORMULA_ROUND_TO_EVEN},
    {"Sign", 9, 1, 1, unary, FORMULA_SIGN},
    {"Sin", 7, 1, 1, unary, FORMULA_SINE},
    {"Sinh", 9, 1, 1, unary, FORMULA_HYPERBOLIC_SINE},
    {"Sqrt", 1, 1, 1, unary, FORMULA_SQUARE_ROOT},
    {"Sub", 7, 2, 2, chain, FORMULA_SUBTRACT},
    {"Sum", 1, 1, ANY_NUMBER, chain, FORMULA_ADD},
    {"Tan", 7, 1, 1, unary, FORMULA_TANGENT},
    {"Where", 9, 3, 3, where},
    {"Xor", 7, 2, 2, chain, FORMULA_XOR},
    {0},
};
