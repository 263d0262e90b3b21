/* Finds weighted sums of gathers, so that what is gathered is never stored. */
#include "engine/compile/rewrite.h"

enum { MOST_TAPS = 64 };

/* One gather, and what multiplies it. */
struct term {
    struct node *data, *indices, *weights; /* the last two have one shape, and there may be no weights */
    struct blend_attributes as;
    int end_axis; /* of the result, after those that the indices give */
};

static bool match_gather(struct graph *graph, struct node *node, struct term *term) {
    if ((node->op != OP_GATHER && node->op != OP_GATHER_ND) || node->stage != STAGE_RUN || !used_once(node))
        return false;
    *term = (struct term){node->inputs[0], node->inputs[1], .as = {node->as.along.axis, node->op == OP_GATHER_ND}};
    struct shape shape = term->indices->shape;
    if (term->as.batched && shape.dim[--shape.rank] != 1) return false;
    term->indices = build_reshape(graph, term->indices, &shape);
    term->end_axis = shape.rank + (term->as.batched ? 0 : (int)term->as.axis);
    return term->indices && node->region == graph->region;
}

/* `weights` may vary only where the indices do. */
static bool match_weights(struct graph *graph, struct node *weights, int rank, struct term *term) {
    struct shape shape = term->indices->shape;
    const int first = term->end_axis - shape.rank, added = rank - weights->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        int64_t size = axis < added ? 1 : weights->shape.dim[axis - added];
        if (axis >= first && axis < term->end_axis)
            shape.dim[axis - first] = size;
        else if (size != 1)
            return false;
    }
    term->weights = build_expand(graph, build_reshape(graph, weights, &shape), &term->indices->shape);
    return term->weights && shape_equal(&term->weights->shape, &term->indices->shape);
}

static bool match_weighted(struct graph *graph, struct node *node, struct term *term) {
    for (int i = 0; node_formula(node) == FORMULA_MULTIPLY && used_once(node) && i < 2; i++)
        if (shape_equal(&node->inputs[i]->shape, &node->shape) && match_gather(graph, node->inputs[i], term) &&
            match_weights(graph, node->inputs[1 - i], node->shape.rank, term))
            return true;
    return false;
}

static struct node *build_blend(struct graph *graph, const struct term *term) {
    return graph_add(graph, OP_BLEND, (struct node *[]){term->data, term->indices, term->weights}, 3,
                     &(union attributes){.blend = term->as});
}

static struct node *fuse_reduction(struct graph *graph, struct node *node) {
    struct term term;
    const int64_t reduction = node->as.reduce.reduction;
    if ((reduction != REDUCE_SUM && reduction != REDUCE_MEAN) ||
        !(match_weighted(graph, node->inputs[0], &term) || match_gather(graph, node->inputs[0], &term)) ||
        term.end_axis <= term.as.axis || node->as.reduce.axes != 1 << (term.end_axis - 1))
        return NULL;
    term.as.averages = reduction == REDUCE_MEAN;
    return build_reshape(graph, build_blend(graph, &term), &node->shape);
}

/* A term with an axis of taps: just one, or those of a sum that is fused already. */
static bool match_taps(struct graph *graph, struct node *node, struct term *term) {
    if (node->op == OP_BLEND) {
        *term = (struct term){node->inputs[BLEND_DATA], node->inputs[BLEND_INDICES], node->inputs[BLEND_WEIGHTS],
                              node->as.blend};
        return used_once(node) && term->weights && !term->as.averages;
    }
    if (!match_weighted(graph, node, term) || term->indices->shape.rank == MAX_RANK) return false;
    struct shape shape = term->indices->shape;
    shape.dim[shape.rank++] = 1;
    term->indices = build_reshape(graph, term->indices, &shape);
    term->weights = build_reshape(graph, term->weights, &shape);
    return !graph_failed(graph);
}

static struct node *join_taps(struct graph *graph, struct node *a, struct node *b) {
    struct node *parts[2 * MOST_TAPS], *sides[] = {a, b};
    int count = 0;
    for (int side = 0; side < 2; side++) {
        struct node *node = sides[side];
        bool joined =
            node->op == OP_CONCAT && node->as.along.axis == node->shape.rank - 1 && node->input_count <= MOST_TAPS;
        for (int i = 0; i < (joined ? node->input_count : 1); i++) parts[count++] = joined ? node->inputs[i] : node;
    }
    return build_concat(graph, parts, count, -1);
}

static struct node *fuse_sum(struct graph *graph, struct node *node) {
    struct term a, b;
    if (!shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape) || !match_taps(graph, node->inputs[0], &a) ||
        !match_taps(graph, node->inputs[1], &b) || a.data != b.data || a.as.axis != b.as.axis ||
        a.as.batched != b.as.batched || a.indices->dtype != b.indices->dtype)
        return NULL;
    a.indices = join_taps(graph, a.indices, b.indices);
    a.weights = join_taps(graph, a.weights, b.weights);
    return build_blend(graph, &a);
}

struct node *fuse_blend(struct graph *graph, struct node *node) {
    if (node->dtype != DTYPE_F32) return NULL;
    return node->op == OP_REDUCE               ? fuse_reduction(graph, node)
           : node_formula(node) == FORMULA_ADD ? fuse_sum(graph, node)
                                               : NULL;
}
