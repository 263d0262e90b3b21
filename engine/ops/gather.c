#include "engine/graph/build.h"
#include "engine/ops/range.h"
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    const struct node *data = node->inputs[0], *indices = node->inputs[1];
    if (indices->dtype != DTYPE_I32) require_type(graph, indices, DTYPE_I64);
    int axis = (int)node->as.along.axis, added = indices->shape.rank;
    node->dtype = data->dtype;
    node->shape.rank = data->shape.rank - 1 + added;
    for (int i = 0; i < MIN(node->shape.rank, MAX_RANK); i++)
        node->shape.dim[i] = i < axis           ? data->shape.dim[i]
                             : i < axis + added ? indices->shape.dim[i - axis]
                                                : data->shape.dim[i - added + 1];
}

/* A view of `data` with `coordinates` selecting along that many axes, from the gather's own on. */
static struct node *select_by_ranges(struct graph *graph, const struct node *node, struct node *data,
                                     const struct range_attributes coordinates[], int count) {
    const struct shape *picked = &node->inputs[1]->shape;
    int axis = (int)node->as.along.axis;
    struct view_attributes view = view_identity(node->shape.rank);
    for (int i = axis; i < node->shape.rank; i++)
        view.axis[i] = i < axis + picked->rank ? -1 : i - picked->rank + count;
    for (int i = 0; i < count; i++)
        if (!range_select(graph, &coordinates[i], picked, axis, axis + i, &view)) return NULL;
    return range_view(graph, data, &view, &node->shape);
}

/* flat[row * width + column], which is how PyTorch exports mask[row, column]. */
static struct node *select_from_flattened(struct graph *graph, const struct node *node,
                                          const struct range_attributes *range) {
    struct node *flat = node->inputs[0];
    int axis = (int)node->as.along.axis, row_axis = 0;
    while (row_axis < MAX_RANK && (range->step[row_axis] == 0 || range->step[row_axis] == 1)) row_axis++;
    if (row_axis == MAX_RANK || range->start != 0 || flat->op != OP_RESHAPE || flat->shape.rank == MAX_RANK)
        return NULL;
    struct range_attributes coordinates[] = {{0}, *range};
    coordinates[0].step[row_axis] = 1;
    coordinates[1].step[row_axis] = 0;
    /* Columns that ran past the width would reach into the next row, so the width must be the one that was flattened.
     */
    int64_t width = range->step[row_axis];
    const struct shape *whole = &flat->inputs[0]->shape;
    if (axis + 1 >= whole->rank || whole->dim[axis + 1] != width) return NULL;
    for (int i = 0; i < MAX_RANK; i++) {
        int64_t columns = node->inputs[1]->shape.dim[i];
        /* Rows of a fixed width are as likely to be the hops of overlapping windows. */
        int64_t overruns = dim_less(graph->dims, width, columns);
        if (coordinates[1].step[i] != 0 &&
            (coordinates[1].step[i] != 1 || overruns == 1 || (overruns != 0 && dim_is_number(width))))
            return NULL;
    }
    struct shape grid = flat->shape;
    memmove(&grid.dim[axis + 1], &grid.dim[axis], (size_t)(grid.rank++ - axis) * sizeof(int64_t));
    grid.dim[axis + 1] = width;
    if (!dim_divides(graph->dims, flat->shape.dim[axis], width, &grid.dim[axis])) return NULL;
    return select_by_ranges(graph, node, build_reshape(graph, flat, &grid), coordinates, 2);
}

/* The length of the axis that an arg-max or arg-min searched, if `node` is one, however reshaped or cast. Else -1. */
static int64_t searched_length(const struct node *node) {
    while (node->op == OP_RESHAPE ||
           (node_formula(node) == FORMULA_CAST && (node->dtype == DTYPE_I64 || node->dtype == DTYPE_I32)))
        node = node->inputs[0];
    if (node->op != OP_REDUCE || node->as.reduce.reduction < REDUCE_FIRST_MAX || !node->as.reduce.axes) return -1;
    return node->inputs[0]->shape.dim[__builtin_ctzll((uint64_t)node->as.reduce.axes)];
}

