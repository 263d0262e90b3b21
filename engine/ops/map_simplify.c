/* Keeps shape arithmetic symbolic, and masks as small as they were before they were broadcast. */
#include "engine/graph/build.h"
#include "engine/ops/map.h"
#include "engine/ops/range.h"

static int64_t truncated_quotient(struct dims *dims, int64_t a, int64_t b) {
    int64_t differ = dim_subtract(dims, 1, dim_equal(dims, dim_less(dims, a, 0), dim_less(dims, b, 0)));
    return differ == 0 ? dim_divide(dims, a, b)
                       : dim_select(dims, differ, dim_ceil_divide(dims, a, b), dim_divide(dims, a, b));
}

static bool apply_to_dims(struct dims *dims, enum formula formula, enum dtype dtype, const int64_t in[3],
                          int64_t *out) {
    int64_t a = in[0], b = in[1];
    bool boolean = dtype == DTYPE_BOOL;
    switch (formula) {
    case FORMULA_CAST: *out = boolean ? dim_subtract(dims, 1, dim_equal(dims, a, 0)) : a; return true;
    case FORMULA_SELECT: *out = dim_select(dims, a, b, in[2]); return true;
    case FORMULA_ADD: *out = dim_add(dims, a, b); return !boolean;
    case FORMULA_SUBTRACT: *out = dim_subtract(dims, a, b); return !boolean;
    case FORMULA_MULTIPLY: *out = dim_multiply(dims, a, b); return true;
    case FORMULA_NEGATE: *out = dim_multiply(dims, a, -1); return !boolean;
    case FORMULA_ABSOLUTE: *out = dim_max(dims, a, dim_multiply(dims, a, -1)); return true;
    case FORMULA_QUOTIENT: *out = truncated_quotient(dims, a, b); return true;
    case FORMULA_TRUNCATED_MOD:
        *out = dim_subtract(dims, a, dim_multiply(dims, b, truncated_quotient(dims, a, b)));
        return b != 0;
    case FORMULA_FLOORED_MOD:
        *out = dim_subtract(dims, a, dim_multiply(dims, b, dim_divide(dims, a, b)));
        return b != 0;
    case FORMULA_RAISE: *out = dim_multiply(dims, a, a); return b == 2;
    case FORMULA_MINIMUM: *out = dim_min(dims, a, b); return true;
    case FORMULA_MAXIMUM: *out = dim_max(dims, a, b); return true;
    case FORMULA_EQUAL: *out = dim_equal(dims, a, b); return true;
    case FORMULA_LESS: *out = dim_less(dims, a, b); return true;
    case FORMULA_LESS_OR_EQUAL: *out = dim_subtract(dims, 1, dim_less(dims, b, a)); return true;
    case FORMULA_AND: *out = dim_min(dims, a, b); return boolean;
    case FORMULA_OR: *out = dim_max(dims, a, b); return boolean;
    case FORMULA_XOR: *out = dim_subtract(dims, 1, dim_equal(dims, a, b)); return boolean;
    default: return false;
    }
}

static struct node *follow_dims(struct graph *graph, const struct node *node) {
    enum formula formula = node_formula(node);
    bool wraps = node->dtype != DTYPE_I64 && node->dtype != DTYPE_I32 && node->dtype != DTYPE_BOOL;
    if (formula == FORMULA_COUNT || wraps || !shape_is_static(&node->shape) ||
        shape_elements(&node->shape) > SMALL_TENSOR)
        return NULL;
    int64_t in[3][SMALL_TENSOR], out[SMALL_TENSOR], index[MAX_RANK] = {0};
    struct strided wide[3];
    for (int i = 0; i < node->input_count; i++) {
        if (!node_dims(node->inputs[i], in[i])) return NULL;
        struct strided own = strided_packed(DTYPE_I64, &node->inputs[i]->shape, NULL, NULL);
        wide[i] = strided_broadcast(&own, &node->shape);
    }
    for (int64_t at = 0; at < shape_elements(&node->shape); at++, shape_next(&node->shape, index)) {
        int64_t operands[3] = {0};
        for (int i = 0; i < node->input_count; i++) operands[i] = in[i][strided_offset(&wide[i], index)];
        if (!apply_to_dims(graph->dims, formula, node->dtype, operands, &out[at])) return NULL;
    }
    return build_dims(graph, node->dtype, &node->shape, out);
}

/* What a view repeats, if repeating is all that it does. Otherwise the node itself. */
static struct node *before_broadcast(struct node *node) {
    if (node->op != OP_VIEW || node->inputs[0]->shape.rank > node->shape.rank) return node;
    const struct shape *from = &node->inputs[0]->shape;
    const struct view_attributes *view = &node->as.view;
    for (int i = 0; i < node->shape.rank; i++) {
        int axis = i - (node->shape.rank - from->rank);
        bool repeats = (axis < 0 || from->dim[axis] == 1) && (view->axis[i] < 0 || view->axis[i] == axis);
        bool keeps = axis >= 0 && view->axis[i] == axis && view->step[i] == 1 && from->dim[axis] == node->shape.dim[i];
        if (!(repeats || keeps) || (axis >= 0 && view->start[axis] != 0)) return node;
    }
    return node->inputs[0];
}

static struct node *broadcast_last(struct graph *graph, const struct node *node) {
    struct node *inputs[MAP_MAX_INPUTS];
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        while (before_broadcast(inputs[i]) != inputs[i]) inputs[i] = inputs[i]->inputs[0];
        changed |= inputs[i] != node->inputs[i];
    }
    return changed ? build_expand(graph, graph_add(graph, OP_MAP, inputs, node->input_count, &node->as), &node->shape)
                   : NULL;
}

/* Masks are often ANDed with a condition that is always true. */
static struct node *drop_truth(struct graph *graph, const struct node *node) {
    if (node_formula(node) != FORMULA_AND || node->dtype != DTYPE_BOOL) return NULL;
    for (int i = 0; i < 2; i++) {
        double value;
        if (node->inputs[i]->stage == STAGE_CONSTANT && node_scalar(node->inputs[i], &value) && value != 0)
            return build_expand(graph, node->inputs[1 - i], &node->shape);
    }
    return NULL;
}

struct node *map_simplify(struct graph *graph, const struct node *node) {
    struct node *(*const rules[])(struct graph *, const struct node *) = {follow_dims, range_simplify, broadcast_last,
                                                                          drop_truth};
    struct node *simpler = NULL;
    for (size_t i = 0; !simpler && i < COUNT(rules); i++) simpler = rules[i](graph, node);
    return simpler;
}
