#include "tests/unit/engine/fixture.h"

struct device *cpu;

static void open_cpu(void) {
    struct error err = {0};
    ck_assert_ok(device_open("cpu", 1, &cpu, &err));
}

static void close_cpu(void) { device_close(cpu); }

void use_cpu(TCase *tests) { tcase_add_checked_fixture(tests, open_cpu, close_cpu); }
