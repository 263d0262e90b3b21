/* Walks graphs, subgraphs and functions, and hands each node to its lowering. */
#include "engine/import/onnx/scope.h"
#include <inttypes.h>
#include <string.h>

enum { MOST_WORK = 4000000, MOST_NODES = 500000, DEEPEST = 64, MOST_ATTRIBUTES = 256 };
enum progress { WAITING, STARTED, DONE };

struct call {
    const Onnx__Function *function;
    const Onnx__Node *node;
    const struct scope *caller;
};

struct binding {
    struct value value;
    bool computed;                /* by node number */
    size_t producer;              /* of its scope */
    const Onnx__Tensor *unusable; /* an initializer that fails the graph if it is read */
};

static bool failed(const struct scope *scope) { return graph_failed(scope->lowering->graph); }

static void *allocate(struct scope *scope, size_t count, size_t size) {
    void *memory = pool_allocate(&scope->pool, count, size);
    graph_got_memory(scope->lowering->graph, memory);
    return memory;
}

static bool spend(struct lowering *lowering, size_t work) {
    if ((lowering->work += (int64_t)work) > MOST_WORK || lowering->graph->node_count > MOST_NODES)
        graph_fail(lowering->graph, ERR_TOO_LARGE, "the model is too large: it expands to more than %d operations",
                   MOST_NODES);
    return !graph_failed(lowering->graph);
}

bool spend_work(const struct step *step, size_t work) { return spend(step->scope->lowering, work); }

const char *model_producer(const struct step *step) { return step->scope->lowering->catalog.model->producer_name; }

static struct binding *find_own(const struct scope *scope, const char *name) {
    return digest_table_find(&scope->names, digest_of_text(name));
}

bool scope_defines(const struct scope *scope, const char *name) { return find_own(scope, name) != NULL; }

static void bind(struct scope *scope, const char *name, struct binding binding) {
    struct graph *graph = scope->lowering->graph;
    if (!spend(scope->lowering, 1 + strlen(name) / 256) || !name[0]) return;
    if (!REQUIRE(graph, !find_own(scope, name), "'%s' is defined twice", name)) return;
    struct binding *copy = pool_copy(&scope->pool, &binding, sizeof binding);
    graph_got_memory(graph, copy && digest_table_put(&scope->names, digest_of_text(name), copy));
}

void scope_define(struct scope *scope, const char *name, struct value value) {
    bind(scope, name, (struct binding){value});
}

static struct value tensor_value(struct scope *scope, const Onnx__Tensor *tensor) {
    struct lowering *lowering = scope->lowering;
    struct graph *graph = lowering->graph;
    if (tensor->has_stored) {
        struct node **variable = &lowering->variables[tensor->stored];
        if (!*variable) *variable = model_file_variable(lowering->file, lowering->overrides, tensor->stored, graph);
        return (struct value){*variable, lowering->file->tensors[tensor->stored].dtype};
    }
    struct stored stored;
    struct error err;
    if (!onnx_inline_tensor(tensor, &scope->pool, &stored, &err))
        return (struct value){graph_fail(graph, err.code, "tensor '%s': %s", tensor->name, err.message)};
    if (!spend(lowering, (size_t)shape_elements(&stored.shape) / SMALL_TENSOR)) return (struct value){0};
    struct node *constant = graph_constant(graph, stored.dtype, &stored.shape, stored.bytes);
    return (struct value){build_cast(graph, constant, dtype_widened(stored.dtype)), stored.dtype};
}

struct value outer_value(const struct step *step, const char *name) {
    return scope_value(step->scope, name);
}

struct value lower_tensor(const struct step *step, const Onnx__Tensor *tensor) {
    return tensor_value(step->scope, tensor);
}

void scope_define_initializers(struct scope *scope, const Onnx__Graph *graph) {
    if (graph->n_sparse_initializer) UNSUPPORTED(scope->lowering->graph, "sparse initializers are not supported");
    for (size_t i = 0; i < graph->n_initializer && !failed(scope); i++) {
        const Onnx__Tensor *tensor = graph->initializer[i];
        if (tensor->has_stored)
            scope_define(scope, tensor->name, tensor_value(scope, tensor));
        else
            bind(scope, tensor->name, (struct binding){.unusable = tensor});
    }
}

