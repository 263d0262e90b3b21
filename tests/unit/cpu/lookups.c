/* Gathers, and the sums of gathers that become blends. */
#include "tests/unit/cpu/rig.h"

static const struct lookup {
    struct shape table;
    int axis;
    enum dtype index_type;
} lookups[] = {
    {{2, {50, 3}}, 0, DTYPE_I32}, {{2, {9001, 130}}, 0, DTYPE_I64}, {{3, {4, 30, 5}}, 1, DTYPE_I64},
    {{2, {7, 30}}, 1, DTYPE_I32}, {{1, {40}}, 0, DTYPE_I64},        {{1, {41}}, 0, DTYPE_I64},
};

static void build_lookup(struct trial *trial, const void *context) {
    const struct lookup *lookup = context;
    struct node *indices = trial_input(trial, lookup->index_type, SHAPE(-1, -2));
    trial_output(trial, build_gather(trial->graph, trial_weight(trial, lookup->table, 0, 1), indices, lookup->axis));
}

static void set_index(struct tensor *indices, int64_t position, int64_t index) {
    dtype_convert(indices->dtype, (char *)indices->data + (size_t)position * dtype_size(indices->dtype), 1, DTYPE_I64,
                  &index, 1, 1);
}

static void count_from_the_end(struct tensor inputs[], const void *context) {
    const struct lookup *lookup = context;
    set_index(inputs, 0, -1);
    set_index(inputs, 1, -lookup->table.dim[lookup->axis]);
}

START_TEST(gathers_are_exact) {
    const struct lookup *lookup = &lookups[_i];
    rig_run(&(struct experiment){
        build_lookup, lookup, "gather", {13, 171}, lookup->table.dim[lookup->axis], count_from_the_end, 1e-30});
}
END_TEST

START_TEST(an_index_out_of_range_is_named) {
    const struct lookup *lookup = &lookups[_i];
    struct device *device = rig_open(rig_isa(0), 2);
    struct trial trial;
    struct lane *lane;
    struct error err = {0};
    trial_compile(&trial, build_lookup, lookup, 1, device, PRECISION_FP32);
    ck_assert_ok(lane_open(device, LANE_SERVING, &lane, &err));
    struct tensor *inputs = trial_inputs(&trial, (int64_t[]){13, 171}, 30), output;
    set_index(inputs, 2000, _i % 2 ? 123456 : -123456);
    struct call call = {inputs, &output};
    lane_run(lane, trial_weights(&trial), (struct call *[]){&call}, 1);
    ck_assert_int_eq(call.error.code, ERR_INVALID);
    ck_assert_ptr_nonnull(strstr(call.error.message, "123456"));
    lane_close(lane);
    trial_finish(&trial);
    device_close(device);
}
END_TEST

static const int orders[][4] = {{0, 1, 2, 3}, {0, 3, 1, 2}, {3, 2, 0, 1}};

struct resampling {
    int axis, taps;
    const int *order;
    bool sliced;
};

/* With no taps it is a plain gather. */
static void build_resampling(struct trial *trial, const void *context) {
    const struct resampling *how = context;
    struct graph *graph = trial->graph;
    struct node *x = build_transpose(graph, trial_input(trial, DTYPE_F32, SHAPE(-2, 45, 9, 70)), how->order),
                *sum = NULL;
    if (how->sliced) x = build_slice(graph, x, 1, 1, 2, 4);
    struct shape along = {4 - how->axis, {-1, 1, 1, 1}};
    for (int tap = 0; tap < MAX(how->taps, 1); tap++) {
        struct node *term = build_gather(graph, x, trial_input(trial, DTYPE_I64, SHAPE(-1)), how->axis);
        if (how->taps) term = build_binary(graph, FORMULA_MULTIPLY, term, trial_input(trial, DTYPE_F32, along));
        sum = sum ? build_binary(graph, FORMULA_ADD, term, sum) : term;
    }
    trial_output(trial, sum);
}

/* As padding does. */
static void make_runs(struct tensor inputs[], const void *context) {
    (void)context;
    for (int64_t i = 0; i < inputs[1].shape.dim[0]; i++) set_index(&inputs[1], i, i % 45);
}

START_TEST(images_are_resampled_in_any_order) {
    static const int taps[] = {0, 2, 4};
    for (int axis = 1; axis < 4; axis++) {
        struct resampling how = {axis, taps[_i % 3], orders[_i / 3], axis == 2};
        const int64_t extent = (int64_t[]){3, 45, 9, 70}[how.order[axis]];
        rig_run(&(struct experiment){build_resampling,
                                     &how,
                                     how.taps ? "blend" : "gather",
                                     {axis == 3 ? 270 : 7, 3},
                                     extent,
                                     extent >= 45 && axis == 3 && _i == 0 ? make_runs : NULL});
    }
    rig_run(&(struct experiment){
        build_resampling, &(struct resampling){3, taps[_i % 3], orders[0]}, NULL, {1 + _i, 1}, 20});
}
END_TEST

