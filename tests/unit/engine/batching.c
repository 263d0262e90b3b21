/* What is proved about rows, and how a batch treats a bad call. */
#include "tests/unit/engine/fixture.h"

static struct node *rows_of(struct trial *trial) { return INPUT(-1, 6); }

static struct node *minus_batch_mean(struct trial *trial) {
    struct node *x = rows_of(trial);
    return BINARY(SUBTRACT, x, build_reduce(trial->graph, REDUCE_MEAN, x, 1, true));
}

static struct node *scaled_by_largest(struct trial *trial) {
    struct node *x = rows_of(trial);
    return BINARY(QUOTIENT, x, build_reduce(trial->graph, REDUCE_MAX, x, 3, false));
}

static struct node *divided_by_row_count(struct trial *trial) {
    struct node *x = rows_of(trial);
    return BINARY(QUOTIENT, x,
                  build_cast(trial->graph, build_dims(trial->graph, DTYPE_I64, &SHAPE(1), x->shape.dim), DTYPE_F32));
}

static struct node *plus_row_number(struct trial *trial) {
    struct node *x = rows_of(trial);
    return BINARY(ADD, x,
                  build_cast(trial->graph,
                             RESHAPE(build_range(trial->graph, 0, 1, x->shape.dim[0]), x->shape.dim[0], 1), DTYPE_F32));
}

static struct node *reversed(struct trial *trial) {
    struct node *x = rows_of(trial);
    return build_slice(trial->graph, x, 0, dim_add(trial->graph->dims, x->shape.dim[0], -1), -1, x->shape.dim[0]);
}

static struct node *all_pairs(struct trial *trial) { return MATMUL(rows_of(trial), TRANSPOSE(INPUT(-2, 6), 1, 0)); }
static struct node *softmax_over_rows(struct trial *trial) {
    return build_softmax(trial->graph, rows_of(trial), 0, false);
}
static struct node *rows_innermost(struct trial *trial) { return TRANSPOSE(rows_of(trial), 1, 0); }
static struct node *fixed_batch(struct trial *trial) { return UNARY(RELU, INPUT(4, 6)); }

/* The shape is back where it began, but the elements are shuffled among rows. */
static struct node *shuffled(struct trial *trial) {
    struct node *x = rows_of(trial);
    return RESHAPE(TRANSPOSE(x, 1, 0), x->shape.dim[0], 6);
}

static struct node *two_names_for_rows(struct trial *trial) { return BINARY(ADD, rows_of(trial), INPUT(-2, 6)); }

/* torchvision's ViT: tokens outermost, and the batch folded into other axes. */
static struct node *rows_as_a_factor(struct trial *trial) {
    struct node *x = INPUT(-1, 5, 8);
    struct dims *dims = trial->graph->dims;
    int64_t rows = x->shape.dim[0];
    struct node *flat = MATMUL(RESHAPE(TRANSPOSE(x, 1, 0, 2), dim_multiply(dims, rows, 5), 8), WEIGHT(8, 8));
    struct node *by_head = TRANSPOSE(RESHAPE(flat, 5, dim_multiply(dims, rows, 2), 4), 1, 0, 2);
    return RESHAPE(MATMUL(by_head, TRANSPOSE(by_head, 0, 2, 1)), rows, 2, 5, 5);
}

static const struct proof {
    struct node *(*build)(struct trial *trial);
    const char *obstacle;
} proofs[] = {
    {minus_batch_mean, "(reduce) may mix rows"},
    {scaled_by_largest, "(reduce) may mix rows"},
    {divided_by_row_count, "(dims) may mix rows"},
    {plus_row_number, "(range) may mix rows"},
    {reversed, "(view) may mix rows"},
    {all_pairs, "(matmul) may mix rows"},
    {softmax_over_rows, "(softmax) may mix rows"},
    {rows_innermost, "output 'output0' does not have the rows outermost"},
    {fixed_batch, "input 'input0' has shape [4, 6], with no free first dimension"},
    {shuffled, "(reshape) may mix rows"},
    {two_names_for_rows, NULL},
    {rows_as_a_factor, NULL},
};

static void build_proof(struct trial *trial, const void *context) {
    trial_output(trial, ((const struct proof *)context)->build(trial));
}

