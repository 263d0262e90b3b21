/* Ops that make tensors, or move their elements. */
#include "engine/import/oneflow/step.h"
#include "engine/import/slices.h"
#include <math.h>

static struct node *constant(struct flow_step *step) {
    enum dtype dtype = flow_type(step, "dtype", DTYPE_F32);
    struct shape shape = flow_list(step, "shape", -1);
    struct node *value = flow_scalar(step, dtype_widened(dtype), !flow_flag(step, "is_floating_value"), "integer_value",
                                     "floating_value");
    return build_expand(step->graph, flow_cast(step, value, dtype), &shape);
}

static struct node *constant_like(struct flow_step *step) {
    enum dtype dtype = flow_type(step, "data_type", step->in[0]->dtype);
    struct node *value =
        flow_scalar(step, dtype_widened(dtype), flow_attribute(step, "int_operand"), "int_operand", "float_operand");
    return build_expand(step->graph, flow_cast(step, value, dtype), &step->in[0]->shape);
}

static struct node *filled_like(struct flow_step *step) {
    return filled(step->graph, step->in[0]->dtype, &step->in[0]->shape, step->variant);
}

static struct node *arange(struct flow_step *step) {
    struct graph *graph = step->graph;
    enum dtype dtype = flow_type(step, "dtype", DTYPE_I64);
    bool real = dtype_is_real(dtype);
    double start = flow_real(step, real ? "float_start" : "integer_start", 0),
           delta = flow_real(step, real ? "float_delta" : "integer_delta", 1);
    double count = ceil((flow_real(step, real ? "float_limit" : "integer_limit", 0) - start) / delta);
    if (!REQUIRE(graph, count >= 0 && count <= MAX_ELEMENTS, "the range has no end")) return NULL;
    if (real)
        return flow_cast(step,
                         shifted(graph, scaled(graph, positions(graph, DTYPE_F64, (int64_t)count, 0, 1), delta), start),
                         dtype);
    return build_cast(graph,
                      build_range(graph, flow_integer(step, "integer_start", 0), flow_integer(step, "integer_delta", 1),
                                  (int64_t)count),
                      dtype);
}

static struct node *element_count(struct flow_step *step) {
    const struct shape *shape = &step->in[0]->shape;
    const json_t *range = field(step->op->attributes, "range_axis_conf"), *last = field(range, "end_axis");
    unsigned axes = ~flow_axes(step, "exclude_axis_conf", shape->rank);
    if (flow_attribute(step, "include_axis_conf")) axes = flow_axes(step, "include_axis_conf", shape->rank);
    if (range)
        axes = axes_between(build_axis(step->graph, json_integer_value(field(range, "begin_axis")), shape->rank),
                            build_axis(step->graph, last ? json_integer_value(last) : -1, shape->rank) + 1);
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) count = dim_multiply(step->dims, count, shape->dim[axis]);
    return flow_cast(step, along_axis(step->graph, dim_scalar(step->graph, DTYPE_I64, count), 0, 1),
                     flow_type(step, "data_type", DTYPE_I32));
}

/* A saved shape has the largest batch in it, so the first axis of a dynamic blob takes what is left. */
static struct node *reshape(struct flow_step *step) {
    struct node *x = step->in[0];
    struct shape shape = flow_list(step, "shape", -1);
    int open = shape.rank && !shape_is_static(&x->shape) ? 0 : -1;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == -1) open = axis;
    if (open >= 0) {
        shape.dim[open] = 1;
        shape.dim[open] = dim_divide(step->dims, dim_span(step->dims, &x->shape, 0, x->shape.rank),
                                     dim_span(step->dims, &shape, 0, shape.rank));
    }
    return build_reshape(step->graph, x, &shape);
}

static struct node *reshape_like(struct flow_step *step) {
    return build_reshape(step->graph, step->in[0], &step->in[1]->shape);
}

static struct node *flatten(struct flow_step *step) {
    int rank = rank_of(step->in[0]);
    return merge_axes(step->graph, step->in[0], flow_axis(step, "start_dim", 0, rank),
                      flow_axis(step, "end_dim", -1, rank) + 1);
}

static struct node *expand_dims(struct flow_step *step) {
    return insert_axis(step->graph, step->in[0], flow_axis(step, "axis", 0, rank_of(step->in[0]) + 1));
}

