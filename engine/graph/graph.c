/* Makes graphs, and adds nodes to them. */
#include "engine/graph/build.h"
#include "engine/graph/fold.h"
#include "engine/ops/op.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far above real models, which have thousands. It stops functions that expand without bound. */
enum { MAX_NODES = 1 << 20 };

bool graph_create(struct graph **out, struct error *err) {
    *out = calloc(1, sizeof **out);
    if (*out && ((*out)->dims = dims_create()) &&
        POOL_APPEND(&(*out)->pool, (*out)->regions, (*out)->region_count, (struct region){.next = 1}))
        return true;
    graph_destroy(*out);
    *out = NULL;
    return error_no_memory(err);
}

void graph_destroy(struct graph *graph) {
    if (!graph) return;
    dims_destroy(graph->dims);
    pool_free(&graph->pool);
    free(graph);
}

struct node *graph_fail(struct graph *graph, enum error_code code, const char *format, ...) {
    if (graph_failed(graph)) return NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(graph->error.message, sizeof graph->error.message, format, arguments);
    va_end(arguments);
    graph->error.code = code;
    if (graph->scope) error_wrap(&graph->error, "node '%s'", graph->scope);
    return NULL;
}

bool graph_got_memory(struct graph *graph, bool got) {
    if (!got) graph_fail(graph, ERR_NO_MEMORY, "out of memory");
    return got;
}

static bool healthy(struct graph *graph) {
    if (dims_starved(graph->dims)) graph_got_memory(graph, false);
    if (dims_failed(graph->dims)) graph_fail(graph, ERR_UNSUPPORTED, "its shapes are too intricate to follow");
    return !graph_failed(graph);
}

bool graph_check(struct graph *graph, struct error *err) {
    if (!healthy(graph)) *err = graph->error;
    return !graph_failed(graph);
}

static const char *keep_text(struct graph *graph, const char *text) {
    const char *copy = pool_copy(&graph->pool, text, strlen(text) + 1);
    return graph_got_memory(graph, copy) ? copy : "";
}

void graph_set_scope(struct graph *graph, const char *name) { graph->scope = name ? keep_text(graph, name) : NULL; }

enum stage node_stage(const struct node *node) {
    if (node->op == OP_INPUT || node->op == OP_CARRY || node->op == OP_COLLECTIVE || !shape_is_static(&node->shape))
        return STAGE_RUN;
    for (int i = 0; i < ops[node->op]->attribute_dims; i++)
        if (!dim_is_number(node->as.words[i])) return STAGE_RUN;
    enum stage stage = node->op == OP_VARIABLE && !node->pinned ? STAGE_PREPARE : STAGE_CONSTANT;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) stage = MAX(stage, node->inputs[i]->stage);
    return stage;
}

/* Whether the dimensions that are known could belong to a tensor. */
static bool check_shape(struct graph *graph, const struct shape *shape) {
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return graph_fail(graph, ERR_UNSUPPORTED, "rank %d is above the limit of %d", shape->rank, MAX_RANK);
    struct shape numbers = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_number(shape->dim[axis])) numbers.dim[axis] = 1;
    struct error err;
    return shape_check(&numbers, &err) || graph_fail(graph, err.code, "%s", err.message);
}

static struct node *keep_node(struct graph *graph, const struct node *draft) {
    if (!healthy(graph) || !check_shape(graph, &draft->shape)) return NULL;
    if (graph->node_count == MAX_NODES) return graph_fail(graph, ERR_TOO_LARGE, "the graph has over %d ops", MAX_NODES);
    struct node *node = pool_copy(&graph->pool, draft, sizeof *draft);
    struct node **inputs = pool_copy(&graph->pool, draft->inputs, (size_t)draft->input_count * sizeof(struct node *));
    if (!graph_got_memory(graph, node && inputs && POOL_APPEND(&graph->pool, graph->nodes, graph->node_count, node)))
        return NULL;
    node->inputs = inputs;
    node->name = graph->scope ? graph->scope : ops[node->op]->name;
    node->index = graph->node_count - 1;
    node->stage = node_stage(node);
    node->region = graph->region;
    node->sbp = graph->sbp;
    return node;
}

static struct node *keep_leaf(struct graph *graph, const struct node *draft, const void *elements) {
    struct node *node = keep_node(graph, draft);
    if (!node || !elements) return node;
    node->known = pool_copy(&graph->pool, elements, (size_t)shape_elements(&node->shape) * dtype_size(node->dtype));
    return graph_got_memory(graph, node->known) ? node : NULL;
}

