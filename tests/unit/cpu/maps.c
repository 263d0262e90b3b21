#include "engine/ops/map.h"
#include "tests/unit/cpu/rig.h"
#include <float.h>
#include <math.h>

static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x / (1 + exp(-x)); }
static double mish(double x) { return x * tanh(softplus(x)); }
static double gelu(double x) { return 0.5 * x * (1 + erf(x / sqrt(2))); }

static const struct {
    enum formula formula;
    double (*exact)(double);
    double floor; /* results smaller than this may err as much as it may */
} functions[] = {
    {FORMULA_EXPONENTIAL, exp, FLT_MIN},
    {FORMULA_LOGARITHM, log, FLT_MIN},
    {FORMULA_ERROR_FUNCTION, erf, FLT_MIN},
    {FORMULA_HYPERBOLIC_TANGENT, tanh, FLT_MIN},
    {FORMULA_SOFTPLUS, softplus, FLT_MIN},
    {FORMULA_SIGMOID, sigmoid, 1e-30},
    {FORMULA_GELU, gelu, 1},
    {FORMULA_SILU, silu, 1},
    {FORMULA_MISH, mish, 1},
    {FORMULA_SINE, sin, FLT_MIN},
    {FORMULA_COSINE, cos, FLT_MIN},
    {FORMULA_TANGENT, tan, FLT_MIN},
    {FORMULA_ARCSINE, asin, FLT_MIN},
    {FORMULA_ARCCOSINE, acos, FLT_MIN},
    {FORMULA_ARCTANGENT, atan, FLT_MIN},
};

/* Every exponent, of both signs, with subnormals, infinities and NaN. */
START_TEST(functions_are_accurate_everywhere) {
    enum { COUNT = 1 << 18 };
    static float x[COUNT], y[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        memcpy(&x[i], &(uint32_t){i << 14 | (i % 2 ? i * 2654435761U >> 18 : 0)}, sizeof(float));
    for (int isa = 0; rig_isa(isa); isa++) {
        rig_isa(isa)->real_formula(functions[_i].formula, y, x, NULL, COUNT);
        for (int i = 0; i < COUNT; i++) {
            double exact = functions[_i].exact(x[i]);
            bool close = isnan(exact) ? isnan(y[i])
                                      : y[i] == (float)exact ||
                                            fabs(y[i] - exact) <= 4e-7 * fmax(fabs(exact), functions[_i].floor);
            if (!close)
                ck_abort_msg("%s: %s(%.9g) is %.9g, not %.9g", rig_isa(isa)->name, formula_name(functions[_i].formula),
                             x[i], y[i], exact);
        }
    }
}
END_TEST

/* Models cast such results to integers. */
START_TEST(whole_powers_are_exact) {
    for (int isa = 0; rig_isa(isa); isa++)
        for (int base = -20; base <= 300; base++) {
            float bases[25], exponents[25], powers[25];
            for (int i = 0; i < 25; i++) bases[i] = (float)base, exponents[i] = (float)i;
            rig_isa(isa)->real_formula(FORMULA_RAISE, powers, bases, exponents, 25);
            for (int i = 0; i < 25 && fabs(pow(base, i)) <= 0x1p24; i++) ck_assert_double_eq(powers[i], pow(base, i));
        }
}
END_TEST

struct applied {
    enum formula formula;
    enum dtype dtype;
};

static void build_formula(struct trial *trial, const void *context) {
    const struct applied *applied = context;
    struct node *a = trial_input(trial, applied->dtype, SHAPE(-1, -2)),
                *b = trial_input(trial, applied->dtype, SHAPE(-2));
    trial_output(trial, formula_operands(applied->formula) == 1 ? build_unary(trial->graph, applied->formula, a)
                                                                : build_binary(trial->graph, applied->formula, a, b));
}

static void add_edge_cases(struct tensor inputs[], const void *context) {
    (void)context;
    static const double reals[] = {0, -0.0, 1, -1, 2, 3, -2.5, 3.5, NAN, INFINITY, -INFINITY};
    static const int64_t integers[] = {0, 1, -1, 2, -7, 63, 64, 127, -128, INT32_MIN, INT64_MIN};
    const bool real = dtype_is_real(inputs[0].dtype);
    const size_t size = dtype_size(inputs[0].dtype), length = (size_t)inputs[1].shape.dim[0];
    const char *values = real ? (const char *)reals : (const char *)integers;
    const enum dtype dtype = real ? DTYPE_F64 : DTYPE_I64;
    /* Each meets each. */
    dtype_convert(inputs[1].dtype, inputs[1].data, 1, dtype, values, 1, COUNT(reals));
    for (size_t row = 0; row < COUNT(reals); row++)
        dtype_convert(inputs[0].dtype, (char *)inputs[0].data + row * length * size, 1, dtype, values + row * 8, 0,
                      COUNT(reals));
}

START_TEST(formulas_match_the_reference) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F64, DTYPE_I64, DTYPE_I32, DTYPE_U8, DTYPE_BOOL};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        struct applied applied = {_i, dtypes[i]};
        if (formula_takes(applied.formula, applied.dtype))
            rig_run(&(struct experiment){build_formula, &applied, "map", {13, 43}, 100, add_edge_cases});
    }
}
END_TEST

