/* ONNX as a format: opens a model, and builds its main graph between its declared inputs and outputs. */
#include "engine/import/onnx/digest.h"
#include "engine/import/onnx/lineage.h"
#include "engine/import/onnx/scope.h"
#include "engine/import/onnx/selection.h"
#include <string.h>

static bool open_model(struct model_file *file, const struct seeding *seeding, struct error *err) {
    static const char *jobs[] = {DEFAULT_JOB};
    (void)seeding;
    file->jobs = (struct text_list){jobs, 1};
    Onnx__Model *model;
    if (!onnx_parse(file->sources[0], &file->pool, &model, err)) return false;
    file->structure = model;
    return onnx_list_tensors(file, model, err);
}

static bool port_dtype(struct graph *graph, const char *side, const Onnx__ValueInfo *port, enum dtype *out) {
    struct error err;
    if (!port->type || !port->type->tensor_type)
        UNSUPPORTED(graph, "%s '%s' is not a tensor: sequences, maps and optionals are not supported", side,
                    port->name);
    else if (!onnx_dtype(port->type->tensor_type->elem_type, out, &err))
        graph_fail(graph, err.code, "%s '%s': %s", side, port->name, err.message);
    return !graph_failed(graph);
}

static int64_t declared_dim(struct dims *dims, const Onnx__Shape *shape, int axis) {
    const Onnx__Dimension *dimension = shape->dim[axis];
    if (dimension->has_dim_value && dimension->dim_value >= 0) return dim_number(dimension->dim_value);
    /* These say "any size", not "the same size as the other one". */
    const char *name = dimension->dim_param;
    bool anonymous = !name[0] || word_position("? * _ -1 None none null unknown dynamic", name) >= 0;
    /* Nor does one name for an image's height and width mean a square: ONNX Runtime never checks it. */
    for (int earlier = 0; earlier < axis; earlier++) anonymous |= !strcmp(shape->dim[earlier]->dim_param, name);
    return dim_symbol(dims, anonymous ? NULL : name);
}

static void define_input(const struct order *order, struct scope *scope, const Onnx__ValueInfo *port, bool needed) {
    struct graph *graph = scope->lowering->graph;
    enum dtype dtype = DTYPE_F32;
    if (!port_dtype(graph, "input", port, &dtype) || !REQUIRE(graph, port->name[0], "an input has no name")) return;
    const Onnx__Shape *declared = port->type->tensor_type->shape;
    if (!declared || declared->n_dim > MAX_RANK) {
        UNSUPPORTED(graph, "input '%s' must declare its rank, of at most %d", port->name, MAX_RANK);
        return;
    }
    struct shape shape = {(int)declared->n_dim};
    for (int i = 0; i < shape.rank; i++) shape.dim[i] = declared_dim(graph->dims, declared, i);
    if (!needed) {
        for (int i = 0; i < shape.rank; i++) shape.dim[i] = dim_is_number(shape.dim[i]) ? shape.dim[i] : -1;
        order_note(order, (struct port_note){port->name, .is_input = true, .unused = true, dtype, shape});
        return;
    }
    struct node *input = graph_input(graph, port->name, dtype, &shape);
    scope_define(scope, port->name, (struct value){build_cast(graph, input, dtype_widened(dtype)), dtype});
}

static void define_output(struct scope *scope, const Onnx__ValueInfo *port) {
    struct graph *graph = scope->lowering->graph;
    struct value value = scope_value(scope, port->name);
    enum dtype dtype = value.declared;
    bool typed = port->type && port->type->tensor_type && port->type->tensor_type->elem_type; /* not a ZipMap's */
    if (value.sequence) UNSUPPORTED(graph, "output '%s' is a sequence, which is not supported", port->name);
    if (!REQUIRE(graph, value.node, "output '%s' has no value", port->name) ||
        (typed && !port_dtype(graph, "output", port, &dtype)))
        return;
    if (REQUIRE(graph, dtype_widened(dtype) == value.node->dtype, "output '%s' is declared %s, but is computed as %s",
                port->name, dtype_name(dtype), dtype_name(value.declared)))
        graph_output(graph, port->name, build_cast(graph, value.node, dtype));
}

static void define_cut_inputs(const struct order *order, struct scope *scope, const struct selection *selection) {
    struct graph *graph = order->graph;
    for (int i = 0; i < order->cut->inputs.count; i++) {
        const char *name = order->cut->inputs.items[i];
        if (!REQUIRE(graph, selection_needs(selection, name), "no output depends on '%s'", name)) return;
        struct node *input = order_cut_input(order, i);
        enum dtype dtype = dtype_of(input);
        scope_define(scope, name, (struct value){build_cast(graph, input, dtype_widened(dtype)), dtype});
    }
}

static void lower_main(const struct order *order, struct scope *scope, const Onnx__Graph *main,
                       const struct selection *selection) {
    enum { MOST_PORTS = 4096 };
    struct graph *graph = scope->lowering->graph;
    scope_define_initializers(scope, main);
    define_cut_inputs(order, scope, selection);
    /* Old exporters list the initializers among the inputs too. */
    const Onnx__ValueInfo **ports = POOL_NEW(&scope->pool, const Onnx__ValueInfo *, main->n_input);
    size_t count = 0;
    graph_got_memory(graph, ports);
    for (size_t i = 0; ports && i < main->n_input; i++)
        if (!scope_defines(scope, main->input[i]->name)) ports[count++] = main->input[i];
    if (MAX(count, selection->output_count) > MOST_PORTS)
        graph_fail(graph, ERR_TOO_LARGE, "the graph has more than %d inputs or outputs", MOST_PORTS);
    for (size_t i = 0; i < count && !graph_failed(graph); i++)
        define_input(order, scope, ports[i], selection_needs(selection, ports[i]->name));
    scope_run(scope);
    graph_set_scope(graph, NULL);
    if (!REQUIRE(graph, selection->output_count, "the graph has no outputs")) return;
    for (size_t i = 0; i < selection->output_count; i++) {
        size_t first = 0; /* one that is listed twice is given once */
        while (strcmp(selection->outputs[first]->name, selection->outputs[i]->name)) first++;
        if (first == i) define_output(scope, selection->outputs[i]);
    }
}

static void build_model(const struct order *order) {
    const struct model_file *file = order->file;
    struct graph *graph = order->graph;
    const Onnx__Model *model = file->structure;
    struct lowering lowering = {file, order->overrides, graph};
    struct selection selection;
    bool selected = selection_make(model->graph, order->cut, &selection);
    struct scope scope = {&lowering, .nodes = selection.nodes, .node_count = selection.node_count};
    lowering.variables = POOL_NEW(&scope.pool, struct node *, file->tensor_count);
    if (graph_got_memory(graph, selected && lowering.variables && catalog_fill(&lowering.catalog, model))) {
        lower_main(order, &scope, model->graph, &selection);
        /* Missing ops are the more useful news; but those in a branch that is never taken do no harm. */
        struct error missing;
        if (graph_failed(graph) && !catalog_covers_model(&lowering.catalog, &missing)) graph->error = missing;
    }
    catalog_free(&lowering.catalog);
    scope_free(&scope);
    selection_free(&selection);
}

const struct format onnx_format = {"onnx_onnxv1", open_model, build_model, onnx_digest, .lineages = onnx_lineages};
