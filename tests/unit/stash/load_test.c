#include "engine/runtime/backend.h"
#include "engine/stash/content.h"
#include "tests/unit/stash/ranker.h"
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE = 256 << 10, HEAD_ONLY = 1 << HEAD | 1 << BIAS };

static size_t own_memory(const struct snapshot *snapshot) {
    struct memory_use all, own;
    snapshot_memory(snapshot, &all, &own);
    return own.host + own.device;
}

START_TEST(a_model_holds_one_copy_of_its_weights) {
    size_t stored = 0;
    for (int i = 0; i < WEIGHT_COUNT; i++) stored += tensor_bytes(&original.weights[i]);
    ck_assert_uint_lt(stash_memory().host, stored + tensor_bytes(&original.weights[QUERY]));
    ck_assert_uint_eq(own_memory(base), stash_memory().host);
    ck_assert_int_eq(truncate("model.onnx", 0), 0);
    expect_ranker(base, &original);
}
END_TEST

START_TEST(any_subset_of_weights_loads_over_another_snapshot) {
    unsigned changed = (unsigned)(_i * 37 + 1) % ALL_WEIGHTS + 1;
    struct ranker other = ranker_make(2, ROWS, LABELS), mixed = original;
    for (int i = 0; i < WEIGHT_COUNT; i++)
        if (changed >> i & 1) mixed.weights[i] = other.weights[i];
    write_safetensors(&other, changed, "part");
    write_onnx(&mixed, "renamed.", "whole");
    struct snapshot *by_name = must_load("part", (struct load_options){base, .job_names = true});
    struct snapshot *by_position = must_load("whole", (struct load_options){0});
    ck_assert_ptr_eq(snapshot_job(by_name), snapshot_job(base));
    ck_assert_ptr_eq(snapshot_job(by_position), snapshot_job(base));
    ck_assert(digest_equal(snapshot_digest(by_name), snapshot_digest(by_position)));
    ck_assert(!digest_equal(snapshot_digest(by_name), snapshot_digest(base)));
    ck_assert_uint_eq(own_memory(by_position), 0);
    expect_ranker(base, &original);
    expect_ranker(by_name, &mixed);
    snapshot_release(by_name);
    expect_ranker(by_position, &mixed);
    snapshot_release(by_position);
    ranker_free(&other);
}
END_TEST

START_TEST(a_tenant_stores_only_its_own_head) {
    struct ranker other = ranker_make(2, ROWS, 9), tenant = original;
    tenant.weights[HEAD] = other.weights[HEAD];
    tenant.weights[BIAS] = other.weights[BIAS];
    write_safetensors(&tenant, ALL_WEIGHTS, "tenant");
    expect_refusal("tenant", (struct load_options){0}, "output 'y' would change from FP32 [-1, 5] to FP32 [-1, 9]");
    size_t before = stash_memory().host;
    struct snapshot *snapshot = must_load("tenant", (struct load_options){.may_change_outputs = true});
    ck_assert_uint_eq(own_memory(snapshot), stash_memory().host - before);
    ck_assert_uint_lt(own_memory(snapshot), tensor_bytes(&original.weights[QUERY]));
    expect_ranker(snapshot, &tenant);
    snapshot_release(snapshot);
    ranker_free(&other);
}
END_TEST

START_TEST(a_table_that_grows_keeps_its_pages) {
    struct ranker grown = ranker_make(1, ROWS + 100, LABELS);
    write_safetensors(&grown, ALL_WEIGHTS, "grown");
    struct snapshot *snapshot = must_load("grown", (struct load_options){0});
    ck_assert_uint_lt(own_memory(snapshot), 2 * PAGE);
    expect_ranker(snapshot, &grown);
    snapshot_release(snapshot);
    ranker_free(&grown);
}
END_TEST

