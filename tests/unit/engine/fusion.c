/* Each spelling must fuse, and keep its answer. */
#include "engine/runtime/job.h"
#include "tests/unit/engine/fixture.h"
#include <float.h>
#include <math.h>

static struct node *dense(struct trial *trial, struct node *x) {
    return BINARY(ADD, MATMUL(x, WEIGHT(16, 16)), WEIGHT(16));
}
static struct node *tokens(struct trial *trial) { return INPUT(-1, -2, 16); }

static struct node *gelu_halved_last(struct trial *trial) {
    struct node *x = dense(trial, tokens(trial));
    return BINARY(
        MULTIPLY,
        BINARY(MULTIPLY, x, BINARY(ADD, UNARY(ERROR_FUNCTION, BINARY(QUOTIENT, x, SCALAR(M_SQRT2))), SCALAR(1))),
        SCALAR(0.5));
}

static struct node *gelu_by_tanh(struct trial *trial) {
    struct node *x = dense(trial, tokens(trial)),
                *cubic = BINARY(ADD, x, BINARY(MULTIPLY, SCALAR(0.044715), BINARY(RAISE, x, SCALAR(3))));
    struct node *gate =
        BINARY(ADD, SCALAR(1), UNARY(HYPERBOLIC_TANGENT, BINARY(MULTIPLY, cubic, SCALAR(0.7978845608))));
    return BINARY(MULTIPLY, BINARY(MULTIPLY, SCALAR(0.5), x), gate);
}

static struct node *nearly_silu(struct trial *trial) {
    struct node *x = dense(trial, tokens(trial));
    return BINARY(MULTIPLY, x, UNARY(SIGMOID, BINARY(MULTIPLY, x, SCALAR(1.001))));
}

static struct node *mean(struct trial *trial, struct node *x) {
    return build_reduce(trial->graph, REDUCE_MEAN, x, 4, true);
}

static struct node *spelled_layer_norm(struct trial *trial) {
    struct node *x = BINARY(ADD, tokens(trial), tokens(trial)), *deviations = BINARY(SUBTRACT, x, mean(trial, x));
    struct node *spread =
        UNARY(SQUARE_ROOT, BINARY(ADD, mean(trial, BINARY(RAISE, deviations, SCALAR(2))), SCALAR(1e-5)));
    return BINARY(ADD, BINARY(MULTIPLY, BINARY(QUOTIENT, deviations, spread), WEIGHT(16)), WEIGHT(16));
}

static struct node *spelled_rms_norm(struct trial *trial) {
    struct node *x = tokens(trial),
                *spread = UNARY(SQUARE_ROOT, BINARY(ADD, mean(trial, BINARY(MULTIPLY, x, x)), SCALAR(1e-6)));
    return BINARY(MULTIPLY, WEIGHT(16), BINARY(MULTIPLY, x, BINARY(QUOTIENT, SCALAR(1), spread)));
}

static struct node *residual_block(struct trial *trial) {
    struct window window = {{1, 1}, {1, 1}, {3, 3}, {1, 1}, {1, 1}};
    struct node *x = INPUT(-1, 8, -2, 6), *y = build_conv(trial->graph, x, WEIGHT(8, 8, 3, 3), NULL, &window, 1);
    y = BINARY(ADD, BINARY(MULTIPLY, y, WEIGHT(8, 1, 1)), WEIGHT(8, 1, 1));
    return BINARY(MINIMUM, UNARY(RELU, BINARY(ADD, x, y)), SCALAR(2));
}

static struct node *heads(struct trial *trial, struct node *x) {
    return TRANSPOSE(RESHAPE(dense(trial, x), x->shape.dim[0], x->shape.dim[1], 2, 8), 0, 2, 1, 3);
}

static struct node *merged_heads(struct trial *trial, struct node *y) {
    return dense(trial, RESHAPE(TRANSPOSE(y, 0, 2, 1, 3), y->shape.dim[0], y->shape.dim[2], 16));
}

