/* Run this case alone: it watches the whole device's memory. */
#include "engine/runtime/backend.h"
#include "tests/unit/support/suite.h"

START_TEST(an_allocation_that_fails_leaves_nothing_behind) {
    struct error err = {0};
    struct device *device;
    void *data;
    ck_assert_ok(device_open("cuda:0", 0, &device, &err));
    size_t available = device_memory_available(device), bytes = 64 << 20;
    ck_assert(!device->backend->allocate(device, available + bytes, &data, &err));
    ck_assert_int_eq(err.code, ERR_NO_MEMORY);
    ck_assert(!device_lost(device));
    ck_assert_uint_eq(device_memory_available(device), available);
    ck_assert_ok(device->backend->allocate(device, bytes, &data, &err));
    ck_assert_uint_lt(device_memory_available(device), available);
    device->backend->free(device, data, bytes);
    ck_assert_uint_eq(device_memory_available(device), available);
    device_close(device);
}
END_TEST

TEST_CASE(memory) { tcase_add_test(tests, an_allocation_that_fails_leaves_nothing_behind); }
