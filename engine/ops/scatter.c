#include "engine/ops/coordinates.h"
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    /* The updates are what a gather by the same indices would give. */
    struct node gathered = {OP_GATHER_ND, .inputs = node->inputs, .as.along = {node->as.scatter.axis}};
    op_gather_nd.infer(graph, &gathered);
    if (graph_failed(graph)) return;
    require_shape(graph, node->inputs[SCATTER_UPDATES], &gathered.shape, "the updates");
    require_type(graph, node->inputs[SCATTER_UPDATES], gathered.dtype);
    node->dtype = gathered.dtype;
    node->shape = node->inputs[SCATTER_DATA]->shape;
}

/* As for GATHER_ND. */
static struct node *simplify(struct graph *graph, const struct node *node) {
    union attributes as = node->as;
    int axis = (int)as.scatter.axis++;
    if (node->inputs[SCATTER_INDICES]->shape.dim[axis] != node->shape.dim[axis]) return NULL;
    struct node *others = coordinates_after_count(graph, node->inputs[SCATTER_INDICES], axis);
    struct node *inputs[] = {node->inputs[SCATTER_DATA], others, node->inputs[SCATTER_UPDATES]};
    return others ? graph_add(graph, OP_SCATTER, inputs, COUNT(inputs), &as) : NULL;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    *out = query->inputs[SCATTER_DATA];
    if (out->kind != SBP_SPLIT) return false;
    int shared = (int)query->as->scatter.axis, picked = query->shapes[SCATTER_INDICES].rank - 1;
    if (out->axis < shared)
        return sbp_equal(out, &query->inputs[SCATTER_INDICES]) && sbp_equal(out, &query->inputs[SCATTER_UPDATES]);
    int rest = shared + (int)query->shapes[SCATTER_INDICES].dim[picked];
    return out->axis >= rest && query->inputs[SCATTER_INDICES].kind == SBP_BROADCAST &&
           sbp_equal(&query->inputs[SCATTER_UPDATES], &(struct sbp){SBP_SPLIT, out->axis - rest + picked, out->inner});
}

static int64_t combine_integers(enum formula formula, bool is_unsigned, int64_t a, int64_t b) {
    if (formula == FORMULA_ADD) return a + b;
    if (formula == FORMULA_MULTIPLY) return a * b;
    bool lower = is_unsigned ? (uint64_t)a < (uint64_t)b : a < b;
    return lower == (formula == FORMULA_MINIMUM) ? a : b;
}

static void combine(enum formula formula, enum dtype dtype, char *out, const char *updates, int64_t count) {
    if (dtype == DTYPE_F32 && formula == FORMULA_ADD) { /* as graph networks and embedding bags do */
        dtype_accumulate(dtype, out, updates, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        void *at = out + (size_t)i * dtype_size(dtype);
        if (dtype_is_real(dtype)) {
            double real = formula_apply(formula, dtype_real_at(dtype, out, i), dtype_real_at(dtype, updates, i));
            dtype_convert(dtype, at, 1, DTYPE_F64, &real, 1, 1);
        } else {
            int64_t integer = combine_integers(formula, dtype == DTYPE_U64, dtype_integer_at(dtype, out, i),
                                               dtype_integer_at(dtype, updates, i));
            dtype_convert(dtype, at, 1, DTYPE_I64, &integer, 1, 1);
        }
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *out = operands->out, *indices = &operands->in[SCATTER_INDICES];
    const struct scatter_attributes *scatter = &operands->as->scatter;
    int shared = (int)scatter->axis, picked = indices->shape.rank - 1, width = (int)indices->shape.dim[picked];
    int64_t per_batch = shape_span(&indices->shape, shared, picked), count = shape_span(&indices->shape, 0, picked);
    int64_t run = shape_span(&out->shape, shared + width, out->shape.rank);
    size_t bytes = (size_t)run * dtype_size(out->dtype);
    if (tensor_bytes(out) > 0) memcpy(out->data, operands->in[SCATTER_DATA].data, tensor_bytes(out));
    for (int64_t i = 0, batch = 0; i < count; i++) {
        batch += i == (batch + 1) * per_batch;
        int64_t row = batch;
        if (!coordinates_resolve(indices, i, out->shape.dim + shared, &row, err)) return false;
        char *to = (char *)out->data + (size_t)row * bytes;
        const char *from = (const char *)operands->in[SCATTER_UPDATES].data + (size_t)i * bytes;
        if (scatter->formula == FORMULA_LOAD)
            memcpy(to, from, bytes);
        else
            combine(scatter->formula, out->dtype, to, from, run);
    }
    return true;
}

const struct op op_scatter = {.name = "scatter",
                              .required_inputs = 3,
                              .most_inputs = 3,
                              .attribute_bytes = sizeof(struct scatter_attributes),
                              .infer = infer,
                              .simplify = simplify,
                              .sbp = sbp,
                              .reference = reference};
