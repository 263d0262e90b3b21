#include "engine/ops/layer.h"

void multiply_matrices(const double *a, const double *b, double *c, int64_t m, int64_t k, int64_t n) {
    for (int64_t i = 0; i < m * n; i++) c[i] = 0;
    for (int64_t i = 0; i < m; i++)
        for (int64_t p = 0; p < k; p++) {
            double factor = a[i * k + p];
#pragma omp simd
            for (int64_t j = 0; j < n; j++) c[i * n + j] += factor * b[p * n + j];
        }
}

void layer_check(struct graph *graph, struct node *node, int axis) {
    node->dtype = node->inputs[LAYER_X]->dtype;
    require_real(graph, node->inputs[LAYER_X]);
    for (int i = LAYER_WEIGHT; i <= LAYER_RESIDUAL; i++) require_type(graph, node->inputs[i], node->dtype);
    require_shape(graph, node->inputs[LAYER_BIAS], &SHAPE(node->shape.dim[axis]), "the bias");
    require_shape(graph, node->inputs[LAYER_RESIDUAL], &node->shape, "the residual");
}

static bool is_absent_or_split(const struct sbp_query *query, int input, int axis) {
    return query->shapes[input].rank == 0 || sbp_equal(&query->inputs[input], &(struct sbp){SBP_SPLIT, axis, 1});
}

bool layer_splits_filters(const struct sbp_query *query, int filter_axis, int axis, struct sbp *out) {
    *out = (struct sbp){SBP_SPLIT, axis, 1};
    return query->inputs[LAYER_X].kind == SBP_BROADCAST && is_absent_or_split(query, LAYER_WEIGHT, filter_axis) &&
           is_absent_or_split(query, LAYER_BIAS, 0) && is_absent_or_split(query, LAYER_RESIDUAL, axis);
}

void layer_finish(const struct operands *operands, int axis, const struct activation *activation) {
    const struct shape *shape = &operands->out->shape;
    const double *bias = operands->in[LAYER_BIAS].data, *residual = operands->in[LAYER_RESIDUAL].data;
    double *y = operands->out->data;
    int64_t inner = shape_span(shape, axis + 1, shape->rank), count = shape_elements(shape);
    for (int64_t i = 0; i < count; i++)
        y[i] = activation_apply(activation,
                                y[i] + (bias ? bias[i / inner % shape->dim[axis]] : 0) + (residual ? residual[i] : 0));
}

static bool is_sane(int64_t number, int64_t least) { return number >= least && number <= INT32_MAX; }

static int64_t count_windows(struct graph *graph, const struct window *window, int axis, int64_t extent,
                             enum overhang overhang) {
    struct dims *dims = graph->dims;
    int64_t stride = window->stride[axis], reach = dim_number((window->size[axis] - 1) * window->dilation[axis] + 1);
    int64_t started = dim_add(dims, extent, window->before[axis]), padded = dim_add(dims, started, window->after[axis]);
    int64_t room = dim_subtract(dims, padded, reach);
    int64_t within = dim_add(dims, dim_divide(dims, room, stride), 1);
    int64_t overhanging = dim_add(dims, dim_ceil_divide(dims, room, stride), 1);
    /* Where any input that is not empty holds a window, the count stays a plain quotient. */
    bool fits = overhang == OVERHANG_NONE || dim_proves_at_most(dims, dim_subtract(dims, extent, 1), room);
    int64_t excess = !fits ? 2 * stride - 1 : overhang == OVERHANG_LAST ? stride - 1 : 0;
    graph_require(graph, reach - excess, RELATION_AT_MOST, padded, "the window, against its padded input");
    /* No window starts in the trailing padding. */
    if (overhang == OVERHANG_LAST) return dim_min(dims, overhanging, dim_ceil_divide(dims, started, stride));
    return fits || stride == 1 ? within : dim_max(dims, within, dim_min(dims, overhanging, 1));
}

bool window_infer(struct graph *graph, struct node *node, const struct window *window, enum overhang overhang) {
    node->shape = node->inputs[0]->shape;
    int space = node->shape.rank - 2;
    if (space < 1 || space > MAX_SPACE)
        return graph_fail(graph, ERR_UNSUPPORTED, "the input has rank %d, expected 3 to %d", node->shape.rank,
                          2 + MAX_SPACE);
    for (int i = 0; i < space; i++) {
        if (!is_sane(window->size[i], 1) || !is_sane(window->stride[i], 1) || !is_sane(window->dilation[i], 1) ||
            (dim_is_number(window->before[i]) && !is_sane(window->before[i], 0)) ||
            (dim_is_number(window->after[i]) && !is_sane(window->after[i], 0)))
            return graph_fail(graph, ERR_INVALID, "a window's size, stride, dilation or padding is out of range");
        node->shape.dim[2 + i] = count_windows(graph, window, i, node->shape.dim[2 + i], overhang);
    }
    return !graph_failed(graph);
}

void window_axes(const struct window *window, const struct shape *in, const struct shape *out,
                 struct sweep_axis axes[MAX_SPACE]) {
    for (int axis = 0; axis < MAX_SPACE; axis++) {
        int i = axis - (MAX_SPACE - (in->rank - 2));
        axes[axis] = i < 0
                         ? (struct sweep_axis){1, 1, 0, 0, 1, 1, 1}
                         : (struct sweep_axis){in->dim[2 + i],  out->dim[2 + i],   window->before[i],  window->after[i],
                                               window->size[i], window->stride[i], window->dilation[i]};
    }
}
