#include "engine/ops/range.h"
#include <string.h>

struct view_attributes view_identity(int rank) {
    struct view_attributes view = {0};
    for (int axis = 0; axis < rank; axis++) {
        view.axis[axis] = axis;
        view.step[axis] = 1;
    }
    return view;
}

bool view_check(const struct shape *x, const struct view_attributes *view, const struct shape *shape,
                struct error *err) {
    for (int axis = 0; axis < x->rank && shape_elements(shape) > 0; axis++) {
        __int128 low = view->start[axis], high = low;
        for (int i = 0; i < shape->rank; i++)
            if (view->axis[i] == axis && x->dim[axis] != 1)
                *(view->step[i] < 0 ? &low : &high) += (__int128)view->step[i] * (shape->dim[i] - 1);
        if (low < 0 || high >= x->dim[axis])
            return error_set(err, ERR_INVALID, "a slice reaches outside axis %d of shape %s", axis, shape_text(x).text);
    }
    return true;
}

struct strided view_apply(const struct strided *x, const struct view_attributes *view, const struct shape *shape) {
    /* In a plan `data` is an offset, not an address. */
    int64_t skipped = shape_elements(shape) ? strided_offset(x, view->start) * (int64_t)dtype_size(x->dtype) : 0;
    struct strided result = {x->dtype, *shape,
                             .data = (void *)((intptr_t)x->data + skipped)}; // NOLINT(performance-no-int-to-ptr)
    for (int i = 0; i < shape->rank; i++) {
        int64_t axis = view->axis[i];
        result.stride[i] = axis < 0 || x->shape.dim[axis] == 1 ? 0 : view->step[i] * x->stride[axis];
    }
    return result;
}

static struct node *simplify(struct graph *graph, const struct node *node) {
    struct view_attributes identity = view_identity(node->shape.rank);
    if (shape_equal(&node->shape, &node->inputs[0]->shape) && memcmp(&node->as.view, &identity, sizeof identity) == 0)
        return node->inputs[0];
    return range_simplify(graph, node);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct view_attributes *view = &query->as->view;
    const struct sbp *in = &query->inputs[0];
    for (int i = 0; i < query->shape->rank; i++) {
        int64_t size = query->shape->dim[i], axis = view->axis[i];
        if (!dim_mentions(query->dims, size, query->rows)) continue;
        *out = (struct sbp){SBP_SPLIT, i, in->inner};
        if (in->kind == SBP_SPLIT)
            return axis == in->axis && view->start[axis] == 0 && view->step[i] == 1 &&
                   size == query->shapes[0].dim[axis];
        /* The same for every row. */
        return (axis < 0 || query->shapes[0].dim[axis] == 1) &&
               dim_divides(query->dims, size, query->rows, &out->inner);
    }
    return false;
}

static bool reference(const struct operands *operands, struct error *err) {
    struct strided x = strided_of(&operands->in[0]), out = strided_of(operands->out);
    if (!view_check(&x.shape, &operands->as->view, &out.shape, err)) return false;
    struct strided view = view_apply(&x, &operands->as->view, &out.shape);
    strided_copy(&out, &view);
    return true;
}

const struct op op_view = {.name = "view",
                           .required_inputs = 1,
                           .most_inputs = 1,
                           .attribute_bytes = sizeof(struct view_attributes),
                           .attribute_dims = 2 * MAX_RANK,
                           .simplify = simplify,
                           .sbp = sbp,
                           .reference = reference};
