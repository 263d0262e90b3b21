#include "tests/unit/stash/ranker.h"
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t file_size(const char *path) {
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    return (size_t)status.st_size;
}

/* Each is the rows, and then the columns, from `start` in `count` steps. */
static const struct {
    int weight;
    const char *text, *shape;
    struct {
        int64_t start, step, count;
    } axis[2];
} slices[] = {
    {TABLE, "0:4,:", "[4, 128]", {{0, 1, 4}, {0, 1, WIDTH}}},
    {TABLE, "510:515", "[5, 128]", {{510, 1, 5}, {0, 1, WIDTH}}},
    {TABLE, " -1 , 2:-120 ", "[6]", {{ROWS - 1, 1, 1}, {2, 1, 6}}},
    {TABLE, "::-3000,::-50", "[3, 3]", {{ROWS - 1, -3000, 3}, {WIDTH - 1, -50, 3}}},
    {TABLE, "8990:99999999999999999999999,7", "[10]", {{8990, 1, 10}, {7, 1, 1}}},
    {TABLE, "5:5", "[0, 128]", {{0, 1, 0}, {0, 1, WIDTH}}},
    {KEY, "3,4", "[]", {{3, 1, 1}, {4, 1, 1}}},
    {KEY, "1:9:2,100:", "[4, 28]", {{1, 2, 4}, {100, 1, 28}}},
    {HEAD, ":,:2", "[5, 2]", {{0, 1, LABELS}, {0, 1, 2}}},
    {HEAD, "", "[5, 128]", {{0, 1, LABELS}, {0, 1, WIDTH}}},
};

START_TEST(a_slice_is_read_assigned_and_saved_alone) {
    const char *name = weight_names[slices[_i].weight];
    struct tensor old, new;
    struct snapshot *edited;
    struct error err;
    ck_assert_ok(snapshot_read(base, name, slices[_i].text, &old, &err));
    struct phrase shape = shape_text(&old.shape);
    ck_assert_str_eq(shape.text, slices[_i].shape);
    ck_assert_ok(tensor_allocate(&new, DTYPE_F32, &old.shape, &err));
    fill_random(&new, 99);
    ck_assert_ok(snapshot_assign(base, name, slices[_i].text, &new, &edited, &err));
    expect_ranker(base, &original);
    for (int64_t i = 0; i < shape_elements(&old.shape); i++) {
        int64_t row = slices[_i].axis[0].start + i / slices[_i].axis[1].count * slices[_i].axis[0].step;
        int64_t column = slices[_i].axis[1].start + i % slices[_i].axis[1].count * slices[_i].axis[1].step;
        float *element = (float *)original.weights[slices[_i].weight].data + row * WIDTH + column;
        ck_assert_float_eq(((float *)old.data)[i], *element);
        *element = ((float *)new.data)[i];
    }
    expect_ranker(edited, &original);
    struct memory_use all, own;
    snapshot_memory(edited, &all, &own);
    ck_assert_uint_lt(own.host, all.host / 5);

    ck_assert_ok(snapshot_save_changes(edited, base, "changes", &err));
    ck_assert_uint_lt(file_size("changes"), 8000);
    struct digest digest = snapshot_digest(edited);
    snapshot_release(edited);
    write_safetensors(&original, ALL_WEIGHTS, "whole");
    for (int i = 0; i < 2; i++) {
        edited = must_load(i ? "whole" : "changes", (struct load_options){base});
        ck_assert(digest_equal(snapshot_digest(edited), digest));
        expect_ranker(edited, &original);
        snapshot_release(edited);
    }
    tensor_free(&old);
    tensor_free(&new);
}
END_TEST

