#include "engine/ops/op.h"

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct tensor *out = operands->out;
    dtype_convert(out->dtype, out->data, 1, DTYPE_I64, operands->as->dims.element, 1, shape_elements(&out->shape));
    return true;
}

const struct op op_dims = {.name = "dims",
                           .attribute_bytes = sizeof(struct dims_attributes),
                           .attribute_dims = SMALL_TENSOR,
                           .reference = reference};
