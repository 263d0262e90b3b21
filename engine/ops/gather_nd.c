#include "engine/graph/build.h"
#include "engine/ops/coordinates.h"
#include "engine/ops/range.h"
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    const struct shape *data = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
    if (node->inputs[1]->dtype != DTYPE_I32) require_type(graph, node->inputs[1], DTYPE_I64);
    int shared = (int)node->as.along.axis, picked = indices->rank - 1;
    if (picked < shared || indices->dim[picked] > data->rank - shared) {
        graph_fail(graph, ERR_INVALID, "indices of shape %s hold no coordinates in data of shape %s",
                   dim_shape_text(graph->dims, indices).text, dim_shape_text(graph->dims, data).text);
        return;
    }
    for (int i = 0; i < shared; i++)
        graph_require(graph, data->dim[i], RELATION_EQUAL, indices->dim[i], "a batch dimension");
    int rest = shared + (int)indices->dim[picked];
    node->dtype = node->inputs[0]->dtype;
    node->shape.rank = picked + data->rank - rest;
    for (int i = 0; i < MIN(node->shape.rank, MAX_RANK); i++)
        node->shape.dim[i] = i < picked ? indices->dim[i] : data->dim[rest + i - picked];
}

/* Coordinates that are ranges side by side select a view. */
static struct node *select_view(struct graph *graph, const struct node *node) {
    struct node *indices = node->inputs[1];
    int picked = indices->shape.rank - 1, count = (int)indices->shape.dim[picked];
    bool stacked = indices->op == OP_CONCAT && indices->as.along.axis == picked && indices->input_count == count;
    if (node->as.along.axis != 0 || (!stacked && count != 1)) return NULL;
    struct view_attributes view = view_identity(node->shape.rank);
    for (int i = 0; i < node->shape.rank; i++) view.axis[i] = i < picked ? -1 : i - picked + count;
    for (int axis = 0; axis < count; axis++) {
        const struct node *coordinate = stacked ? indices->inputs[axis] : indices;
        struct range_attributes range;
        if (coordinate->shape.dim[picked] != 1 || !range_of_node(coordinate, &coordinate->shape, &range) ||
            !range_select(graph, &range, &coordinate->shape, 0, axis, &view))
            return NULL;
    }
    return range_view(graph, node->inputs[0], &view, &node->shape);
}

struct node *coordinates_after_count(struct graph *graph, const struct node *indices, int shared) {
    int picked = indices->shape.rank - 1;
    if (indices->op != OP_CONCAT || indices->as.along.axis != picked || shared >= picked) return NULL;
    const struct node *first = indices->inputs[0];
    struct range_attributes range, count = {0};
    count.step[shared] = 1;
    if (first->shape.dim[picked] != 1 || indices->shape.dim[picked] == 1 ||
        !range_of_node(first, &first->shape, &range) || memcmp(&range, &count, sizeof range) != 0)
        return NULL;
    return build_concat(graph, indices->inputs + 1, indices->input_count - 1, picked);
}

/* With the axis shared, rows can be seen to stay apart. */
static struct node *share_axis(struct graph *graph, const struct node *node) {
    int axis = (int)node->as.along.axis;
    struct node *data = node->inputs[0], *others = coordinates_after_count(graph, node->inputs[1], axis);
    if (!others) return NULL;
    int64_t count = others->shape.dim[axis];
    graph_require(graph, count, RELATION_AT_MOST, data->shape.dim[axis], "the reach of an index");
    return build_gather_nd(graph, build_slice(graph, data, axis, 0, 1, count), others, axis + 1);
}

static struct node *simplify(struct graph *graph, const struct node *node) {
    struct node *view = select_view(graph, node);
    return view ? view : share_axis(graph, node);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    int picked = query->shapes[1].rank - 1, rest = (int)(query->as->along.axis + query->shapes[1].dim[picked]);
    if (query->inputs[1].kind == SBP_BROADCAST) { /* The rows may lie within the slices that move. */
        const struct sbp *data = &query->inputs[0];
        *out = (struct sbp){SBP_SPLIT, data->axis - rest + picked, data->inner};
        return data->kind == SBP_SPLIT && data->axis >= rest;
    }
    *out = query->inputs[1];
    if (out->axis == picked) return false;
    return out->axis < query->as->along.axis ? sbp_equal(out, &query->inputs[0])
                                             : query->inputs[0].kind == SBP_BROADCAST;
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *data = &operands->in[0], *indices = &operands->in[1];
    int shared = (int)operands->as->along.axis, picked = indices->shape.rank - 1,
        width = (int)indices->shape.dim[picked];
    int64_t per_batch = shape_span(&indices->shape, shared, picked);
    size_t bytes = (size_t)shape_span(&data->shape, shared + width, data->shape.rank) * dtype_size(data->dtype);
    char *out = operands->out->data;
    for (int64_t batch = 0, batches = shape_span(&indices->shape, 0, shared); batch < batches; batch++)
        for (int64_t i = 0; i < per_batch; i++, out += bytes) {
            int64_t row = batch;
            if (!coordinates_resolve(indices, batch * per_batch + i, data->shape.dim + shared, &row, err)) return false;
            if (bytes == sizeof(float))
                memcpy(out, (const float *)data->data + row, sizeof(float)); /* no call, for single elements */
            else
                memcpy(out, (const char *)data->data + (size_t)row * bytes, bytes);
        }
    return true;
}

const struct op op_gather_nd = {.name = "gather_nd",
                                .required_inputs = 2,
                                .most_inputs = 2,
                                .attribute_bytes = sizeof(struct axis_attributes),
                                .infer = infer,
                                .simplify = simplify,
                                .sbp = sbp,
                                .reference = reference};
