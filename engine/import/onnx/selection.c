#include "engine/import/onnx/selection.h"
#include <string.h>

struct search {
    struct selection *selection;
    const char **names; /* that are needed, in the order in which they were found */
    int count;
};

bool selection_needs(const struct selection *selection, const char *name) {
    return selection->whole || digest_table_find(&selection->needed, digest_of_text(name));
}

static bool need(struct search *search, const char *name) {
    struct selection *selection = search->selection;
    return !*name || selection_needs(selection, name) ||
           (digest_table_put(&selection->needed, digest_of_text(name), selection) &&
            POOL_APPEND(&selection->pool, search->names, search->count, name));
}

/* A branch or a loop reads the values around it by name, and may not reuse their names for its own. */
static bool need_inputs(struct search *search, const Onnx__Node *node) {
    bool ok = true;
    for (size_t i = 0; ok && i < node->n_input; i++) ok = need(search, node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__Graph *body = node->attribute[i]->g;
        for (size_t j = 0; ok && body && j < body->n_node; j++) ok = need_inputs(search, body->node[j]);
        for (size_t j = 0; ok && body && j < body->n_output; j++) ok = need(search, body->output[j]->name);
    }
    return ok;
}

static bool choose_outputs(const Onnx__Graph *main, const struct cut *cut, struct selection *out) {
    size_t own = cut->outputs.count ? 0 : main->n_output,
           named = (size_t)cut->outputs.count + (size_t)cut->watched.count;
    Onnx__ValueInfo *blobs = POOL_NEW(&out->pool, Onnx__ValueInfo, named + 1);
    out->outputs = POOL_NEW(&out->pool, Onnx__ValueInfo *, own + named + 1);
    if (!blobs || !out->outputs) return false;
    out->output_count = own + named;
    for (size_t i = 0; i < own; i++) out->outputs[i] = main->output[i];
    for (int i = 0; i < (int)named; i++) {
        blobs[i].name =
            (char *)(i < cut->outputs.count ? cut->outputs.items[i] : cut->watched.items[i - cut->outputs.count]);
        out->outputs[own + (size_t)i] = &blobs[i];
    }
    return true;
}

/* Leaves NULL in place of each node that no output needs. */
static bool keep_needed(const Onnx__Graph *main, const struct cut *cut, struct selection *out) {
    struct search search = {out};
    struct digest_table producers = {0};
    bool ok = true;
    for (size_t i = 0; i < main->n_node; i++)
        for (size_t j = 0; ok && j < main->node[i]->n_output; j++)
            ok = digest_table_put(&producers, digest_of_text(main->node[i]->output[j]), &main->node[i]);
    for (int i = 0; i < cut->inputs.count; i++) digest_table_remove(&producers, digest_of_text(cut->inputs.items[i]));
    for (size_t i = 0; ok && i < out->output_count; i++) ok = need(&search, out->outputs[i]->name);
    for (int at = 0; ok && at < search.count; at++) {
        Onnx__Node **producer = digest_table_find(&producers, digest_of_text(search.names[at]));
        if (!producer || out->nodes[producer - main->node]) continue;
        out->nodes[producer - main->node] = *producer;
        ok = need_inputs(&search, *producer);
    }
    digest_table_free(&producers);
    return ok;
}

bool selection_make(const Onnx__Graph *main, const struct cut *cut, struct selection *out) {
    *out = (struct selection){main->node, main->output, main->n_node, main->n_output, .whole = true};
    if (!cut->inputs.count && !cut->outputs.count && !cut->watched.count) return true;
    *out = (struct selection){0};
    out->nodes = POOL_NEW(&out->pool, Onnx__Node *, main->n_node + 1);
    if (!out->nodes || !choose_outputs(main, cut, out) || !keep_needed(main, cut, out)) return false;
    for (size_t i = 0; i < main->n_node; i++)
        if (out->nodes[i]) out->nodes[out->node_count++] = out->nodes[i];
    return true;
}

void selection_free(struct selection *selection) {
    digest_table_free(&selection->needed);
    pool_free(&selection->pool);
}
