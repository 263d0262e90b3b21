/* Runs the test cases that the files of one folder have registered. CK_RUN_CASE picks one. */
#include "tests/unit/support/suite.h"
#include <errno.h>
#include <stdlib.h>

static Suite *suite;

TCase *test_case(const char *name) {
    if (!suite) suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, 300); /* only a hang should fail, however slow the machine */
    suite_add_tcase(suite, tests);
    return tests;
}

int main(void) {
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
