#include "engine/graph/build.h"
#include "engine/ops/op.h"
#include <inttypes.h>
#include <string.h>

int build_axis(struct graph *graph, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    graph_fail(graph, ERR_INVALID, "axis %" PRId64 " is outside a tensor of rank %d", axis, rank);
    return 0;
}

/* Whether a builder may look at `node`. */
static bool usable(struct graph *graph, const struct node *node) {
    if (!node) graph_fail(graph, ERR_INVALID, "an input is missing");
    return node && !graph_failed(graph);
}

struct node *build_scalar(struct graph *graph, enum dtype dtype, double value) {
    int64_t element = 0;
    dtype_convert(dtype, &element, 1, DTYPE_F64, &value, 1, 1);
    return graph_constant(graph, dtype, &(struct shape){0}, &element);
}

struct node *build_dims(struct graph *graph, enum dtype dtype, const struct shape *shape, const int64_t dims[]) {
    if (!shape_is_static(shape) || shape_elements(shape) > SMALL_TENSOR)
        return graph_fail(graph, ERR_UNSUPPORTED, "a tensor of dimensions has over %d elements", SMALL_TENSOR);
    union attributes as = {0};
    for (int64_t i = 0; i < shape_elements(shape); i++) as.dims.element[i] = dims[i];
    return graph_add_shaped(graph, OP_DIMS, NULL, &as, dtype, shape);
}

bool node_dims(const struct node *node, int64_t dims[SMALL_TENSOR]) {
    if (!node || dtype_is_real(node->dtype)) return false;
    bool constant = node->known && node->stage == STAGE_CONSTANT && shape_elements(&node->shape) <= SMALL_TENSOR;
    if (!constant && node->op != OP_DIMS) return false;
    for (int64_t i = 0; i < shape_elements(&node->shape); i++)
        dims[i] = constant ? dim_number(dtype_integer_at(node->dtype, node->known, i)) : node->as.dims.element[i];
    return true;
}

bool node_scalar(const struct node *node, double *value) {
    if (!node || !node->known || shape_elements(&node->shape) != 1) return false;
    *value = dtype_real_at(node->dtype, node->known, 0);
    return true;
}

struct node *build_range(struct graph *graph, int64_t start, int64_t step, int64_t count) {
    return graph_add_shaped(graph, OP_RANGE, NULL, &(union attributes){.range = {start, {step}}}, DTYPE_I64,
                            &SHAPE(count));
}

static struct node *build_formula(struct graph *graph, enum formula formula, enum dtype dtype,
                                  struct node *const inputs[], int count) {
    if (count != formula_operands(formula))
        return graph_fail(graph, ERR_INVALID, "%s takes %d operands", formula_name(formula), formula_operands(formula));
    union attributes as = {0};
    as.map.count = count + 1;
    as.map.code[count] = (struct instruction){formula, dtype};
    for (int i = 0; i < count; i++) {
        if (!usable(graph, inputs[i])) return NULL;
        as.map.code[i] = (struct instruction){FORMULA_LOAD, inputs[i]->dtype, {(uint8_t)i}};
        as.map.code[count].operand[i] = (uint8_t)i;
    }
    return graph_add(graph, OP_MAP, inputs, count, &as);
}

struct node *build_unary(struct graph *graph, enum formula formula, struct node *a) {
    return usable(graph, a) ? build_formula(graph, formula, a->dtype, &a, 1) : NULL;
}

struct node *build_binary(struct graph *graph, enum formula formula, struct node *a, struct node *b) {
    if (!usable(graph, a)) return NULL;
    return build_formula(graph, formula, formula_compares(formula) ? DTYPE_BOOL : a->dtype, (struct node *[]){a, b}, 2);
}

struct node *build_select(struct graph *graph, struct node *condition, struct node *then, struct node *otherwise) {
    if (!usable(graph, then)) return NULL;
    return build_formula(graph, FORMULA_SELECT, then->dtype, (struct node *[]){condition, then, otherwise}, 3);
}

struct node *build_cast(struct graph *graph, struct node *x, enum dtype dtype) {
    if (!usable(graph, x)) return NULL;
    return x->dtype == dtype ? x : build_formula(graph, FORMULA_CAST, dtype, &x, 1);
}

struct node *build_activation(struct graph *graph, struct node *x, struct activation activation) {
    if (!usable(graph, x) || activation.kind == ACTIVATION_NONE) return x;
    if (activation.kind == ACTIVATION_FORMULA)
        return formula_operands(activation.formula) == 1
                   ? build_unary(graph, activation.formula, x)
                   : build_binary(graph, activation.formula, x, build_scalar(graph, x->dtype, activation.low));
    struct node *raised = build_binary(graph, FORMULA_MAXIMUM, x, build_scalar(graph, x->dtype, activation.low));
    return build_binary(graph, FORMULA_MINIMUM, raised, build_scalar(graph, x->dtype, activation.high));
}