/* mask[arange(batch)[:, None, None, None], arange(length)], as the TorchScript exporter writes it. */
static struct node *key_mask(struct trial *trial) {
    struct node *mask = build_cast(trial->graph, trial_input(trial, DTYPE_I64, SHAPE(-1, -2)), DTYPE_BOOL);
    int64_t batch = mask->shape.dim[0], length = mask->shape.dim[1];
    struct node *rows = RESHAPE(build_range(trial->graph, 0, 1, batch), batch, 1, 1, 1);
    struct node *flat = BINARY(ADD, build_range(trial->graph, 0, 1, length),
                               BINARY(MULTIPLY, rows, build_dims(trial->graph, DTYPE_I64, &SHAPE(1), &length)));
    return build_gather(trial->graph, RESHAPE(mask, dim_multiply(trial->graph->dims, batch, length)), flat, 0);
}

static struct node *scaled_dot_product(struct trial *trial) {
    struct node *x = tokens(trial), *mask = build_select(trial->graph, key_mask(trial), SCALAR(0), SCALAR(-INFINITY));
    int64_t batch = x->shape.dim[0], length = x->shape.dim[1];
    struct node *keys =
        RESHAPE(TRANSPOSE(RESHAPE(heads(trial, x), dim_multiply(trial->graph->dims, batch, 2), length, 8), 0, 2, 1),
                batch, 2, 8, length);
    struct node *scores = MATMUL(BINARY(MULTIPLY, heads(trial, x), SCALAR(1.5)), BINARY(MULTIPLY, keys, SCALAR(1.5)));
    struct node *weights = build_softmax(trial->graph, BINARY(ADD, scores, mask), -1, false);
    weights = build_select(trial->graph, BINARY(EQUAL, weights, weights), weights, SCALAR(0));
    return merged_heads(trial, MATMUL(weights, heads(trial, x)));
}

static struct node *masked_fill_in_three_dimensions(struct trial *trial) {
    struct node *x = tokens(trial), *parts[3];
    int64_t batch = x->shape.dim[0], length = x->shape.dim[1], both = dim_multiply(trial->graph->dims, batch, 2);
    for (int i = 0; i < 3; i++) parts[i] = RESHAPE(heads(trial, x), both, length, 8);
    struct node *scores = RESHAPE(BINARY(QUOTIENT, MATMUL(parts[0], TRANSPOSE(parts[1], 0, 2, 1)), SCALAR(0.5)), batch,
                                  2, length, length);
    scores = RESHAPE(build_select(trial->graph, key_mask(trial), scores, SCALAR(-FLT_MAX)), both, length, length);
    return merged_heads(trial,
                        RESHAPE(MATMUL(build_softmax(trial->graph, scores, -1, false), parts[2]), batch, 2, length, 8));
}

/* Padding's keys are 0 / 0, which the mask must replace and not merely add to. */
static struct node *masked_fill_over_nan(struct trial *trial) {
    struct node *x = tokens(trial), *q = heads(trial, x), *k = heads(trial, x), *v = heads(trial, x);
    struct node *mask = key_mask(trial), *kept = build_cast(trial->graph, mask, DTYPE_F32);
    k = BINARY(QUOTIENT, BINARY(MULTIPLY, TRANSPOSE(k, 0, 1, 3, 2), kept), kept);
    struct node *scores = build_select(trial->graph, mask, MATMUL(q, k), SCALAR(-1e9));
    return merged_heads(trial, MATMUL(build_softmax(trial->graph, scores, -1, false), v));
}

static struct node *elementwise_chain(struct trial *trial) {
    struct node *x = tokens(trial), *shared = UNARY(EXPONENTIAL, x);
    return BINARY(SUBTRACT, BINARY(MULTIPLY, UNARY(SINE, shared), UNARY(COSINE, shared)), WEIGHT(16));
}