static void build_casts(struct trial *trial, const void *context) {
    struct node *a = trial_input(trial, *(const enum dtype *)context, SHAPE(-1, -2));
    trial_input(trial, a->dtype, SHAPE(-2));
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) trial_output(trial, build_cast(trial->graph, a, dtype));
}

START_TEST(casts_are_exact) {
    rig_run(&(struct experiment){build_casts, &(enum dtype){_i}, NULL, {13, 43}, 100, add_edge_cases, 1e-30});
}
END_TEST

/* A mask as models make one, applied to a transposed tensor, with a part that is the same everywhere. */
static void build_chain(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    struct node *x = build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(-1, -3, -2)), (int[]){0, 2, 1});
    struct node *keys = build_cast(graph, trial_input(trial, DTYPE_I64, SHAPE(-1, 1, -3)), DTYPE_BOOL);
    struct node *queries = build_binary(graph, FORMULA_LESS, trial_input(trial, DTYPE_I32, SHAPE(-2, 1)),
                                        build_scalar(graph, DTYPE_I32, 2));
    struct node *cube = build_binary(graph, FORMULA_RAISE, x, build_scalar(graph, DTYPE_F32, 3));
    struct node *other = build_unary(graph, FORMULA_EXPONENTIAL, trial_input(trial, DTYPE_F32, SHAPE(1)));
    trial_output(trial, build_select(graph, build_binary(graph, FORMULA_AND, keys, queries), cube, other));
}

START_TEST(chains_broadcast) {
    static const int64_t sizes[][3] = {{1, 1, 1}, {2, 300, 3}, {3, 65, 70}, {1, 9, 3001}};
    rig_run(&(struct experiment){build_chain, NULL, "map", {sizes[_i][0], sizes[_i][1], sizes[_i][2]}, 3});
}
END_TEST

/* Each input keeps some of three axes, so that blocks repeat in every pattern, at times the whole result. */
static void build_repeats(struct trial *trial, const void *context) {
    const int pattern = *(const int *)context;
    struct node *inputs[2];
    struct shape whole = trial_input(trial, DTYPE_U8, SHAPE(-1, -2, -3))->shape;
    for (int i = 0; i < 2; i++) {
        struct shape shape = SHAPE(1, 1, 1);
        for (int axis = 0; axis < 3; axis++)
            if (pattern >> (3 * i + axis) & 1) shape.dim[axis] = -1 - axis;
        inputs[i] = build_expand(trial->graph, trial_input(trial, DTYPE_F32, shape), &whole);
    }
    trial_output(trial, build_binary(trial->graph, FORMULA_SUBTRACT,
                                     build_unary(trial->graph, FORMULA_ABSOLUTE, inputs[0]), inputs[1]));
}

START_TEST(repeated_blocks_are_right) {
    rig_run(&(struct experiment){build_repeats, &_i, "map", {3, 47, 30}});
    rig_run(&(struct experiment){build_repeats, &_i, "map", {2, 3, 1100}});
}
END_TEST

/* The product on either side of the sum, with or without a ReLU, and read again or not. */
static void build_shift(struct trial *trial, const void *context) {
    const int variant = *(const int *)context;
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, -2)), *shift = trial_input(trial, DTYPE_F32, SHAPE(-1, 1));
    struct node *product = build_binary(graph, FORMULA_MULTIPLY, x, trial_input(trial, DTYPE_F32, SHAPE(-2)));
    struct node *sum = build_binary(graph, FORMULA_ADD, variant & 1 ? shift : product, variant & 1 ? product : shift);
    struct node *y = variant & 2 ? build_unary(graph, FORMULA_RELU, sum) : sum;
    trial_output(
        trial, variant & 4 ? build_binary(graph, FORMULA_ADD, y, build_binary(graph, FORMULA_MULTIPLY, y, shift)) : y);
}

START_TEST(a_product_and_a_sum_round_as_two_steps) {
    rig_run(&(struct experiment){build_shift, &_i, "map", {70, 45}, 0, rig_poison_first, 1e-30});
}
END_TEST

TEST_CASE(maps) {
    tcase_add_loop_test(tests, a_product_and_a_sum_round_as_two_steps, 0, 8);
    tcase_add_loop_test(tests, functions_are_accurate_everywhere, 0, COUNT(functions));
    tcase_add_loop_test(tests, formulas_match_the_reference, FORMULA_SELECT + 1, FORMULA_COUNT);
    tcase_add_test(tests, whole_powers_are_exact);
    tcase_add_loop_test(tests, casts_are_exact, 0, DTYPE_COUNT);
    tcase_add_loop_test(tests, repeated_blocks_are_right, 1, 64);
    tcase_add_loop_test(tests, chains_broadcast, 0, 4);
}
