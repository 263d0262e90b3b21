/* Two GPUs, where a rank fails or never comes. */
#include "tests/cuda/failures/fixture.h"
#include <pthread.h>
#include <string.h>

static const struct placement_rule rules[] = {{"heads", "S(1)"}, {"widen", "S(1)"}};

struct sharded {
    struct device *device;
    struct trial trial;
    struct tensor *inputs;
};

static void open_sharded(struct sharded *model, const char *first, const char *second, int timeout_ms) {
    struct error err = {0};
    struct placement placement = {(const char *[]){first, second}, 2, true, rules, COUNT(rules),
                                  .timeout_ms = timeout_ms};
    ck_assert_ok(device_open_placement(&placement, 1, &model->device, &err));
    trial_compile(&model->trial, encoder, NULL, 1, model->device, PRECISION_FP32);
    model->inputs = trial_inputs(&model->trial, (int64_t[]){2, 3}, VOCABULARY);
}

static struct error run_sharded(struct sharded *model) {
    struct tensor out;
    struct error err = run_once(&model->trial, trial_weights(&model->trial), model->inputs, &out);
    if (!err.code) tensor_free(&out);
    return err;
}

START_TEST(a_bad_request_leaves_the_ranks_in_step) {
    struct sharded model;
    open_sharded(&model, "cuda:0", "cuda:1", 0);
    int before = DOUBLE(collectives);
    ck_assert_int_eq(run_sharded(&model).code, ERR_NONE);
    ck_assert_int_eq(DOUBLE(collectives) - before, 4); /* two all-reduces on each rank */
    *(int64_t *)model.inputs->data = VOCABULARY;
    ck_assert_int_eq(run_sharded(&model).code, ERR_INVALID);
    *(int64_t *)model.inputs->data = 0;
    trial_compare(&model.trial, model.inputs, 1e-5);
    trial_finish(&model.trial);
    close_gpu(model.device);
}
END_TEST

START_TEST(a_stuck_or_failed_link_loses_the_devices) {
    struct sharded model;
    open_sharded(&model, "cuda:0", "cuda:1", _i ? 0 : 2000);
    ck_assert_int_eq(run_sharded(&model).code, ERR_NONE);
    DOUBLE(broken = "nccl send");
    DOUBLE(link_failed = _i);
    struct error err = run_sharded(&model);
    ck_assert_int_eq(err.code, ERR_DEVICE);
    ck_assert_msg(strstr(err.message, _i ? "system error" : "waited too long"), "%s", err.message);
    ck_assert(device_lost(model.device));
    trial_finish(&model.trial);
    close_gpu(model.device);
}
END_TEST

START_TEST(a_failed_trial_exchange_frees_all_and_may_be_tried_again) {
    struct error err = {0};
    struct placement placement = {(const char *[]){"cuda:0", "cuda:1"}, 2, true};
    for (int fails = 1; fails >= 0; fails--) {
        struct device *device;
        struct lane *lane;
        DOUBLE(broken = fails ? "nccl send" : NULL);
        DOUBLE(link_failed = fails);
        ck_assert_ok(device_open_placement(&placement, 1, &device, &err));
        ck_assert_int_eq(lane_open(device, LANE_SERVING, &lane, &err), !fails);
        ck_assert_msg(!fails || strstr(err.message, "system error"), "%s", err.message);
        lane_close(lane);
        close_gpu(device);
    }
}
END_TEST

static void *keep_running(void *model) {
    for (int i = 0; i < 6; i++)
        if (run_sharded(model).code) return model;
    return NULL;
}

START_TEST(two_models_take_turns_on_the_same_gpus) {
    struct sharded models[2];
    open_sharded(&models[0], "cuda:0", "cuda:1", 0);
    open_sharded(&models[1], "cuda:1", "cuda:0", 0);
    pthread_t other;
    void *failed;
    ck_assert_int_eq(pthread_create(&other, NULL, keep_running, &models[1]), 0);
    ck_assert_ptr_null(keep_running(&models[0]));
    ck_assert_int_eq(pthread_join(other, &failed), 0);
    ck_assert_ptr_null(failed);
    for (int i = 0; i < 2; i++) trial_finish(&models[i].trial);
    device_close(models[0].device);
    close_gpu(models[1].device);
}
END_TEST

START_TEST(pinning_memory_never_meets_an_exchange_that_is_half_launched) {
    struct error err = {0};
    struct sharded model;
    struct device *beside = open_gpu();
    open_sharded(&model, "cuda:0", "cuda:1", 0);
    pthread_t runner;
    void *failed;
    ck_assert_int_eq(pthread_create(&runner, NULL, keep_running, &model), 0);
    do {
        struct lane *lane;
        ck_assert_ok(lane_open(beside, LANE_SERVING, &lane, &err));
        lane_close(lane);
    } while (pthread_tryjoin_np(runner, &failed) != 0);
    ck_assert_ptr_null(failed);
    trial_finish(&model.trial);
    device_close(beside);
    close_gpu(model.device);
}
END_TEST

TEST_CASE(collectives) {
    tcase_add_test(tests, pinning_memory_never_meets_an_exchange_that_is_half_launched);
    tcase_add_test(tests, a_bad_request_leaves_the_ranks_in_step);
    tcase_add_loop_test(tests, a_stuck_or_failed_link_loses_the_devices, 0, 2);
    tcase_add_test(tests, a_failed_trial_exchange_frees_all_and_may_be_tried_again);
    tcase_add_test(tests, two_models_take_turns_on_the_same_gpus);
}
