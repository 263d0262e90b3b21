/* Whole models, and CUDA graphs that outlive what they were captured with. */
#include "engine/runtime/plan.h"
#include "tests/cuda/failures/fixture.h"
#include <pthread.h>
#include <string.h>

static const struct {
    trial_builder *build;
    int architecture;
    enum precision precision;
    double tolerance;
} models[] = {
    {encoder, 90, PRECISION_AUTO, 3e-3},    {encoder, 90, PRECISION_FP16, 1e-2},    {encoder, 75, PRECISION_FP16, 1e-2},
    {classifier, 90, PRECISION_AUTO, 3e-3}, {classifier, 90, PRECISION_FP16, 1e-2},
};

/* Records the plan for these inputs, as a load does. */
static void capture(struct trial *trial, struct weights *weights, const struct tensor inputs[]) {
    struct error err = {0};
    struct device *device = job_device(trial->job);
    struct shape shapes[] = {inputs[0].shape, inputs[job_signature(trial->job)->input_count - 1].shape};
    struct plan *plan;
    ck_assert_ok(plan_acquire(trial->job, shapes, trial_lane(trial)->threads, &plan, &err));
    ck_assert_ok(device->backend->warm(device, plan, weights, &err));
    plan_release(plan);
}

START_TEST(a_model_runs_wholly_on_the_device) {
    DOUBLE(architecture = models[_i].architecture);
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, models[_i].build, NULL, 1, device, models[_i].precision);
    int compilations = DOUBLE(compilations);
    for (int64_t batch = 1; batch <= 3; batch += 2) {
        struct tensor *inputs = trial_inputs(&trial, (int64_t[]){batch, 9 + batch, 14}, VOCABULARY);
        trial_compare(&trial, inputs, models[_i].tolerance);
        ck_assert_ptr_null(strstr(trial_kernels(&trial, inputs), "reference"));
    }
    ck_assert_msg(DOUBLE(compilations) == compilations && DOUBLE(captures) == 0,
                  "a new shape was compiled or captured");
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

static void expect_replay(struct trial *trial, struct weights *weights, const struct tensor inputs[],
                          const struct tensor *expected) {
    struct tensor out;
    int replays = DOUBLE(replays);
    ck_assert_int_eq(run_once(trial, weights, inputs, &out).code, ERR_NONE);
    ck_assert_int_gt(DOUBLE(replays), replays);
    ck_assert_double_le(tensor_distance(&out, expected), 1e-6);
    tensor_free(&out);
}

START_TEST(each_snapshot_replays_its_own_weights) {
    struct device *device = open_gpu();
    struct trial trials[2];
    struct tensor *inputs = NULL, expected[2];
    for (int i = 0; i < 2; i++) {
        trial_compile(&trials[i], encoder, NULL, (uint64_t)i, device, PRECISION_FP16);
        if (i == 0) inputs = trial_inputs(&trials[0], (int64_t[]){2, 7}, VOCABULARY);
        trial_compare(&trials[i], inputs, 1e-2);
        ck_assert_int_eq(run_once(&trials[i], trial_weights(&trials[i]), inputs, &expected[i]).code, ERR_NONE);
    }
    ck_assert_ptr_eq(trials[0].job, trials[1].job);
    ck_assert_double_gt(tensor_distance(&expected[0], &expected[1]), 0.5);

    /* A later snapshot may well lie at the address of one that has gone. */
    for (int turn = 0; turn < 3; turn++) {
        struct weights passing = *trial_weights(&trials[turn % 2]);
        capture(&trials[0], &passing, inputs);
        capture(&trials[0], trial_weights(&trials[1]), inputs);
        expect_replay(&trials[0], &passing, inputs, &expected[turn % 2]);
        expect_replay(&trials[0], trial_weights(&trials[1]), inputs, &expected[1]);
        weights_retire(&passing);
    }
    for (int i = 1; i >= 0; i--) tensor_free(&expected[i]), trial_finish(&trials[i]);
    close_gpu(device);
}
END_TEST

START_TEST(a_graph_is_not_replayed_into_an_arena_that_has_moved) {
    struct error err = {0};
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, classifier, NULL, 1, device, PRECISION_FP16);
    struct tensor *inputs = trial_inputs(&trial, (int64_t[]){1, 16, 16}, 0), expected;
    ck_assert_int_eq(run_once(&trial, trial_weights(&trial), inputs, &expected).code, ERR_NONE);
    capture(&trial, trial_weights(&trial), inputs);
    expect_replay(&trial, trial_weights(&trial), inputs, &expected);
    struct lane *lane = trial_lane(&trial);
    ck_assert_ok(device->backend->reserve(lane, lane->arena_bytes + 1, 0, &err));
    trial_compare(&trial, inputs, 1e-2);
    tensor_free(&expected);
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

/* The double aborts a thread that calls CUDA before it has chosen a device. */
static void *retire(void *weights) { return weights_retire(weights), NULL; }
static void *close_lane(void *lane) { return lane_close(lane), NULL; }
static void *finish_trial(void *trial) { return trial_finish(trial), NULL; }

static void on_a_new_thread(void *(*work)(void *), void *context) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, work, context), 0);
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
}

START_TEST(freeing_on_a_new_thread_opens_no_other_gpu) {
    struct error err = {0};
    struct device *device = open_gpu();
    struct trial trial;
    struct lane *unused;
    trial_compile(&trial, classifier, NULL, 1, device, PRECISION_FP16);
    struct weights passing = *trial_weights(&trial);
    capture(&trial, &passing, trial_inputs(&trial, (int64_t[]){1, 16, 16}, 0));
    on_a_new_thread(retire, &passing);
    ck_assert_ok(lane_open(device, LANE_SIDE, &unused, &err));
    on_a_new_thread(close_lane, unused);
    on_a_new_thread(finish_trial, &trial);
    close_gpu(device);
}
END_TEST

static _Atomic bool closed;
static void *close_device(void *device) {
    device_close(device);
    closed = true;
    return NULL;
}

/* As when a model names, in other words, a GPU that is already open. */
START_TEST(closing_a_device_spoils_no_capture_on_its_gpu) {
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, encoder, NULL, 1, device, PRECISION_FP16);
    struct tensor *inputs = trial_inputs(&trial, (int64_t[]){1, 5}, VOCABULARY);
    struct weights passing = *trial_weights(&trial);
    trial_lane(&trial);
    for (int round = 0; round < 4; round++) {
        pthread_t closer;
        int captures = DOUBLE(captures);
        closed = false;
        ck_assert_int_eq(pthread_create(&closer, NULL, close_device, open_gpu()), 0);
        do {
            capture(&trial, &passing, inputs);
            weights_retire(&passing);
        } while (!closed);
        ck_assert_int_eq(pthread_join(closer, NULL), 0);
        ck_assert_int_gt(DOUBLE(captures), captures);
    }
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

TEST_CASE(replay) {
    tcase_add_loop_test(tests, a_model_runs_wholly_on_the_device, 0, COUNT(models));
    tcase_add_test(tests, each_snapshot_replays_its_own_weights);
    tcase_add_test(tests, a_graph_is_not_replayed_into_an_arena_that_has_moved);
    tcase_add_test(tests, freeing_on_a_new_thread_opens_no_other_gpu);
    tcase_add_test(tests, closing_a_device_spoils_no_capture_on_its_gpu);
}
