/* Shapes that depend on data, branches and loops. */
#include "engine/graph/control.h"
#include "engine/base/host.h"
#include "tests/unit/engine/fixture.h"

static struct node *integer(struct trial *trial, double value) { return build_scalar(trial->graph, DTYPE_I64, value); }

/* The first `count` columns of a layer, where the request gives the count. */
static void build_prefix(struct trial *trial, const void *context) {
    (void)context;
    struct node *wide = UNARY(RELU, MATMUL(INPUT(-1, 8), WEIGHT(8, 8)));
    int64_t count[SMALL_TENSOR] = {0};
    graph_set_scope(trial->graph, "prefix");
    ck_assert(graph_measure(trial->graph, trial_input(trial, DTYPE_I64, SHAPE(1)), 0, count));
    graph_require(trial->graph, count[0], RELATION_AT_MOST, 8, "the count");
    trial_output(trial, UNARY(NEGATE, build_slice(trial->graph, wide, 1, 0, 1, count[0])));
    trial_output(trial, wide);
}

/* Runs with the last input's one element set. The caller frees the outputs. */
static struct call run_with(struct trial *trial, int64_t number, struct tensor outputs[], int64_t deadline_ns) {
    struct tensor *inputs = trial_inputs(trial, (int64_t[]){3}, 1);
    *(int64_t *)inputs[1].data = number;
    struct call call = {inputs, outputs, .deadline_ns = deadline_ns};
    lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&call}, 1);
    if (call.error.code == ERR_NONE) trial_compare(trial, inputs, 1e-5);
    return call;
}

START_TEST(a_shape_can_come_from_data) {
    struct trial trial;
    struct tensor outputs[2];
    trial_compile(&trial, build_prefix, NULL, 1, cpu, PRECISION_FP32);
    ck_assert_contains(job_batching_obstacle(trial.job), "node 'prefix'");
    for (int64_t count = 0; count <= 8; count += 4) {
        ck_assert_int_eq(run_with(&trial, count, outputs, 0).error.code, ERR_NONE);
        ck_assert(shape_equal(&outputs[0].shape, &SHAPE(3, count)));
        for (int64_t i = 0; i < count; i++)
            ck_assert_float_eq(((float *)outputs[0].data)[count + i], -((float *)outputs[1].data)[8 + i]);
        tensor_free(&outputs[0]);
        tensor_free(&outputs[1]);
    }
    struct call negative = run_with(&trial, -2, outputs, 0), long_one = run_with(&trial, 9, outputs, 0);
    ck_assert_str_eq(negative.error.message, "node 'prefix': an operand is -2, expected 0 or more");
    ck_assert_contains(long_one.error.message, "node 'prefix': the count: 9");
    trial_finish(&trial);
}
END_TEST

static void build_fill(struct trial *trial, const void *context) {
    (void)context;
    struct node *x = INPUT(-1, 4096);
    int64_t count[SMALL_TENSOR] = {0};
    ck_assert(graph_measure(trial->graph, trial_input(trial, DTYPE_I64, SHAPE(1)), 0, count));
    trial_output(trial, build_expand(trial->graph, x, &SHAPE(count[0], 1, 1)));
}

START_TEST(a_shape_from_data_cannot_exhaust_memory) {
    struct trial trial;
    struct tensor output;
    trial_compile(&trial, build_fill, NULL, 1, cpu, PRECISION_FP32);
    ck_assert_int_eq(run_with(&trial, 80000000, &output, 0).error.code, ERR_TOO_LARGE);
    trial_finish(&trial);
}
END_TEST

static void build_branch(struct trial *trial, const void *context) {
    (void)context;
    struct node *x = UNARY(EXPONENTIAL, INPUT(-1, 8));
    struct branch branch =
        graph_if(trial->graph, BINARY(LESS, integer(trial, 0), trial_input(trial, DTYPE_I64, SHAPE(1))));
    struct node *then = MATMUL(x, WEIGHT(8, 5));
    graph_else(trial->graph, &branch);
    graph_end_if(trial->graph, &branch);
    trial_output(trial, UNARY(NEGATE, graph_merge(trial->graph, &branch, then, x)));
}