static const Onnx__Attribute *named(Onnx__Attribute *const attributes[], size_t count, const char *name) {
    for (size_t i = 0; i < MIN(count, MOST_ATTRIBUTES); i++)
        if (!strcmp(attributes[i]->name, name)) return attributes[i];
    return NULL;
}

const Onnx__Attribute *scope_attribute(const struct scope *scope, const Onnx__Node *node, const char *name) {
    const Onnx__Attribute *attribute = named(node->attribute, node->n_attribute, name);
    if (!attribute || !attribute->ref_attr_name[0]) return attribute;
    const struct call *call = scope->call;
    if (!call) return NULL;
    const Onnx__Attribute *given = scope_attribute(call->caller, call->node, attribute->ref_attr_name);
    return given ? given : named(call->function->defaults, call->function->n_defaults, attribute->ref_attr_name);
}

static int64_t version_among(Onnx__Opset *const opsets[], size_t count, const char *domain) {
    for (size_t i = 0; i < MIN(count, MOST_ATTRIBUTES); i++)
        if (!strcmp(onnx_domain(opsets[i]->domain), domain)) return opsets[i]->version;
    return 0;
}

static int64_t opset_of(const struct scope *scope, const char *domain) {
    const Onnx__Model *model = scope->lowering->catalog.model;
    const Onnx__Function *function = scope->call ? scope->call->function : NULL;
    int64_t version = function ? version_among(function->opset_import, function->n_opset_import, domain) : 0;
    return version ? version : version_among(model->opset_import, model->n_opset_import, domain);
}

static bool check_node(const struct step *step, const struct onnx_operator *row) {
    struct graph *graph = step->graph;
    const Onnx__Node *node = step->node;
    if (!onnx_domain(node->domain)[0]) {
        if (!REQUIRE(graph, step->opset, "the model names no opset: it may be truncated")) return false;
        if (step->opset < row->first_opset)
            UNSUPPORTED(graph, "%s needs opset %d or later, but the model has %" PRId64 ": use onnx.version_converter",
                        row->name, row->first_opset, step->opset);
    }
    if (step->input_count > row->most_inputs)
        UNSUPPORTED(graph, "%s has %d inputs, but takes at most %d", row->name, step->input_count, row->most_inputs);
    bool all_needed = row->most_inputs == ANY_NUMBER && row->required_inputs;
    for (int i = 0; i < (all_needed ? MAX(step->input_count, row->required_inputs) : row->required_inputs); i++)
        if (i >= step->input_count || !value_exists(&step->inputs[i]))
            graph_fail(graph, ERR_INVALID, "%s lacks its input %d", row->name, i);
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i].sequence && !(row->takes_sequences && (i == 0 || row->most_inputs == ANY_NUMBER)))
            graph_fail(graph, ERR_INVALID, "input %d of %s is a sequence, not a tensor", i, row->name);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->name[0] != '_' && word_position(row->attributes, node->attribute[i]->name) < 0)
            UNSUPPORTED(graph, "attribute '%s' of %s is not supported", node->attribute[i]->name, row->name);
    return REQUIRE(graph, step->output_count, "%s has no output", row->name);
}

static struct node *call_lowering(struct step *step, const struct onnx_operator *row) {
    int slots = row->most_inputs == ANY_NUMBER ? step->input_count : row->most_inputs;
    step->variant = row->variant;
    step->in = allocate(step->scope, (size_t)slots, sizeof(struct node *));
    if (graph_failed(step->graph)) return NULL;
    for (int i = step->input_count - 1; i >= 0; i--) {
        step->in[i] = step->inputs[i].node;
        if (step->in[i] && dtype_is_real(step->in[i]->dtype)) step->declared = step->inputs[i].declared;
    }
    return row->lower(step);
}

