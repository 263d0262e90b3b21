#include "engine/import/growth.h"
#include "engine/ops/op.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A bound may leave out a few rows, for padding and unknown ids. */
static bool is_bound(double value, int64_t rows) {
    enum { MOST_RESERVED_ROWS = 16 };
    return value <= (double)rows && value > (double)MAX(rows / 2, rows - MOST_RESERVED_ROWS - 1);
}

/* Where each field's rows begin, in one table that holds them all. */
static bool are_offsets(const struct node *constant, int64_t rows) {
    int64_t count = shape_elements(&constant->shape);
    double last = -1;
    for (int64_t i = 0; i < count; i++) {
        double offset = dtype_real_at(constant->dtype, constant->known, i);
        if (offset <= last || offset >= (double)rows) return false;
        last = offset;
    }
    return count > 1 && last > (double)count; /* unlike positions */
}

static bool spells_size(const struct node *user, const struct node *constant, int64_t rows) {
    if (node_formula(user) == FORMULA_ADD && are_offsets(constant, rows)) return true;
    for (int64_t i = 0; i < shape_elements(&constant->shape); i++)
        if (is_bound(dtype_real_at(constant->dtype, constant->known, i), rows)) return true;
    return false;
}

static bool passes_ids_on(const struct node *node) {
    return node->stage == STAGE_RUN &&
           (node->op == OP_MAP || node->op == OP_RESHAPE || node->op == OP_VIEW || node->op == OP_CONCAT);
}

/* Marks what the indices are computed from, element by element, and whatever else is computed from those integers. */
static void mark_ids(const struct graph *graph, const struct node *indices, bool marks[]) {
    memset(marks, 0, (size_t)graph->node_count);
    marks[indices->index] = true;
    for (int at = indices->index; at >= 0; at--)
        for (int i = 0; marks[at] && passes_ids_on(graph->nodes[at]) && i < graph->nodes[at]->input_count; i++)
            marks[graph->nodes[at]->inputs[i]->index] = true;
    FOR_EACH_NODE (node, graph)
        for (int i = 0; passes_ids_on(node) && i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            marks[node->index] |= marks[input->index] && input->stage == STAGE_RUN && !dtype_is_real(input->dtype) &&
                                  input->dtype != DTYPE_BOOL;
        }
}

/* The first elementwise op on the ids that has such an operand, which no stand-in has replaced. */
static const struct node *find_size(const struct graph *graph, const struct stored *const overrides[],
                                    const struct node *indices, int64_t rows, bool marks[]) {
    mark_ids(graph, indices, marks);
    FOR_EACH_NODE (node, graph)
        for (int i = 0; marks[node->index] && node->op == OP_MAP && i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            bool replaced = input->op == OP_VARIABLE && overrides[input->as.leaf.stored];
            if (input->known && !replaced && spells_size(node, input, rows)) return node;
        }
    return NULL;
}

/* Whether a view ends where the table used to, as one of `table(arange(rows))` does. */
static bool stops_at(const struct node *node, int axis, int64_t rows) {
    const struct view_attributes *view = &node->as.view;
    for (int i = 0; i < node->shape.rank; i++)
        if (view->axis[i] == axis && view->step[i] == 1 && node->shape.dim[i] > 1 &&
            view->start[axis] + node->shape.dim[i] == rows)
            return true;
    return false;
}

void check_growth(const struct model_file *file, const struct stored *const overrides[], struct graph *graph) {
    if (!overrides || graph_failed(graph)) return;
    bool *marks = malloc((size_t)graph->node_count + 1);
    if (!graph_got_memory(graph, marks)) return;
    FOR_EACH_NODE (node, graph) {
        if (node->op != OP_GATHER && node->op != OP_GATHER_ND && node->op != OP_VIEW) continue;
        const struct node *table = node->inputs[0];
        while (table->op == OP_MAP && table->input_count == 1) table = table->inputs[0];
        if (table->op != OP_VARIABLE) continue;
        int axis = node->op == OP_VIEW ? 0 : (int)node->as.along.axis;
        int64_t rows = file->tensors[table->as.leaf.stored].shape.dim[axis];
        if (rows == table->shape.dim[axis]) continue;
        const struct node *user = node->op != OP_VIEW ? find_size(graph, overrides, node->inputs[1], rows, marks)
                                  : stops_at(node, axis, rows) ? node
                                                               : NULL;
        if (!user) continue;
        graph->scope = user->name;
        graph_fail(graph, ERR_INVALID,
                   "it has constants that seem to follow from the %" PRId64
                   " rows that were exported; send the ONNX export of these weights instead",
                   rows);
    }
    free(marks);
}
