/* Ops that cut axes or lengthen them. */
#include "engine/import/onnx/step.h"
#include "engine/import/slices.h"

/* The sizes of the parts as a tensor, or NULL. Of all lists, only this one may be long. */
static struct node *part_sizes(const struct step *step) {
    struct node *given = vector_attribute(step, "split", ATTRIBUTE_INTEGERS);
    return given ? given : step->in[1];
}

static struct node *split(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int axis = axis_attribute(step, "axis", 0, x->shape.rank), parts = step->output_count;
    struct node *sizes = part_sizes(step);
    struct list batch = {0};
    int64_t given = sizes ? extent_of(sizes, 0) : 0;
    int64_t extent = extent_of(x, axis), start = 0, even = dim_divide(step->dims, extent, parts);
    bool uneven = !given && step->opset >= 18 && dim_multiply(step->dims, even, parts) != extent;
    if (uneven) even = dim_ceil_divide(step->dims, extent, parts);
    if (!REQUIRE(graph, (given ? given : integer_attribute(step, "num_outputs", parts)) == parts,
                 "the number of parts is not the number of outputs, %d", parts))
        return NULL;
    /* A sum of many measured sizes would be too long a dim. */
    bool as_ends = given > 16 && sizes->op != OP_DIMS && sizes->stage != STAGE_CONSTANT;
    if (as_ends) sizes = build_scan(graph, sizes, 0, false, false);
    for (int i = 0; i < parts && !graph_failed(graph); i++) {
        if (given && i % SMALL_TENSOR == 0)
            batch = list_of(step, build_slice(graph, sizes, 0, i, 1, MIN(parts - i, SMALL_TENSOR)), 0, "split");
        int64_t size = given ? batch.at[i % SMALL_TENSOR] : even;
        if (as_ends) size = dim_subtract(step->dims, size, start);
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

/* Where the axes are not fixed, a list has an entry for every axis, which is `rest` on the others. */
static struct list bounds(const struct step *step, int index, const char *name, int64_t rest) {
    struct node *list = step->in[index];
    if (!list) return list_attribute(step, name);
    /* One that was itself sliced out of a tensor has a length that only the request settles. */
    if (!shape_is_static(&list->shape)) list = build_reshape(step->graph, list, &SHAPE(extent_of(step->in[3], 0)));
    if (!is_fixed(step, 3)) list = spread_over_axes(step, 3, step->in[0]->shape.rank, list, rest);
    return list_of(step, list, -DIM_SYMBOL_LIMIT, name);
}

static struct node *slice(struct step *step) {
    struct node *x = step->in[0];
    struct list starts = bounds(step, 1, "starts", 0), ends = bounds(step, 2, "ends", MAX_ELEMENTS);
    struct list axes = axes_operand(step, is_fixed(step, 3) ? 3 : -1, "axes", x->shape.rank),
                steps = bounds(step, 4, "steps", 1);
    int count = starts.count;
    if (!REQUIRE(step->graph,
                 starts.present && count <= x->shape.rank && ends.count == count &&
                     (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
                 "the starts, ends, axes and steps must have one entry for each sliced axis"))
        return NULL;
    for (int i = 0; i < count; i++) {
        int64_t stride = steps.count ? steps.at[i] : 1, end = ends.at[i];
        /* As in ONNX Runtime, a type's largest number means "all the way" going backward too. */
        if (stride < 0 && (end == INT32_MAX || end == DIM_LIMIT)) end = -DIM_LIMIT;
        x = slice_axis(step->graph, x, axes.count ? (int)axes.at[i] : i, starts.at[i], end, stride);
    }
    return x;
}

static struct list pad_amounts(const struct step *step) {
    struct graph *graph = step->graph;
    if (is_fixed(step, 3)) return list_operand(step, 1, "pads");
    struct node *ends = split_axis(graph, step->in[1], 0, 2, extent_of(step->in[3], 0)), *spread[2];
    for (int i = 0; i < 2; i++)
        spread[i] = spread_over_axes(step, 3, step->in[0]->shape.rank, pick(graph, ends, 0, i), 0);
    return list_of(step, build_concat(graph, spread, 2, 0), -DIM_SYMBOL_LIMIT, "pads");
}

static struct node *pad(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    enum padding mode = choice_attribute(step, "mode", "constant reflect edge wrap");
    struct list pads = pad_amounts(step), axes = axes_operand(step, is_fixed(step, 3) ? 3 : -1, "axes", x->shape.rank);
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
    struct list sizes = sizes_input(step, 1, "shape"), axes = axes_operand(step, -1, "axes", x->shape.rank);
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

const struct onnx_operator onnx_slicing_operators[] = {
    {"CenterCropPad", 18, 2, 2, center_crop_pad, 0, "axes"},
    {"Pad", 2, 1, 4, pad, 0, "mode pads value"},
    {"Slice", 1, 1, 5, slice, 0, "starts ends axes",
     "`[:1]` and `[-1:]` refuse a free dimension of 0, unless the data decided it"},
    {"Split", 2, 1, 2, split, 0, "axis split num_outputs"},
    {0},
};
