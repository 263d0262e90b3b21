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

/* The first elementwise op behind the indices that has such an operand, which no stand-in has replaced. */
static const struct node *find_size(const struct graph *graph, const struct stored *const overrides[],
                                    const struct node *indices, int64_t rows, bool behind[]) {
    memset(behind, 0, (size_t)graph->node_count);
    behind[indices->index] = true;
    for (int at = indices->index; at >= 0; at--) {
        const struct node *node = graph->nodes[at];
        bool moves = node->op == OP_RESHAPE || node->op == OP_VIEW || node->op == OP_CONCAT;
        if (!behind[at] || node->stage != STAGE_RUN || (!moves && node->op != OP_MAP)) continue;
        for (int i = 0; i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            behind[input->index] = true;
            bool replaced = input->op == OP_VARIABLE && overrides[input->as.leaf.stored];
            if (!moves && input->known && !replaced && spells_size(node, input, rows)) return node;
        }
    }
    return NULL;
}

void check_growth(const struct model_file *file, const struct stored *const overrides[], struct graph *graph) {
    if (!overrides || graph_failed(graph)) return;
    bool *behind = malloc((size_t)graph->node_count + 1);
    if (!graph_got_memory(graph, behind)) return;
    FOR_EACH_NODE (node, graph) {
        if (node->op != OP_GATHER && node->op != OP_GATHER_ND) continue;
        const struct node *table = node->inputs[0];
        while (table->op == OP_MAP && table->input_count == 1) table = table->inputs[0];
        if (table->op != OP_VARIABLE) continue;
        int64_t axis = node->as.along.axis, rows = file->tensors[table->as.leaf.stored].shape.dim[axis];
        if (rows == table->shape.dim[axis]) continue;
        const struct node *user = find_size(graph, overrides, node->inputs[1], rows, behind);
        if (!user) continue;
        graph->scope = user->name;
        graph_fail(graph, ERR_INVALID,
                   "it computes the indices from constants that seem to follow from the %" PRId64
                   " rows that were exported; send the ONNX export of these weights instead",
                   rows);
    }
    free(behind);
}
