#include "engine/runtime/layout.h"
#include <stdlib.h>

void layout_order(enum layout layout, int rank, int order[MAX_RANK]) {
    for (int i = 0; i < MAX_RANK; i++) order[i] = i;
    if (layout == LAYOUT_CHANNELS_LAST || layout == LAYOUT_PIXELS)
        for (int i = 1; i < rank; i++) order[i] = i == rank - 1 ? 1 : i + 1;
    if (layout == LAYOUT_HEADS_INSIDE && rank > 2) {
        order[1] = 2;
        order[2] = 1;
    }
}

static bool has_rows(const struct strided *tensor) {
    int last = tensor->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        if (tensor->shape.dim[axis] > 1 && (axis == last ? tensor->stride[axis] != 1 : tensor->stride[axis] < 0))
            return false;
    return true;
}

static bool is_matrix(const struct strided *tensor) {
    int last = tensor->shape.rank - 1;
    if (last < 1) return has_rows(tensor);
    struct strided matrix;
    int64_t rows = shape_span(&tensor->shape, 0, last), columns = tensor->shape.dim[last];
    return has_rows(tensor) && strided_reshape(tensor, &SHAPE(rows, columns), &matrix) &&
           (rows <= 1 || matrix.stride[0] >= columns);
}

int64_t layout_pixel_pitch(const struct strided *image) {
    for (int axis = image->shape.rank - 1; axis >= 0 && shape_elements(&image->shape) > 0; axis--)
        if (axis != 1 && image->shape.dim[axis] > 1) return image->stride[axis];
    return image->shape.dim[1];
}

static bool has_pixels(const struct strided *image) {
    struct strided whole = *image;
    int order[MAX_RANK];
    whole.shape.dim[1] = layout_pixel_pitch(image);
    layout_order(LAYOUT_PIXELS, image->shape.rank, order);
    return whole.shape.dim[1] >= image->shape.dim[1] && strided_is_packed(&whole, order);
}

bool layout_holds(enum layout layout, const struct strided *tensor) {
    if (layout == LAYOUT_PIXELS) return has_pixels(tensor);
    if (layout == LAYOUT_ANY) return true;
    if (layout == LAYOUT_ROWS) return has_rows(tensor);
    if (layout == LAYOUT_MATRIX) return is_matrix(tensor);
    int order[MAX_RANK];
    layout_order_for(layout, tensor, order);
    return strided_is_packed(tensor, order);
}

static bool advances(const struct strided *tensor, int axis) {
    return tensor->shape.dim[axis] > 1 && tensor->stride[axis] != 0;
}

void layout_order_like(const struct strided inputs[], int count, int rank, int order[MAX_RANK]) {
    const struct strided *largest = NULL;
    int64_t most = 0;
    for (const struct strided *input = inputs; input < inputs + count; input++) {
        int64_t distinct = input->shape.rank == rank;
        for (int axis = 0; distinct && axis < rank; axis++)
            distinct *= advances(input, axis) ? input->shape.dim[axis] : 1;
        if (distinct > most) largest = input;
        most = MAX(most, distinct);
    }
    /* Axes that say nothing of the order keep their places. */
    layout_order(LAYOUT_PACKED, rank, order);
    for (int i = 0; largest && i < rank; i++)
        for (int j = i + 1; j < rank; j++) {
            int outer = order[i], inner = order[j];
            if (!advances(largest, outer) || !advances(largest, inner) ||
                llabs(largest->stride[outer]) >= llabs(largest->stride[inner]))
                continue;
            order[i] = inner;
            order[j] = outer;
        }
}

void layout_order_for(enum layout layout, const struct strided *tensor, int order[MAX_RANK]) {
    if (layout == LAYOUT_ANY || layout == LAYOUT_DENSE)
        layout_order_like(tensor, 1, tensor->shape.rank, order);
    else
        layout_order(layout, tensor->shape.rank, order);
}