struct node *lower_as(const struct step *step, const char *op, struct node *const inputs[], int count) {
    struct value *values = allocate(step->scope, (size_t)count + 1, sizeof *values);
    if (!values) return NULL;
    for (int i = 0; i < count; i++) values[i] = (struct value){inputs[i], dtype_of(inputs[i])};
    struct step inner = *step;
    inner.inputs = values, inner.input_count = count;
    inner.outputs = values + count, inner.output_count = 1;
    return call_lowering(&inner, catalog_standard(&step->scope->lowering->catalog, op));
}

static bool has_subgraph(const Onnx__Node *node) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->g) return true;
    return false;
}

static void apply_operator(struct step *step, const struct onnx_operator *row) {
    step->opset = opset_of(step->scope, onnx_domain(step->node->domain));
    if (!check_node(step, row)) return;
    struct node *first = call_lowering(step, row);
    if (graph_failed(step->graph) && !strstr(step->graph->error.message, row->name) && !has_subgraph(step->node))
        error_set(&step->graph->error, step->graph->error.code, "%s (in %s)", step->graph->error.message, row->name);
    if (!step->outputs[0].node) set_output(step, 0, first);
    for (int i = 0; i < step->output_count; i++)
        if (wants_output(step, i) && !value_exists(&step->outputs[i]))
            UNSUPPORTED(step->graph, "output %d of %s is not supported", i, row->name);
}

static void apply_function(struct step *step, const Onnx__Function *function) {
    if (!REQUIRE(step->graph,
                 (size_t)step->input_count <= function->n_input && (size_t)step->output_count <= function->n_output,
                 "function '%s' is called with too many inputs or outputs", function->name))
        return;
    struct call call = {function, step->node, step->scope};
    struct scope body = {step->scope->lowering, NULL, &call, function->node, function->n_node};
    for (size_t i = 0; i < function->n_input; i++)
        scope_define(&body, function->input[i], i < (size_t)step->input_count ? step->inputs[i] : (struct value){0});
    scope_run(&body);
    for (int i = 0; i < step->output_count; i++) step->outputs[i] = scope_value(&body, function->output[i]);
    scope_free(&body);
}

bool lower_subgraph(const struct step *step, const Onnx__Graph *body, const struct value inputs[], int input_count,
                    struct value outputs[], int output_count) {
    struct scope inner = {step->scope->lowering, step->scope, step->scope->call, body->node, body->n_node};
    const char *name = step->graph->scope;
    int bound = 0;
    scope_define_initializers(&inner, body);
    for (size_t i = 0; i < body->n_input && spend(inner.lowering, 1); i++)
        if (!scope_defines(&inner, body->input[i]->name) && bound++ < input_count)
            scope_define(&inner, body->input[i]->name, inputs[bound - 1]);
    if (REQUIRE(step->graph, bound == input_count && body->n_output == (size_t)output_count,
                "its subgraph has %d inputs and %zu outputs, but needs %d and %d", bound, body->n_output, input_count,
                output_count))
        scope_run(&inner);
    for (int i = 0; i < output_count && !failed(&inner); i++) outputs[i] = scope_value(&inner, body->output[i]->name);
    scope_free(&inner);
    step->graph->scope = name;
    return !graph_failed(step->graph);
}

static void enter_node(struct graph *graph, const Onnx__Node *node) {
    const char *name = node->name[0] ? node->name : node->n_output && node->output[0][0] ? node->output[0] : "";
    char brief[200];
    size_t length = strnlen(name, sizeof brief - 1);
    *(char *)mempcpy(brief, name, length) = '\0';
    graph_set_scope(graph, length ? brief : "?");
}