START_TEST(only_one_branch_runs) {
    struct trial trial;
    struct tensor output;
    trial_compile(&trial, build_branch, NULL, 1, cpu, PRECISION_FP32);
    for (int taken = 0; taken < 2; taken++) {
        ck_assert_int_eq(run_with(&trial, taken, &output, 0).error.code, ERR_NONE);
        ck_assert(shape_equal(&output.shape, &SHAPE(3, taken ? 5 : 8)));
        tensor_free(&output);
    }
    trial_finish(&trial);
}
END_TEST

/* A recurrent layer, beside Fibonacci's numbers, whose two states swap; and a list that grows. */
static void build_loop(struct trial *trial, const void *context) {
    struct graph *graph = trial->graph;
    struct node *x = INPUT(-1, 8), *turns = trial_input(trial, DTYPE_I64, SHAPE(1)), *zero = integer(trial, 0),
                *one = integer(trial, 1);
    graph_set_scope(graph, "loop");
    struct loop loop = graph_loop(graph);
    struct node *turn = graph_carry(graph, &loop, zero, 0), *state = graph_carry(graph, &loop, x, 0);
    struct node *older = graph_carry(graph, &loop, zero, 0), *newer = graph_carry(graph, &loop, one, 0);
    struct node *list = context ? graph_carry(graph, &loop, x, 1) : NULL;
    graph_while(graph, &loop, BINARY(LESS, turn, turns));
    struct node *next = UNARY(HYPERBOLIC_TANGENT, BINARY(ADD, MATMUL(state, WEIGHT(8, 8)), x));
    struct node *sum = BINARY(ADD, older, newer), *following = BINARY(ADD, turn, one);
    struct node *longer = list ? build_concat(graph, (struct node *[]){list, next}, 2, 0) : NULL;
    graph_end_loop(graph, &loop);
    graph_carry_next(graph, &loop, turn, following);
    graph_carry_next(graph, &loop, state, next);
    graph_carry_next(graph, &loop, newer, sum);
    graph_carry_next(graph, &loop, older, newer);
    trial_output(trial, older);
    if (!list) return;
    graph_carry_next(graph, &loop, list, longer);
    trial_output(trial, graph_collect(graph, &loop, next));
    trial_output(trial, list);
}

START_TEST(a_loop_carries_and_collects) {
    static const int64_t fibonacci[] = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55};
    struct trial trial;
    struct tensor outputs[3];
    trial_compile(&trial, build_loop, "with a list", 1, cpu, PRECISION_FP32);
    for (int64_t turns = 0; turns <= 10; turns += 5) {
        ck_assert_int_eq(run_with(&trial, turns, outputs, 0).error.code, ERR_NONE);
        ck_assert_int_eq(*(int64_t *)outputs[0].data, fibonacci[turns]);
        ck_assert(shape_equal(&outputs[1].shape, &SHAPE(turns, 3, 8)) &&
                  shape_equal(&outputs[2].shape, &SHAPE(3 * turns + 3, 8)));
        ck_assert_mem_eq(outputs[1].data, (float *)outputs[2].data + 24, tensor_bytes(&outputs[1]));
        for (int i = 0; i < 3; i++) tensor_free(&outputs[i]);
    }
    trial_finish(&trial);
}
END_TEST

START_TEST(a_loop_ends_at_the_deadline) {
    struct trial trial;
    struct tensor output;
    trial_compile(&trial, build_loop, NULL, 1, cpu, PRECISION_FP32);
    struct call call = run_with(&trial, INT64_MAX, &output, clock_ns() + 20000000);
    ck_assert_str_eq(call.error.message, "node 'loop': the loop ran past the request's deadline");
    trial_finish(&trial);
}
END_TEST

TEST_CASE(control) {
    use_cpu(tests);
    tcase_add_test(tests, a_shape_can_come_from_data);
    tcase_add_test(tests, a_shape_from_data_cannot_exhaust_memory);
    tcase_add_test(tests, only_one_branch_runs);
    tcase_add_test(tests, a_loop_carries_and_collects);
    tcase_add_test(tests, a_loop_ends_at_the_deadline);
}
