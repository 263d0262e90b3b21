/* The choice of instruction set, packing, and the team. */
#include "engine/base/host.h"
#include "engine/base/pace.h"
#include "engine/runtime/job.h"
#include "tests/unit/cpu/rig.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

START_TEST(the_environment_lowers_the_instruction_set) {
    const struct isa *isa;
    struct error err = {0};
    setenv("HEARTH_CPU_ISA", "portable", 1);
    ck_assert_ok(isa_choose(&isa, &err));
    ck_assert_str_eq(isa->name, "portable");
    setenv("HEARTH_CPU_ISA", "sse", 1);
    ck_assert(!isa_choose(&isa, &err));
    ck_assert_str_eq(err.message, "HEARTH_CPU_ISA is 'sse', expected portable, avx2 or avx512");
    unsetenv("HEARTH_CPU_ISA");
}
END_TEST

static void build_layers(struct trial *trial, const void *context) {
    (void)context;
    struct window window = {.size = {2, 3}, .stride = {1, 1}, .dilation = {1, 1}};
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 36, 10, 41));
    x = build_conv(trial->graph, x, trial_weight(trial, SHAPE(36, 1, 2, 3), 0, 0.5), NULL, &window, 36);
    x = build_conv(trial->graph, x, trial_weight(trial, SHAPE(142, 18, 2, 3), 0, 0.1), NULL, &window, 2);
    trial_output(trial, build_matmul(trial->graph, x, trial_weight(trial, SHAPE(37, 83), 0, 0.2)));
}

static void check_round_trip(const struct weight *weight) {
    const struct packing *packing = &weight->task->packing[weight->input];
    struct error err = {0};
    struct tensor original, restored;
    ck_assert_ok(tensor_allocate(&original, DTYPE_F32, &weight->node->shape, &err));
    ck_assert_ok(tensor_allocate(&restored, DTYPE_F32, &weight->node->shape, &err));
    for (int64_t i = 0; i < shape_elements(&original.shape); i++) ((float *)original.data)[i] = (float)i;
    struct strided from = strided_of(&original), to = strided_of(&restored);
    void *packed = host_allocate(packing->bytes);
    ck_assert_ok(packing->pack(weight->task, weight->input, &from, packed, &err));
    packing->unpack(packing->variant, packed, &to);
    ck_assert_mem_eq(restored.data, original.data, tensor_bytes(&original));
    host_free(packed, packing->bytes);
    tensor_free(&original);
    tensor_free(&restored);
}

START_TEST(unpacking_restores_each_weight) {
    for (int i = 0; rig_isa(i); i++) {
        struct device *device = rig_open(rig_isa(i), 1);
        struct trial trial;
        int count;
        trial_compile(&trial, build_layers, NULL, 1, device, PRECISION_FP32);
        const struct weight *weights = job_weights(trial.job, &count);
        ck_assert_int_eq(count, 3);
        for (int w = 0; w < count; w++) check_round_trip(&weights[w]);
        trial_finish(&trial);
        device_close(device);
    }
}
END_TEST

/* With more threads than cores, some are always descheduled, and the others take their items. */
START_TEST(any_team_gives_the_same_bits) {
    static const int teams[] = {1, 2, 5, 16};
    struct tensor first = {0};
    for (size_t t = 0; t < COUNT(teams); t++) {
        struct device *device = rig_open(rig_isa(1), teams[t]);
        struct trial trial;
        struct lane *lane;
        struct error err = {0};
        trial_compile(&trial, build_layers, NULL, 1, device, PRECISION_FP32);
        ck_assert_ok(lane_open(device, LANE_SERVING, &lane, &err));
        struct tensor output;
        struct call call = {trial_inputs(&trial, (int64_t[]){3}, 1), &output};
        for (int run = 0; run < 10; run++) {
            lane_run(lane, trial_weights(&trial), (struct call *[]){&call}, 1);
            ck_assert_int_eq(call.error.code, ERR_NONE);
            if (!first.data) first = output;
            ck_assert(tensor_distance(&output, &first) == 0);
            if (output.data != first.data) tensor_free(&output);
        }
        lane_close(lane);
        trial_finish(&trial);
        device_close(device);
    }
    tensor_free(&first);
}
END_TEST

struct racer {
    pthread_t thread;
    struct lane *lane;
    struct weights *weights;
    const struct tensor *inputs, *expected;
    int right;
};

static void *race(void *context) {
    struct racer *racer = context;
    for (int run = 0; run < 20; run++) {
        struct tensor output;
        struct call call = {racer->inputs, &output};
        lane_run(racer->lane, racer->weights, (struct call *[]){&call}, 1);
        if (call.error.code) break;
        racer->right += tensor_distance(&output, racer->expected) == 0;
        tensor_free(&output);
    }
    return NULL;
}

