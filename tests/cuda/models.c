#include "tests/cuda/models.h"
#include <float.h>
#include <math.h>

enum { HEADS = 4, HEAD = 16, WIDTH = HEADS * HEAD };

static struct node *add(struct trial *trial, struct node *a, struct node *b) {
    return build_binary(trial->graph, FORMULA_ADD, a, b);
}

static struct node *dense(struct trial *trial, const char *name, struct node *x, int64_t outputs) {
    int64_t inputs = x->shape.dim[x->shape.rank - 1];
    graph_set_scope(trial->graph, name);
    x = build_matmul(trial->graph, x, trial_weight(trial, SHAPE(inputs, outputs), 0, 2 / sqrt((double)inputs)));
    graph_set_scope(trial->graph, NULL);
    return add(trial, x, trial_weight(trial, SHAPE(outputs), 0, 0.2));
}

static struct node *normalized(struct trial *trial, struct node *x) {
    struct node *scale = trial_weight(trial, SHAPE(WIDTH), 1, 0.2), *shift = trial_weight(trial, SHAPE(WIDTH), 0, 0.2);
    return build_norm(trial->graph, x, scale, shift, -1, 1e-5, true);
}

static struct node *heads(struct trial *trial, struct node *x, const int order[]) {
    struct shape split = SHAPE(x->shape.dim[0], x->shape.dim[1], HEADS, HEAD);
    return build_transpose(trial->graph, build_reshape(trial->graph, dense(trial, "heads", x, WIDTH), &split), order);
}

void encoder(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    const int swap[] = {0, 2, 1, 3};
    struct node *ids = trial_input(trial, DTYPE_I64, SHAPE(-1, -2)),
                *seen = trial_input(trial, DTYPE_BOOL, SHAPE(-1, -2));
    struct node *mask =
        build_select(graph, build_reshape(graph, seen, &SHAPE(ids->shape.dim[0], 1, 1, ids->shape.dim[1])),
                     build_scalar(graph, DTYPE_F32, 0), build_scalar(graph, DTYPE_F32, -FLT_MAX));
    struct node *x =
        normalized(trial, build_gather(graph, trial_weight(trial, SHAPE(VOCABULARY, WIDTH), 0, 1), ids, 0));
    struct node *q = heads(trial, x, swap), *k = heads(trial, x, (int[]){0, 2, 3, 1}), *v = heads(trial, x, swap);
    struct node *scores =
        build_binary(graph, FORMULA_MULTIPLY, build_matmul(graph, q, k), build_scalar(graph, DTYPE_F32, 0.25));
    struct node *mixed = build_matmul(graph, build_softmax(graph, add(trial, scores, mask), -1, false), v);
    mixed = build_reshape(graph, build_transpose(graph, mixed, swap), &x->shape);
    x = normalized(trial, add(trial, x, dense(trial, "output", mixed, WIDTH)));
    x = normalized(trial, add(trial, x,
                              dense(trial, "narrow",
                                    build_unary(graph, FORMULA_GELU, dense(trial, "widen", x, 2 * WIDTH)), WIDTH)));
    trial_output(trial, build_reduce(graph, REDUCE_MEAN, x, 1 << 1, false));
}

static struct window window_of(int64_t size, int64_t stride) {
    return (struct window){{size / 2, size / 2}, {size / 2, size / 2}, {size, size}, {stride, stride}, {1, 1}};
}

static struct node *convolved(struct trial *trial, struct node *x, int64_t size, int64_t stride, int64_t groups) {
    enum { FILTERS = 16 };
    struct window window = window_of(size, stride);
    int64_t channels = x->shape.dim[1] / groups;
    struct node *weight =
        trial_weight(trial, SHAPE(FILTERS, channels, size, size), 0, 2 / sqrt((double)(channels * size * size)));
    return build_conv(trial->graph, x, weight, trial_weight(trial, SHAPE(FILTERS), 0, 0.2), &window, groups);
}

void classifier(struct trial *trial, const void *context) {
    (void)context;
    struct graph *graph = trial->graph;
    struct window pooling = window_of(3, 2);
    struct node *x = convolved(trial, trial_input(trial, DTYPE_F32, SHAPE(-1, 3, -2, -3)), 7, 2, 1);
    x = build_pool(graph, build_unary(graph, FORMULA_RELU, x), POOL_MAX, &pooling, false);
    struct node *y = build_unary(graph, FORMULA_RELU, convolved(trial, convolved(trial, x, 1, 1, 1), 3, 2, 16));
    y = build_unary(graph, FORMULA_RELU, add(trial, convolved(trial, y, 3, 1, 1), convolved(trial, x, 1, 2, 1)));
    trial_output(trial,
                 build_softmax(graph, dense(trial, "classes", build_reduce(graph, REDUCE_MEAN, y, 3 << 2, false), 10),
                               -1, false));
}
