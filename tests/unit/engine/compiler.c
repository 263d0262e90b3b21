/* Random graphs, compiled, against the interpreter; and where rows are proved independent, batched against alone. */
#include "engine/runtime/job.h"
#include "tests/unit/engine/fixture.h"
#include "tests/unit/engine/random_graph.h"

enum { GRAPHS_IN_A_TEST = 10 };

static void check_batch_against_alone(struct trial *trial, int64_t length) {
    enum { CALLS = 3, MOST_OUTPUTS = 2 };
    struct tensor together[CALLS][MOST_OUTPUTS], alone[MOST_OUTPUTS];
    struct call calls[CALLS];
    for (int i = 0; i < CALLS; i++)
        calls[i] = (struct call){trial_inputs(trial, (int64_t[]){i + 1, length}, 2), together[i]};
    lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&calls[0], &calls[1], &calls[2]}, CALLS);
    for (int i = 0; i < CALLS; i++) {
        struct call call = {calls[i].inputs, alone};
        lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&call}, 1);
        ck_assert(call.error.code == ERR_NONE && calls[i].error.code == ERR_NONE);
        for (int output = 0; output < job_signature(trial->job)->output_count; output++) {
            ck_assert_double_le(tensor_distance(&together[i][output], &alone[output]), 1e-5);
            tensor_free(&together[i][output]);
            tensor_free(&alone[output]);
        }
    }
}

START_TEST(compiled_equals_eager) {
    /* The CPU's kernels run the passes that only a GPU asks for, too. */
    struct backend merging = *cpu->backend;
    merging.merges_projections = _i % 2;
    cpu->backend = &merging;
    for (int graph = 0; graph < GRAPHS_IN_A_TEST; graph++) {
        struct trial trial;
        trial_compile(&trial, build_random_graph, NULL, (uint64_t)_i * GRAPHS_IN_A_TEST + (uint64_t)graph, cpu,
                      PRECISION_FP32);
        trial_compare(&trial, trial_inputs(&trial, (int64_t[]){1, 1}, 2), 1e-4);
        trial_compare(&trial, trial_inputs(&trial, (int64_t[]){3, 7}, 2), 1e-4);
        if (!job_batching_obstacle(trial.job)) check_batch_against_alone(&trial, 5);
        trial_finish(&trial);
    }
    cpu->backend = &cpu_backend;
}
END_TEST

TEST_CASE(compiler) {
    use_cpu(tests);
    tcase_add_loop_test(tests, compiled_equals_eager, 0, 60);
}