START_TEST(lanes_that_divide_the_threads_give_the_same_bits) {
    struct device *device = rig_open(rig_isa(1), 5);
    struct trial trial;
    struct error err = {0};
    struct tensor expected;
    struct racer racers[3];
    trial_compile(&trial, build_layers, NULL, 1, device, PRECISION_FP32);
    struct call call = {trial_inputs(&trial, (int64_t[]){3}, 1), &expected};
    lane_run(trial_lane(&trial), trial_weights(&trial), (struct call *[]){&call}, 1);
    for (struct racer *racer = racers; racer < racers + COUNT(racers); racer++) {
        *racer = (struct racer){.weights = trial_weights(&trial), call.inputs, &expected};
        ck_assert_ok(lane_open(device, LANE_SERVING, &racer->lane, &err));
        ck_assert_int_eq(pthread_create(&racer->thread, NULL, race, racer), 0);
    }
    for (struct racer *racer = racers; racer < racers + COUNT(racers); racer++) {
        pthread_join(racer->thread, NULL);
        ck_assert_int_eq(racer->right, 20);
        lane_close(racer->lane);
    }
    ck_assert_uint_eq(device->leaders, 0);
    tensor_free(&expected);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

static int count_threads(void) {
    struct stat tasks;
    ck_assert_int_eq(stat("/proc/self/task", &tasks), 0);
    return (int)tasks.st_nlink - 2;
}

START_TEST(a_paced_lane_takes_more_cores_only_between_requests) {
    struct device *device = rig_open(rig_isa(1), 3);
    struct trial trial;
    struct error err = {0};
    struct tensor alone, helped;
    struct lane *lane;
    struct activity activity = {.begun = 1, .cores = 3};
    trial_compile(&trial, build_layers, NULL, 1, device, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){3}, 1);
    ck_assert_ok(lane_open(device, LANE_PACED, &lane, &err));
    const int before = count_threads();
    pace_begin(&activity);
    lane_run(lane, trial_weights(&trial), (struct call *[]){&(struct call){inputs, &alone}}, 1);
    ck_assert_int_eq(count_threads(), before);
    activity.ended++;
    lane_run(lane, trial_weights(&trial), (struct call *[]){&(struct call){inputs, &helped}}, 1);
    pace_end();
    ck_assert_int_ge(count_threads(), before + 2);
    ck_assert(tensor_distance(&helped, &alone) == 0);
    tensor_free(&alone);
    tensor_free(&helped);
    lane_close(lane);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

enum { TOKENS = 100, WORDS = 50, WIDTH = 256 };

/* Two rows are enough work for a piece. The second output has several rows of its own for each. */
static void build_encoder(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    struct node *ids = trial_input(trial, DTYPE_I64, SHAPE(-1, TOKENS));
    struct node *x = build_matmul(graph, build_gather(graph, trial_weight(trial, SHAPE(WORDS, WIDTH), 0, 1), ids, 0),
                                  trial_weight(trial, SHAPE(WIDTH, WIDTH), 0, 0.1));
    trial_output(trial, build_reduce(graph, REDUCE_MEAN, x, 2, false));
    trial_output(trial, build_reshape(graph, x, &SHAPE(dim_multiply(graph->dims, ids->shape.dim[0], TOKENS), WIDTH)));
}

static const struct {
    int64_t rows[4];
    int bad_call;
} batches[] = {{{13}, -1}, {{1, 5, 1, 4}, -1}, {{3, 3, 3, 3}, 2}, {{40}, 0}};

START_TEST(a_batch_in_pieces_gives_each_call_what_it_would_get_alone) {
    struct device *device = rig_open(rig_isa(1), 3);
    struct trial trial;
    struct error err = {0};
    struct lane *side;
    struct tensor outputs[4][2], expected[2];
    struct call calls[4], *listed[4];
    int count = 0;
    trial_compile(&trial, build_encoder, NULL, 1, device, PRECISION_FP32);
    ck_assert_ok(lane_open(device, LANE_SIDE, &side, &err));
    for (; count < 4 && batches[_i].rows[count]; count++) {
        calls[count] = (struct call){trial_inputs(&trial, &batches[_i].rows[count], WORDS), outputs[count]};
        if (count == batches[_i].bad_call) ((int64_t *)calls[count].inputs->data)[TOKENS] = WORDS;
        listed[count] = &calls[count];
    }
    lane_run(trial_lane(&trial), trial_weights(&trial), listed, count);
    ck_assert_ptr_nonnull(trial_lane(&trial)->piece_lanes);
    for (int at = 0; at < count; at++) {
        struct call alone = {calls[at].inputs, expected};
        lane_run(side, trial_weights(&trial), (struct call *[]){&alone}, 1);
        ck_assert_int_eq(calls[at].error.code, at == batches[_i].bad_call ? ERR_INVALID : ERR_NONE);
        if (alone.error.code) ck_assert_str_eq(calls[at].error.message, alone.error.message);
        for (int i = 0; !alone.error.code && i < 2; i++) {
            ck_assert(tensor_distance(&outputs[at][i], &expected[i]) == 0);
            tensor_free(&outputs[at][i]);
            tensor_free(&expected[i]);
        }
    }
    lane_close(side);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

TEST_CASE(device) {
    tcase_add_test(tests, the_environment_lowers_the_instruction_set);
    tcase_add_test(tests, unpacking_restores_each_weight);
    tcase_add_test(tests, any_team_gives_the_same_bits);
    tcase_add_test(tests, a_paced_lane_takes_more_cores_only_between_requests);
    tcase_add_loop_test(tests, a_batch_in_pieces_gives_each_call_what_it_would_get_alone, 0, COUNT(batches));
    tcase_add_test(tests, lanes_that_divide_the_threads_give_the_same_bits);
}