struct node *build_reshape(struct graph *graph, struct node *x, const struct shape *shape) {
    if (!usable(graph, x)) return NULL;
    if (shape->rank <= MAX_RANK)
        graph_require(graph, dim_span(graph->dims, shape, 0, shape->rank), RELATION_EQUAL,
                      dim_span(graph->dims, &x->shape, 0, x->shape.rank), "the number of elements in a reshape");
    return graph_add_shaped(graph, OP_RESHAPE, x, NULL, x->dtype, shape);
}

struct node *build_transpose(struct graph *graph, struct node *x, const int order[]) {
    if (!usable(graph, x)) return NULL;
    union attributes as = {.view = view_identity(x->shape.rank)};
    struct shape shape = {x->shape.rank};
    unsigned seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        int axis = build_axis(graph, order[i], shape.rank);
        if (seen >> axis & 1) return graph_fail(graph, ERR_INVALID, "a transpose names axis %d twice", axis);
        seen |= 1U << axis;
        as.view.axis[i] = axis;
        shape.dim[i] = x->shape.dim[axis];
    }
    return graph_add_shaped(graph, OP_VIEW, x, &as, x->dtype, &shape);
}

struct node *build_slice(struct graph *graph, struct node *x, int axis, int64_t start, int64_t step, int64_t count) {
    if (!usable(graph, x)) return NULL;
    axis = build_axis(graph, axis, x->shape.rank);
    union attributes as = {.view = view_identity(x->shape.rank)};
    struct shape shape = x->shape;
    as.view.start[axis] = start;
    as.view.step[axis] = count == 1 ? 1 : step;
    shape.dim[axis] = count;
    return graph_add_shaped(graph, OP_VIEW, x, &as, x->dtype, &shape);
}

struct node *build_expand(struct graph *graph, struct node *x, const struct shape *shape) {
    if (!usable(graph, x)) return NULL;
    struct shape wide = shape_broadcast(graph, &x->shape, shape);
    union attributes as = {.view = view_identity(wide.rank)};
    for (int i = 0; i < wide.rank; i++) {
        int axis = i - (wide.rank - x->shape.rank);
        as.view.axis[i] = axis < 0 || (x->shape.dim[axis] == 1 && wide.dim[i] != 1) ? -1 : axis;
    }
    return graph_add_shaped(graph, OP_VIEW, x, &as, x->dtype, &wide);
}

/* Adds an op whose one attribute is an axis of its first input. */
static struct node *build_along(struct graph *graph, enum op_kind op, struct node *const inputs[], int count,
                                int axis) {
    if (!usable(graph, count ? inputs[0] : NULL)) return NULL;
    return graph_add(graph, op, inputs, count,
                     &(union attributes){.along = {build_axis(graph, axis, inputs[0]->shape.rank)}});
}

struct node *build_concat(struct graph *graph, struct node *const parts[], int count, int axis) {
    return build_along(graph, OP_CONCAT, parts, count, axis);
}

struct node *build_gather(struct graph *graph, struct node *data, struct node *indices, int axis) {
    return build_along(graph, OP_GATHER, (struct node *[]){data, indices}, 2, axis);
}

struct node *build_gather_nd(struct graph *graph, struct node *data, struct node *indices, int batch_axes) {
    return build_along(graph, OP_GATHER_ND, (struct node *[]){data, indices}, 2, batch_axes);
}

struct node *build_reduce(struct graph *graph, enum reduction reduction, struct node *x, unsigned axes, bool keep) {
    if (!usable(graph, x)) return NULL;
    axes &= (1U << x->shape.rank) - 1;
    struct node *reduced = graph_add(graph, OP_REDUCE, &x, 1, &(union attributes){.reduce = {reduction, axes}});
    struct shape rest = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1)) rest.dim[rest.rank++] = x->shape.dim[axis];
    return keep ? reduced : build_reshape(graph, reduced, &rest);
}

struct node *build_scan(struct graph *graph, struct node *x, int axis, bool exclusive, bool reverse) {
    if (!usable(graph, x)) return NULL;
    return graph_add(graph, OP_SCAN, &x, 1,
                     &(union attributes){.scan = {build_axis(graph, axis, x->shape.rank), exclusive, reverse}});
}

