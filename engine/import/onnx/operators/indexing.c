/* Ops that move elements by indices. */
#include "engine/import/onnx/step.h"

static struct node *gather(struct step *step) {
    return build_gather(step->graph, step->in[0], step->in[1],
                        axis_attribute(step, "axis", 0, step->in[0]->shape.rank));
}

static struct node *gather_by_element(struct step *step) {
    int axis = axis_attribute(step, "axis", 0, step->in[0]->shape.rank);
    return gather_elements(step->graph, step->in[0], step->in[1], axis);
}

static struct node *gather_nd(struct step *step) {
    int64_t shared = integer_attribute(step, "batch_dims", 0);
    if (!REQUIRE(step->graph, shared >= 0 && shared < step->in[0]->shape.rank, "'batch_dims' is out of range"))
        return NULL;
    return build_gather_nd(step->graph, step->in[0], step->in[1], (int)shared);
}

static struct node *reverse_sequence(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int batch = axis_attribute(step, "batch_axis", 1, 2), time = axis_attribute(step, "time_axis", 0, 2);
    if (!require_rank(step, 0, 2, MAX_RANK) || !REQUIRE(graph, batch != time, "the two axes are the same")) return NULL;
    struct node *lengths = along_axis(graph, step->in[1], 0, 2),
                *at = positions(graph, DTYPE_I64, x->shape.dim[time], 1, 2);
    at = build_select(graph, less(graph, at, lengths), shifted(graph, subtract(graph, lengths, at), -1), at);
    x = build_gather_nd(graph, move_axis(graph, x, batch, 0), insert_axis(graph, at, 2), 1);
    return move_axis(graph, x, 0, batch);
}

static enum formula combination(const struct step *step) {
    static const enum formula formulas[] = {FORMULA_LOAD, FORMULA_ADD, FORMULA_MULTIPLY, FORMULA_MINIMUM,
                                            FORMULA_MAXIMUM};
    return formulas[choice_attribute(step, "reduction", "none add mul min max")];
}

static struct node *scatter_by_element(struct step *step) {
    int axis = axis_attribute(step, "axis", 0, step->in[0]->shape.rank);
    return scatter_elements(step->graph, step->in[0], step->in[1], step->in[2], axis, combination(step));
}

static struct node *scatter_by_coordinates(struct step *step) {
    return scatter_nd(step->graph, step->in[0], step->in[1], step->in[2], 0, combination(step));
}

static struct node *tensor_scatter(struct step *step) {
    struct graph *graph = step->graph;
    struct node *cache = step->in[0], *update = step->in[1];
    int axis = axis_attribute(step, "axis", -2, cache->shape.rank);
    if (!REQUIRE(graph, axis > 0, "axis 0 is the batch")) return NULL;
    struct node *at = positions(graph, DTYPE_I64, extent_of(update, axis), 1, 2);
    if (step->in[2]) at = add(graph, at, along_axis(graph, step->in[2], 0, 2));
    if (choice_attribute(step, "mode", "linear circular"))
        at = modulo(graph, at, dim_scalar(graph, DTYPE_I64, extent_of(cache, axis)));
    at = insert_axis(graph, broadcast_to(graph, at, &SHAPE(extent_of(cache, 0), extent_of(update, axis))), 2);
    cache = scatter_nd(graph, move_axis(graph, cache, axis, 1), at, move_axis(graph, update, axis, 1), 1, FORMULA_LOAD);
    return move_axis(graph, cache, 1, axis);
}

static struct node *top_k(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int axis = axis_attribute(step, "axis", -1, x->shape.rank), last = x->shape.rank - 1;
    int64_t count = size_input(step, 1, "K", integer_attribute(step, "k", -1));
    struct node *order =
        sorted_order(graph, move_axis(graph, x, axis, last), count, integer_attribute(step, "largest", 1));
    order = move_axis(graph, order, last, axis);
    set_output(step, 1, order);
    return gather_elements(graph, x, order, axis);
}

const struct onnx_operator onnx_indexing_operators[] = {
    {"Gather", 1, 2, 2, gather, 0, "axis"},
    {"GatherElements", 11, 2, 2, gather_by_element, 0, "axis"},
    {"GatherND", 11, 2, 2, gather_nd, 0, "batch_dims"},
    {"ReverseSequence", 10, 2, 2, reverse_sequence, 0, "batch_axis time_axis"},
    {"Scatter", 9, 3, 3, scatter_by_element, 0, "axis"},
    {"ScatterElements", 11, 3, 3, scatter_by_element, 0, "axis reduction"},
    {"ScatterND", 11, 3, 3, scatter_by_coordinates, 0, "reduction"},
    {"TensorScatter", 24, 2, 3, tensor_scatter, 0, "axis mode"},
    {"TopK", 1, 1, 2, top_k, 0, "axis k largest sorted"},
    {0},
};