/* flat[row * width + column], for x[arange(rows), scores.argmax(1)]. Any other column might reach into another row. */
static struct node *pick_from_each_row(struct graph *graph, const struct node *node) {
    struct node *flat = node->inputs[0], *sum = node->inputs[1];
    if (node->as.along.axis != 0 || sum->shape.rank != 1 || node_formula(sum) != FORMULA_ADD ||
        flat->shape.rank == MAX_RANK)
        return NULL;
    for (int i = 0; i < 2; i++) {
        struct node *columns = sum->inputs[1 - i];
        struct range_attributes starts;
        int64_t rows = sum->shape.dim[0], width = searched_length(columns);
        if (width < 0 || !range_of_node(sum->inputs[i], &sum->shape, &starts) || starts.start != 0 ||
            starts.step[0] != width || !shape_equal(&columns->shape, &sum->shape) ||
            flat->shape.dim[0] != dim_multiply(graph->dims, rows, width))
            continue;
        struct shape grid = SHAPE(rows, width);
        for (int axis = 1; axis < flat->shape.rank; axis++) grid.dim[grid.rank++] = flat->shape.dim[axis];
        return build_gather_nd(graph, build_reshape(graph, flat, &grid), build_reshape(graph, columns, &SHAPE(rows, 1)),
                               1);
    }
    return NULL;
}

static struct node *simplify(struct graph *graph, const struct node *node) {
    struct node *data = node->inputs[0], *indices = node->inputs[1];
    if (indices->known && indices->stage == STAGE_CONSTANT) indices = build_cast(graph, indices, DTYPE_I64);
    struct range_attributes range;
    if (!indices) return NULL;
    if (!range_of_node(indices, &indices->shape, &range)) return pick_from_each_row(graph, node);
    if (range.start < 0 && dim_span(graph->dims, &indices->shape, 0, indices->shape.rank) == 1) {
        int64_t extent = data->shape.dim[node->as.along.axis];
        if (!graph_require(graph, -range.start, RELATION_AT_MOST, extent, "the reach of an index")) return NULL;
        range.start = dim_max(graph->dims, dim_add(graph->dims, range.start, extent), 0);
    }
    struct node *view = select_by_ranges(graph, node, data, &range, 1);
    return view ? view : select_from_flattened(graph, node, &range);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct sbp *data = &query->inputs[0], *indices = &query->inputs[1];
    int axis = (int)query->as->along.axis;
    if (indices->kind == SBP_SPLIT) {
        *out = (struct sbp){SBP_SPLIT, axis + indices->axis, indices->inner};
        return data->kind == SBP_BROADCAST;
    }
    /* Each part gives the rows that it has, and zeros. That needs their place in the whole, which a batch's parts lack.
     */
    if (query->placed && data->kind == SBP_SPLIT && data->axis == axis) {
        *out = (struct sbp){SBP_PARTIAL};
        return true;
    }
    if (!sbp_along_free_axis(query, 1U << axis, out)) return false;
    if (out->axis > axis) out->axis += query->shapes[1].rank - 1;
    return true;
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *data = &operands->in[0], *indices = &operands->in[1];
    int axis = (int)operands->as->along.axis;
    int64_t extent = data->shape.dim[axis], count = shape_elements(&indices->shape);
    size_t bytes = (size_t)shape_span(&data->shape, axis + 1, data->shape.rank) * dtype_size(data->dtype);
    char *out = operands->out->data;
    for (int64_t outer = 0; outer < shape_span(&data->shape, 0, axis); outer++)
        for (int64_t i = 0; i < count; i++, out += bytes) {
            int64_t index = dtype_integer_at(indices->dtype, indices->data, i);
            if (!index_resolve(&index, extent, err)) return false;
            memcpy(out, (const char *)data->data + (size_t)(outer * extent + index) * bytes, bytes);
        }
    return true;
}

const struct op op_gather = {.name = "gather",
                             .required_inputs = 2,
                             .most_inputs = 2,
                             .attribute_bytes = sizeof(struct axis_attributes),
                             .infer = infer,
                             .simplify = simplify,
                             .sbp = sbp,
                             .reference = reference};