START_TEST(only_independent_rows_batch) {
    struct trial trial;
    trial_compile(&trial, build_proof, &proofs[_i], 1, cpu, PRECISION_FP32);
    const char *obstacle = job_batching_obstacle(trial.job);
    ck_assert_msg(!obstacle == !proofs[_i].obstacle, "the obstacle is: %s", obstacle ? obstacle : "none");
    if (obstacle) ck_assert_contains(obstacle, proofs[_i].obstacle);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){3, 3}, 2);
    ck_assert_int_eq(job_rows(trial.job, inputs), obstacle ? 0 : 3);
    trial_compare(&trial, inputs, 1e-5);
    trial_finish(&trial);
}
END_TEST

START_TEST(a_call_that_broadcasts_its_rows_runs_alone) {
    struct trial trial;
    trial_compile(&trial, build_proof, &(struct proof){two_names_for_rows}, 1, cpu, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){4, 1}, 2);
    ck_assert_int_eq(job_rows(trial.job, inputs), 0);
    trial_compare(&trial, inputs, 1e-6);
    trial_finish(&trial);
}
END_TEST

static struct node *embedding(struct trial *trial) {
    struct node *ids = trial_input(trial, DTYPE_I64, SHAPE(-1, -2));
    graph_set_scope(trial->graph, "words");
    struct node *words = build_gather(trial->graph, WEIGHT(10, 8), ids, 0);
    graph_set_scope(trial->graph, "positions");
    return BINARY(ADD, words,
                  build_gather(trial->graph, WEIGHT(12, 8), build_range(trial->graph, 0, 1, ids->shape.dim[1]), 0));
}

START_TEST(a_bad_index_fails_only_its_call) {
    enum { CALLS = 5, BAD = 3 };
    struct trial trial;
    trial_compile(&trial, build_proof, &(struct proof){embedding}, 1, cpu, PRECISION_FP32);
    struct tensor outputs[CALLS];
    struct call calls[CALLS], *batch[CALLS];
    for (int i = 0; i < CALLS; i++) {
        calls[i] = (struct call){trial_inputs(&trial, (int64_t[]){i + 1, 4}, 10), &outputs[i]};
        batch[i] = &calls[i];
    }
    ((int64_t *)calls[BAD].inputs->data)[5] = 10;
    lane_run(trial_lane(&trial), trial_weights(&trial), batch, CALLS);
    ck_assert_int_eq(calls[BAD].error.code, ERR_INVALID);
    ck_assert_str_eq(calls[BAD].error.message,
                     "input 'input0': node 'words': index 10 is out of range for an axis of 10");
    for (int i = 0; i < CALLS; i++) {
        ck_assert(i == BAD || (calls[i].error.code == ERR_NONE && shape_equal(&outputs[i].shape, &SHAPE(i + 1, 4, 8))));
        tensor_free(&outputs[i]);
    }
    trial_finish(&trial);
}
END_TEST

static const struct {
    struct tensor input;
    const char *message;
} refusals[] = {
    {{DTYPE_I32, {2, {1, 4}}}, "input 'input0' has datatype INT32, expected INT64"},
    {{DTYPE_I64, {1, {4}}}, "input 'input0' has shape [4], expected [1, 2]"}, /* the symbols are called 1 and 2 */
    {{DTYPE_I64, {2, {1, 13}}}, "node 'positions': the reach of an index: 13 (2) exceeds 12"},
};

START_TEST(bad_shapes_are_explained) {
    struct trial trial;
    struct error err = {0};
    trial_compile(&trial, build_proof, &(struct proof){embedding}, 1, cpu, PRECISION_FP32);
    ck_assert(!job_check_inputs(trial.job, &refusals[_i].input, &err));
    ck_assert_int_eq(err.code, ERR_INVALID);
    ck_assert_str_eq(err.message, refusals[_i].message);
    trial_finish(&trial);
}
END_TEST

START_TEST(more_shapes_than_the_cache_holds) {
    struct trial trial;
    trial_compile(&trial, build_proof, &(struct proof){embedding}, 1, cpu, PRECISION_FP32);
    for (int64_t i = 0; i < 700; i++)
        trial_compare(&trial, trial_inputs(&trial, (int64_t[]){i % 350 / 12, i % 350 % 12}, 10), 1e-6);
    trial_finish(&trial);
}
END_TEST

TEST_CASE(batching) {
    use_cpu(tests);
    tcase_add_loop_test(tests, only_independent_rows_batch, 0, COUNT(proofs));
    tcase_add_test(tests, a_call_that_broadcasts_its_rows_runs_alone);
    tcase_add_test(tests, a_bad_index_fails_only_its_call);
    tcase_add_loop_test(tests, bad_shapes_are_explained, 0, COUNT(refusals));
    tcase_add_test(tests, more_shapes_than_the_cache_holds);
}
