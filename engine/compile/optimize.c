/* The order of the passes. */
#include "engine/compile/optimize.h"
#include "engine/base/pace.h"
#include "engine/compile/rewrite.h"

/* Exporters store a mask's 0 and -inf anew for each layer. As constants they are equal, and the mask is made once. */
static void pin_selected_scalars(struct graph *graph) {
    double ignored;
    FOR_EACH_NODE (node, graph)
        for (int i = 1; node_formula(node) == FORMULA_SELECT && i < 3; i++)
            if (node->inputs[0]->stage != STAGE_PREPARE && node_scalar(node->inputs[i], &ignored))
                graph_pin(node->inputs[i]);
    graph_sweep(graph);
}

static void rewrite(struct graph *graph, rewrite_rule *rule) {
    for (int at = 0, end = graph->node_count; at < end && !graph_failed(graph); at++) {
        struct node *node = graph->nodes[at];
        for (int i = 0; i < node->input_count; i++) node->inputs[i] = node_current(node->inputs[i]);
        if (node->stage != STAGE_RUN && node->op != OP_RECAST) continue;
        graph->scope = node->name;
        graph->region = node->region;
        node->replacement = rule(graph, node);
        if (node->replacement) node->replacement->uses += node->uses;
    }
    graph_sweep(graph);
    pace();
}

/* A fusion's reshape may meet the exporter's. */
static struct node *join_reshapes(struct graph *graph, struct node *node) {
    return node->op == OP_RESHAPE && node->inputs[0]->op == OP_RESHAPE ? rebuild(graph, node, node->inputs) : NULL;
}

/* A mask is cast, then reshaped, then compared. With the reshape first, the rest fuses. */
static struct node *cast_after_view(struct graph *graph, struct node *node) {
    if (node->op != OP_VIEW && node->op != OP_RESHAPE) return NULL;
    struct node *cast = node->inputs[0];
    if (node_formula(cast) != FORMULA_CAST || !used_once(cast) || dtype_is_real(cast->inputs[0]->dtype)) return NULL;
    return build_cast(graph, rebuild(graph, node, cast->inputs), node->dtype);
}

static struct node *drop_recast(struct graph *graph, struct node *node) {
    (void)graph;
    return node->op == OP_RECAST ? node->inputs[0] : NULL;
}

void graph_use_integers(struct graph *graph) {
    if (!graph_failed(graph)) rewrite(graph, recognize_integer_layer);
}

void graph_fuse(struct graph *graph, bool keeps_recasts) {
    static rewrite_rule *const rules[] = {fuse_attention,  join_reshapes,    fuse_norm,          recognize_activation,
                                          fuse_into_layer, fuse_quantizing,  fuse_norm_residual, repeat_channels,
                                          cast_after_view, separate_maximum, join_parts};
    if (graph_failed(graph)) return;
    if (!keeps_recasts) rewrite(graph, drop_recast);
    pin_selected_scalars(graph);
    for (size_t i = 0; i < COUNT(rules); i++) rewrite(graph, rules[i]);
}

void graph_use_blends(struct graph *graph) {
    if (!graph_failed(graph)) rewrite(graph, fuse_blend);
}

void graph_spell_group_norms(struct graph *graph) {
    if (!graph_failed(graph)) rewrite(graph, spell_group_norm);
}

void graph_specialize(struct graph *graph, const struct specialization targets[]) {
    if (!graph_failed(graph)) merge_projections(graph, targets);
    if (!graph_failed(graph)) lower_precision(graph, targets);
    for (int round = 0; round < 4 && !graph_failed(graph) && fuse_maps(graph); round++) graph_sweep(graph);
}
