/* tests/unit/support/suite.h: lets each file register its own tests. */
#pragma once
#include "engine/base/error.h"
#include <check.h>

TCase *test_case(const char *name);

/* TEST_CASE(matmul) { tcase_add_test(tests, matmul_explains_bad_shapes); } */
#define TEST_CASE(name)                                                                              \
    static void add_##name(TCase *tests);                                                            \
    __attribute__((constructor)) static void register_##name(void) { add_##name(test_case(#name)); } \
    static void add_##name(TCase *tests)

/* For a call that reports through a `struct error err` in scope. */
#define ck_assert_ok(call) ck_assert_msg(call, "%s: %s", #call, err.message)