static struct node *squeeze(struct flow_step *step) {
    struct node *x = step->in[0];
    unsigned axes = flow_axes(step, "axes", rank_of(x));
    for (int axis = rank_of(x) - 1; axis >= 0; axis--)
        if (axes >> axis & 1) x = remove_axis(step->graph, x, axis);
    return x;
}

static struct node *transpose(struct flow_step *step) {
    int rank = rank_of(step->in[0]), order[MAX_RANK];
    struct shape perm = flow_list(step, "perm", rank);
    for (int i = 0; i < rank; i++) order[i] = build_axis(step->graph, perm.dim[i], rank);
    bool complete = flow_axes(step, "perm", rank) == axes_between(0, rank);
    return REQUIRE(step->graph, complete, "attribute 'perm' names an axis twice")
               ? build_transpose(step->graph, step->in[0], order)
               : NULL;
}

static struct node *expand(struct flow_step *step) {
    struct shape shape =
        flow_list(step, flow_attribute(step, "expand_shape") ? "expand_shape" : "logical_expand_shape", -1);
    if (!REQUIRE(step->graph, shape.rank >= rank_of(step->in[0]), "its shape has too few axes")) return NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == -1) shape.dim[axis] = 1;
    return build_expand(step->graph, step->in[0], &shape);
}

static struct node *broadcast_like(struct flow_step *step) {
    struct node *x = step->in[0];
    const struct shape *shape = &step->in[1]->shape;
    unsigned axes = rank_of(x) < shape->rank ? flow_axes(step, "broadcast_axes", shape->rank) : 0;
    for (int axis = 0; rank_of(step->in[0]) + __builtin_popcount(axes) == shape->rank && axis < shape->rank; axis++)
        if (axes >> axis & 1) x = insert_axis(step->graph, x, axis);
    return broadcast_to(step->graph, x, shape);
}

static struct node *concat(struct flow_step *step) {
    return build_concat(step->graph, step->in, step->input_count, flow_axis(step, "axis", 0, rank_of(step->in[0])));
}

static struct node *stack(struct flow_step *step) {
    int axis = flow_axis(step, "axis", 0, rank_of(step->in[0]) + 1);
    for (int i = 0; i < step->input_count; i++) step->in[i] = insert_axis(step->graph, step->in[i], axis);
    return build_concat(step->graph, step->in, step->input_count, axis);
}

static struct node *slice(struct flow_step *step) {
    struct node *x = step->in[0];
    int rank = rank_of(x);
    struct shape start = flow_list(step, "start", rank), stop = flow_list(step, "stop", rank),
                 stride = flow_list(step, "step", rank);
    for (int axis = 0; x && axis < rank; axis++)
        x = slice_axis(step->graph, x, axis, start.dim[axis], stop.dim[axis], stride.dim[axis]);
    return x;
}

static struct node *narrow(struct flow_step *step) {
    struct node *x = step->in[0];
    int axis = flow_axis(step, "dim", 0, rank_of(x));
    int64_t start = flow_integer(step, "start", 0), length = flow_integer(step, "length", 0);
    if (start < 0) start = dim_add(step->dims, start, extent_of(x, axis));
    graph_require(step->graph, 0, RELATION_AT_MOST, start, "the start");
    graph_require(step->graph, dim_add(step->dims, start, length), RELATION_AT_MOST, extent_of(x, axis), "the end");
    return build_slice(step->graph, x, axis, start, 1, length);
}

static struct node *flip(struct flow_step *step) {
    struct node *x = step->in[0];
    unsigned axes = flow_axes(step, "dims", rank_of(x));
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axes >> axis & 1) x = reverse_axis(step->graph, x, axis);
    return x;
}

static struct node *roll(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct shape axes = flow_list(step, "dims", -1), shifts = flow_list(step, "shifts", axes.rank);
    if (axes.rank == 1 && axes.dim[0] == -1) x = along_axis(graph, x, 0, 1); /* which stands for no axis at all */
    for (int i = 0; i < axes.rank; i++) {
        int axis = build_axis(graph, axes.dim[i], rank_of(x));
        int64_t extent = extent_of(x, axis), turns = dim_divide(step->dims, shifts.dim[i], extent);
        int64_t tail = extent ? dim_subtract(step->dims, shifts.dim[i], dim_multiply(step->dims, turns, extent)) : 0,
                head = dim_subtract(step->dims, extent, tail);
        if (tail)
            x = join(graph, build_slice(graph, x, axis, head, 1, tail), build_slice(graph, x, axis, 0, 1, head), axis);
    }
    return build_reshape(graph, x, &step->in[0]->shape);
}

