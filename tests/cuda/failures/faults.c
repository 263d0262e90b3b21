/* A device that runs out of memory, fails for good, or computes wrongly. */
#include "engine/runtime/backend.h"
#include "tests/cuda/failures/fixture.h"
#include <string.h>

START_TEST(opening_without_memory_fails_and_frees_what_it_took) {
    struct error err = {0};
    struct device *device = NULL;
    size_t bytes = 0;
    for (; DOUBLE(memory_bytes = bytes), !device_open("cuda:0", 0, &device, &err); bytes = 8 * bytes + 1024) {
        ck_assert_msg(err.code == ERR_NO_MEMORY || err.code == ERR_TOO_LARGE, "%s", err.message);
        close_gpu(NULL);
    }
    ck_assert_uint_gt(bytes, 0);
    struct lane *lane;
    ck_assert(!lane_open(device, LANE_SERVING, &lane, &err));
    ck_assert_int_eq(err.code, ERR_NO_MEMORY);
    ck_assert(!device_lost(device));
    close_gpu(device);
}
END_TEST

static void outer_sum(struct trial *trial, const void *context) {
    (void)context;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 1));
    trial_output(trial, build_binary(trial->graph, FORMULA_ADD, x, build_transpose(trial->graph, x, (int[]){1, 0})));
}

START_TEST(a_request_that_does_not_fit_fails_alone) {
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, outer_sum, NULL, 1, device, PRECISION_AUTO);
    size_t used = DOUBLE(bytes_in_use);
    DOUBLE(memory_bytes = used + (_i ? 100 << 20 : 0));
    struct tensor out;
    struct error err = run_once(&trial, trial_weights(&trial), trial_inputs(&trial, (int64_t[]){7000}, 0), &out);
    ck_assert_int_eq(err.code, _i ? ERR_NO_MEMORY : ERR_TOO_LARGE);
    ck_assert_uint_eq(DOUBLE(bytes_in_use), used);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){9}, 0), 1e-6);
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

START_TEST(a_sticky_error_loses_the_device) {
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, encoder, NULL, 1, device, PRECISION_FP16);
    struct tensor *inputs = trial_inputs(&trial, (int64_t[]){1, 5}, VOCABULARY), out;
    trial_compare(&trial, inputs, 1e-2);
    ck_assert(!device_lost(device));
    DOUBLE(unexplained = _i);
    DOUBLE(failed = true);
    struct error err = run_once(&trial, trial_weights(&trial), inputs, &out);
    ck_assert_int_eq(err.code, ERR_DEVICE);
    ck_assert_msg(strstr(err.message, _i ? "unknown error" : "illegal memory access"), "%s", err.message);
    ck_assert(device_lost(device));
    ck_assert_int_eq(run_once(&trial, trial_weights(&trial), inputs, &out).code, ERR_DEVICE);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

START_TEST(a_device_without_a_memory_pool_serves) {
    DOUBLE(without_pool = true);
    struct device *device = open_gpu();
    struct trial trial;
    trial_compile(&trial, encoder, NULL, 1, device, PRECISION_FP16);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){1, 5}, VOCABULARY), 1e-2);
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

static const struct {
    const char *broken;
    trial_builder *build;
} families[] = {{"flash", encoder},  {"norm", encoder},     {"gather", encoder},       {"cublas", encoder},
                {"reduce", encoder}, {"cudnn", classifier}, {"depthwise", classifier}, {"pool", classifier}};

START_TEST(a_family_that_disagrees_is_never_used) {
    DOUBLE(broken = families[_i].broken);
    struct device *device = open_gpu();
    ck_assert_uint_ne(device->barred, 0);
    struct trial trial;
    trial_compile(&trial, families[_i].build, NULL, 1, device, PRECISION_FP16);
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){2, 12, 12}, VOCABULARY), 1e-2);
    trial_finish(&trial);
    close_gpu(device);
}
END_TEST

START_TEST(a_device_that_cannot_copy_is_refused) {
    struct error err = {0};
    struct device *device;
    DOUBLE(broken = "copy");
    ck_assert(!device_open("cuda:0", 0, &device, &err));
    ck_assert_msg(strstr(err.message, "kernel 'copy'"), "%s", err.message);
    close_gpu(NULL);
}
END_TEST

TEST_CASE(faults) {
    tcase_add_test(tests, opening_without_memory_fails_and_frees_what_it_took);
    tcase_add_loop_test(tests, a_request_that_does_not_fit_fails_alone, 0, 2);
    tcase_add_loop_test(tests, a_sticky_error_loses_the_device, 0, 2);
    tcase_add_test(tests, a_device_without_a_memory_pool_serves);
    tcase_add_loop_test(tests, a_family_that_disagrees_is_never_used, 0, COUNT(families));
    tcase_add_test(tests, a_device_that_cannot_copy_is_refused);
}
