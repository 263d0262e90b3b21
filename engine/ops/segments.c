#include "engine/ops/op.h"
#include <inttypes.h>
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    const struct node *x = node->inputs[SEGMENTS_X], *starts = node->inputs[SEGMENTS_STARTS];
    require_type(graph, x, DTYPE_F32);
    require_shape(graph, x, &SHAPE(x->shape.dim[0], x->shape.dim[1]), "the rows");
    for (int i = SEGMENTS_STARTS; i <= SEGMENTS_ENDS; i++) {
        require_type(graph, node->inputs[i], DTYPE_I64);
        require_shape(graph, node->inputs[i], &SHAPE(starts->shape.dim[0]), "the offsets");
    }
    node->dtype = DTYPE_F32;
    node->shape = SHAPE(starts->shape.dim[0], x->shape.dim[1]);
}

enum { COLUMNS_AT_ONCE = 64 };

static void reduce_rows(enum reduction reduction, const float *x, int64_t rows, int64_t stride, int columns,
                        float *out) {
    double result[COLUMNS_AT_ONCE];
    for (int i = 0; i < columns; i++) result[i] = reduction == REDUCE_MAX ? -INFINITY : 0;
    for (int64_t row = 0; row < rows; row++, x += stride)
        if (reduction == REDUCE_MAX)
            for (int i = 0; i < columns; i++) result[i] = x[i] > result[i] || isnan(x[i]) ? x[i] : result[i];
        else
            for (int i = 0; i < columns; i++) result[i] += x[i];
    double share = reduction == REDUCE_MEAN ? 1 / (double)MAX(rows, 1) : 1;
    for (int i = 0; i < columns; i++) out[i] = (float)(result[i] * share);
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *x = &operands->in[SEGMENTS_X];
    const int64_t *starts = operands->in[SEGMENTS_STARTS].data, *ends = operands->in[SEGMENTS_ENDS].data;
    int64_t rows = x->shape.dim[0], width = x->shape.dim[1];
    for (int64_t i = 0; i < operands->out->shape.dim[0]; i++) {
        if (starts[i] < 0 || starts[i] > ends[i] || ends[i] > rows)
            return error_set(err, ERR_INVALID,
                             "offsets must rise from 0 to at most %" PRId64 ", but one bag is %" PRId64 ":%" PRId64,
                             rows, starts[i], ends[i]);
        for (int64_t column = 0; column < width; column += COLUMNS_AT_ONCE)
            reduce_rows(operands->as->reduce.reduction,
                        rows ? (const float *)x->data + starts[i] * width + column : NULL, ends[i] - starts[i], width,
                        (int)MIN(COLUMNS_AT_ONCE, width - column), (float *)operands->out->data + i * width + column);
    }
    return true;
}

const struct op op_segments = {.name = "segments",
                               .required_inputs = 3,
                               .most_inputs = 3,
                               .attribute_bytes = sizeof(struct reduce_attributes),
                               .infer = infer,
                               .reference = reference};