static const struct spelling {
    struct node *(*build)(struct trial *trial);
    enum op_kind op;
    int maps, copies;
} spellings[] = {
    {gelu_halved_last, OP_LINEAR, 0, 0},      {gelu_by_tanh, OP_LINEAR, 0, 0},
    {nearly_silu, OP_LINEAR, 1, 0},           {spelled_layer_norm, OP_NORM, 0, 0},
    {spelled_rms_norm, OP_NORM, 0, 0},        {residual_block, OP_CONV, 0, 2}, /* into channels-last, and out of it */
    {scaled_dot_product, OP_ATTENTION, 1, 0}, {masked_fill_in_three_dimensions, OP_ATTENTION, 1, 0},
    {elementwise_chain, OP_MAP, 1, 0},
};

static void build_spelling(struct trial *trial, const void *context) {
    trial_output(trial, ((const struct spelling *)context)->build(trial));
}

START_TEST(spellings_fuse) {
    struct trial trial;
    trial_compile(&trial, build_spelling, &spellings[_i], 1, cpu, PRECISION_FP32);
    ck_assert_int_eq(trial_count(&trial, spellings[_i].op), 1);
    ck_assert_int_eq(trial_count(&trial, OP_MAP), spellings[_i].maps);
    ck_assert_pstr_eq(job_batching_obstacle(trial.job), NULL);
    /* With two tokens a row, some rows are masked all over. */
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){9, 2}, 2), 1e-5);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){3, 11}, 2);
    trial_compare(&trial, inputs, 1e-5);
    int copies = 0;
    for (const char *at = trial_kernels(&trial, inputs); (at = strstr(at, "copy")); at++) copies++;
    ck_assert_msg(copies == spellings[_i].copies, "the plan is: %s", trial_kernels(&trial, inputs));
    trial_finish(&trial);
}
END_TEST

START_TEST(other_weights_share_the_job) {
    struct trial first, second;
    trial_compile(&first, build_spelling, &spellings[_i], 1, cpu, PRECISION_FP32);
    trial_compile(&second, build_spelling, &spellings[_i], 2, cpu, PRECISION_FP32);
    ck_assert_ptr_eq(first.job, second.job);
    trial_compare(&first, trial_inputs(&first, (int64_t[]){2, 5}, 2), 1e-5);
    trial_finish(&first);
    trial_compare(&second, trial_inputs(&second, (int64_t[]){2, 5}, 2), 1e-5);
    trial_finish(&second);
}
END_TEST

static void build_clip(struct trial *trial, const void *context) {
    trial_output(trial, BINARY(MINIMUM, dense(trial, tokens(trial)), SCALAR(*(const double *)context)));
}

START_TEST(a_filled_mask_hides_nan) {
    struct trial trial;
    trial_compile(&trial, build_spelling, &(struct spelling){masked_fill_over_nan}, 1, cpu, PRECISION_FP32);
    ck_assert_int_eq(trial_count(&trial, OP_ATTENTION), 1);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){9, 2}, 2), 1e-5);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){3, 21}, 2), 1e-5);
    trial_finish(&trial);
}
END_TEST

START_TEST(a_fused_scalar_is_part_of_the_job) {
    struct trial low, high;
    trial_compile(&low, build_clip, &(double){0.1}, 1, cpu, PRECISION_FP32);
    trial_compile(&high, build_clip, &(double){0.7}, 1, cpu, PRECISION_FP32);
    ck_assert_ptr_ne(low.job, high.job);
    trial_compare(&high, trial_inputs(&high, (int64_t[]){2, 5}, 2), 1e-5);
    trial_finish(&low);
    trial_finish(&high);
}
END_TEST

TEST_CASE(fusion) {
    use_cpu(tests);
    tcase_add_loop_test(tests, spellings_fuse, 0, COUNT(spellings));
    tcase_add_loop_test(tests, other_weights_share_the_job, 0, COUNT(spellings));
    tcase_add_test(tests, a_filled_mask_hides_nan);
    tcase_add_test(tests, a_fused_scalar_is_part_of_the_job);
}
