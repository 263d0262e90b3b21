#include "engine/ops/range.h"
#include "engine/graph/build.h"

static bool range_of_elements(const struct node *node, struct range_attributes *out) {
    const int64_t *elements = node->op == OP_DIMS             ? node->as.dims.element
                              : node->stage == STAGE_CONSTANT ? node->known
                                                              : NULL;
    if (!elements || shape_elements(&node->shape) == 0) return false;
    *out = (struct range_attributes){elements[0]};
    if (node->op == OP_DIMS) return shape_elements(&node->shape) == 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->shape.dim[axis] > 1)
            out->step[axis] = elements[shape_span(&node->shape, axis + 1, node->shape.rank)] - elements[0];
    int64_t index[MAX_RANK] = {0};
    do {
        int64_t expected = out->start;
        for (int axis = 0; axis < node->shape.rank; axis++) expected += out->step[axis] * index[axis];
        if (*elements++ != expected || expected < -DIM_SYMBOL_LIMIT || expected > DIM_SYMBOL_LIMIT) return false;
    } while (shape_next(&node->shape, index));
    return true;
}

bool range_of_node(const struct node *node, const struct shape *shape, struct range_attributes *out) {
    struct range_attributes own = node->as.range;
    if (node->dtype != DTYPE_I64 || (node->op != OP_RANGE && !range_of_elements(node, &own))) return false;
    *out = (struct range_attributes){own.start};
    int added = shape->rank - node->shape.rank;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        if (node->shape.dim[axis] == 1 || own.step[axis] == 0) continue;
        if (node->shape.dim[axis] != shape->dim[added + axis]) return false; /* it may or may not be repeated */
        out->step[added + axis] = own.step[axis];
    }
    return true;
}

static struct node *range_build(struct graph *graph, const struct range_attributes *range, const struct shape *shape) {
    return graph_add_shaped(graph, OP_RANGE, NULL, &(union attributes){.range = *range}, DTYPE_I64, shape);
}

static bool is_uniform(const struct range_attributes *range) {
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (range->step[axis] != 0) return false;
    return true;
}

/* Dims saturate where INT64 wraps, as it does in a hash of positions. */
static bool is_modest(const struct range_attributes *range) {
    for (int axis = -1; axis < MAX_RANK; axis++) {
        int64_t dim = axis < 0 ? range->start : range->step[axis];
        if (dim_is_number(dim) && MAX(dim, -dim) > MAX_ELEMENTS) return false;
    }
    return true;
}

/* a + factor * b */
static struct range_attributes combine(struct dims *dims, struct range_attributes a, int64_t factor,
                                       const struct range_attributes *b) {
    a.start = dim_add(dims, a.start, dim_multiply(dims, factor, b->start));
    for (int axis = 0; axis < MAX_RANK; axis++)
        a.step[axis] = dim_add(dims, a.step[axis], dim_multiply(dims, factor, b->step[axis]));
    return a;
}

static bool proves_at_least(struct dims *dims, const struct range_attributes *range, int64_t least) {
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (!dim_proves_at_most(dims, 0, range->step[axis])) return false;
    return dim_proves_at_most(dims, least, range->start);
}

static struct node *simplify_map(struct graph *graph, const struct node *node) {
    struct range_attributes a, b, zero = {0}, result;
    if (node->input_count != 2 || !range_of_node(node->inputs[0], &node->shape, &a) ||
        !range_of_node(node->inputs[1], &node->shape, &b))
        return NULL;
    enum formula formula = node_formula(node);
    if (formula == FORMULA_LESS || formula == FORMULA_LESS_OR_EQUAL) {
        struct range_attributes rise = combine(graph->dims, b, -1, &a), fall = combine(graph->dims, a, -1, &b);
        bool always = proves_at_least(graph->dims, &rise, formula == FORMULA_LESS);
        if (!always && !proves_at_least(graph->dims, &fall, formula != FORMULA_LESS)) return NULL;
        return build_expand(graph, build_scalar(graph, DTYPE_BOOL, always), &node->shape);
    }
    if (formula == FORMULA_ADD || formula == FORMULA_SUBTRACT)
        result = combine(graph->dims, a, formula == FORMULA_ADD ? 1 : -1, &b);
    else if (formula == FORMULA_MULTIPLY && is_uniform(&a))
        result = combine(graph->dims, zero, a.start, &b);
    else if (formula == FORMULA_MULTIPLY && is_uniform(&b))
        result = combine(graph->dims, zero, b.start, &a);
    else
        return NULL;
    return is_modest(&result) ? range_build(graph, &result, &node->shape) : NULL;
}