START_TEST(a_wrong_snapshot_is_refused_by_name) {
    struct ranker other = ranker_make(2, ROWS, LABELS);
    write_safetensors(&other, HEAD_ONLY, "head");
    expect_refusal("head", (struct load_options){.job_names = true}, "is missing, with 4 more");
    expect_refusal("head", (struct load_options){base}, "{\"names\": \"job\"}");
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        char cause[64];
        float *last = (float *)other.weights[i].data + shape_elements(&other.weights[i].shape) - 1;
        *last = i % 2 ? NAN : -INFINITY;
        snprintf(cause, sizeof cause, "variable '%s': it holds NaN or infinite", weight_names[i]);
        write_safetensors(&other, ALL_WEIGHTS, "by name");
        expect_refusal("by name", (struct load_options){0}, cause);
        write_onnx(&other, "", "by position");
        expect_refusal("by position", (struct load_options){0}, cause);
        *last = 0;
    }
    other.weights[KEY].shape.dim[0]--;
    write_safetensors(&other, ALL_WEIGHTS, "narrow");
    expect_refusal("narrow", (struct load_options){0}, "variable 'key' has shape [127, 128]");
    ranker_free(&other);
}
END_TEST

START_TEST(a_model_may_come_with_infinities) {
    struct error err;
    ((float *)original.weights[TABLE].data)[WIDTH] = -INFINITY;
    write_onnx(&original, "", "model.onnx");
    snapshot_release(base);
    ck_assert_ok(snapshot_open("model.onnx", &(struct model_options){device}, &base, &err));
    ((float *)original.weights[TABLE].data)[0] = 1;
    write_safetensors(&original, ALL_WEIGHTS, "next");
    struct snapshot *snapshot = must_load("next", (struct load_options){0});
    expect_ranker(snapshot, &original);
    snapshot_release(snapshot);
}
END_TEST

START_TEST(each_real_type_shows_its_infinities) {
    enum dtype dtype = (enum dtype)_i;
    double values[] = {dtype == DTYPE_F16 ? -65504 : -0x1.fep127, INFINITY, NAN};
    for (int count = 1; count < 70; count++)
        for (int at = 0; at < count * 3; at++) {
            uint64_t elements[70] = {0};
            dtype_convert(dtype, (char *)elements + at / 3 * dtype_size(dtype), 1, DTYPE_F64, &values[at % 3], 1, 1);
            struct content content = content_of_page(dtype, elements, count * dtype_size(dtype));
            if (content.finite != (at % 3 == 0) || content.uniform != (count == 1)) ck_abort_msg("%d of %d", at, count);
        }
}
END_TEST

/* State folders keep it, so a release that changed it would refuse to serve what was live. */
START_TEST(the_digest_never_changes) { ck_assert_uint_eq(snapshot_digest(base).high, 17485297975042339045U); }
END_TEST

static void *load_repeatedly(void *ranker) {
    for (int i = 0; i < 8; i++) {
        struct snapshot *snapshot = must_load(ranker == &original ? "model.onnx" : "other", (struct load_options){0});
        own_memory(snapshot);
        expect_ranker(snapshot, ranker);
        snapshot_release(snapshot);
    }
    return NULL;
}

START_TEST(threads_load_and_release_the_same_weights_at_once) {
    struct ranker other = ranker_make(2, ROWS, LABELS);
    size_t before = stash_memory().host;
    pthread_t threads[4];
    write_safetensors(&other, ALL_WEIGHTS, "other");
    for (size_t i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, load_repeatedly, i ? &other : &original), 0);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    ck_assert_uint_eq(stash_memory().host, before);
    ranker_free(&other);
}
END_TEST

/* The CPU's kernels, on a device whose memory is its own and can run out. */
static struct {
    size_t available, uploaded;
    int allocations, fails_at;
} card;

static size_t card_available(struct device *owner) { return (void)owner, card.available; }

static bool card_allocate(struct device *owner, size_t bytes, void **out, struct error *err) {
    (void)owner;
    if (++card.allocations == card.fails_at) return error_set(err, ERR_NO_MEMORY, "the card is full");
    return (*out = aligned_alloc(DEVICE_ALIGNMENT, ROUND_UP(bytes, DEVICE_ALIGNMENT))) != NULL;
}

static void card_free(struct device *owner, void *data, size_t bytes) { (void)owner, (void)bytes, free(data); }

