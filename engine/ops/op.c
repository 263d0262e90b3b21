/* The table of primitives, and what their rules share. */
#include "engine/ops/op.h"
#include <inttypes.h>

const struct op *const ops[OP_COUNT] = {
#define X(id, name) &op_##name,
    OPS(X)
#undef X
};

const struct op op_input = {.name = "input"};
const struct op op_variable = {.name = "variable"};
const struct op op_constant = {.name = "constant"};
const struct op op_carry = {.name = "carry", .attribute_bytes = sizeof(struct carry_attributes)};

static bool needs_widening(const struct tensor *tensor) {
    return tensor->data && dtype_is_real(tensor->dtype) && tensor->dtype != DTYPE_F64;
}

static bool reference_in_doubles(const struct op *op, const struct operands *operands, struct error *err) {
    struct tensor in[MAP_MAX_INPUTS] = {0}, out = *operands->out;
    bool ok = !needs_widening(&out) || tensor_allocate(&out, DTYPE_F64, &operands->out->shape, err);
    for (int i = 0; ok && i < operands->count; i++) {
        const struct tensor *narrow = &operands->in[i];
        if (!needs_widening(narrow))
            in[i] = *narrow;
        else if ((ok = tensor_allocate(&in[i], DTYPE_F64, &narrow->shape, err)))
            dtype_convert(DTYPE_F64, in[i].data, 1, narrow->dtype, narrow->data, 1, shape_elements(&narrow->shape));
    }
    ok = ok && op->reference(&(struct operands){operands->as, operands->count, in, &out}, err);
    if (needs_widening(operands->out)) {
        if (ok)
            dtype_convert(operands->out->dtype, operands->out->data, 1, DTYPE_F64, out.data, 1,
                          shape_elements(&out.shape));
        tensor_free(&out);
    }
    for (int i = 0; i < operands->count; i++)
        if (needs_widening(&operands->in[i])) tensor_free(&in[i]);
    return ok;
}

bool op_reference(enum op_kind op, const struct operands *operands, struct error *err) {
    const bool has_updates = op == OP_SCATTER && shape_elements(&operands->in[SCATTER_UPDATES].shape) > 0;
    if (shape_elements(&operands->out->shape) == 0 && !has_updates) return true;
    return ops[op]->in_doubles ? reference_in_doubles(ops[op], operands, err) : ops[op]->reference(operands, err);
}

bool index_refuse(int64_t index, int64_t extent, struct error *err) {
    return error_set(err, ERR_INVALID, "index %" PRId64 " is out of range for an axis of %" PRId64, index, extent);
}

bool index_resolve(int64_t *index, int64_t extent, struct error *err) {
    if (*index < -extent || *index >= extent) return index_refuse(*index, extent, err);
    if (*index < 0) *index += extent;
    return true;
}

bool require_type(struct graph *graph, const struct node *operand, enum dtype dtype) {
    return !operand || operand->dtype == dtype ||
           graph_fail(graph, ERR_INVALID, "an operand is %s, expected %s", dtype_name(operand->dtype),
                      dtype_name(dtype));
}

bool require_real(struct graph *graph, const struct node *operand) {
    return !operand || dtype_is_real(operand->dtype) ||
           graph_fail(graph, ERR_INVALID, "an operand is %s, expected a floating-point type",
                      dtype_name(operand->dtype));
}

bool require_shape(struct graph *graph, const struct node *operand, const struct shape *shape, const char *subject) {
    if (!operand) return true;
    if (operand->shape.rank != shape->rank)
        return graph_fail(graph, ERR_INVALID, "%s: it has rank %d, expected %d", subject, operand->shape.rank,
                          shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        graph_require(graph, operand->shape.dim[axis], RELATION_EQUAL, shape->dim[axis], subject);
    return !graph_failed(graph);
}

struct shape shape_broadcast(struct graph *graph, const struct shape *a, const struct shape *b) {
    if (a->rank < b->rank) return shape_broadcast(graph, b, a);
    struct shape wide = *a;
    for (int axis = 0; axis < b->rank; axis++) {
        int64_t *size = &wide.dim[a->rank - b->rank + axis], own = *size;
        *size = dim_broadcast(graph->dims, own, b->dim[axis]);
        graph_require(graph, own, RELATION_BROADCASTS_TO, *size, "a dimension");
        graph_require(graph, b->dim[axis], RELATION_BROADCASTS_TO, *size, "a dimension");
    }
    return wide;
}

bool sbp_equal(const struct sbp *a, const struct sbp *b) {
    return a->kind == b->kind && (a->kind != SBP_SPLIT || (a->axis == b->axis && a->inner == b->inner));
}

bool sbp_along_free_axis(const struct sbp_query *query, unsigned coupled, struct sbp *out) {
    for (int i = 1; i < query->input_count; i++)
        if (query->inputs[i].kind != SBP_BROADCAST) return false;
    *out = query->inputs[0];
    return out->kind == SBP_SPLIT && !(coupled >> out->axis & 1);
}

bool sbp_with_residual(const struct sbp_query *query, int residual, unsigned coupled, struct sbp *out) {
    struct sbp_query without = *query;
    without.input_count = residual;
    return sbp_along_free_axis(&without, coupled, out) &&
           (query->shapes[residual].rank == 0 || sbp_equal(out, &query->inputs[residual]));
}
