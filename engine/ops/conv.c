#include "engine/ops/layer.h"

static void infer(struct graph *graph, struct node *node) {
    const struct conv_attributes *conv = &node->as.conv;
    const struct node *x = node->inputs[LAYER_X], *weight = node->inputs[LAYER_WEIGHT];
    if (!window_infer(graph, node, &conv->window, OVERHANG_NONE)) return;
    struct shape expected = {x->shape.rank, {weight->shape.dim[0], weight->shape.dim[1]}};
    for (int axis = 2; axis < expected.rank; axis++) expected.dim[axis] = conv->window.size[axis - 2];
    if (!require_shape(graph, weight, &expected, "the weight's window")) return;
    int64_t filters = weight->shape.dim[0], per_group;
    if (conv->groups < 1 || conv->groups > INT32_MAX || !dim_divides(graph->dims, filters, conv->groups, &per_group)) {
        graph_fail(graph, ERR_INVALID, "the groups do not divide %s filters", dim_text(graph->dims, filters).text);
        return;
    }
    graph_require(graph, x->shape.dim[1], RELATION_EQUAL, dim_multiply(graph->dims, weight->shape.dim[1], conv->groups),
                  "the input's channels, against the weight's");
    node->shape.dim[1] = filters;
    layer_check(graph, node, 1);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_with_residual(query, LAYER_RESIDUAL, ~1U, out) ||
           (query->as->conv.groups == 1 && layer_splits_filters(query, 0, 1, out));
}

/* Lays out as columns what each window of one output row sees: [channels * taps, width]. */
static void unfold_row(const double *x, int64_t channels, const struct sweep_axis axes[MAX_SPACE], int64_t row,
                       double *columns) {
    const struct sweep_axis *depth = &axes[0], *height = &axes[1], *width = &axes[2];
    struct shape taps = SHAPE(channels, depth->size, height->size, width->size);
    int64_t tap[MAX_RANK] = {0};
    for (int64_t i = 0; i < shape_elements(&taps); i++, shape_next(&taps, tap)) {
        int64_t z = window_source(depth, row / height->out, tap[1]),
                y = window_source(height, row % height->out, tap[2]);
        bool inside = z >= 0 && z < depth->in && y >= 0 && y < height->in;
        for (int64_t position = 0; position < width->out; position++) {
            int64_t at = window_source(width, position, tap[3]);
            *columns++ = inside && at >= 0 && at < width->in
                             ? x[((tap[0] * depth->in + z) * height->in + y) * width->in + at]
                             : 0;
        }
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct conv_attributes *conv = &operands->as->conv;
    const struct tensor *x = &operands->in[LAYER_X], *weight = &operands->in[LAYER_WEIGHT], *out = operands->out;
    struct sweep_axis axes[MAX_SPACE];
    window_axes(&conv->window, &x->shape, &out->shape, axes);
    int rank = x->shape.rank;
    int64_t channels = weight->shape.dim[1], filters = weight->shape.dim[0] / conv->groups;
    int64_t taps = shape_span(&weight->shape, 1, rank), width = axes[2].out, rows = axes[0].out * axes[1].out;
    struct tensor columns;
    if (!tensor_allocate(&columns, DTYPE_F64, &SHAPE(taps, width), err)) return false;
    for (int64_t group = 0; group < x->shape.dim[0] * conv->groups; group++)
        for (int64_t row = 0; row < rows; row++) {
            unfold_row((const double *)x->data + group * channels * shape_span(&x->shape, 2, rank), channels, axes, row,
                       columns.data);
            for (int64_t f = 0; f < filters; f++)
                multiply_matrices((const double *)weight->data + (group % conv->groups * filters + f) * taps,
                                  columns.data, (double *)out->data + ((group * filters + f) * rows + row) * width, 1,
                                  taps, width);
        }
    tensor_free(&columns);
    layer_finish(operands, 1, &conv->activation);
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    (void)as;
    return 2 * (double)shape_span(last, 1, last->rank);
}

const struct op op_conv = {.name = "conv",
                           .required_inputs = 2,
                           .most_inputs = 4,
                           .attribute_bytes = sizeof(struct conv_attributes),
                           .attribute_dims = 2 * MAX_SPACE,
                           .infer = infer,
                           .sbp = sbp,
                           .cost = cost,
                           .in_doubles = true,
                           .reference = reference};