static bool card_copy(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err) {
    (void)lane, (void)err;
    memcpy(to, from, bytes);
    return true;
}

static bool card_upload(struct device *owner, void *to, const void *from, size_t bytes, struct error *err) {
    (void)owner;
    card.uploaded += bytes;
    return card_copy(NULL, to, from, bytes, err);
}

static bool card_reserve(struct lane *lane, size_t arena_bytes, size_t staging_bytes, struct error *err) {
    static _Alignas(DEVICE_ALIGNMENT) char staging[1 << 20];
    ck_assert_uint_le(staging_bytes, sizeof staging);
    lane->staging = staging;
    lane->staging_bytes = sizeof staging;
    return cpu_backend.reserve(lane, arena_bytes, 0, err);
}

static void move_to_card(void) {
    static struct backend backend;
    struct error err;
    backend = cpu_backend;
    backend.host_memory = false;
    backend.memory_available = card_available;
    backend.allocate = card_allocate;
    backend.free = card_free;
    backend.upload = card_upload;
    backend.reserve = card_reserve;
    backend.copy_in = backend.copy_out = card_copy;
    snapshot_release(base);
    device->backend = &backend;
    card.available = SIZE_MAX;
    ck_assert_ok(snapshot_open("model.onnx", &(struct model_options){device}, &base, &err));
    card.uploaded = card.allocations = 0;
}

START_TEST(a_device_is_sent_only_what_it_lacks) {
    move_to_card();
    expect_ranker(base, &original);
    ((float *)original.weights[TABLE].data)[7 * WIDTH] = 3;
    write_safetensors(&original, ALL_WEIGHTS, "next");
    card.available = 2 * PAGE;
    struct snapshot *snapshot = must_load("next", (struct load_options){0});
    ck_assert_uint_lt(card.uploaded, PAGE + 1024);
    expect_ranker(snapshot, &original);
    snapshot_release(snapshot);
}
END_TEST

START_TEST(a_load_that_cannot_fit_allocates_nothing) {
    move_to_card();
    struct ranker other = ranker_make(2, ROWS, LABELS);
    write_safetensors(&other, ALL_WEIGHTS, "other");
    card.available = 2 << 20;
    expect_refusal("other", (struct load_options){0}, "need 5 MiB more of cpu memory, but only 2 MiB is available");
    ck_assert_int_eq(card.allocations, 0);
    ranker_free(&other);
}
END_TEST

START_TEST(a_load_that_fails_midway_frees_all_it_took) {
    move_to_card();
    struct ranker other = ranker_make(2, ROWS, LABELS);
    write_safetensors(&other, ALL_WEIGHTS, "other");
    snapshot_release(must_load("other", (struct load_options){0}));
    for (card.fails_at = card.allocations; card.fails_at > 0; card.fails_at--) {
        card.allocations = 0;
        expect_refusal("other", (struct load_options){0}, "the card is full");
    }
    expect_ranker(base, &original);
    ranker_free(&other);
}
END_TEST

TEST_CASE(load) {
    tcase_add_checked_fixture(tests, stash_setup, stash_teardown);
    tcase_add_test(tests, a_model_holds_one_copy_of_its_weights);
    tcase_add_loop_test(tests, any_subset_of_weights_loads_over_another_snapshot, 0, 12);
    tcase_add_test(tests, a_tenant_stores_only_its_own_head);
    tcase_add_test(tests, a_table_that_grows_keeps_its_pages);
    tcase_add_test(tests, a_wrong_snapshot_is_refused_by_name);
    tcase_add_test(tests, a_model_may_come_with_infinities);
    tcase_add_loop_test(tests, each_real_type_shows_its_infinities, DTYPE_F32, DTYPE_BF16 + 1);
    tcase_add_test(tests, the_digest_never_changes);
    tcase_add_test(tests, threads_load_and_release_the_same_weights_at_once);
    tcase_add_test(tests, a_device_is_sent_only_what_it_lacks);
    tcase_add_test(tests, a_load_that_cannot_fit_allocates_nothing);
    tcase_add_test(tests, a_load_that_fails_midway_frees_all_it_took);
}
