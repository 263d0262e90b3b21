/* What is proved about rows, and how a batch treats a bad call. */
#include "engine/runtime/backend.h"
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
static struct node *fixed_batch(struct trial *trial) { return build_softmax(trial->graph, INPUT(4, 6), 0, false); }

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

/* The same network for a free batch, and as saved for a fixed one. */
static void build_encoder(struct trial *trial, const void *context) {
    struct node *x = INPUT(*(const int64_t *)context, 5, 8);
    struct dims *dims = trial->graph->dims;
    int64_t rows = x->shape.dim[0];
    x = build_concat(trial->graph,
                     (struct node *[]){build_expand(trial->graph, WEIGHT(1, 1, 8), &SHAPE(rows, 1, 8)), x}, 2, 1);
    struct node *flat = MATMUL(RESHAPE(TRANSPOSE(x, 1, 0, 2), dim_multiply(dims, rows, 6), 8), WEIGHT(8, 8));
    struct node *heads = TRANSPOSE(RESHAPE(flat, 6, rows, 2, 4), 1, 2, 0, 3);
    struct node *mixed =
        MATMUL(build_softmax(trial->graph, MATMUL(heads, TRANSPOSE(heads, 0, 1, 3, 2)), -1, false), heads);
    trial_output(trial, RESHAPE(mixed, rows, 48));
}

static struct tensor run_one(struct trial *trial, const struct tensor inputs[], int64_t max_rows) {
    struct error err = {0};
    struct tensor output;
    struct call call = {inputs, &output, .max_rows = max_rows};
    ck_assert_ok(job_check_inputs(trial->job, inputs, &err));
    lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&call}, 1);
    ck_assert_msg(call.error.code == ERR_NONE, "%s", call.error.message);
    return output;
}

static void assert_close(struct tensor actual, struct tensor expected) {
    ck_assert_double_le(tensor_distance(&actual, &expected), 1e-5);
    tensor_free(&actual);
    tensor_free(&expected);
}

START_TEST(a_fixed_batch_is_freed) {
    struct trial free_batch, fixed;
    trial_compile(&free_batch, build_encoder, &(int64_t){-1}, 1, cpu, PRECISION_FP32);
    trial_compile(&fixed, build_encoder, &(int64_t){_i}, 1, cpu, PRECISION_FP32);
    ck_assert_pstr_eq(job_batching_obstacle(fixed.job), NULL);
    ck_assert_int_eq(job_signature(fixed.job)->inputs[0].shape.dim[0], -1);
    trial_compare(&fixed, trial_inputs(&fixed, NULL, 1), 1e-5);
    const struct tensor *inputs = trial_inputs(&free_batch, (int64_t[]){7}, 1);
    assert_close(run_one(&fixed, inputs, 0), run_one(&free_batch, inputs, 0));
    trial_finish(&fixed);
    trial_finish(&free_batch);
}
END_TEST

static struct node *scaled_by_row(struct trial *trial) {
    struct node *x = rows_of(trial);
    return BINARY(QUOTIENT, x, build_reduce(trial->graph, REDUCE_MAX, x, 2, true));
}

static void build_flat_scaled(struct trial *trial, const void *context) {
    (void)context;
    struct node *x = INPUT(1, 6);
    trial_output(trial, BINARY(QUOTIENT, x, build_reduce(trial->graph, REDUCE_MAX, RESHAPE(x, 6), 1, false)));
}

START_TEST(one_row_that_cannot_be_freed_runs_once_a_row) {
    struct trial by_row, fixed;
    trial_compile(&by_row, build_proof, &(struct proof){scaled_by_row}, 1, cpu, PRECISION_FP32);
    trial_compile(&fixed, build_flat_scaled, NULL, 1, cpu, PRECISION_FP32);
    ck_assert_ptr_nonnull(job_batching_obstacle(fixed.job));
    const struct tensor *inputs = trial_inputs(&by_row, (int64_t[]){7}, 1);
    assert_close(run_one(&fixed, inputs, 0), run_one(&by_row, inputs, 0));
    trial_finish(&fixed);
    trial_finish(&by_row);
}
END_TEST

static struct node *wide_layer(struct trial *trial) {
    return MATMUL(UNARY(RELU, MATMUL(rows_of(trial), WEIGHT(6, 4096))), WEIGHT(4096, 3));
}
static struct node *summed_over_rows(struct trial *trial) {
    return build_reduce(trial->graph, REDUCE_SUM, wide_layer(trial), 1, false);
}
static struct node *largest_over_rows(struct trial *trial) {
    return build_reduce(trial->graph, REDUCE_MAX, wide_layer(trial), 1, false);
}

START_TEST(a_large_call_runs_in_pieces_where_that_is_right) {
    const struct proof cases[] = {{wide_layer}, {summed_over_rows}, {largest_over_rows}};
    struct trial trial;
    trial_compile(&trial, build_proof, &cases[_i], 1, cpu, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){1001}, 1);
    struct tensor in_pieces = run_one(&trial, inputs, 8);
    size_t arena_bytes = trial_lane(&trial)->arena_bytes;
    assert_close(in_pieces, run_one(&trial, inputs, 0));
    ck_assert((arena_bytes * 4 < trial_lane(&trial)->arena_bytes) == (cases[_i].build != largest_over_rows));
    trial_finish(&trial);
}
END_TEST

TEST_CASE(batching) {
    tcase_add_loop_test(tests, a_fixed_batch_is_freed, 1, 4);
    tcase_add_test(tests, one_row_that_cannot_be_freed_runs_once_a_row);
    tcase_add_loop_test(tests, a_large_call_runs_in_pieces_where_that_is_right, 0, 3);
    use_cpu(tests);
    tcase_add_loop_test(tests, only_independent_rows_batch, 0, COUNT(proofs));
    tcase_add_test(tests, a_call_that_broadcasts_its_rows_runs_alone);
    tcase_add_test(tests, a_bad_index_fails_only_its_call);
    tcase_add_loop_test(tests, bad_shapes_are_explained, 0, COUNT(refusals));
    tcase_add_test(tests, more_shapes_than_the_cache_holds);
}
