/* engine/import/onnx/catalog.h: finds what a node's op means: one of our lowerings, or one of the model's functions. */
#pragma once
#include "engine/import/onnx/step.h"

struct onnx_family {
    const char *domain;
    const struct onnx_operator *operators;
};
/* Ends with an empty one. */
extern const struct onnx_family onnx_families[];

/* One thread at a time. It borrows the model. */
struct catalog {
    const Onnx__Model *model;
    struct digest_table operators, functions;
};

/* False when memory runs out. Free it either way. */
MUST_USE bool catalog_fill(struct catalog *catalog, const Onnx__Model *model);
void catalog_free(struct catalog *catalog);
const struct onnx_operator *catalog_operator(const struct catalog *catalog, const Onnx__Node *node);
const struct onnx_operator *catalog_standard(const struct catalog *catalog, const char *name);
const Onnx__Function *catalog_function(const struct catalog *catalog, const Onnx__Node *node);
/* False, naming them all, if the model has ops that are neither. */
MUST_USE bool catalog_covers_model(const struct catalog *catalog, struct error *err);
