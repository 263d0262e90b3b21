/* Ops that rearrange elements by a fixed rule. */
#include "engine/import/onnx/step.h"

static struct node *identity(struct step *step) { return step->in[0]; }

static struct node *reshape(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct list wanted = list_input(step, 1, "shape");
    bool copies_zeros = !integer_attribute(step, "allowzero", 0);
    int open = -1;
    for (int i = 0; i < wanted.count; i++) {
        if (wanted.at[i] == 0 && copies_zeros &&
            REQUIRE(graph, i < x->shape.rank, "entry %d of the shape is 0, but the data has no such axis", i))
            wanted.at[i] = x->shape.dim[i];
        if (wanted.at[i] == -1 && REQUIRE(graph, open < 0, "the shape has more than one -1")) wanted.at[open = i] = 1;
    }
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
    struct node *x = step->in[0];
    struct list given = list_operand(step, 1, "axes");
    struct shape shape = {x->shape.rank + given.count};
    if (shape.rank > MAX_RANK) return UNSUPPORTED(step->graph, "the result has more than %d dimensions", MAX_RANK);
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
    struct list dims = list_input(step, 1, "shape");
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

/* Of all lists, only this one may be long. `room` holds a short one. */
static const int64_t *part_sizes(const struct step *step, struct list *room, int64_t *count) {
    const Onnx__Attribute *attribute = find_attribute(step, "split", ATTRIBUTE_INTEGERS);
    const int64_t *sizes = attribute ? attribute->ints : NULL;
    *count = attribute ? (int64_t)attribute->n_ints : extent_of(step->in[1], 0);
    if (!attribute && *count > SMALL_TENSOR && rank_of(step->in[1]) == 1) sizes = long_integers(step, step->in[1]);
    for (int64_t i = 0; sizes && i < *count; i++)
        if (!REQUIRE(step->graph, sizes[i] >= 0 && sizes[i] <= MAX_ELEMENTS, "the length of a part is out of range"))
            break;
    if (sizes) return sizes;
    *room = list_input(step, 1, "split");
    *count = room->count;
    return room->at;
}

static struct node *split(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int axis = axis_attribute(step, "axis", 0, x->shape.rank), parts = step->output_count;
    struct list room;
    int64_t given;
    const int64_t *sizes = part_sizes(step, &room, &given);
    int64_t extent = extent_of(x, axis), start = 0, even = dim_divide(step->dims, extent, parts);
    bool uneven = !given && step->opset >= 18 && dim_multiply(step->dims, even, parts) != extent;
    if (uneven) even = dim_ceil_divide(step->dims, extent, parts);
    if (!REQUIRE(graph, (given ? given : integer_attribute(step, "num_outputs", parts)) == parts,
                 "the number of parts is not the number of outputs, %d", parts))
        return NULL;
    for (int i = 0; i < parts && !graph_failed(graph); i++) {
        int64_t size = given ? sizes[i] : even;
        if (uneven && i == parts - 1) size = dim_subtract(step->dims, extent, start);
        int64_t end = dim_add(step->dims, start, size);
        graph_require(graph, 0, RELATION_AT_MOST, size, "the length of a part");
        if (i == parts - 1 || dim_is_number(extent))
            graph_require(graph, end, i == parts - 1 ? RELATION_EQUAL : RELATION_AT_MOST, extent, "the parts' total");
        set_output(step, i, build_slice(graph, x, axis, start, 1, size));
        start = end;
    }
    return NULL;
}

/* A bound of a slice as a position: a negative one stops at `lowest`, and any other at `highest`. */
static int64_t slice_bound(struct dims *dims, int64_t bound, int64_t extent, int64_t lowest, int64_t highest) {
    /* Exporters say "all the way" with the largest number of some type. */
    if (dim_is_number(bound) && MAX(bound, -bound) >= (dim_is_number(extent) ? MAX_ELEMENTS : INT32_MAX))
        return bound < 0 ? lowest : highest;
    if (dim_proves_at_most(dims, 0, bound)) return dim_min(dims, bound, highest);
    return dim_select(dims, dim_less(dims, bound, 0), dim_max(dims, dim_add(dims, bound, extent), lowest),
                      dim_min(dims, bound, highest));
}

static struct node *slice_axis(struct graph *graph, struct node *x, int axis, int64_t start, int64_t end,
                               int64_t stride) {
    struct dims *dims = graph->dims;
    int64_t extent = extent_of(x, axis), last = dim_subtract(dims, extent, 1), span;
    bool just_one = stride > 0 && ((start == 0 && end == 1) || (start == -1 && dim_is_number(end) && end >= INT32_MAX));
    if (just_one && !dim_is_number(extent)) {
        /* Whatever reads the first or the last element needs one to be there, and is simpler for knowing it. */
        graph_require(graph, 1, RELATION_AT_MOST, extent, "the sliced dimension");
        return build_slice(graph, x, axis, start ? last : 0, 1, 1);
    }
    if (stride > 0) { /* A start past the end gives no elements, so it needs no limit. */
        if (!dim_proves_at_most(dims, 0, start) || !dim_proves_at_most(dims, start, MAX_ELEMENTS))
            start = slice_bound(dims, start, extent, 0, extent);
        span = dim_subtract(dims, slice_bound(dims, end, extent, 0, extent), start);
    } else {
        start = dim_min(dims, slice_bound(dims, start, extent, 0, last), last);
        span = dim_subtract(dims, start, slice_bound(dims, end, extent, -1, last));
    }
    stride = MAX(MIN(stride, MAX_ELEMENTS), -MAX_ELEMENTS);
    int64_t count = dim_max(dims, dim_ceil_divide(dims, span, MAX(stride, -stride)), 0);
    return build_slice(graph, x, axis, count ? start : 0, count > 1 ? stride : 1, count);
}

static struct node *slice(struct step *step) {
    struct node *x = step->in[0];
    struct list starts = list_operand(step, 1, "starts"), ends = list_operand(step, 2, "ends");
    struct list axes = axes_operand(step, 3, "axes", x->shape.rank), steps = list_input(step, 4, "steps");
    int count = starts.count;
    require_numbers(step, &steps, "steps");
    if (!REQUIRE(step->graph,
                 starts.present && count <= x->shape.rank && ends.count == count &&
                     (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
                 "the starts, ends, axes and steps must have one entry for each sliced axis"))
        return NULL;
    for (int i = 0; i < count && REQUIRE(step->graph, !steps.count || steps.at[i], "a step is 0"); i++)
        x = slice_axis(step->graph, x, axes.count ? (int)axes.at[i] : i, starts.at[i], ends.at[i],
                       steps.count ? steps.at[i] : 1);
    return x;
}

static struct node *tile(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct list given = list_input(step, 1, "repeats");
    struct shape repeats = shape_from_list(step, &given);
    if (!REQUIRE(graph, repeats.rank == x->shape.rank, "the repeats must have one entry for each axis")) return NULL;
    for (int i = 0; i < repeats.rank; i++) {
        if (repeats.dim[i] == 1) continue;
        if (!(x = insert_axis(graph, x, i))) return NULL;
        struct shape shape = x->shape;
        shape.dim[i] = repeats.dim[i];
        x = merge_axes(graph, build_expand(graph, x, &shape), i, i + 2);
    }
    return x;
}

enum padding { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

/* Pads with the tensor's own elements. Negative amounts crop it first. */
static struct node *pad_from_within(struct graph *graph, struct node *x, int axis, int64_t before, int64_t after,
                                    enum padding mode) {
    struct dims *dims = graph->dims;
    x = pad_axis(graph, x, axis, dim_min(dims, before, 0), dim_min(dims, after, 0), scalar_like(graph, x, 0));
    before = dim_max(dims, before, 0), after = dim_max(dims, after, 0);
    if (!before && !after) return x;
    int64_t extent = extent_of(x, axis), last = dim_subtract(dims, extent, 1);
    graph_require(graph, 1, RELATION_AT_MOST, extent, "the padded dimension");
    struct node *at =
        build_range(graph, dim_subtract(dims, 0, before), 1, dim_add(dims, extent, dim_add(dims, before, after)));
    if (mode == PAD_EDGE) at = clamp(graph, at, scalar_like(graph, at, 0), dim_scalar(graph, DTYPE_I64, last));
    if (mode == PAD_WRAP) at = modulo(graph, at, dim_scalar(graph, DTYPE_I64, extent));
    if (mode == PAD_REFLECT) {
        struct node *period = dim_scalar(graph, DTYPE_I64, dim_max(dims, dim_multiply(dims, last, 2), 1));
        at = modulo(graph, at, period);
        at = minimum(graph, at, subtract(graph, period, at));
    }
    return build_gather(graph, x, at, axis);
}

static struct node *pad(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    enum padding mode = choice_attribute(step, "mode", "constant reflect edge wrap");
    struct list pads = list_operand(step, 1, "pads"), axes = axes_operand(step, 3, "axes", x->shape.rank);
    bool given = step->in[2] && !shape_equal(&step->in[2]->shape, &SHAPE(0));
    struct node *value = given ? scalar_input(step, 2) : scalar_like(graph, x, real_attribute(step, "value", 0));
    int count = axes.present ? axes.count : x->shape.rank;
    if (!REQUIRE(graph, pads.count == 2 * count, "the pads have %d entries, but need %d", pads.count, 2 * count))
        return NULL;
    for (int i = 0; i < count; i++) {
        int axis = axes.present ? (int)axes.at[i] : i;
        x = mode == PAD_CONSTANT ? pad_axis(graph, x, axis, pads.at[i], pads.at[count + i], value)
                                 : pad_from_within(graph, x, axis, pads.at[i], pads.at[count + i], mode);
    }
    return x;
}

static struct node *center_crop_pad(struct step *step) {
    struct dims *dims = step->dims;
    struct node *x = step->in[0];
    struct list sizes = list_input(step, 1, "shape"), axes = axes_operand(step, -1, "axes", x->shape.rank);
    if (!REQUIRE(step->graph, sizes.count == (axes.present ? axes.count : x->shape.rank),
                 "the shape must have one entry for each axis"))
        return NULL;
    for (int i = 0; i < sizes.count; i++) {
        int axis = axes.present ? (int)axes.at[i] : i;
        int64_t growth = dim_subtract(dims, sizes.at[i], extent_of(x, axis));
        int64_t before = dim_divide(dims, dim_add(dims, growth, dim_less(dims, growth, 0)), 2); /* half, toward 0 */
        x = pad_axis(step->graph, x, axis, before, dim_subtract(dims, growth, before), scalar_like(step->graph, x, 0));
    }
    return x;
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
    {"CenterCropPad", 18, 2, 2, center_crop_pad, 0, "axes", "Static: `shape`"},
    {"Concat", 4, 1, ANY_NUMBER, concat, 0, "axis"},
    {"DepthToSpace", 1, 1, 1, depth_to_space, 0, "blocksize mode"},
    {"Expand", 8, 2, 2, expand, 0, NULL, "Static: `shape`"},
    {"Flatten", 1, 1, 1, flatten, 0, "axis"},
    {"Identity", 1, 1, 1, identity},
    {"Pad", 2, 1, 4, pad, 0, "mode pads value", "Static: `pads`, `axes`"},
    {"Reshape", 5, 2, 2, reshape, 0, "allowzero", "Static: `shape`"},
    {"Slice", 1, 1, 5, slice, 0, "starts ends axes",
     "Static: `starts`, `ends`, `axes`, `steps`. `[:1]` and `[-1:]` of a free dimension refuse a size of 0"},
    {"SpaceToDepth", 1, 1, 1, space_to_depth, 0, "blocksize"},
    {"Split", 2, 1, 2, split, 0, "axis split num_outputs", "Static: `split`"},
    {"Squeeze", 1, 1, 2, squeeze, 0, "axes", "Static: `axes`. Without them, free dimensions stay"},
    {"Tile", 6, 2, 2, tile, 0, NULL, "Static: `repeats`"},
    {"Transpose", 1, 1, 1, transpose, 0, "perm"},
    {"Unsqueeze", 1, 1, 2, unsqueeze, 0, "axes", "Static: `axes`"},
    {0},
};
