#include "engine/ops/op.h"

static void infer(struct graph *graph, struct node *node) {
    (void)graph;
    node->dtype = node->inputs[0]->dtype;
    node->shape = node->inputs[0]->shape;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_along_free_axis(query, 1U << query->as->scan.axis, out);
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct scan_attributes *scan = &operands->as->scan;
    const struct tensor *x = &operands->in[0], *out = operands->out;
    int64_t length = x->shape.dim[scan->axis], inner = shape_span(&x->shape, (int)scan->axis + 1, x->shape.rank);
    for (int64_t line = 0; line < shape_elements(&x->shape) / length; line++) {
        double real = 0;
        int64_t integer = 0;
        for (int64_t i = 0; i < length; i++) {
            int64_t at = (line / inner * length + (scan->reverse ? length - 1 - i : i)) * inner + line % inner;
            if (x->dtype == DTYPE_F64) {
                double before = real;
                real += ((const double *)x->data)[at];
                ((double *)out->data)[at] = scan->exclusive ? before : real;
                continue;
            }
            int64_t before = integer;
            integer += dtype_integer_at(x->dtype, x->data, at);
            dtype_convert(out->dtype, (char *)out->data + (size_t)at * dtype_size(out->dtype), 1, DTYPE_I64,
                          scan->exclusive ? &before : &integer, 1, 1);
        }
    }
    return true;
}

const struct op op_scan = {.name = "scan",
                           .required_inputs = 1,
                           .most_inputs = 1,
                           .attribute_bytes = sizeof(struct scan_attributes),
                           .infer = infer,
                           .sbp = sbp,
                           .in_doubles = true,
                           .reference = reference};
