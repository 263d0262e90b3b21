#include "engine/graph/eager.h"
#include "engine/base/pace.h"
#include "engine/graph/regions.h"
#include "engine/ops/op.h"
#include <stdlib.h>
#include <string.h>

/* One for each node of the graph, by index. */
struct blob {
    int readers; /* that have yet to run */
    bool owned;
    void *data;
};

struct evaluation {
    const struct graph *graph;
    const int64_t *symbols;
    eager_leaf *leaf;
    void *context;
    const struct eager_watcher *watcher;
    struct blob *blobs;
    int region;
};

static struct tensor tensor_of(const struct evaluation *work, const struct node *node) {
    return (struct tensor){node->dtype, shape_evaluate(work->graph->dims, &node->shape, work->symbols),
                           work->blobs[node->index].data};
}

static void finish_reading(struct blob *blob) {
    if (--blob->readers > 0 || !blob->owned) return;
    free(blob->data);
    blob->owned = false;
}

static bool compute(const struct evaluation *work, const struct node *node, struct error *err) {
    struct blob *blob = &work->blobs[node->index];
    if (node->op == OP_CONSTANT) blob->data = (void *)node->known;
    if (node->op == OP_CONSTANT) return true;
    if (node->op == OP_VARIABLE || node_is_import(node, work->region)) {
        const void *elements = NULL;
        if (!work->leaf(work->context, node, &elements, err)) return false;
        blob->data = (void *)(elements ? elements : ""); /* no data would mean an absent operand */
        return true;
    }
    struct tensor out = tensor_of(work, node), *in = calloc((size_t)node->input_count + 1, sizeof *in);
    if (!in) return error_no_memory(err);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) in[i] = tensor_of(work, node->inputs[i]);
    union attributes as = node_attributes(work->graph, node, work->symbols);
    bool ok = tensor_allocate(&out, out.dtype, &out.shape, err) &&
              op_reference(node->op, &(struct operands){&as, node->input_count, in, &out}, err);
    blob->data = out.data;
    blob->owned = true;
    if (ok && work->watcher && node->stage == STAGE_RUN) work->watcher->see(work->watcher->context, node, &out);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) finish_reading(&work->blobs[node->inputs[i]->index]);
    free(in);
    pace();
    return ok || error_wrap(err, "node '%s'", node->name);
}

static bool hand_over(const struct evaluation *work, const struct node *node, struct tensor *result,
                      struct error *err) {
    struct blob *blob = &work->blobs[node->index];
    struct tensor value = tensor_of(work, node);
    if (--blob->readers == 0 && blob->owned) {
        *result = value;
        blob->owned = false;
        return true;
    }
    if (!tensor_allocate(result, value.dtype, &value.shape, err)) return false;
    memcpy(result->data, value.data, tensor_bytes(&value));
    return true;
}

static bool evaluate(struct evaluation work, const struct node *const targets[], int count, struct tensor results[],
                     struct error *err) {
    const struct graph *graph = work.graph;
    int end = 0;
    for (int i = 0; i < count; i++) {
        results[i] = (struct tensor){0};
        end = MAX(end, targets[i]->index + 1);
    }
    work.blobs = calloc((size_t)end + 1, sizeof(struct blob));
    if (!work.blobs) return error_no_memory(err);
    for (int i = 0; i < count; i++) {
        work.blobs[targets[i]->index].readers++;
        work.region = MAX(work.region, targets[i]->region);
    }
    for (int at = end - 1; at >= 0; at--)
        for (int i = 0; work.blobs[at].readers && !node_is_import(graph->nodes[at], work.region) &&
                        i < graph->nodes[at]->input_count;
             i++)
            if (graph->nodes[at]->inputs[i]) work.blobs[graph->nodes[at]->inputs[i]->index].readers++;

    bool ok = true;
    for (int at = 0; ok && at < end; at++) ok = !work.blobs[at].readers || compute(&work, graph->nodes[at], err);
    for (int i = 0; ok && i < count; i++) ok = hand_over(&work, targets[i], &results[i], err);
    for (int i = 0; !ok && i < count; i++) tensor_free(&results[i]);
    for (int at = 0; at < end; at++)
        if (work.blobs[at].owned) free(work.blobs[at].data);
    free(work.blobs);
    return ok;
}

bool eager_evaluate(const struct graph *graph, const struct node *const targets[], int count, const int64_t symbols[],
                    eager_leaf *leaf, void *context, struct tensor results[], struct error *err) {
    return evaluate((struct evaluation){graph, symbols, leaf, context}, targets, count, results, err);
}

struct interpreter {
    const struct graph *graph;
    const void *const *variables;
    const struct eager_watcher *watcher;
    const struct region *region;
    const struct tensor *imports;
};

static bool lend_leaf(void *context, const struct node *leaf, const void **elements, struct error *err) {
    (void)err;
    const struct interpreter *interpreter = context;
    if (leaf->op == OP_VARIABLE) *elements = interpreter->variables[leaf->as.leaf.stored];
    for (int i = 0; i < interpreter->region->import_count; i++)
        if (interpreter->region->imports[i] == leaf) *elements = interpreter->imports[i].data;
    return true;
}

static bool interpret_region(void *context, int index, const int64_t symbols[], const struct tensor imports[],
                             struct tensor exports[], struct error *err) {
    struct interpreter *interpreter = context;
    const struct region *region = interpreter->region = &interpreter->graph->regions[index];
    interpreter->imports = imports;
    return evaluate((struct evaluation){interpreter->graph, symbols, lend_leaf, interpreter, interpreter->watcher},
                    (const struct node *const *)region->exports, region->export_count, exports, err);
}

bool eager_run(const struct graph *graph, const void *const variables[], const struct tensor inputs[],
               struct tensor outputs[], struct error *err) {
    return eager_watch(graph, variables, inputs, INT64_MAX, NULL, outputs, err);
}

bool eager_watch(const struct graph *graph, const void *const variables[], const struct tensor inputs[],
                 int64_t deadline_ns, const struct eager_watcher *watcher, struct tensor outputs[], struct error *err) {
    int64_t *symbols = calloc((size_t)dims_symbol_count(graph->dims) + 1, sizeof *symbols);
    if (!symbols) return error_no_memory(err);
    bool ok = graph_bind_tensors(graph, inputs, symbols, err) &&
              regions_run(graph, symbols, inputs, deadline_ns, interpret_region,
                          &(struct interpreter){graph, variables, watcher}, outputs, err);
    free(symbols);
    return ok;
}
