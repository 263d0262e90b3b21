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

const struct onnx_operator onnx_indexing_operators[] = {
    {"Gather", 1, 2, 2, gather, 0, "axis"},
    {"GatherElements", 11, 2, 2, gather_by_element, 0, "axis"},
    {"GatherND", 11, 2, 2, gather_nd, 0, "batch_dims"},
    {"ReverseSequence", 10, 2, 2, reverse_sequence, 0, "batch_axis time_axis"},
    {0},
};
