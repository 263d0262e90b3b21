/* Restates pools and convolutions in forms that have quicker kernels. */
#include "engine/compile/rewrite.h"
#include <string.h>

/* The maximum of a wide window that steps by 1 is that of its rows' maxima, which its neighbours share. */
struct node *separate_maximum(struct graph *graph, struct node *node) {
    enum { FEWEST_TAPS = 5 };
    if (node->op != OP_POOL || node->as.pool.pooling != POOL_MAX) return NULL;
    const struct window *window = &node->as.pool.window;
    const int space = node->shape.rank - 2;
    for (int i = 0; i < space; i++)
        if (space == 1 || window->size[i] < FEWEST_TAPS || window->stride[i] > 1) return NULL;
    struct node *x = node->inputs[0];
    for (int axis = space - 1; axis >= 0; axis--) {
        struct window line = *window;
        for (int i = 0; i < space; i++)
            if (i != axis) line.size[i] = line.dilation[i] = 1, line.before[i] = line.after[i] = 0;
        x = build_pool(graph, x, POOL_MAX, &line, false);
    }
    return x && shape_equal(&x->shape, &node->shape) ? x : NULL;
}

/* A few filters for each channel make an ordinary depthwise convolution of the channels repeated. */
struct node *repeat_channels(struct graph *graph, struct node *node) {
    enum { MOST_REPEATS = 8 };
    if (node->op != OP_CONV) return NULL;
    struct node *x = node->inputs[LAYER_X];
    const struct shape *filters = &node->inputs[LAYER_WEIGHT]->shape;
    const int64_t groups = node->as.conv.groups;
    if (!shape_is_static(filters) || groups == 1 || filters->dim[1] != 1 || filters->dim[0] <= groups ||
        filters->dim[0] > MOST_REPEATS * groups)
        return NULL;
    struct shape apart = SHAPE(x->shape.dim[0], groups, 1), joined = x->shape;
    for (int axis = 2; axis < joined.rank; axis++) apart.dim[apart.rank++] = joined.dim[axis];
    x = build_reshape(graph, x, &apart);
    apart.dim[2] = filters->dim[0] / groups, joined.dim[1] = filters->dim[0];
    struct node *inputs[LAYER_RESIDUAL + 1] = {0}, depthwise = *node;
    memcpy(inputs, node->inputs, sizeof(struct node *) * (size_t)node->input_count);
    inputs[LAYER_X] = build_reshape(graph, build_expand(graph, x, &apart), &joined);
    depthwise.as.conv.groups = filters->dim[0];
    return rebuild(graph, &depthwise, inputs);
}
