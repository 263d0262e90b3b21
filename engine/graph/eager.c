#include "engine/graph/eager.h"
#include "engine/base/pace.h"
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
    struct blob *blobs;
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
    if (node->op == OP_INPUT || node->op == OP_VARIABLE) {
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

bool eager_evaluate(const struct graph *graph, const struct node *const targets[], int count, const int64_t symbols[],
                    eager_leaf *leaf, void *context, struct tensor results[], struct error *err) {
    int end = 0;
    for (int i = 0; i < count; i++) {
        results[i] = (struct tensor){0};
        end = MAX(end, targets[i]->index + 1);
    }
    struct evaluation work = {graph, symbols, leaf, context, calloc((size_t)end + 1, sizeof(struct blob))};
    if (!work.blobs) return error_no_memory(err);
    for (int i = 0; i < count; i++) work.blobs[targets[i]->index].readers++;
    for (int at = end - 1; at >= 0; at--)
        for (int i = 0; work.blobs[at].readers && i < graph->nodes[at]->input_count; i++)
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

struct leaves {
    const void *const *variables;
    const struct tensor *inputs;
};

static bool lend_leaf(void *context, const struct node *leaf, const void **elements, struct error *err) {
    const struct leaves *leaves = context;
    if (leaf->op == OP_VARIABLE) {
        *elements = leaves->variables[leaf->as.leaf.stored];
        return true;
    }
    const struct tensor *input = &leaves->inputs[leaf->as.leaf.position];
    *elements = input->data;
    return input->dtype == leaf->dtype || error_set(err, ERR_INVALID, "input '%s' is %s, expected %s", leaf->name,
                                                    dtype_name(input->dtype), dtype_name(leaf->dtype));
}

bool eager_run(const struct graph *graph, const void *const variables[], const struct tensor inputs[],
               struct tensor outputs[], struct error *err) {
    struct pool pool = {0};
    struct shape *shapes = POOL_NEW(&pool, struct shape, graph->input_count);
    int64_t *symbols = POOL_NEW(&pool, int64_t, dims_symbol_count(graph->dims));
    const struct node **targets = POOL_NEW(&pool, const struct node *, graph->output_count);
    bool ok = shapes && symbols && targets;
    if (!ok) error_no_memory(err);
    for (int i = 0; ok && i < graph->input_count; i++) shapes[i] = inputs[i].shape;
    for (int i = 0; ok && i < graph->output_count; i++) targets[i] = graph->outputs[i].node;
    ok = ok && graph_bind(graph, shapes, symbols, err) &&
         eager_evaluate(graph, targets, graph->output_count, symbols, lend_leaf, &(struct leaves){variables, inputs},
                        outputs, err);
    pool_free(&pool);
    return ok;
}
