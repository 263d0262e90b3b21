/* The strided half of tensor.h. */
#include "engine/base/tensor.h"
#include <stdlib.h>

struct strided strided_of(const struct tensor *tensor) {
    return strided_packed(tensor->dtype, &tensor->shape, NULL, tensor->data);
}

struct strided strided_packed(enum dtype dtype, const struct shape *shape, const int order[], void *data) {
    struct strided packed = {.dtype = dtype, .shape = *shape, .data = data};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        packed.stride[axis] = stride;
        stride *= shape->dim[axis];
    }
    return packed;
}

bool strided_is_packed(const struct strided *tensor, const int order[]) {
    struct strided packed = strided_packed(tensor->dtype, &tensor->shape, order, NULL);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->shape.dim[axis] > 1 && tensor->stride[axis] != packed.stride[axis]) return false;
    return true;
}

struct strided strided_permute(const struct strided *tensor, const int order[]) {
    struct strided permuted = *tensor;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        permuted.shape.dim[axis] = tensor->shape.dim[order[axis]];
        permuted.stride[axis] = tensor->stride[order[axis]];
    }
    return permuted;
}

struct strided strided_broadcast(const struct strided *tensor, const struct shape *shape) {
    struct strided wide = {.dtype = tensor->dtype, .shape = *shape, .data = tensor->data};
    int added = shape->rank - tensor->shape.rank;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        wide.stride[added + axis] = tensor->shape.dim[axis] == 1 ? 0 : tensor->stride[axis];
    return wide;
}

bool strided_reshape(const struct strided *tensor, const struct shape *shape, struct strided *out) {
    struct strided result = strided_packed(tensor->dtype, shape, NULL, tensor->data);
    /* From the inside out, each new axis takes a factor of the evenly spaced run of elements that is left. */
    int64_t run = 1, stride = 1;
    int source = tensor->shape.rank - 1;
    for (int axis = shape_elements(shape) ? shape->rank - 1 : -1; axis >= 0; axis--) {
        for (; run % shape->dim[axis] != 0; source--) {
            if (tensor->shape.dim[source] == 1) continue;
            if (run == 1) stride = tensor->stride[source];
            if (tensor->stride[source] != stride * run) return false;
            run *= tensor->shape.dim[source];
        }
        result.stride[axis] = stride;
        stride *= shape->dim[axis];
        run /= shape->dim[axis];
    }
    *out = result;
    return true;
}

void strided_coalesce(struct strided tensors[], int count) {
    const struct strided *first = &tensors[0];
    int order[MAX_RANK], rank = 0;
    for (int axis = 0; axis < first->shape.rank; axis++) {
        if (first->shape.dim[axis] == 1) continue;
        int at = rank++;
        for (; at > 0 && llabs(first->stride[order[at - 1]]) < llabs(first->stride[axis]); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
    bool joins[MAX_RANK] = {false};
    for (int i = 1; i < rank; i++) {
        joins[i] = true;
        for (int t = 0; t < count; t++)
            joins[i] &= tensors[t].stride[order[i - 1]] == tensors[t].stride[order[i]] * first->shape.dim[order[i]];
    }
    for (int t = 0; t < count; t++) {
        struct strided merged = {tensors[t].dtype, {0, {1}}, {1}, tensors[t].data};
        for (int i = 0; i < rank; i++) {
            if (!joins[i]) merged.shape.dim[merged.shape.rank++] = 1;
            merged.shape.dim[merged.shape.rank - 1] *= tensors[t].shape.dim[order[i]];
            merged.stride[merged.shape.rank - 1] = tensors[t].stride[order[i]];
        }
        merged.shape.rank = MAX(merged.shape.rank, 1);
        tensors[t] = merged;
    }
}

int64_t strided_offset(const struct strided *tensor, const int64_t index[]) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) offset += index[axis] * tensor->stride[axis];
    return offset;
}

void strided_copy(const struct strided *to, const struct strided *from) {
    enum { TILE = 64 };
    if (shape_elements(&to->shape) == 0) return;
    struct strided pair[] = {*to, *from}, *out = &pair[0], *in = &pair[1];
    strided_coalesce(pair, 2);
    int inner = out->shape.rank - 1, across = inner;
    for (int axis = 0; axis < inner; axis++)
        if (in->stride[axis] != 0 && llabs(in->stride[axis]) < llabs(in->stride[across])) across = axis;
    /* Where the source runs along another axis, short runs reuse its cache lines before they are evicted. */
    int64_t columns = out->shape.dim[inner], rows = across == inner ? 1 : out->shape.dim[across];
    int64_t width = across == inner ? columns : TILE, index[MAX_RANK] = {0};
    int64_t out_size = (int64_t)dtype_size(out->dtype), in_size = (int64_t)dtype_size(in->dtype);
    struct shape outer = out->shape;
    outer.dim[inner] = outer.dim[across] = 1;
    do {
        int64_t out_start = strided_offset(out, index), in_start = strided_offset(in, index);
        for (int64_t column = 0; column < columns; column += width)
            for (int64_t row = 0; row < rows; row++) {
                int64_t out_at = out_start + row * out->stride[across] + column * out->stride[inner];
                int64_t in_at = in_start + row * in->stride[across] + column * in->stride[inner];
                dtype_convert(out->dtype, (char *)out->data + out_at * out_size, out->stride[inner], in->dtype,
                              (const char *)in->data + in_at * in_size, in->stride[inner],
                              MIN(width, columns - column));
            }
    } while (shape_next(&outer, index));
}
