#include "engine/import/onnx/digest.h"

static void add_names(struct digest *digest, char *const names[], size_t count) {
    digest_add_number(digest, (int64_t)count);
    for (size_t i = 0; i < count; i++) digest_add_text(digest, names[i]);
}

static void add_opsets(struct digest *digest, Onnx__Opset *const opsets[], size_t count) {
    for (size_t i = 0; i < count; i++) {
        digest_add_text(digest, opsets[i]->domain);
        digest_add_number(digest, opsets[i]->version);
    }
}

/* A tensor that is not in the file's list is an attribute like any other. */
static void add_unlisted(struct digest *digest, const Onnx__Tensor *tensor) {
    struct pool pool = {0};
    struct stored stored;
    struct error ignored; /* such a model does not build */
    if (onnx_inline_tensor(tensor, &pool, &stored, &ignored)) {
        digest_add_text(digest, dtype_name(stored.dtype));
        digest_add(digest, stored.bytes, (size_t)shape_elements(&stored.shape) * dtype_size(stored.dtype));
    }
    pool_free(&pool);
}

static void add_graph(struct digest *digest, const Onnx__Graph *graph);

static void add_attributes(struct digest *digest, Onnx__Attribute *const attributes[], size_t count) {
    digest_add_number(digest, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        const Onnx__Attribute *attribute = attributes[i];
        add_names(digest, (char *[]){attribute->name, attribute->s, attribute->ref_attr_name}, 3);
        add_names(digest, attribute->strings, attribute->n_strings);
        digest_add_number(digest, attribute->i);
        digest_add(digest, &attribute->f, sizeof attribute->f);
        digest_add(digest, attribute->ints, attribute->n_ints * sizeof *attribute->ints);
        digest_add(digest, attribute->floats, attribute->n_floats * sizeof *attribute->floats);
        if (attribute->t && !attribute->t->has_stored) add_unlisted(digest, attribute->t);
        if (attribute->g) add_graph(digest, attribute->g);
    }
}

static void add_nodes(struct digest *digest, Onnx__Node *const nodes[], size_t count) {
    digest_add_number(digest, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        const Onnx__Node *node = nodes[i];
        add_names(digest, (char *[]){node->domain, node->op_type, node->overload}, 3);
        add_names(digest, node->input, node->n_input);
        add_names(digest, node->output, node->n_output);
        add_attributes(digest, node->attribute, node->n_attribute);
    }
}

static void add_graph(struct digest *digest, const Onnx__Graph *graph) {
    for (size_t i = 0; i < graph->n_input; i++) digest_add_text(digest, graph->input[i]->name);
    add_nodes(digest, graph->node, graph->n_node);
    for (size_t i = 0; i < graph->n_output; i++) digest_add_text(digest, graph->output[i]->name);
}

struct digest onnx_digest(const struct model_file *file) {
    const Onnx__Model *model = file->structure;
    struct digest digest = {0};
    add_opsets(&digest, model->opset_import, model->n_opset_import);
    add_graph(&digest, model->graph);
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__Function *function = model->functions[i];
        add_names(&digest, (char *[]){function->domain, function->name, function->overload}, 3);
        add_names(&digest, function->input, function->n_input);
        add_names(&digest, function->output, function->n_output);
        add_opsets(&digest, function->opset_import, function->n_opset_import);
        add_attributes(&digest, function->defaults, function->n_defaults);
        add_nodes(&digest, function->node, function->n_node);
    }
    return digest;
}
