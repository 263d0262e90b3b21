#include "engine/import/fraction.h"
#include "engine/graph/control.h"
#include "engine/ops/op.h"
#include <math.h>

enum { LARGEST_BOTTOM = 1024, MOST_VISITS = 64, MOST_LEAVES = MOST_VISITS };

struct search {
    struct dims *dims;
    int visits, leaf_count;
    struct node *leaves[MOST_LEAVES]; /* pinned only if the search succeeds */
};

bool real_fraction(double real, struct fraction *out) {
    for (int64_t bottom = 1; bottom <= LARGEST_BOTTOM && fabs(real) <= INT32_MAX; bottom++) {
        double top = rint(real * (double)bottom);
        if ((float)(top / (double)bottom) != (float)real) continue;
        *out = (struct fraction){(int64_t)top, bottom, top != real * (double)bottom};
        return true;
    }
    return false;
}

static struct fraction whole(int64_t dim) { return (struct fraction){dim, 1}; }

static struct fraction truncated(struct dims *dims, struct fraction a) {
    return whole(dim_select(dims, dim_less(dims, a.top, 0), dim_ceil_divide(dims, a.top, a.bottom),
                            dim_divide(dims, a.top, a.bottom)));
}

static bool apply(struct dims *dims, const struct node *node, struct fraction a, struct fraction b,
                  struct fraction *out) {
    int64_t left = dim_multiply(dims, a.top, b.bottom), right = dim_multiply(dims, b.top, a.bottom);
    *out = (struct fraction){0, dim_multiply(dims, a.bottom, b.bottom), a.rounded || b.rounded};
    switch (node_formula(node)) {
    case FORMULA_CAST: *out = a; return dtype_is_real(node->dtype);
    case FORMULA_ROUND_DOWN: *out = whole(dim_divide(dims, a.top, a.bottom)); return true;
    case FORMULA_ROUND_UP: *out = whole(dim_ceil_divide(dims, a.top, a.bottom)); return true;
    case FORMULA_ADD: out->top = dim_add(dims, left, right); return !(a.rounded && b.rounded);
    case FORMULA_SUBTRACT: out->top = dim_subtract(dims, left, right); return !(a.rounded && b.rounded);
    case FORMULA_MINIMUM: out->top = dim_min(dims, left, right); return true;
    case FORMULA_MAXIMUM: out->top = dim_max(dims, left, right); return true;
    /* A product of rounded numbers, or a quotient by one, may fall just short of the integer that it should be. */
    case FORMULA_MULTIPLY: out->top = dim_multiply(dims, a.top, b.top); return !out->rounded;
    case FORMULA_QUOTIENT:
        *out = (struct fraction){left, right, out->rounded || !dim_is_number(right) || (right & (right - 1))};
        return !b.rounded && right != 0 && dim_proves_at_most(dims, 0, right);
    default: return false;
    }
}

static bool follow(struct search *search, struct node *node, int64_t index, struct fraction *out);

static bool follow_formula(struct search *search, struct node *node, int64_t index, struct fraction *out) {
    struct fraction in[2] = {whole(1), whole(1)};
    if (node->input_count > 2) return false;
    for (int i = 0; i < node->input_count; i++) {
        int64_t count = dim_span(search->dims, &node->inputs[i]->shape, 0, node->inputs[i]->shape.rank);
        if (count != 1 && count != shape_elements(&node->shape)) return false;
        if (!follow(search, node->inputs[i], count == 1 ? 0 : index, &in[i])) return false;
    }
    return apply(search->dims, node, in[0], in[1], out);
}

static bool follow(struct search *search, struct node *node, int64_t index, struct fraction *out) {
    int64_t dims[SMALL_TENSOR];
    if (search->visits++ >= MOST_VISITS || !shape_is_static(&node->shape) ||
        shape_elements(&node->shape) > SMALL_TENSOR || index < 0 || index >= shape_elements(&node->shape))
        return false;
    if (node_dims(node, dims)) return *out = whole(dims[index]), true;
    if (node->dtype != DTYPE_F32 && node->dtype != DTYPE_F64) return false;
    if (node->known) {
        search->leaves[search->leaf_count++] = node;
        return real_fraction(dtype_real_at(node->dtype, node->known, index), out);
    }
    if (node->op == OP_MAP) return follow_formula(search, node, index, out);
    if (node->op == OP_RESHAPE) return follow(search, node->inputs[0], index, out);
    if (!node->input_count || node->inputs[0]->shape.rank != 1) return false;
    if (node->op == OP_GATHER && node_dims(node->inputs[1], dims) && dim_is_number(dims[index]))
        return follow(search, node->inputs[0], dims[index] + (dims[index] < 0 ? node->inputs[0]->shape.dim[0] : 0),
                      out);
    if (node->op == OP_VIEW && (node->shape.rank == 0 || (node->shape.rank == 1 && node->as.view.axis[0] == 0)))
        return follow(search, node->inputs[0], node->as.view.start[0] + index * node->as.view.step[0], out);
    for (int i = 0; node->op == OP_CONCAT && i < node->input_count; index -= node->inputs[i++]->shape.dim[0])
        if (index < node->inputs[i]->shape.dim[0]) return follow(search, node->inputs[i], index, out);
    return false;
}

bool node_fraction(struct graph *graph, struct node *node, int64_t index, struct fraction *out) {
    struct search search = {graph->dims};
    if (!follow(&search, node, index, out)) return false;
    for (int i = 0; i < search.leaf_count; i++) graph_pin(search.leaves[i]);
    return true;
}

struct node *truncated_dims(struct graph *graph, struct node *node, enum dtype dtype) {
    if (!dtype_is_real(node->dtype) || !shape_is_static(&node->shape)) return NULL;
    int64_t count = shape_elements(&node->shape), dims[SMALL_TENSOR];
    if (count > SMALL_TENSOR) return NULL;
    if (node->known) { /* An integer spells a shape or an index, and is part of the job. */
        graph_pin(node);
        return NULL;
    }
    for (int64_t i = 0; i < count; i++) {
        struct fraction fraction;
        if (!node_fraction(graph, node, i, &fraction)) return NULL;
        dims[i] = truncated(graph->dims, fraction).top;
    }
    return build_dims(graph, dtype, &node->shape, dims);
}

int64_t whole_dim(struct graph *graph, struct node *x) {
    if (!(x = build_reshape(graph, x, &(struct shape){0}))) return 0;
    struct node *exact = truncated_dims(graph, x, DTYPE_I64);
    int64_t dims[SMALL_TENSOR];
    return graph_measure(graph, exact ? exact : build_cast(graph, x, DTYPE_I64), 0, dims) ? dims[0] : 0;
}
