/* Ops that rearrange elements by a fixed rule. */
#include "engine/import/onnx/step.h"

/* The entries that come from the request may be 0 or -1 too. */
static void settle_measured(const struct step *step, struct list *wanted, bool copies_zeros) {
    struct dims *dims = step->dims;
    const struct shape *from = &step->in[0]->shape;
    int64_t known = 1, open[SMALL_TENSOR];
    for (int i = 0; i < wanted->count; i++) {
        int64_t *entry = &wanted->at[i];
        open[i] = wanted->measured >> i & 1 ? dim_less(dims, *entry, 0) : 0;
        if (wanted->measured >> i & 1 && copies_zeros && i < from->rank)
            *entry = dim_select(dims, dim_equal(dims, *entry, 0), from->dim[i], *entry);
        known = dim_multiply(dims, known, dim_max(dims, *entry, 1));
    }
    int64_t rest = dim_divide(dims, dim_span(dims, from, 0, from->rank), known);
    for (int i = 0; i < wanted->count; i++)
        if (open[i]) wanted->at[i] = dim_max(dims, dim_multiply(dims, open[i], rest), wanted->at[i]);
}

static struct node *reshape(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct list wanted = list_of(step, step->in[1], -1, "shape");
    bool copies_zeros = !integer_attribute(step, "allowzero", 0);
    int open = -1;
    for (int i = 0; i < wanted.count; i++) {
        if (wanted.at[i] == 0 && copies_zeros &&
            REQUIRE(graph, i < x->shape.rank, "entry %d of the shape is 0, but the data has no such axis", i))
            wanted.at[i] = x->shape.dim[i];
        if (wanted.at[i] == -1 && REQUIRE(graph, open < 0, "the shape has more than one -1")) wanted.at[open = i] = 1;
    }
    if (wanted.measured) settle_measured(step, &wanted, copies_zeros);
    struct shape shape = shape_from_list(step, &wanted);
    if (graph_failed(graph)) return NULL;
    if (open >= 0)
        shape.dim[open] = dim_divide(step->dims, dim_span(step->dims, &x->shape, 0, x->shape.rank),
                                     dim_span(step->dims, &shape, 0, shape.rank));
    return build_reshape(graph, x, &shape);
}

static struct node *flatten(struct step *step) {
    const struct shape *shape = &step->in[0]->shape;
    int64_t given = integer_attribute(step, "axis", 1);
    int axis = given == shape->rank ? shape->rank : build_axis(step->graph, given, shape->rank);
    return build_reshape(step->graph, step->in[0],
                         &SHAPE(dim_span(step->dims, shape, 0, axis), dim_span(step->dims, shape, axis, shape->rank)));
}

static struct node *squeeze(struct step *step) {
    struct node *x = step->in[0];
    if (!is_fixed(step, 1)) return reshape_to_vector(step, x, sizes_off_axes(step, 1, shape_vector(step->graph, x)));
    struct list axes = axes_operand(step, 1, "axes", x->shape.rank);
    struct shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        if (axes.count ? axes_mask(&axes) >> i & 1 : x->shape.dim[i] == 1)
            graph_require(step->graph, x->shape.dim[i], RELATION_EQUAL, 1, "the squeezed dimension");
        else
            shape_append(step->graph, &shape, x->shape.dim[i]);
    }
    return build_reshape(step->graph, x, &shape);
}

static struct node *unsqueeze(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int64_t added =
        step->in[1] ? extent_of(along_axis(graph, step->in[1], 0, 1), 0) : list_attribute(step, "axes").count;
    if (added > MAX_RANK - x->shape.rank)
        return UNSUPPORTED(graph, "Unsqueeze needs a fixed rank, of at most %d", MAX_RANK);
    struct shape shape = {x->shape.rank + (int)added};
    if (!is_fixed(step, 1)) {
        struct node *others = insert_axis(graph, sizes_off_axes(step, 1, build_range(graph, 0, 1, shape.rank)), 1);
        struct node *ones = filled(graph, DTYPE_I64, &SHAPE(shape.rank), 1);
        return reshape_to_vector(step, x, scatter_nd(graph, ones, others, shape_vector(graph, x), 0, FORMULA_LOAD));
    }
    struct list axes = axes_operand(step, 1, "axes", shape.rank);
    if (!REQUIRE(step->graph, axes.present, "Unsqueeze lacks its axes")) return NULL;
    for (int i = 0, next = 0; i < shape.rank; i++) shape.dim[i] = axes_mask(&axes) >> i & 1 ? 1 : x->shape.dim[next++];
    return build_reshape(step->graph, x, &shape);
}

