#include "engine/import/norms.h"

struct node *per_channel(struct graph *graph, struct node *x, struct node *scale, struct node *shift, int axis) {
    int rank = rank_of(x);
    struct node *parts[] = {scale, shift};
    for (size_t i = 0; i < COUNT(parts); i++) {
        if (rank_of(parts[i]) > 1) continue; /* ONNX's opset 7 may have one value for each position */
        graph_require(graph, extent_of(parts[i], 0), RELATION_EQUAL, extent_of(x, axis), "the channels");
        parts[i] = along_axis(graph, parts[i], MIN(axis, rank - 1), rank);
    }
    return add(graph, multiply(graph, x, build_cast(graph, parts[0], dtype_of(x))),
               build_cast(graph, parts[1], dtype_of(x)));
}

struct node *batch_normalized(struct graph *graph, struct node *x, const struct batch_statistics *given, double epsilon,
                              int axis) {
    enum dtype dtype = dtype_of(x);
    struct node *deviation =
        build_unary(graph, FORMULA_SQUARE_ROOT, shifted(graph, build_cast(graph, given->variance, dtype), epsilon));
    struct node *scale = divide(graph, build_cast(graph, given->scale, dtype), deviation);
    struct node *drift = multiply(graph, build_cast(graph, given->mean, dtype), scale);
    return per_channel(graph, x, scale, subtract(graph, build_cast(graph, given->shift, dtype), drift), axis);
}

struct node *normalized_in_groups(struct graph *graph, struct node *x, int64_t groups, double epsilon) {
    struct dims *dims = graph->dims;
    int64_t size =
        dim_multiply(dims, dim_divide(dims, x->shape.dim[1], groups), dim_span(dims, &x->shape, 2, x->shape.rank));
    struct node *grouped = build_reshape(graph, x, &SHAPE(x->shape.dim[0], groups, size));
    return build_reshape(graph, build_norm(graph, grouped, NULL, NULL, 2, epsilon, true), &x->shape);
}
