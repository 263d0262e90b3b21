/* Reads the operands that decide shapes: from attributes, constants and dimensions, or else from the request. */
#include "engine/graph/control.h"
#include "engine/import/fraction.h"
#include "engine/import/onnx/step.h"
#include <inttypes.h>

struct list list_attribute(const struct step *step, const char *name) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_INTEGERS);
    struct list list = {.present = attribute != NULL};
    if (attribute && REQUIRE(step->graph, attribute->n_ints <= SMALL_TENSOR, "attribute '%s' is too long", name))
        for (size_t i = 0; i < attribute->n_ints; i++) list.at[list.count++] = dim_number(attribute->ints[i]);
    return list;
}

static struct node *input_at(const struct step *step, int index) {
    return index >= 0 && index < step->input_count && !graph_failed(step->graph) ? step->in[index] : NULL;
}

static int64_t count_of(const struct step *step, const struct node *x) {
    return dim_span(step->dims, &x->shape, 0, x->shape.rank);
}

/* A shape is often joined from parts, and those that are known should stay so. The others are measured together. */
static void measure_parts(const struct step *step, struct node *x, int64_t least, struct list *list) {
    bool joined = x->op == OP_CONCAT && x->shape.rank == 1;
    struct node *unknown[SMALL_TENSOR];
    int64_t dims[SMALL_TENSOR] = {0};
    int unknown_count = 0;
    for (int i = 0; i < (joined ? x->input_count : 1); i++) {
        struct node *part = joined ? x->inputs[i] : x;
        int64_t count = count_of(step, part);
        if (count == 0) continue;
        if (!REQUIRE(step->graph, count <= SMALL_TENSOR - list->count, "a list's parts are longer than the whole"))
            return;
        bool known = node_dims(part, dims);
        if (!known) unknown[unknown_count++] = along_axis(step->graph, part, 0, 1);
        for (int j = 0; j < count; j++) {
            list->measured |= (uint64_t)!known << list->count;
            list->at[list->count++] = known ? dims[j] : 0;
        }
    }
    if (!unknown_count ||
        !graph_measure(step->graph, build_concat(step->graph, unknown, unknown_count, 0), least, dims))
        return;
    for (int i = 0, next = 0; i < list->count; i++)
        if (list->measured >> i & 1) list->at[i] = dims[next++];
}

struct list list_of(const struct step *step, struct node *x, int64_t least, const char *role) {
    struct list list = {.present = x != NULL};
    if (!x ||
        !REQUIRE(step->graph, !dtype_is_real(x->dtype), "input '%s' is %s, not an integer", role, dtype_name(x->dtype)))
        return list;
    if (count_of(step, x) > SMALL_TENSOR)
        UNSUPPORTED(step->graph, "%s is supported only where its input '%s' has a fixed length, of up to %d",
                    step->node->op_type, role, SMALL_TENSOR);
    else
        measure_parts(step, x, least, &list);
    return list;
}

struct list list_input(const struct step *step, int index, const char *role) {
    return list_of(step, input_at(step, index), -DIM_SYMBOL_LIMIT, role);
}

struct list sizes_input(const struct step *step, int index, const char *role) {
    return list_of(step, input_at(step, index), 0, role);
}

int64_t size_input(const struct step *step, int index, const char *role, int64_t fallback) {
    return input_at(step, index) ? list_of(step, scalar_input(step, index), 0, role).at[0] : fallback;
}

struct shape shape_from_list(const struct step *step, const struct list *list) {
    struct shape shape = {0};
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] < 0) graph_fail(step->graph, ERR_INVALID, "a dimension is %" PRId64, list->at[i]);
        graph_require(step->graph, 0, RELATION_AT_MOST, list->at[i], "a dimension");
        shape_append(step->graph, &shape, list->at[i]);
    }
    return shape;
}

struct node *reshape_to_vector(const struct step *step, struct node *x, struct node *sizes) {
    struct list list = list_of(step, sizes, 0, "axes");
    struct shape shape = shape_from_list(step, &list);
    return build_reshape(step->graph, x, &shape);
}

struct list list_operand(const struct step *step, int index, const char *name) {
    return input_at(step, index) ? list_input(step, index, name) : list_attribute(step, name);
}

bool is_fixed(const struct step *step, int index) {
    const struct node *x = input_at(step, index);
    int64_t dims[SMALL_TENSOR];
    return !x || count_of(step, x) == 0 || (x->op != OP_DIMS && node_dims(x, dims));
}

struct list axes_operand(const struct step *step, int index, const char *name, int rank) {
    struct list axes = list_operand(step, index, name);
    for (int i = 0; i < axes.count; i++) axes.at[i] = build_axis(step->graph, axes.at[i], rank);
    if (!REQUIRE(step->graph, __builtin_popcount(axes_mask(&axes)) == axes.count, "'%s' repeats an axis", name))
        axes.count = 0;
    return axes;
}

unsigned axes_mask(const struct list *axes) {
    unsigned mask = 0;
    for (int i = 0; i < axes->count; i++) mask |= 1u << axes->at[i];
    return mask;
}

struct node *spread_over_axes(const struct step *step, int index, int rank, struct node *values, int64_t rest) {
    struct graph *graph = step->graph;
    struct node *axes = along_axis(graph, step->in[index], 0, 2);
    struct node *all = build_expand(graph, dim_scalar(graph, DTYPE_I64, rest), &SHAPE(rank));
    values = broadcast_to(graph, build_cast(graph, values, DTYPE_I64), &SHAPE(extent_of(axes, 0)));
    return scatter_nd(graph, all, axes, values, 0, FORMULA_LOAD);
}

struct node *sizes_off_axes(const struct step *step, int index, struct node *sizes) {
    struct graph *graph = step->graph;
    int64_t rank = extent_of(sizes, 0);
    struct node *marks = spread_over_axes(step, index, (int)rank, build_scalar(graph, DTYPE_I64, 1), 0);
    int64_t others = dim_subtract(step->dims, rank, count_of(step, step->in[index]));
    return build_gather(graph, sizes, sorted_order(graph, marks, others, false), 0);
}

static struct node *branch_by_axis(struct step *step, struct node *wanted, int axis,
                                   struct node *(*lower)(struct step *, int)) {
    struct graph *graph = step->graph;
    if (axis == 0) return lower(step, 0);
    struct branch branch = graph_if(graph, equal(graph, wanted, scalar_like(graph, wanted, axis)));
    struct node *then = lower(step, axis);
    graph_else(graph, &branch);
    struct node *otherwise = branch_by_axis(step, wanted, axis - 1, lower);
    graph_end_if(graph, &branch);
    return graph_merge(graph, &branch, then, otherwise);
}

struct node *along_input_axis(struct step *step, int index, int end,
                              struct node *(*lower)(struct step *step, int axis)) {
    struct graph *graph = step->graph;
    int rank = step->in[0]->shape.rank;
    if (!REQUIRE(graph, end > 0 && count_of(step, step->in[index]) == 1, "it needs one axis")) return NULL;
    if (is_fixed(step, index)) return lower(step, build_axis(graph, list_input(step, index, "axis").at[0], rank));
    int64_t axis = whole_dim(step->graph, index_from_end(graph, build_cast(graph, step->in[index], DTYPE_I64), rank));
    graph_require(graph, axis, RELATION_AT_MOST, end - 1, "the axis");
    return branch_by_axis(step, dim_scalar(graph, DTYPE_I64, axis), end - 1, lower);
}