static struct node *transpose(struct step *step) {
    int rank = step->in[0]->shape.rank, order[MAX_RANK];
    struct list given = axes_operand(step, -1, "perm", rank);
    if (!REQUIRE(step->graph, !given.count || given.count == rank, "'perm' has %d axes, but the data has %d",
                 given.count, rank))
        return NULL;
    for (int i = 0; i < rank; i++) order[i] = given.count ? (int)given.at[i] : rank - 1 - i;
    return build_transpose(step->graph, step->in[0], order);
}

static struct node *expand(struct step *step) {
    struct list dims = sizes_input(step, 1, "shape");
    struct shape shape = shape_from_list(step, &dims);
    return build_expand(step->graph, step->in[0], &shape);
}

static struct node *concat(struct step *step) {
    if (!REQUIRE(step->graph, find_attribute(step, "axis", ATTRIBUTE_INTEGER), "Concat lacks its axis")) return NULL;
    /* PyTorch lets a tensor of shape [0] join any other, and its exporter passes that on. */
    int count = 0;
    for (int i = 0; i < step->input_count; i++)
        if (!shape_equal(&step->inputs[i].node->shape, &SHAPE(0))) step->in[count++] = step->inputs[i].node;
    return build_concat(step->graph, step->in, MAX(count, 1), axis_attribute(step, "axis", 0, step->in[0]->shape.rank));
}

static struct node *tile(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct list given = sizes_input(step, 1, "repeats");
    struct shape repeats = shape_from_list(step, &given);
    if (!REQUIRE(graph, repeats.rank == x->shape.rank, "the repeats must have one entry for each axis")) return NULL;
    return repeat_axes(graph, x, repeats.dim, REPEAT_WHOLE);
}

static struct node *depth_to_space(struct step *step) {
    struct graph *graph = step->graph;
    int64_t block = count_attribute(step, "blocksize", 0);
    bool depth_first = choice_attribute(step, "mode", "DCR CRD");
    if (!require_rank(step, 0, 4, 4)) return NULL;
    const int64_t *size = step->in[0]->shape.dim;
    int64_t depth = dim_divide(step->dims, size[1], dim_number(block * block));
    struct node *x = build_reshape(graph, step->in[0],
                                   depth_first ? &SHAPE(size[0], depth, block, block, size[2], size[3])
                                               : &SHAPE(size[0], block, block, depth, size[2], size[3]));
    x = build_transpose(graph, x, depth_first ? (int[]){0, 1, 4, 2, 5, 3} : (int[]){0, 3, 4, 1, 5, 2});
    return merge_axes(graph, merge_axes(graph, x, 4, 6), 2, 4);
}

static struct node *space_to_depth(struct step *step) {
    int64_t block = count_attribute(step, "blocksize", 0);
    if (!require_rank(step, 0, 4, 4)) return NULL;
    const int64_t *size = step->in[0]->shape.dim;
    int64_t rows = dim_divide(step->dims, size[2], block), columns = dim_divide(step->dims, size[3], block);
    struct node *x = build_reshape(step->graph, step->in[0], &SHAPE(size[0], size[1], rows, block, columns, block));
    return merge_axes(step->graph, build_transpose(step->graph, x, (int[]){0, 3, 5, 1, 2, 4}), 1, 4);
}

const struct onnx_operator onnx_layout_operators[] = {
    {"Concat", 4, 1, ANY_NUMBER, concat, 0, "axis"},
    {"DepthToSpace", 1, 1, 1, depth_to_space, 0, "blocksize mode"},
    {"Expand", 8, 2, 2, expand},
    {"Flatten", 1, 1, 1, flatten, 0, "axis"},
    {"Reshape", 5, 2, 2, reshape, 0, "allowzero"},
    {"SpaceToDepth", 1, 1, 1, space_to_depth, 0, "blocksize"},
    {"Squeeze", 1, 1, 2, squeeze, 0, "axes", "Without `axes`, free dimensions stay"},
    {"Tile", 6, 2, 2, tile},
    {"Transpose", 1, 1, 1, transpose, 0, "perm"},
    {"Unsqueeze", 1, 1, 2, unsqueeze, 0, "axes"},
    {0},
};