static struct node *pad(struct flow_step *step) {
    struct node *x = step->in[0];
    int rank = rank_of(x);
    struct shape before = flow_list(step, "padding_before", rank), after = flow_list(step, "padding_after", rank);
    struct node *value =
        flow_scalar(step, x->dtype, !dtype_is_real(x->dtype), "integral_constant_value", "floating_constant_value");
    for (int axis = 0; axis < rank; axis++)
        x = pad_axis(step->graph, x, axis, before.dim[axis], after.dim[axis], value);
    return x;
}

/* The amounts come in pairs, from the last axis backwards. */
static struct node *pad_from_image(struct flow_step *step) {
    struct node *x = step->in[0];
    struct shape amounts = flow_list(step, "padding", -1);
    if (!REQUIRE(step->graph, amounts.rank % 2 == 0 && amounts.rank <= 2 * rank_of(x),
                 "attribute 'padding' does not fit the input"))
        return NULL;
    for (int i = 0; x && i < amounts.rank; i += 2)
        x = pad_from_within(step->graph, x, rank_of(x) - 1 - i / 2, amounts.dim[i], amounts.dim[i + 1], step->variant);
    return x;
}

/* The primitive would count a negative index from the end, and OneFlow has no such rule: it is put out of range. */
static struct node *checked_indices(struct graph *graph, struct node *indices, int64_t extent) {
    indices = build_cast(graph, indices, DTYPE_I64);
    struct node *outside = subtract(graph, indices, dim_scalar(graph, DTYPE_I64, extent));
    return build_select(graph, less(graph, indices, scalar_like(graph, indices, 0)), outside, indices);
}

static struct node *gather(struct flow_step *step) {
    int axis = flow_axis(step, "axis", 0, rank_of(step->in[0]));
    return build_gather(step->graph, step->in[0],
                        checked_indices(step->graph, step->in[1], extent_of(step->in[0], axis)), axis);
}

static struct node *gather_along(struct flow_step *step) {
    int rank = rank_of(step->in[0]), axis = flow_axis(step, "dim", 0, rank);
    if (!REQUIRE(step->graph, rank_of(step->in[1]) == rank, "the indices need as many axes as the input")) return NULL;
    return gather_elements(step->graph, step->in[0], build_cast(step->graph, step->in[1], DTYPE_I64), axis);
}

const struct flow_operator flow_layout_operators[] = {
    {"arange", "", "out", arange},
    {"broadcast_like", "x like", "y", broadcast_like},
    {"concat distribute_concat_conf", "in*", "out", concat, 0, MANNER_ALONG_AXIS},
    {"constant", "", "out", constant},
    {"constant_like_conf", "like", "out", constant_like, 0, MANNER_ELEMENTWISE},
    {"dim_gather", "input index", "output", gather_along},
    {"embedding", "weight indices", "out", gather},
    {"expand", IN_TO_OUT, expand},
    {"expand_dims", IN_TO_OUT, expand_dims},
    {"flatten", IN_TO_OUT, flatten},
    {"flip", X_TO_Y, flip},
    {"gather", "in indices", "out", gather},
    {"narrow", IN_TO_OUT, narrow, 0, MANNER_ALONG_AXIS},
    {"ones_like", "like", "out", filled_like, 1, MANNER_ELEMENTWISE},
    {"pack", IN_TO_OUT, concat, 0, MANNER_PACKS},
    {"pad", X_TO_Y, pad},
    {"reflection_pad1d reflection_pad2d", X_TO_Y, pad_from_image, PAD_REFLECT},
    {"replication_pad1d replication_pad2d", X_TO_Y, pad_from_image, PAD_EDGE},
    {"reshape dynamic_reshape_conf", IN_TO_OUT, reshape},
    {"reshape_like dynamic_reshape_like_conf", "in|x like", "out|y", reshape_like},
    {"roll", IN_TO_OUT, roll},
    {"shape_elem_cnt_conf", X_TO_Y, element_count},
    {"slice logical_slice", X_TO_Y, slice},
    {"squeeze", IN_TO_OUT, squeeze},
    {"stack", "in*", "out", stack},
    {"transpose", "input", "output", transpose},
    {"zero_like", "like", "out", filled_like, 0, MANNER_ELEMENTWISE},
    {0},
};
