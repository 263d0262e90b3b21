#include "engine/compile/rewrite.h"
#include <string.h>

bool read_scalar(struct pins *pins, struct node *node, double *value) {
    if (pins->count == COUNT(pins->nodes) || !node_scalar(node, value)) return false;
    pins->nodes[pins->count++] = node;
    return true;
}

void pin_all(const struct pins *pins) {
    for (int i = 0; i < pins->count; i++) graph_pin(pins->nodes[i]);
}

struct node *match_with_scalar(struct node *node, enum formula formula, struct pins *pins, double *scalar) {
    if (node_formula(node) != formula) return NULL;
    bool commutes = formula == FORMULA_ADD || formula == FORMULA_MULTIPLY || formula == FORMULA_MINIMUM ||
                    formula == FORMULA_MAXIMUM;
    for (int i = 0; i <= commutes; i++)
        if (shape_equal(&node->inputs[i]->shape, &node->shape) && read_scalar(pins, node->inputs[1 - i], scalar))
            return node->inputs[i];
    return NULL;
}

struct probing {
    const struct node *x;
    struct tensor samples;
    struct probe *probe;
    int budget;
};

/* `result` arrives with room for the samples in any type. */
static bool probe_node(struct probing *work, struct node *node, struct tensor *result) {
    double ignored;
    enum formula formula = node_formula(node);
    if (node == work->x)
        *result = work->samples;
    else if (read_scalar(&work->probe->pins, node, &ignored))
        *result = (struct tensor){node->dtype, {0}, (void *)node->known};
    else if (formula == FORMULA_COUNT || work->budget-- == 0)
        return false;
    else {
        int64_t room[3][MAX_SAMPLES];
        struct tensor in[3] = {{.data = room[0]}, {.data = room[1]}, {.data = room[2]}};
        for (int i = 0; i < node->input_count; i++)
            if (!probe_node(work, node->inputs[i], &in[i])) return false;
        work->probe->formulas[formula] = true;
        *result = (struct tensor){node->dtype, work->samples.shape, result->data};
        struct error err;
        return op_reference(OP_MAP, &(struct operands){&node->as, node->input_count, in, result}, &err);
    }
    return true;
}

bool probe_function(struct node *node, const struct node *x, const float samples[], int count, struct probe *out) {
    if (node == x || node->op != OP_MAP || node->known || node->dtype != DTYPE_F32 || x->dtype != DTYPE_F32 ||
        !shape_equal(&node->shape, &x->shape))
        return false;
    memset(out, 0, sizeof *out);
    struct probing work = {x, {DTYPE_F32, SHAPE(count), (void *)samples}, out, .budget = 16};
    return probe_node(&work, node, &(struct tensor){.data = out->results});
}

struct node *as_any_channel_vector(struct graph *graph, struct node *operand, const struct shape *shape, int axis) {
    int own_axis = axis - (shape->rank - operand->shape.rank);
    if (!shape_is_static(&operand->shape) || operand->shape.rank > shape->rank || !dim_is_number(shape->dim[axis]))
        return NULL;
    int64_t size = own_axis < 0 ? 1 : operand->shape.dim[own_axis];
    if (shape_elements(&operand->shape) != size) return NULL;
    return build_expand(graph, build_reshape(graph, operand, &SHAPE(size)), &SHAPE(shape->dim[axis]));
}

struct node *as_channel_vector(struct graph *graph, struct node *operand, const struct shape *shape, int axis) {
    return operand->stage == STAGE_RUN ? NULL : as_any_channel_vector(graph, operand, shape, axis);
}

struct node *rebuild(struct graph *graph, const struct node *node, struct node *const inputs[]) {
    graph->scope = node->name;
    graph->sbp = node->sbp;
    if (!ops[node->op]->infer)
        return graph_add_shaped(graph, node->op, inputs[0], &node->as, inputs[0] ? inputs[0]->dtype : node->dtype,
                                &node->shape);
    return graph_add(graph, node->op, inputs, node->input_count, &node->as);
}
