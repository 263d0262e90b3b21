/* Steps that do the work of the step before them. That takes a tensor larger than the caches. */
#include "tests/unit/cpu/rig.h"

static const struct chain {
    int64_t batch, width, first_size, size, stride, dilation, padding;
} chains[] = {{1, 61, 1, 3, 1, 1, 1},
              {2, 40, 1, 3, 2, 1, 1},
              {3, 5, 1, 5, 2, 1, 7},
              {1, 300, 1, 3, 1, 2, 0},
              {2, 9, 2, 7, 1, 1, 3}};

enum { CHANNELS = 5, EXPANDED = 37 };

static int64_t rows_to_outgrow_caches(int64_t row_elements) { return cpu_cache_bytes() / 2 / row_elements; }

static struct node *convolve(struct trial *trial, struct node *x, int64_t filters, int64_t groups,
                             struct window window) {
    const struct shape shape = SHAPE(filters, x->shape.dim[1] / groups, window.size[0], window.size[1]);
    struct node *inputs[4] = {x, trial_weight(trial, shape, 0, 0.5), trial_weight(trial, SHAPE(filters), 0, 1)};
    return graph_add(trial->graph, OP_CONV, inputs, 4, &(union attributes){.conv = {window, groups}});
}

static struct window square(int64_t size) {
    return (struct window){.size = {size, size}, .stride = {1, 1}, .dilation = {1, 1}};
}

static void build_expansion(struct trial *trial, const void *context) {
    const struct chain *chain = context;
    struct window window = square(chain->size);
    window.dilation[0] = chain->dilation;
    for (int i = 0; i < 2; i++) window.stride[i] = chain->stride, window.before[i] = window.after[i] = chain->padding;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, CHANNELS, -2, -3));
    x = build_unary(trial->graph, FORMULA_RELU, convolve(trial, x, EXPANDED, 1, square(chain->first_size)));
    trial_output(trial, convolve(trial, x, EXPANDED, EXPANDED, window));
}

START_TEST(a_depthwise_layer_makes_its_own_rows) {
    const struct chain *chain = &chains[_i];
    const int64_t height = rows_to_outgrow_caches(chain->batch * chain->width * EXPANDED);
    rig_run(&(struct experiment){build_expansion, chain, "conv+depthwise", {chain->batch, height, chain->width}});
}
END_TEST

/* As in a squeeze-and-excitation block, each image has its own factors. */
static void build_gated(struct trial *trial, const void *context) {
    (void)context;
    struct node *x =
        convolve(trial, trial_input(trial, DTYPE_F32, SHAPE(-1, CHANNELS, -2, -3)), EXPANDED, 1, square(1));
    struct node *gate = trial_input(trial, DTYPE_F32, SHAPE(-1, EXPANDED, 1, 1));
    trial_output(trial, convolve(trial, build_binary(trial->graph, FORMULA_MULTIPLY, x, gate), 9, 1, square(1)));
}

START_TEST(a_pointwise_layer_makes_its_own_rows) {
    rig_run(&(struct experiment){build_gated, NULL, "map+conv", {7, rows_to_outgrow_caches(7 * 13 * EXPANDED), 13}});
}
END_TEST

static void build_weighted_sums(struct trial *trial, const void *context) {
    struct graph *graph = trial->graph;
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 3, -2));
    struct node *by_row = trial_input(trial, DTYPE_F32, SHAPE(-1, 3, 1)),
                *by_column = trial_input(trial, DTYPE_F32, SHAPE(3, -2));
    x = build_binary(graph, FORMULA_ADD, build_binary(graph, FORMULA_MULTIPLY, x, by_column), by_row);
    trial_output(trial, build_reduce(graph, *(const enum reduction *)context, x, 1U << 2, false));
}

START_TEST(a_reduction_makes_its_own_terms) {
    static const int64_t lengths[] = {17, 300, 1024, 5001};
    const enum reduction reduction = _i % 2 ? REDUCE_SUM : REDUCE_MAX;
    rig_run(&(struct experiment){
        build_weighted_sums, &reduction, "map+reduce", {rows_to_outgrow_caches(3 * lengths[_i]), lengths[_i]}});
}
END_TEST

static void build_whole(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(-1, 1001));
    x = build_binary(trial->graph, FORMULA_MULTIPLY, x, x);
    trial_output(trial, build_reduce(trial->graph, *(const enum reduction *)context, x, 3, false));
}

START_TEST(threads_share_the_reduction_of_a_whole_tensor) {
    static const enum reduction reductions[] = {REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN};
    rig_run(&(struct experiment){build_whole,
                                 &reductions[_i % 4],
                                 "map+reduce",
                                 {rows_to_outgrow_caches(1001)},
                                 .adjust = _i >= 4 ? rig_poison_first : NULL});
}
END_TEST

static void build_columns(struct trial *trial, const void *context) {
    struct node *x = trial_input(trial, DTYPE_F32, SHAPE(3, -1, -2));
    x = build_binary(trial->graph, FORMULA_MULTIPLY, x, x);
    trial_output(trial, build_reduce(trial->graph, *(const enum reduction *)context, x, 1U << 1, false));
}

START_TEST(threads_share_the_rows_of_a_reduction_down_columns) {
    static const enum reduction reductions[] = {REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN};
    static const int64_t columns[] = {3, 77, 1000};
    rig_run(&(struct experiment){build_columns,
                                 &reductions[_i % 4],
                                 "map+reduce",
                                 {rows_to_outgrow_caches(columns[_i % 3]), columns[_i % 3]},
                                 .adjust = _i >= 8 ? rig_poison_first : NULL});
}
END_TEST

TEST_CASE(feeds) {
    tcase_add_loop_test(tests, threads_share_the_rows_of_a_reduction_down_columns, 0, 12);
    tcase_add_loop_test(tests, threads_share_the_reduction_of_a_whole_tensor, 0, 8);
    tcase_add_loop_test(tests, a_depthwise_layer_makes_its_own_rows, 0, COUNT(chains));
    tcase_add_test(tests, a_pointwise_layer_makes_its_own_rows);
    tcase_add_loop_test(tests, a_reduction_makes_its_own_terms, 0, 4);
}
