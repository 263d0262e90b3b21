/* What a request's shapes must satisfy: collected while a graph is built, and checked for each request. */
#include "engine/ops/op.h"
#include <inttypes.h>
#include <stdio.h>

enum { MAX_GUARDS = 1 << 14 };

/* 1, 0, or a condition on the symbols. */
static int64_t holds(struct dims *dims, int64_t left, enum relation relation, int64_t right) {
    if (relation == RELATION_AT_MOST) return dim_subtract(dims, 1, dim_less(dims, right, left));
    int64_t equal = dim_equal(dims, left, right);
    return relation == RELATION_EQUAL || equal == 1 ? equal : dim_max(dims, equal, dim_equal(dims, left, 1));
}

/* "600 (sequence)" */
static struct phrase describe(const struct dims *dims, int64_t dim, const int64_t symbols[]) {
    if (dim_is_number(dim) || !symbols) return dim_text(dims, dim);
    struct phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%" PRId64 " (%.200s)", dim_evaluate(dims, dim, symbols),
             dim_text(dims, dim).text);
    return phrase;
}

static bool explain(const struct dims *dims, const struct guard *guard, const int64_t symbols[], struct error *err) {
    static const char *const complaints[] = {"differs from", "exceeds", "does not broadcast to"};
    return error_set(err, ERR_INVALID, "%s: %s %s %s", guard->subject, describe(dims, guard->left, symbols).text,
                     complaints[guard->relation], describe(dims, guard->right, symbols).text);
}

bool graph_require(struct graph *graph, int64_t left, enum relation relation, int64_t right, const char *subject) {
    if (graph_failed(graph)) return false;
    int64_t verdict = holds(graph->dims, left, relation, right);
    if (verdict == 1) return true;
    struct guard guard = {relation, left, right, subject, graph->region};
    if (verdict == 0) {
        struct error err;
        explain(graph->dims, &guard, NULL, &err);
        return graph_fail(graph, ERR_INVALID, "%s", err.message);
    }
    for (const struct guard *old = graph->guards; old && old < graph->guards + graph->guard_count; old++)
        if (old->relation == relation && old->left == left && old->right == right &&
            (old->region == 0 || old->region == graph->region))
            return true;
    if (graph->guard_count == MAX_GUARDS)
        return graph_fail(graph, ERR_TOO_LARGE, "the graph puts over %d conditions on its shapes", MAX_GUARDS);
    if (relation == RELATION_AT_MOST && graph->region == 0) dims_assume_at_most(graph->dims, left, right);
    guard.subject = graph->scope ? pool_format(&graph->pool, "node '%s': %s", graph->scope, subject)
                                 : pool_format(&graph->pool, "%s", subject);
    return graph_got_memory(graph,
                            guard.subject && POOL_APPEND(&graph->pool, graph->guards, graph->guard_count, guard));
}

static bool bind_input(const struct graph *graph, const struct port *port, const struct shape *shape, int64_t symbols[],
                       struct error *err) {
    const struct shape *expected = &port->node->shape;
    bool fits = shape->rank == expected->rank;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
        int64_t size = shape->dim[axis];
        int symbol = dim_symbol_index(graph->dims, expected->dim[axis]);
        fits = symbol < 0 ? size == expected->dim[axis] : size >= 0 && size <= DIM_SYMBOL_LIMIT;
        if (symbol < 0 || !fits) continue;
        if (symbols[symbol] >= 0 && symbols[symbol] != size)
            return error_set(err, ERR_INVALID, "input '%s' has shape %s, expected %s, where %s is already %" PRId64,
                             port->name, shape_text(shape).text, dim_shape_text(graph->dims, expected).text,
                             dim_text(graph->dims, expected->dim[axis]).text, symbols[symbol]);
        symbols[symbol] = size;
    }
    return fits || error_set(err, ERR_INVALID, "input '%s' has shape %s, expected %s", port->name,
                             shape_text(shape).text, dim_shape_text(graph->dims, expected).text);
}

bool graph_bind(const struct graph *graph, const struct shape shapes[], int64_t symbols[], struct error *err) {
    for (int i = 0; i < dims_symbol_count(graph->dims); i++) symbols[i] = -1;
    for (int i = 0; i < graph->input_count; i++)
        if (!bind_input(graph, &graph->inputs[i], &shapes[i], symbols, err)) return false;
    return graph_check_guards(graph, 0, symbols, err);
}

bool graph_bind_tensors(const struct graph *graph, const struct tensor inputs[], int64_t symbols[], struct error *err) {
    struct shape shapes[graph->input_count + 1];
    for (int i = 0; i < graph->input_count; i++) {
        shapes[i] = inputs[i].shape;
        if (inputs[i].dtype != graph->inputs[i].node->dtype)
            return error_set(err, ERR_INVALID, "input '%s' has datatype %s, expected %s", graph->inputs[i].name,
                             dtype_name(inputs[i].dtype), dtype_name(graph->inputs[i].node->dtype));
    }
    return graph_bind(graph, shapes, symbols, err);
}

bool graph_check_guards(const struct graph *graph, int region, const int64_t symbols[], struct error *err) {
    for (int i = 0; i < graph->guard_count; i++) {
        const struct guard *guard = &graph->guards[i];
        if (guard->region != region) continue;
        int64_t left = dim_evaluate(graph->dims, guard->left, symbols),
                right = dim_evaluate(graph->dims, guard->right, symbols);
        if (holds(graph->dims, left, guard->relation, right) != 1) return explain(graph->dims, guard, symbols, err);
    }
    return true;
}

union attributes node_attributes(const struct graph *graph, const struct node *node, const int64_t symbols[]) {
    union attributes as = node->as;
    for (int i = 0; i < ops[node->op]->attribute_dims; i++)
        as.words[i] = dim_evaluate(graph->dims, as.words[i], symbols);
    return as;
}