struct node *build_swap_axes(struct graph *graph, struct node *x, int first, int second) {
    if (!usable(graph, x)) return NULL;
    int order[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    order[build_axis(graph, first, x->shape.rank)] = second;
    order[build_axis(graph, second, x->shape.rank)] = first;
    return build_transpose(graph, x, order);
}

struct node *build_softmax(struct graph *graph, struct node *x, int axis, bool logarithm) {
    struct node *rows = build_swap_axes(graph, x, axis, -1);
    return build_swap_axes(graph, graph_add(graph, OP_SOFTMAX, &rows, 1, &(union attributes){.softmax = {logarithm}}),
                           axis, -1);
}

/* As a vector over the axes of x from `axis` on, if it varies along no others. Otherwise NULL. */
static struct node *as_row_vector(struct graph *graph, struct node *operand, const struct node *x, int axis) {
    if (!operand) return NULL;
    struct shape tail = {x->shape.rank - axis}, own = {MIN(operand->shape.rank, tail.rank)};
    int extra = operand->shape.rank - own.rank;
    if (dim_span(graph->dims, &operand->shape, 0, extra) != 1) return NULL;
    memcpy(tail.dim, x->shape.dim + axis, (size_t)tail.rank * sizeof(int64_t));
    memcpy(own.dim, operand->shape.dim + extra, (size_t)own.rank * sizeof(int64_t));
    struct node *wide = build_expand(graph, build_reshape(graph, operand, &own), &tail);
    return build_reshape(graph, wide, &SHAPE(dim_span(graph->dims, &tail, 0, tail.rank)));
}

struct node *build_norm(struct graph *graph, struct node *x, struct node *scale, struct node *shift, int axis,
                        double epsilon, bool centered) {
    if (!usable(graph, x)) return NULL;
    axis = build_axis(graph, axis, x->shape.rank);
    struct shape rows = x->shape;
    rows.rank = axis + 1;
    rows.dim[axis] = dim_span(graph->dims, &x->shape, axis, x->shape.rank);
    struct node *inputs[] = {build_reshape(graph, x, &rows), as_row_vector(graph, scale, x, axis), NULL};
    if (!scale || inputs[NORM_SCALE]) inputs[NORM_SHIFT] = as_row_vector(graph, shift, x, axis);
    struct node *y = graph_add(graph, OP_NORM, inputs, 3, &(union attributes){.norm = {centered, epsilon}});
    y = build_reshape(graph, y, &x->shape);
    if (scale && !inputs[NORM_SCALE]) y = build_binary(graph, FORMULA_MULTIPLY, y, scale);
    return shift && !inputs[NORM_SHIFT] ? build_binary(graph, FORMULA_ADD, y, shift) : y;
}

static struct node *drop_axis(struct graph *graph, struct node *x, int from_end) {
    if (!usable(graph, x)) return NULL;
    struct shape shape = x->shape;
    shape.dim[shape.rank - from_end] = shape.dim[shape.rank - 1];
    shape.rank--;
    return build_reshape(graph, x, &shape);
}

struct node *build_matmul(struct graph *graph, struct node *a, struct node *b) {
    if (!usable(graph, a) || !usable(graph, b)) return NULL;
    if (a->shape.rank == 0 || b->shape.rank == 0) return graph_fail(graph, ERR_INVALID, "a scalar is no matrix");
    if (b->shape.rank == 1)
        return drop_axis(graph, build_matmul(graph, a, build_reshape(graph, b, &SHAPE(b->shape.dim[0], 1))), 1);
    if (a->shape.rank == 1)
        return drop_axis(graph, build_matmul(graph, build_reshape(graph, a, &SHAPE(1, a->shape.dim[0])), b), 2);
    struct node *inputs[] = {a, b};
    if (b->shape.rank == 2 && b->stage != STAGE_RUN && dtype_is_real(b->dtype))
        return graph_add(graph, OP_LINEAR, inputs, 2, NULL);

    struct shape left = a->shape, right = b->shape;
    left.rank -= 2;
    right.rank -= 2;
    struct shape wide = shape_broadcast(graph, &left, &right);
    wide.rank += 2;
    wide.dim[wide.rank - 2] = wide.dim[wide.rank - 1] = 1;
    for (int i = 0; i < 2; i++) inputs[i] = build_expand(graph, inputs[i], &wide);
    return graph_add(graph, OP_MATMUL, inputs, 2, NULL);
}

struct node *build_conv(struct graph *graph, struct node *x, struct node *weight, struct node *bias,
                        const struct window *window, int64_t groups) {
    return graph_add(graph, OP_CONV, (struct node *[]){x, weight, bias}, 3,
                     &(union attributes){.conv = {*window, groups}});
}

struct node *build_pool(struct graph *graph, struct node *x, enum pooling pooling, const struct window *window,
                        bool round_up) {
    return graph_add(graph, OP_POOL, &x, 1, &(union attributes){.pool = {*window, pooling, round_up}});
}
