#include "engine/graph/fold.h"
#include "engine/graph/build.h"
#include "engine/graph/effort.h"
#include "engine/ops/op.h"
#include <stdlib.h>

/* Runs the reference kernel on what is known of the inputs or, `as_dims`, on the names of their dims: an op that only
 * moves elements does not care what they mean. */
static bool evaluate(struct graph *graph, const struct node *draft, bool as_dims, void *elements) {
    struct tensor *in = calloc((size_t)draft->input_count + 1, sizeof *in);
    int64_t(*dims)[SMALL_TENSOR] = as_dims ? malloc((size_t)draft->input_count * sizeof *dims) : NULL;
    bool ok = in && (dims || !as_dims);
    for (int i = 0; ok && i < draft->input_count; i++) {
        const struct node *input = draft->inputs[i];
        if (!input) continue;
        in[i] = (struct tensor){input->dtype, input->shape, (void *)input->known};
        if (as_dims && (i == 0 || draft->op == OP_CONCAT)) {
            in[i] = (struct tensor){DTYPE_I64, input->shape, dims[i]};
            ok = node_dims(input, dims[i]);
        } else {
            ok = input->known && (!as_dims || input->stage == STAGE_CONSTANT);
        }
    }
    if (ok && (graph->folded += node_effort(draft)) > MOST_EFFORT)
        ok = graph_fail(graph, ERR_TOO_LARGE, "the graph's constants take too much work to compute");
    struct tensor out = {as_dims ? DTYPE_I64 : draft->dtype, draft->shape, elements};
    struct error ignored; /* It recurs, and is reported, if the op is ever run. */
    ok = ok && op_reference(draft->op, &(struct operands){&draft->as, draft->input_count, in, &out}, &ignored);
    free(dims);
    free(in);
    return ok;
}

static bool moves_dims(const struct node *draft) {
    if (draft->op != OP_RESHAPE && draft->op != OP_VIEW && draft->op != OP_CONCAT && draft->op != OP_GATHER)
        return false;
    for (int i = 0; i < draft->input_count; i++)
        if (draft->inputs[i]->op == OP_DIMS) return true;
    return false;
}

struct node *fold_node(struct graph *graph, struct node *draft) {
    if (!ops[draft->op]->reference || !shape_is_static(&draft->shape) || shape_elements(&draft->shape) > SMALL_TENSOR)
        return NULL;
    for (int i = 0; i < ops[draft->op]->attribute_dims; i++)
        if (!dim_is_number(draft->as.words[i])) return NULL;
    int64_t elements[SMALL_TENSOR] = {0};
    if (moves_dims(draft))
        return evaluate(graph, draft, true, elements) ? build_dims(graph, draft->dtype, &draft->shape, elements) : NULL;
    enum stage stage = node_stage(draft);
    if (stage == STAGE_RUN || !evaluate(graph, draft, false, elements)) return NULL;
    if (stage == STAGE_CONSTANT) return graph_constant(graph, draft->dtype, &draft->shape, elements);
    /* graph_pin recurses, so a chain of known values has a bounded length. */
    enum { LONGEST_CHAIN = 64 };
    for (int i = 0; i < draft->input_count; i++)
        if (draft->inputs[i]) draft->known_depth = MAX(draft->known_depth, draft->inputs[i]->known_depth + 1);
    if (draft->known_depth > LONGEST_CHAIN) return NULL;
    draft->known = pool_copy(&graph->pool, elements, (size_t)shape_elements(&draft->shape) * dtype_size(draft->dtype));
    graph_got_memory(graph, draft->known);
    return NULL;
}