static struct node *simplify_view(struct graph *graph, const struct node *node, const struct range_attributes *source) {
    const struct view_attributes *view = &node->as.view;
    const struct shape *from = &node->inputs[0]->shape;
    struct range_attributes result = {source->start};
    for (int axis = 0; axis < from->rank; axis++)
        result.start =
            dim_add(graph->dims, result.start, dim_multiply(graph->dims, view->start[axis], source->step[axis]));
    for (int i = 0; i < node->shape.rank; i++) {
        int64_t axis = view->axis[i];
        if (axis < 0 || source->step[axis] == 0) continue;
        if (!dim_proves_at_most(graph->dims, node->shape.dim[i], from->dim[axis])) return NULL;
        result.step[i] = dim_multiply(graph->dims, view->step[i], source->step[axis]);
    }
    return range_build(graph, &result, &node->shape);
}

/* Only a reshape that adds or drops axes of 1. */
static struct node *simplify_reshape(struct graph *graph, const struct node *node,
                                     const struct range_attributes *source) {
    const struct shape *from = &node->inputs[0]->shape;
    struct range_attributes result = {source->start};
    for (int i = 0, axis = 0; i < node->shape.rank; i++) {
        if (node->shape.dim[i] == 1) continue;
        while (axis < from->rank && from->dim[axis] == 1) axis++;
        if (axis == from->rank || from->dim[axis] != node->shape.dim[i]) return NULL;
        result.step[i] = source->step[axis++];
    }
    return range_build(graph, &result, &node->shape);
}

struct node *range_simplify(struct graph *graph, const struct node *node) {
    if (node->op == OP_MAP) return simplify_map(graph, node);
    struct range_attributes source;
    const struct node *input = node->inputs[0];
    if (!range_of_node(input, &input->shape, &source) || (input->op != OP_RANGE && is_uniform(&source))) return NULL;
    return node->op == OP_VIEW ? simplify_view(graph, node, &source) : simplify_reshape(graph, node, &source);
}

bool range_select(struct graph *graph, const struct range_attributes *range, const struct shape *shape, int first,
                  int axis, struct view_attributes *view) {
    if (!proves_at_least(graph->dims, range, 0)) return false;
    view->start[axis] = range->start;
    for (int i = 0, moving = 0; i < shape->rank; i++) {
        if (range->step[i] == 0) continue;
        if (moving++ || !dim_is_number(range->step[i]) || view->axis[first + i] >= 0) return false;
        view->axis[first + i] = axis;
        view->step[first + i] = range->step[i];
    }
    return true;
}

struct node *range_view(struct graph *graph, struct node *x, const struct view_attributes *view,
                        const struct shape *shape) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t end = dim_add(graph->dims, view->start[axis], 1);
        for (int i = 0; i < shape->rank; i++) {
            if (view->axis[i] != axis) continue;
            int64_t before_first = dim_subtract(graph->dims, end, view->step[i]);
            end = dim_add(graph->dims, before_first, dim_multiply(graph->dims, view->step[i], shape->dim[i]));
            /* An empty range reaches nothing, wherever it starts. */
            if (!dim_proves_at_most(graph->dims, before_first, 0))
                end = dim_select(graph->dims, dim_less(graph->dims, 0, shape->dim[i]), end, 0);
        }
        graph_require(graph, end, RELATION_AT_MOST, x->shape.dim[axis], "the reach of an index");
    }
    return graph_add_shaped(graph, OP_VIEW, x, &(union attributes){.view = *view}, x->dtype, shape);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    for (int axis = 0; axis < query->shape->rank; axis++) {
        *out = (struct sbp){SBP_SPLIT, axis};
        if (dim_mentions(query->dims, query->shape->dim[axis], query->rows))
            return query->as->range.step[axis] == 0 &&
                   dim_divides(query->dims, query->shape->dim[axis], query->rows, &out->inner);
    }
    return false;
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct range_attributes *range = &operands->as->range;
    const struct shape *shape = &operands->out->shape;
    int64_t *out = operands->out->data, index[MAX_RANK] = {0};
    do {
        *out = range->start;
        for (int axis = 0; axis < shape->rank; axis++) *out += range->step[axis] * index[axis];
        out++;
    } while (shape_next(shape, index));
    return true;
}

const struct op op_range = {.name = "range",
                            .attribute_bytes = sizeof(struct range_attributes),
                            .attribute_dims = 1 + MAX_RANK,
                            .sbp = sbp,
                            .reference = reference};
