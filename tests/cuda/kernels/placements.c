/* Jobs on several devices: ranks that share one GPU, a GPU beside the CPU, and as many GPUs as there are, over NCCL. */
#include "engine/runtime/backend.h"
#include "tests/cuda/kernels/cases.h"
#include "tests/cuda/models.h"
#include <stdio.h>
#include <string.h>

static const char *const one_gpu[] = {"cuda:0", "cuda:0", "cuda:0", "cuda:0"};
static const char *const each_gpu[] = {"cuda:0", "cuda:1", "cuda:2", "cuda:3"};

static struct device *open_placement(struct placement placement) {
    struct error err = {0};
    struct device *device;
    ck_assert_ok(device_open_placement(&placement, 1, &device, &err));
    return device;
}

static int count_gpus(void) {
    static int count;
    struct error err = {0};
    struct device *device;
    if (count) return count;
    for (count = 1; count < (int)COUNT(each_gpu) && device_open(each_gpu[count], 0, &device, &err); count++)
        device_close(device);
    printf("%d GPUs take part\n", count);
    return count;
}

/* A sum split by rows, or a product split by columns, then split anew along `axis`. */
static void recast(struct trial *trial, const void *axis) {
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 8));
    x = build_matmul(trial->graph, x, trial_weight(trial, SHAPE(8, 6), 0, 1));
    x = graph_add(trial->graph, OP_RECAST, &x, 1, &(union attributes){.along = {*(const int *)axis}});
    trial_output(trial, build_unary(trial->graph, FORMULA_EXPONENTIAL, x));
}

static const struct {
    trial_builder *build;
    int axis, ranks;
    struct placement_rule sbp[2];
    const char *collective;
} schemes[] = {
    {encoder, 0, 2, {{"heads", "S(1)"}, {"widen", "S(1)"}}, "all-reduce"},
    {encoder, 0, 3, {{"output", "S(0)"}, {"narrow", "S(0)"}}, "all-reduce"},
    {encoder, 0, 4, {{"weight0", "S(0)"}}, "all-reduce"},
    {encoder, 0, 2, {{"input0", "S(0)"}, {"input1", "S(0)"}}, "all-gather"},
    {recast, 1, 2, {{"weight0", "S(0)"}}, "reduce-scatter"},
    {recast, 1, 4, {{"weight0", "S(0)"}}, "reduce-scatter"},
    {recast, 0, 3, {{"weight0", "S(1)"}}, "all-to-all"},
};

static void check_scheme(int scheme, const char *const devices[], int ranks) {
    const struct placement_rule *sbp = schemes[scheme].sbp;
    struct device *device = open_placement((struct placement){devices, ranks, true, sbp, sbp[1].pattern ? 2 : 1});
    struct trial trial;
    trial_compile(&trial, schemes[scheme].build, &schemes[scheme].axis, 1, device, PRECISION_FP32);
    for (int64_t rows = 1; rows <= 4; rows += 3) { /* one row leaves some ranks with none */
        const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){rows, 5}, VOCABULARY);
        trial_compare(&trial, inputs, 1e-5);
        const char *kernels = trial_kernels(&trial, inputs);
        ck_assert_msg(strstr(kernels, schemes[scheme].collective), "the plan is: %s", kernels);
    }
    trial_finish(&trial);
    device_close(device);
}

START_TEST(ranks_on_one_gpu_equal_one_device) { check_scheme(_i, one_gpu, schemes[_i].ranks); }
END_TEST

START_TEST(ranks_on_several_gpus_equal_one_device) {
    for (int scheme = 0; count_gpus() > 1 && scheme < (int)COUNT(schemes); scheme++)
        check_scheme(scheme, each_gpu, MIN(schemes[scheme].ranks, count_gpus()));
}
END_TEST

