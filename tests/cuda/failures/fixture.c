#include "tests/cuda/failures/fixture.h"

struct device *open_gpu(void) {
    struct error err = {0};
    struct device *device;
    ck_assert_ok(device_open("cuda:0", 0, &device, &err));
    return device;
}

void close_gpu(struct device *device) {
    device_close(device);
    ck_assert_uint_eq(DOUBLE(bytes_in_use), 0);
    ck_assert_int_eq(DOUBLE(objects), 0);
}

struct error run_once(struct trial *trial, struct weights *weights, const struct tensor inputs[], struct tensor *out) {
    struct call call = {inputs, out};
    lane_run(trial_lane(trial), weights, (struct call *[]){&call}, 1);
    return call.error;
}