static const struct {
    const char *name, *slice, *cause;
} bad_assignments[] = {
    {"tables", "0,0", "the model has no variable 'tables'"},
    {"table", "9000,0", "slice '9000,0' of variable 'table': index 9000 is outside axis 0, of size 9000"},
    {"table", "0,0,0", "more axes than the shape [9000, 128]"},
    {"table", "::0", "a step cannot be 0"},
    {"table", "first", "expected an index or a range"},
    {"table", "1;2", "unexpected ';'"},
    {"table", "0:2,0", "has shape [2], but the value has []"},
    {"table", "0,0", "variable 'table': it holds NaN"},
};

START_TEST(a_bad_assignment_names_its_cause) {
    struct tensor value = {DTYPE_F32, {0}, &(float){NAN}};
    struct snapshot *edited;
    struct error err;
    ck_assert(!snapshot_assign(base, bad_assignments[_i].name, bad_assignments[_i].slice, &value, &edited, &err));
    ck_assert_msg(strstr(err.message, bad_assignments[_i].cause), "%s", err.message);
}
END_TEST

START_TEST(a_long_run_of_assignments_stays_bounded) {
    struct snapshot *live = snapshot_retain(base), *next;
    size_t before = stash_memory().host;
    struct error err;
    for (int i = 0; i < 300; i++) {
        int64_t row = i * 7919 % 2000;
        struct tensor value = {DTYPE_F32, SHAPE(WIDTH), (float *)original.weights[TABLE].data + row * WIDTH};
        char slice[16];
        snprintf(slice, sizeof slice, "%d", (int)row);
        fill_random(&value, 100 + i);
        ck_assert_ok(snapshot_assign(live, "table", slice, &value, &next, &err));
        snapshot_release(live);
        live = next;
    }
    ck_assert_uint_lt(stash_memory().host, before + 2100 * WIDTH * sizeof(float));
    expect_ranker(live, &original);
    ck_assert_ok(snapshot_save_changes(live, base, "changes", &err));
    ck_assert_uint_lt(file_size("changes"), 310 * WIDTH * sizeof(float));
    expect_refusal("changes", (struct load_options){0}, "loads only over that");
    expect_refusal("changes", (struct load_options){live}, "loads only over that");
    snapshot_release(live);
}
END_TEST

START_TEST(what_is_saved_loads_again) {
    struct ranker other = ranker_make(2, ROWS + 1, LABELS);
    struct error err;
    write_safetensors(&other, ALL_WEIGHTS, "other");
    struct snapshot *snapshot = must_load("other", (struct load_options){0});
    struct digest digest = snapshot_digest(snapshot);
    ck_assert_ok(snapshot_save(snapshot, _i, "saved", &err));
    ck_assert(!snapshot_save(base, _i, "saved", &err) && err.code == ERR_CONFLICT);
    snapshot_release(snapshot);
    snapshot = must_load("saved", (struct load_options){0});
    ck_assert(digest_equal(snapshot_digest(snapshot), digest));
    expect_ranker(snapshot, &other);
    snapshot_release(snapshot);
    ranker_free(&other);
}
END_TEST

START_TEST(a_failed_save_leaves_nothing) {
    struct rlimit limit;
    struct error err;
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, limit.rlim_max}), 0);
    bool saved = snapshot_save(base, _i, "saved", &err);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ck_assert(!saved && err.code == ERR_IO);
    ck_assert_int_ne(access("saved", F_OK), 0);
}
END_TEST

TEST_CASE(edit) {
    tcase_add_checked_fixture(tests, stash_setup, stash_teardown);
    tcase_add_loop_test(tests, a_slice_is_read_assigned_and_saved_alone, 0, COUNT(slices));
    tcase_add_loop_test(tests, a_bad_assignment_names_its_cause, 0, COUNT(bad_assignments));
    tcase_add_test(tests, a_long_run_of_assignments_stays_bounded);
    tcase_add_loop_test(tests, what_is_saved_loads_again, SNAPSHOT_SAFETENSORS, SNAPSHOT_ONEFLOW + 1);
    tcase_add_loop_test(tests, a_failed_save_leaves_nothing, SNAPSHOT_SAFETENSORS, SNAPSHOT_ONEFLOW + 1);
}