static void lower_node(struct scope *scope, const Onnx__Node *node) {
    struct lowering *lowering = scope->lowering;
    struct graph *graph = lowering->graph;
    enter_node(graph, node);
    scope->region = graph->region;
    if (!spend(lowering, 1 + node->n_input + node->n_attribute)) return;
    struct value *inputs = allocate(scope, node->n_input + node->n_output, sizeof *inputs);
    if (!inputs) return;
    struct step step = {graph,
                        graph->dims,
                        scope,
                        node,
                        .inputs = inputs,
                        .outputs = inputs + node->n_input,
                        .input_count = (int)node->n_input,
                        .output_count = (int)node->n_output};
    for (size_t i = 0; i < node->n_input; i++)
        if (node->input[i][0]) inputs[i] = scope_value(scope, node->input[i]);
    if (!REQUIRE(graph, node->n_attribute <= MOST_ATTRIBUTES, "it has too many attributes")) return;

    const Onnx__Function *function = catalog_function(&lowering->catalog, node);
    const struct onnx_operator *row = catalog_operator(&lowering->catalog, node);
    if (function)
        apply_function(&step, function);
    else if (row)
        apply_operator(&step, row);
    else
        UNSUPPORTED(graph, "unsupported op: %s", node->op_type);
    for (size_t i = 0; i < node->n_output && !failed(scope); i++)
        if (node->output[i][0]) find_own(scope, node->output[i])->value = step.outputs[i];
}

/* Whether a value's node has yet to start. Fails the graph if that node is itself waiting for the value. */
static bool is_awaited(struct scope *scope, const struct binding *binding, const char *name) {
    if (!binding || !binding->computed) return false;
    if (scope->progress[binding->producer] == STARTED)
        graph_fail(scope->lowering->graph, ERR_INVALID, "the graph has a cycle: '%s' depends on itself", name);
    return scope->progress[binding->producer] == WAITING;
}

/* Depth first, on a stack of its own: a file may list a long chain backwards. */
static void lower_in_order(struct scope *scope, size_t index) {
    struct frame {
        struct frame *below;
        size_t node, next_input;
    } first = {.node = index}, *top = &first;
    if (++scope->lowering->depth > DEEPEST)
        graph_fail(scope->lowering->graph, ERR_TOO_LARGE, "functions or subgraphs are recursive, or nest too deeply");
    while (top && !failed(scope)) {
        const Onnx__Node *node = scope->nodes[top->node];
        scope->progress[top->node] = STARTED;
        if (top->next_input == node->n_input) {
            lower_node(scope, node);
            scope->progress[top->node] = DONE;
            top = top->below;
            continue;
        }
        const char *name = node->input[top->next_input++];
        const struct binding *binding = find_own(scope, name);
        struct frame *above = is_awaited(scope, binding, name) ? allocate(scope, 1, sizeof *above) : NULL;
        if (!above) continue;
        *above = (struct frame){top, binding->producer};
        top = above;
    }
    scope->lowering->depth--;
}

struct value scope_value(struct scope *scope, const char *name) {
    struct graph *graph = scope->lowering->graph;
    for (; scope && spend(scope->lowering, strlen(name) / 256); scope = scope->outer) {
        const struct binding *binding = find_own(scope, name);
        if (!binding) continue;
        if (is_awaited(scope, binding, name)) { /* a subgraph reads what its surroundings list later */
            if (scope->region != graph->region)
                return (struct value){UNSUPPORTED(
                    graph, "a branch or a loop reads '%s', which is computed after it: sort the nodes", name)};
            const char *reader = graph->scope;
            lower_in_order(scope, binding->producer);
            graph->scope = reader;
        }
        return binding->unusable ? tensor_value(scope, binding->unusable) : binding->value;
    }
    return (struct value){graph_fail(graph, ERR_INVALID, "nothing defines '%s'", name)};
}

void scope_run(struct scope *scope) {
    if (!spend(scope->lowering, 1 + scope->node_count) || !(scope->progress = allocate(scope, scope->node_count, 1)))
        return;
    for (size_t i = 0; i < scope->node_count; i++)
        for (size_t j = 0; j < scope->nodes[i]->n_output; j++)
            bind(scope, scope->nodes[i]->output[j], (struct binding){.computed = true, .producer = i});
    for (size_t i = 0; i < scope->node_count && !failed(scope); i++)
        if (scope->progress[i] == WAITING) lower_in_order(scope, i);
}

void scope_free(struct scope *scope) {
    digest_table_free(&scope->names);
    pool_free(&scope->pool);
}
