#include "engine/cuda/cubin.h"
#include "tests/unit/support/suite.h"
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char source[] = "extern \"C\" __global__ void one(int *out) { *out = 1; }";

/* Returns the cached file's inode, which changes when it is written anew. */
static ino_t obtain(const struct cubin *expected, glob_t *files) {
    struct error err = {0};
    struct cubin cubin;
    struct stat status;
    ck_assert_ok(cubin_obtain(source, "one", 90, &cubin, &err));
    ck_assert(cubin.bytes == expected->bytes && memcmp(cubin.data, expected->data, cubin.bytes) == 0);
    free(cubin.data);
    globfree(files);
    ck_assert(!glob("hearth/*/*", 0, NULL, files) && files->gl_pathc == 1 && !stat(files->gl_pathv[0], &status));
    return status.st_ino;
}

START_TEST(a_cached_kernel_is_reused_unless_it_is_damaged) {
    struct error err = {0};
    struct cubin expected;
    glob_t files = {0};
    char folder[] = "/tmp/hearth-cubins-XXXXXX";
    ck_assert(mkdtemp(folder) && !chdir(folder) && !setenv("XDG_CACHE_HOME", folder, 1));
    ck_assert_ok(cubin_compile(source, "one", 90, NULL, &expected, &err));
    ino_t first = obtain(&expected, &files);
    ck_assert_uint_eq(obtain(&expected, &files), first);
    ck_assert(!truncate(files.gl_pathv[0], 100));
    ck_assert_uint_ne(obtain(&expected, &files), first);
    ck_assert(!remove(files.gl_pathv[0]) && !remove("hearth/cuda-1") && !remove("hearth") && !remove(folder));
    globfree(&files);
    free(expected.data);
}
END_TEST

START_TEST(with_scruples_a_warning_is_a_failure) {
    struct error err = {0};
    struct cubin cubin;
    ck_assert(!cubin_compile("__global__ void f() { int idle; }", "f", 90, (const char *[]){NULL}, &cubin, &err));
    ck_assert_msg(strstr(err.message, "idle"), "%s", err.message);
    free(cubin.data);
}
END_TEST

TEST_CASE(cubin) {
    tcase_add_test(tests, a_cached_kernel_is_reused_unless_it_is_damaged);
    tcase_add_test(tests, with_scruples_a_warning_is_a_failure);
}
