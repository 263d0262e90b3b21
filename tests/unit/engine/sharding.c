/* Jobs on several groups of cores must give what one device gives. */
#include "engine/runtime/job.h"
#include "tests/unit/engine/fixture.h"
#include "tests/unit/engine/random_graph.h"
#include <unistd.h>

static const char *const groups[] = {"cpu:0", "cpu:1", "cpu:2", "cpu:3"};

static struct device *open_placement(struct placement placement) {
    struct error err = {0};
    struct device *device;
    placement.devices = groups;
    ck_assert_ok(device_open_placement(&placement, 1, &device, &err));
    return device;
}

/* Why the graph cannot be placed so, or "". */
static struct error refusal(trial_builder *build, const void *context, uint64_t seed, struct device *device) {
    struct error err = {0};
    struct trial trial = {.random = seed};
    struct job *job;
    struct binding binding;
    ck_assert_ok(graph_create(&trial.graph, &err));
    build(&trial, context);
    if (job_compile(trial.graph, device, PRECISION_FP32, &job, &binding, &err)) binding_free(&binding);
    job_release(job);
    pool_free(&trial.pool);
    return err;
}

static void compare_with_one_device(trial_builder *build, const void *context, uint64_t seed, struct device *device,
                                    const int64_t sizes[], int64_t bound) {
    struct trial trials[2];
    struct tensor outputs[2][2];
    for (int i = 0; i < 2; i++) {
        trial_compile(&trials[i], build, context, seed, i ? device : cpu, PRECISION_FP32);
        struct call call = {trial_inputs(&trials[i], sizes, bound), outputs[i]};
        lane_run(trial_lane(&trials[i]), trial_weights(&trials[i]), (struct call *[]){&call}, 1);
        ck_assert_msg(call.error.code == ERR_NONE, "seed %d: %s", (int)seed, call.error.message);
    }
    for (int i = 0; i < job_signature(trials[0].job)->output_count; i++) {
        double distance = tensor_distance(&outputs[1][i], &outputs[0][i]);
        ck_assert_msg(distance <= 1e-5, "seed %d: output %d is %g away", (int)seed, i, distance);
        tensor_free(&outputs[0][i]);
        tensor_free(&outputs[1][i]);
    }
    trial_finish(&trials[0]);
    trial_finish(&trials[1]);
}

START_TEST(random_placements_equal_one_device) {
    enum { GRAPHS = 20 };
    static const char *const names[] = {"input0", "input1", "weight0", "weight1", "weight2", "weight3"};
    static const char *const forms[] = {"S(0)", "S(0)", "S(1)", "S(1)", "S(2)", "B"};
    int placed = 0;
    for (uint64_t seed = (uint64_t)_i * GRAPHS; seed < (uint64_t)(_i + 1) * GRAPHS; seed++) {
        struct trial random = {.random = ~seed};
        struct placement_rule rules[COUNT(names)],
            part = {names[2 + trial_below(&random, 4)], groups[trial_below(&random, 4)]};
        struct placement placement = {.device_count = 2 + _i % 3, true, rules, .parts = &part};
        /* Each random wish is kept if it is possible beside the earlier ones. */
        for (size_t i = 0; i <= COUNT(names); i++) {
            int *count = i < COUNT(names) ? &placement.sbp_count : &placement.part_count;
            if (i < COUNT(names))
                rules[*count] = (struct placement_rule){names[i], forms[trial_below(&random, COUNT(forms))]};
            if (trial_below(&random, 3) == 0) continue;
            ++*count;
            struct device *device = open_placement(placement);
            struct error err = refusal(build_random_graph, NULL, seed, device);
            ck_assert_msg(!err.code || strstr(err.message, "cannot take") || strstr(err.message, "cannot split") ||
                              strstr(err.message, "matches nothing"),
                          "seed %d: %s", (int)seed, err.message);
            *count -= err.code != ERR_NONE;
            device_close(device);
        }
        struct device *device = open_placement(placement);
        compare_with_one_device(build_random_graph, NULL, seed, device, (int64_t[]){1, 2}, 2);
        compare_with_one_device(build_random_graph, NULL, seed, device, (int64_t[]){5, 7}, 2);
        device_close(device);
        placed += placement.sbp_count + placement.part_count;
    }
    ck_assert_int_gt(placed, GRAPHS);
}
END_TEST

static void build_lookup(struct trial *trial, const void *context) {
    (void)context;
    struct node *table = INPUT(-1, 4);
    trial_output(trial, build_gather(trial->graph, table, trial_input(trial, DTYPE_I64, SHAPE(-2)), 0));
}

