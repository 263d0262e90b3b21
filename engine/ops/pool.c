#include "engine/ops/layer.h"
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    node->dtype = node->inputs[0]->dtype;
    require_real(graph, node->inputs[0]);
    window_infer(graph, node, &node->as.pool.window, node->as.pool.round_up ? OVERHANG_LAST : OVERHANG_LONE);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) { return sbp_along_free_axis(query, ~3U, out); }

/* How many of a window's taps lie before `limit`. */
static int64_t taps_before(const struct sweep_axis *axis, int64_t position, int64_t limit) {
    int64_t room = limit - window_source(axis, position, 0);
    return room <= 0 ? 0 : MIN(CEIL_DIV(room, axis->dilation), axis->size);
}

static double pool_window(const double *plane, const struct sweep_axis axes[MAX_SPACE], const int64_t position[],
                          int64_t pooling) {
    int64_t first[MAX_SPACE], tap[MAX_RANK] = {0};
    struct shape inside = {MAX_SPACE};
    double with_padding = 1, sum = 0, peak = -INFINITY;
    for (int i = 0; i < MAX_SPACE; i++) {
        first[i] = taps_before(&axes[i], position[i], 0);
        inside.dim[i] = taps_before(&axes[i], position[i], axes[i].in) - first[i];
        with_padding *= (double)taps_before(&axes[i], position[i], axes[i].in + axes[i].after);
    }
    for (int64_t left = shape_elements(&inside); left > 0; left--, shape_next(&inside, tap)) {
        int64_t at = 0;
        for (int i = 0; i < MAX_SPACE; i++)
            at = at * axes[i].in + window_source(&axes[i], position[i], first[i] + tap[i]);
        sum += plane[at];
        if (plane[at] > peak || isnan(plane[at])) peak = plane[at];
    }
    return pooling == POOL_MAX ? peak : sum / (pooling == POOL_MEAN ? (double)shape_elements(&inside) : with_padding);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct tensor *x = &operands->in[0];
    struct sweep_axis axes[MAX_SPACE];
    window_axes(&operands->as->pool.window, &x->shape, &operands->out->shape, axes);
    struct shape positions = SHAPE(shape_span(&x->shape, 0, 2), axes[0].out, axes[1].out, axes[2].out);
    int64_t index[MAX_RANK] = {0}, plane = shape_span(&x->shape, 2, x->shape.rank);
    double *y = operands->out->data;
    do *y++ = pool_window((const double *)x->data + index[0] * plane, axes, index + 1, operands->as->pool.pooling);
    while (shape_next(&positions, index));
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    double taps = 1;
    for (int i = 0; i < last->rank - 2; i++) taps *= (double)as->pool.window.size[i];
    return taps;
}

const struct op op_pool = {.name = "pool",
                           .required_inputs = 1,
                           .most_inputs = 1,
                           .attribute_bytes = sizeof(struct pool_attributes),
                           .attribute_dims = 2 * MAX_SPACE,
                           .infer = infer,
                           .sbp = sbp,
                           .cost = cost,
                           .in_doubles = true,
                           .reference = reference};