struct node *graph_input(struct graph *graph, const char *name, enum dtype dtype, const struct shape *shape) {
    struct node *node = keep_node(graph, &(struct node){OP_INPUT, dtype, *shape, .as.leaf = {graph->input_count}});
    if (!node) return NULL;
    node->name = keep_text(graph, name);
    graph_got_memory(graph,
                     POOL_APPEND(&graph->pool, graph->inputs, graph->input_count, (struct port){node->name, node}));
    return node;
}

void graph_output(struct graph *graph, const char *name, struct node *node) {
    if (graph_failed(graph)) return;
    struct port port = {keep_text(graph, name), node};
    graph_got_memory(graph, POOL_APPEND(&graph->pool, graph->outputs, graph->output_count, port));
}

static bool is_uniform(const struct node *node) {
    size_t size = dtype_size(node->dtype), count = (size_t)shape_elements(&node->shape);
    return count > 0 && memcmp(node->known, (const char *)node->known + size, (count - 1) * size) == 0;
}

struct node *graph_variable(struct graph *graph, int stored, enum dtype dtype, const struct shape *shape,
                            const void *elements) {
    bool pinned = elements && (dtype == DTYPE_I64 || dtype == DTYPE_I32 || dtype == DTYPE_BOOL);
    struct node draft = {OP_VARIABLE, dtype, *shape, .as.leaf = {.stored = stored}, .pinned = pinned};
    struct node *node = keep_leaf(graph, &draft, elements);
    if (!node || !graph_got_memory(graph, POOL_APPEND(&graph->pool, graph->stored, graph->stored_count, node)))
        return NULL;
    /* A mask that hides nothing can then be seen to. */
    if (pinned && shape_elements(shape) > SMALL_TENSOR && is_uniform(node))
        return build_expand(graph, graph_constant(graph, dtype, &(struct shape){0}, elements), shape);
    return node;
}

struct node *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape, const void *elements) {
    return keep_leaf(graph, &(struct node){OP_CONSTANT, dtype, *shape}, elements ? elements : "");
}

static struct node *add_draft(struct graph *graph, struct node *draft, const union attributes *as) {
    const struct op *op = ops[draft->op];
    if (!healthy(graph)) return NULL;
    bool complete =
        draft->input_count >= op->required_inputs && (op->most_inputs < 0 || draft->input_count <= op->most_inputs);
    for (int i = 0; complete && i < draft->input_count; i++)
        complete = draft->inputs[i] || (i >= op->required_inputs && op->most_inputs >= 0);
    if (!complete) return graph_fail(graph, ERR_INVALID, "%s lacks an input, or has too many", op->name);
    if (as) memcpy(&draft->as, as, op->attribute_bytes);
    if (op->infer) op->infer(graph, draft);
    if (!healthy(graph) || !check_shape(graph, &draft->shape)) return NULL;

    struct node *simpler = fold_node(graph, draft);
    if (!simpler && op->simplify && healthy(graph)) simpler = op->simplify(graph, draft);
    if (!healthy(graph)) return NULL;
    return simpler ? simpler : keep_node(graph, draft);
}

struct node *graph_add(struct graph *graph, enum op_kind op, struct node *const inputs[], int input_count,
                       const union attributes *as) {
    /* Optional inputs that were left off are there as NULL, so kernels need not count. */
    struct node *padded[MAP_MAX_INPUTS] = {0},
                draft = {op, .input_count = input_count, .inputs = (struct node **)inputs};
    if (op != OP_MAP && input_count < ops[op]->most_inputs) {
        for (int i = 0; i < input_count; i++) padded[i] = inputs[i];
        draft.inputs = padded;
        draft.input_count = ops[op]->most_inputs;
    }
    return add_draft(graph, &draft, as);
}

struct node *graph_add_shaped(struct graph *graph, enum op_kind op, struct node *input, const union attributes *as,
                              enum dtype dtype, const struct shape *shape) {
    struct node draft = {op, dtype, *shape, .input_count = ops[op]->required_inputs, .inputs = &input};
    return check_shape(graph, shape) ? add_draft(graph, &draft, as) : NULL;
}

void graph_pin(struct node *node) {
    if (!node || node->stage != STAGE_PREPARE) return;
    node->stage = STAGE_CONSTANT;
    node->pinned = node->op == OP_VARIABLE;
    for (int i = 0; i < node->input_count; i++) graph_pin(node->inputs[i]);
}