START_TEST(a_gather_allows_a_rank_no_rows) {
    struct device *device =
        open_placement((struct placement){NULL, 3, true, &(struct placement_rule){"input0", "S(0)"}, 1});
    compare_with_one_device(build_lookup, NULL, 1, device, (int64_t[]){2, 5}, 2);
    device_close(device);
}
END_TEST

enum { LAYERS = 2, WIDTH = 48, HEADS = 12, WORDS = 50 };

static struct node *dense(struct trial *trial, const char *name, struct node *x, int64_t columns) {
    graph_set_scope(trial->graph, name);
    struct node *product = MATMUL(x, trial_weight(trial, SHAPE(x->shape.dim[2], columns), 0, 0.2));
    graph_set_scope(trial->graph, NULL);
    return BINARY(ADD, product, WEIGHT(columns));
}

static void build_encoder(struct trial *trial, const void *context) {
    (void)context;
    struct node *ids = trial_input(trial, DTYPE_I64, SHAPE(-1, -2)),
                *x = build_gather(trial->graph, WEIGHT(WORDS, WIDTH), ids, 0);
    int64_t rows = x->shape.dim[0], length = x->shape.dim[1];
    for (int layer = 0; layer < LAYERS; layer++) {
        struct node *heads[3];
        for (int i = 0; i < 3; i++)
            heads[i] = TRANSPOSE(
                RESHAPE(dense(trial, i ? "key or value" : "query", x, WIDTH), rows, length, HEADS, WIDTH / HEADS), 0, 2,
                1, 3);
        struct node *mixed =
            MATMUL(build_softmax(trial->graph, MATMUL(heads[0], TRANSPOSE(heads[1], 0, 1, 3, 2)), -1, false), heads[2]);
        x = BINARY(ADD, dense(trial, "output", RESHAPE(TRANSPOSE(mixed, 0, 2, 1, 3), rows, length, WIDTH), WIDTH), x);
        x = build_norm(trial->graph, x, WEIGHT(WIDTH), WEIGHT(WIDTH), -1, 1e-5, true);
        x = BINARY(ADD, dense(trial, "narrow", UNARY(GELU, dense(trial, "widen", x, INT64_C(4) * WIDTH)), WIDTH), x);
    }
    trial_output(trial, x);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

static const struct {
    struct placement_rule sbp[2], part;
    const char *collective;
    int count; /* on each rank */
} schemes[] = {
    {{{"query", "S(1)"}, {"widen", "S(1)"}}, {0}, "all-reduce", 2 * LAYERS},
    {{{"output", "S(0)"}, {"narrow", "S(0)"}}, {0}, "all-reduce", 2 * LAYERS},
    {{{"input0", "S(0)"}}, {0}, "all-gather", 1},
    {{{"weight0", "S(0)"}}, {0}, "all-reduce", 1},
    {{{"weight0", "S(1)"}, {"input0", "B"}}, {0}, "all-gather", 1},
    {{{"weight0", "B"}}, {"weight0", "cpu:1"}, "send", 1},
};

START_TEST(an_encoder_is_boxed_only_where_it_must_be) {
    int scheme = _i / 3, ranks = 2 + _i % 3;
    struct device *device = open_placement(
        (struct placement){NULL, ranks, true, schemes[scheme].sbp, schemes[scheme].sbp[1].pattern ? 2 : 1,
                           &schemes[scheme].part, schemes[scheme].part.pattern != NULL});
    compare_with_one_device(build_encoder, NULL, 1, device, (int64_t[]){3, 5}, WORDS);
    struct trial trial;
    trial_compile(&trial, build_encoder, NULL, 1, device, PRECISION_FP32);
    struct tensor *inputs = trial_inputs(&trial, (int64_t[]){5, 3}, WORDS), output;
    *(int64_t *)inputs->data = -2;
    trial_compare(&trial, inputs, 1e-5);
    const char *kernels = trial_kernels(&trial, inputs);
    int collectives = occurrences(kernels, "all-") + occurrences(kernels, "scatter") + occurrences(kernels, "send");
    ck_assert_msg(occurrences(kernels, schemes[scheme].collective) == ranks * schemes[scheme].count &&
                      collectives == ranks * schemes[scheme].count,
                  "the plan is: %s", kernels);

    /* One rank's failure stops the others, and the next run is none the worse. */
    ((int64_t *)inputs->data)[14] = WORDS;
    struct call call = {inputs, &output};
    lane_run(trial_lane(&trial), trial_weights(&trial), (struct call *[]){&call}, 1);
    ck_assert_contains(call.error.message, "index 50 is out of range for an axis of 50");
    trial_compare(&trial, trial_inputs(&trial, (int64_t[]){2, 3}, WORDS), 1e-5);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

static void build_recast(struct trial *trial, const void *context) {
    struct node *x = MATMUL(INPUT(-1, 8), WEIGHT(8, 6));
    x = graph_add(trial->graph, OP_RECAST, &x, 1, &(union attributes){.along = {*(const int *)context}});
    trial_output(trial, UNARY(EXPONENTIAL, x));
}

START_TEST(a_recast_is_obeyed) {
    static const struct {
        const char *weight;
        int axis;
        const char *collective;
    } cases[] = {{"S(0)", 1, "reduce-scatter"}, {"S(1)", 0, "all-to-all"}, {"S(0)", -1, "all-reduce"}};
    struct device *device =
        open_placement((struct placement){NULL, 3, true, &(struct placement_rule){"weight0", cases[_i].weight}, 1});
    compare_with_one_device(build_recast, &cases[_i].axis, 1, device, (int64_t[]){7}, 1);
    struct trial trial;
    trial_compile(&trial, build_recast, &cases[_i].axis, 1, device, PRECISION_FP32);
    ck_assert_contains(trial_kernels(&trial, trial_inputs(&trial, (int64_t[]){7}, 1)), cases[_i].collective);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

START_TEST(an_impossible_placement_names_its_cause) {
    static const struct {
        struct placement_rule rule;
        const char *message;
    } cases[] = {
        {{"weight9", "S(0)"}, "node 'norm': norm cannot take 'weight9' of shape [48] as S(0)"},
        {{"query", "S(2)"}, "node 'query': S(2) cannot split a tensor of shape [48, 48]"},
        {{"qeury", "S(1)"}, "the placement's pattern 'qeury' matches nothing in the model"},
    };
    struct device *device = open_placement((struct placement){NULL, 2, true, &cases[_i].rule, 1});
    struct error err = refusal(build_encoder, NULL, 1, device);
    ck_assert_str_eq(err.message, cases[_i].message);
    device_close(device);
}
END_TEST

START_TEST(each_mirrored_lane_has_a_replica) {
    struct error err = {0};
    struct device *device = open_placement((struct placement){.device_count = 3});
    ck_assert_int_eq(device_lanes(device), 3);
    struct trial trial;
    trial_compile(&trial, build_encoder, NULL, 1, device, PRECISION_FP32);
    const struct tensor *inputs = trial_inputs(&trial, (int64_t[]){2, 3}, WORDS);
    trial_compare(&trial, inputs, 1e-5);
    struct tensor outputs[3];
    for (int i = 0; i < 3; i++) {
        struct lane *lane;
        ck_assert_ok(lane_open(device, LANE_SERVING, &lane, &err));
        ck_assert_str_eq(device_name(lane->device), groups[(i + 1) % 3]);
        lane_run(lane, trial_weights(&trial), (struct call *[]){&(struct call){inputs, &outputs[i]}}, 1);
        lane_close(lane);
        ck_assert_double_eq(tensor_distance(&outputs[i], &outputs[0]), 0);
    }
    for (int i = 0; i < 3; i++) tensor_free(&outputs[i]);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

static struct device *stuck_group;

static bool launch_when_given_up_on(const struct run *run, int first, int end, struct error *err) {
    while (!device_lost(stuck_group)) usleep(1000);
    return cpu_backend.launch(run, first, end, err);
}

START_TEST(a_stuck_rank_loses_the_group) {
    stuck_group = open_placement(
        (struct placement){NULL, 2, true, &(struct placement_rule){"widen", "S(1)"}, 1, .timeout_ms = 20});
    struct backend stuck = cpu_backend;
    stuck.launch = launch_when_given_up_on;
    stuck_group->members[1]->backend = &stuck;
    struct trial trial;
    struct tensor output;
    trial_compile(&trial, build_encoder, NULL, 1, stuck_group, PRECISION_FP32);
    struct call call = {trial_inputs(&trial, (int64_t[]){2, 3}, WORDS), &output};
    lane_run(trial_lane(&trial), trial_weights(&trial), (struct call *[]){&call}, 1);
    ck_assert_int_eq(call.error.code, ERR_DEVICE);
    ck_assert_contains(call.error.message, "waited too long for the others");
    trial_finish(&trial);
    device_close(stuck_group);
}
END_TEST

TEST_CASE(sharding) {
    use_cpu(tests);
    tcase_add_loop_test(tests, random_placements_equal_one_device, 0, 15);
    tcase_add_test(tests, a_gather_allows_a_rank_no_rows);
    tcase_add_loop_test(tests, an_encoder_is_boxed_only_where_it_must_be, 0, 3 * COUNT(schemes));
    tcase_add_loop_test(tests, a_recast_is_obeyed, 0, 3);
    tcase_add_loop_test(tests, an_impossible_placement_names_its_cause, 0, 3);
    tcase_add_test(tests, each_mirrored_lane_has_a_replica);
    tcase_add_test(tests, a_stuck_rank_loses_the_group);
}