static const struct bag {
    struct lookup lookup;
    int64_t bags, size;
    enum reduction reduction;
    bool weighted;
} bags[] = {
    {{{2, {9001, 130}}, 0, DTYPE_I64}, 37, 20, REDUCE_SUM},   {{{2, {50, 3}}, 0, DTYPE_I32}, 3, 700, REDUCE_MEAN, true},
    {{{2, {50, 1}}, 0, DTYPE_I64}, 300, 2, REDUCE_SUM, true}, {{{3, {4, 30, 5}}, 1, DTYPE_I64}, 9, 3, REDUCE_MEAN},
    {{{2, {7, 90}}, 1, DTYPE_I32}, 2, 300, REDUCE_SUM, true}, {{{2, {50, 3}}, 0, DTYPE_I32}, 3, 0, REDUCE_MEAN},
};

static void build_bag(struct trial *trial, const void *context) {
    const struct bag *bag = context;
    const struct lookup *lookup = &bag->lookup;
    struct node *indices = trial_input(trial, lookup->index_type, SHAPE(-1, -2));
    struct node *rows = build_gather(trial->graph, trial_weight(trial, lookup->table, 1, 1), indices, lookup->axis);
    struct shape weights = {1 + lookup->table.rank - lookup->axis, {-1, -2, 1}};
    if (bag->weighted)
        rows = build_binary(trial->graph, FORMULA_MULTIPLY,
                            build_unary(trial->graph, FORMULA_ABSOLUTE, trial_input(trial, DTYPE_F32, weights)), rows);
    trial_output(trial, build_reduce(trial->graph, bag->reduction, rows, 2U << lookup->axis, false));
}

START_TEST(bags_match_the_reference) {
    const struct bag *bag = &bags[_i];
    rig_run(
        &(struct experiment){build_bag, bag, "blend", {bag->bags, bag->size}, bag->lookup.table.dim[bag->lookup.axis]});
}
END_TEST

static void build_coordinates(struct trial *trial, const void *context) {
    const int shared = *(const int *)context / 3, width = *(const int *)context % 3;
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_U8};
    struct shape indices = {shared + 2, {-1, 7}};
    indices.dim[shared] = -2, indices.dim[shared + 1] = width;
    for (size_t i = 0; i < COUNT(dtypes); i++)
        trial_output(trial, build_gather_nd(trial->graph, trial_input(trial, dtypes[i], SHAPE(-1, 7, 6, 5)),
                                            trial_input(trial, i ? DTYPE_I32 : DTYPE_I64, indices), shared));
}

START_TEST(coordinates_are_followed_exactly) {
    rig_run(&(struct experiment){build_coordinates, &_i, "gather", {9, 101}, 5, .tolerance = 1e-30});
}
END_TEST

static void build_scatters(struct trial *trial, const void *context) {
    const int shared = *(const int *)context / 3, width = 1 + *(const int *)context % 3;
    struct shape indices = {shared + 2, {-1}}, updates = indices;
    const struct shape data = SHAPE(-1, 7, 6, 37);
    indices.dim[shared] = updates.dim[shared] = -2, indices.dim[shared + 1] = width, updates.rank--;
    for (int axis = shared + width; axis < data.rank; axis++) updates.dim[updates.rank++] = data.dim[axis];
    for (int i = 0; i < 3; i++) {
        const enum dtype dtype = i == 2 ? DTYPE_U8 : DTYPE_F32;
        struct node *inputs[] = {trial_input(trial, dtype, data),
                                 trial_input(trial, i ? DTYPE_I32 : DTYPE_I64, indices),
                                 trial_input(trial, dtype, updates)};
        trial_output(trial, graph_add(trial->graph, OP_SCATTER, inputs, COUNT(inputs),
                                      &(union attributes){
                                          .scatter = {.axis = shared, .formula = i ? FORMULA_LOAD : FORMULA_ADD}}));
    }
}

/* The indices repeat, so the order of the updates shows. */
START_TEST(scatters_are_exact) {
    rig_run(&(struct experiment){build_scatters, &_i, "scatter scatter scatter", {23, 300}, 6, .tolerance = 1e-30});
}
END_TEST

static void build_sampling(struct trial *trial, const void *context) {
    struct graph *graph = trial->graph;
    struct node *pixels = trial_input(trial, DTYPE_F32, SHAPE(-1, 40, *(const int *)context)), *sum = NULL;
    for (int tap = 0; tap < 4; tap++) {
        struct node *term = build_gather_nd(graph, pixels, trial_input(trial, DTYPE_I64, SHAPE(-1, -2, 3, 1)), 1);
        term = build_binary(graph, FORMULA_MULTIPLY, term, trial_input(trial, DTYPE_F32, SHAPE(-1, -2, 3, 1)));
        sum = sum ? build_binary(graph, FORMULA_ADD, sum, term) : term;
    }
    trial_output(trial, sum);
}

START_TEST(each_image_is_sampled_at_its_own_places) {
    rig_run(&(struct experiment){build_sampling, &(int[]){1, 3, 70}[_i], "blend", {3, 31}, 40});
}
END_TEST

TEST_CASE(lookups) {
    tcase_add_loop_test(tests, gathers_are_exact, 0, COUNT(lookups));
    tcase_add_loop_test(tests, an_index_out_of_range_is_named, 0, COUNT(lookups));
    tcase_add_loop_test(tests, images_are_resampled_in_any_order, 0, 3 * COUNT(orders));
    tcase_add_loop_test(tests, bags_match_the_reference, 0, COUNT(bags));
    tcase_add_loop_test(tests, coordinates_are_followed_exactly, 0, 9);
    tcase_add_loop_test(tests, scatters_are_exact, 0, 6);
    tcase_add_loop_test(tests, each_image_is_sampled_at_its_own_places, 0, 3);
}
