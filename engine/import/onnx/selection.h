/* engine/import/onnx/selection.h: the part of a model's main graph that a cut keeps. */
#pragma once
#include "engine/import/onnx/tensors.h"

struct selection {
    Onnx__Node **nodes; /* in the graph's own order */
    Onnx__ValueInfo **outputs;
    size_t node_count, output_count;
    bool whole;
    struct digest_table needed;
    struct pool pool;
};

/* False when memory runs out. Free the selection either way. */
MUST_USE bool selection_make(const Onnx__Graph *main, const struct cut *cut, struct selection *out);
/* Whether an output depends on that value. A graph that is not cut needs all that it has. */
bool selection_needs(const struct selection *selection, const char *name);
void selection_free(struct selection *selection);
