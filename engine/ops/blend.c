#include "engine/ops/op.h"

static void infer(struct graph *graph, struct node *node) {
    const struct node *data = node->inputs[BLEND_DATA], *indices = node->inputs[BLEND_INDICES];
    const int axis = (int)node->as.blend.axis;
    require_type(graph, data, DTYPE_F32);
    require_type(graph, node->inputs[BLEND_WEIGHTS], DTYPE_F32);
    require_shape(graph, node->inputs[BLEND_WEIGHTS], &indices->shape, "the weights");
    node->dtype = data->dtype;
    node->shape.rank = 0;
    for (int i = 0; !node->as.blend.batched && i < axis; i++) node->shape.dim[node->shape.rank++] = data->shape.dim[i];
    for (int i = 0; i < indices->shape.rank - 1; i++) node->shape.dim[node->shape.rank++] = indices->shape.dim[i];
    for (int i = axis + 1; i < data->shape.rank; i++) node->shape.dim[node->shape.rank++] = data->shape.dim[i];
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct blend_attributes *blend = &operands->as->blend;
    const struct tensor *data = &operands->in[BLEND_DATA], *indices = &operands->in[BLEND_INDICES];
    const double *weights = operands->in[BLEND_WEIGHTS].data;
    const int axis = (int)blend->axis;
    const int64_t extent = data->shape.dim[axis], width = shape_span(&data->shape, axis + 1, data->shape.rank);
    const int64_t taps = indices->shape.dim[indices->shape.rank - 1];
    const int64_t slices = shape_elements(&operands->out->shape) / width,
                  each = slices / shape_span(&data->shape, 0, axis);
    for (int64_t slice = 0; slice < slices; slice++) {
        double *out = (double *)operands->out->data + slice * width;
        for (int64_t i = 0; i < width; i++) out[i] = 0;
        for (int64_t tap = 0, at = (blend->batched ? slice : slice % each) * taps; tap < taps; tap++, at++) {
            int64_t index = dtype_integer_at(indices->dtype, indices->data, at);
            if (!index_resolve(&index, extent, err)) return false;
            const double *from = (const double *)data->data + (slice / each * extent + index) * width;
            const double weight = (weights ? weights[at] : 1) / (blend->averages ? (double)taps : 1);
            for (int64_t i = 0; i < width; i++) out[i] += weight * from[i];
        }
    }
    return true;
}

static double cost(const union attributes *as, const struct shape *last) {
    (void)as;
    return 2 * (double)last->dim[last->rank - 1];
}

const struct op op_blend = {.name = "blend",
                            .required_inputs = 2,
                            .most_inputs = 3,
                            .attribute_bytes = sizeof(struct blend_attributes),
                            .infer = infer,
                            .cost = cost,
                            .in_doubles = true,
                            .reference = reference};
