/* Works out what passes between regions. */
#include "engine/graph/regions.h"
#include <stdlib.h>

static int compare_by_region(const void *left, const void *right) {
    const struct node *a = *(struct node *const *)left, *b = *(struct node *const *)right;
    return a->region != b->region ? a->region - b->region : a->index - b->index;
}

struct connection {
    struct graph *graph;
    struct listed {
        int imported_by, exported_by; /* the last region to list it, plus 1 */
    } * listed;
};

/* Has the walk hold the value of `node` by the end of region `reader`. */
static void export_node(const struct connection *work, struct node *node, int reader) {
    if (!node || node->op == OP_INPUT || node->op == OP_CARRY) return;
    int from = node->stage == STAGE_RUN ? node->region : reader;
    struct region *region = &work->graph->regions[from];
    if (work->listed[node->index].exported_by == from + 1) return;
    work->listed[node->index].exported_by = from + 1;
    graph_got_memory(work->graph, POOL_APPEND(&work->graph->pool, region->exports, region->export_count, node));
}

static void connect_region(const struct connection *work, int index) {
    struct graph *graph = work->graph;
    struct region *region = &graph->regions[index];
    for (int at = region->first_node; at < region->end_node; at++)
        for (int i = 0; i < graph->nodes[at]->input_count; i++) {
            struct node *input = graph->nodes[at]->inputs[i];
            if (!input || !node_is_import(input, index) || work->listed[input->index].imported_by == index + 1)
                continue;
            work->listed[input->index].imported_by = index + 1;
            graph_got_memory(graph, POOL_APPEND(&graph->pool, region->imports, region->import_count, input));
            export_node(work, input, index);
        }
    export_node(work, region->measured, index);
    export_node(work, region->condition, index);
    for (int i = 0; i < region->transfer_count; i++) export_node(work, region->transfers[i].value, index);
    for (int i = 0; region->next == graph->region_count && i < graph->output_count; i++)
        export_node(work, graph->outputs[i].node, index);
}

/* The usual case: a lone region's ports are the graph's own, so it runs with no walk. Ranks all read the inputs, and
 * the first gives the outputs. */
static void connect_alone(struct graph *graph, struct region *region) {
    for (int i = 0; i < graph->input_count; i++)
        graph_got_memory(graph,
                         POOL_APPEND(&graph->pool, region->imports, region->import_count, graph->inputs[i].node));
    for (int i = 0; region == graph->regions && i < graph->output_count; i++)
        graph_got_memory(graph,
                         POOL_APPEND(&graph->pool, region->exports, region->export_count, graph->outputs[i].node));
}

void regions_connect(struct graph *graph) {
    if (graph->region_count > 1)
        qsort(graph->nodes, (size_t)graph->node_count, sizeof(struct node *), compare_by_region);
    for (int index = 0, at = 0; index < graph->region_count; index++) {
        struct region *region = &graph->regions[index];
        region->import_count = region->export_count = 0;
        for (region->first_node = at; at < graph->node_count && graph->nodes[at]->region == index; at++)
            graph->nodes[at]->index = at;
        region->end_node = at;
    }
    if (graph->region_count == 1 || graph->sharded) {
        for (int index = 0; index < graph->region_count; index++) connect_alone(graph, &graph->regions[index]);
        return;
    }
    struct connection work = {graph, calloc((size_t)graph->node_count + 1, sizeof(struct listed))};
    for (int index = 0; graph_got_memory(graph, work.listed) && index < graph->region_count; index++)
        connect_region(&work, index);
    free(work.listed);
}