START_TEST(a_table_stays_on_the_cpu) {
    struct device *device = open_placement(
        (struct placement){one_gpu, 1, .parts = &(struct placement_rule){"weight0", "cpu"}, .part_count = 1});
    struct trial trial;
    trial_compile(&trial, encoder, NULL, 1, device, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){3, 5}, VOCABULARY);
    trial_compare(&trial, inputs, 1e-5);
    ck_assert_ptr_nonnull(strstr(trial_kernels(&trial, inputs), "send"));
    trial_finish(&trial);
    device_close(device);
}
END_TEST

START_TEST(mirrored_lanes_agree) {
    struct error err = {0};
    struct device *device = open_placement((struct placement){count_gpus() > 1 ? each_gpu : one_gpu, 2});
    struct trial trial;
    trial_compile(&trial, encoder, NULL, 1, device, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){2, 5}, VOCABULARY);
    trial_compare(&trial, inputs, 1e-5);
    struct tensor outputs[device_lanes(device)];
    for (size_t i = 0; i < COUNT(outputs); i++) {
        struct lane *lane;
        struct call call = {inputs, &outputs[i]};
        ck_assert_ok(lane_open(device, LANE_SERVING, &lane, &err));
        lane_run(lane, trial_weights(&trial), (struct call *[]){&call}, 1);
        lane_close(lane);
        ck_assert_msg(call.error.code == ERR_NONE, "%s", call.error.message);
        ck_assert_double_le(tensor_distance(&outputs[i], &outputs[0]), 1e-5);
    }
    for (size_t i = 0; i < COUNT(outputs); i++) tensor_free(&outputs[i]);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

/* With one GPU this is all that shows NCCL to be loaded and called rightly: each kind must copy just its elements. */
START_TEST(nccl_exchanges_on_one_rank) {
    enum { ELEMENTS = 100, BYTES = 1024 };
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_F64, DTYPE_I32, DTYPE_I64, DTYPE_U8};
    struct error err = {0};
    const struct backend *backend = the_gpu()->backend;
    struct lane *lane;
    void *communicator;
    ck_assert_ok(lane_open(the_gpu(), LANE_SERVING, &lane, &err));
    ck_assert_ok(backend->collectives->open(&lane, 1, 20000000000, &communicator, &err));
    ck_assert_msg(communicator, "NCCL is not installed");
    char *host = lane->staging, *device = lane->arena;
    for (int kind = COLLECTIVE_SEND; kind <= COLLECTIVE_REDUCE_SCATTER; kind++)
        for (size_t i = 0; i < COUNT(dtypes); i++) {
            struct collective_attributes collective = {.take = {ELEMENTS}, .give = {ELEMENTS}, .kind = kind};
            for (int at = 0; at < 2 * BYTES; at++) host[at] = (char)(at < BYTES ? 32 + at % 31 : 0);
            ck_assert_ok(backend->copy_in(lane, device, host, 2 * (size_t)BYTES, &err) &&
                         backend->collectives->exchange(communicator, lane, &collective, dtypes[i], device,
                                                        device + BYTES, &err) &&
                         backend->copy_out(lane, host + BYTES, device + BYTES, BYTES, &err) &&
                         backend->finish(lane, &err));
            size_t bytes = ELEMENTS * dtype_size(dtypes[i]);
            ck_assert_mem_eq(host + BYTES, host, bytes);
            ck_assert_int_eq(host[BYTES + bytes], 0);
        }
    backend->collectives->close(communicator);
    lane_close(lane);
}
END_TEST

TEST_CASE(placements) {
    tcase_add_loop_test(tests, ranks_on_one_gpu_equal_one_device, 0, COUNT(schemes));
    tcase_add_test(tests, a_table_stays_on_the_cpu);
    tcase_add_test(tests, mirrored_lanes_agree);
}

TEST_CASE(nccl) {
    tcase_add_test(tests, nccl_exchanges_on_one_rank);
    tcase_add_test(tests, ranks_on_several_gpus_equal_one_device);
}
