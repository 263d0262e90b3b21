#include "engine/graph/control.h"
#include "engine/graph/build.h"
#include "engine/ops/op.h"

enum { MAX_REGIONS = 1 << 14 };

/* Returns the region that has ended, which falls through to the new one. */
static int end_region(struct graph *graph) {
    int ended = graph->region_count - 1;
    if (graph->region_count == MAX_REGIONS)
        graph_fail(graph, ERR_TOO_LARGE, "the graph has over %d branches, loops and shapes that depend on data",
                   MAX_REGIONS);
    else if (graph_got_memory(graph, POOL_APPEND(&graph->pool, graph->regions, graph->region_count,
                                                 (struct region){.next = ended + 2})))
        graph->region = ended + 1;
    return ended;
}

bool graph_measure(struct graph *graph, struct node *node, int64_t least, int64_t dims[SMALL_TENSOR]) {
    if (graph_failed(graph) || !node) return graph_fail(graph, ERR_INVALID, "an input is missing");
    if (node_dims(node, dims)) return true;
    if (dtype_is_real(node->dtype) || !shape_is_static(&node->shape) || shape_elements(&node->shape) > SMALL_TENSOR)
        return graph_fail(
            graph, ERR_UNSUPPORTED,
            "sizes come from a tensor of type %s and shape %s, and need a fixed, small number of integers",
            dtype_name(node->dtype), dim_shape_text(graph->dims, &node->shape).text);
    for (int64_t i = 0; i < shape_elements(&node->shape); i++) dims[i] = dim_bounded_symbol(graph->dims, least);
    struct region *region = &graph->regions[graph->region];
    region->measured = node;
    region->least = least;
    region->measures = pool_copy(&graph->pool, dims, (size_t)shape_elements(&node->shape) * sizeof(int64_t));
    region->name = graph->scope;
    graph_got_memory(graph, region->measures);
    end_region(graph);
    return !graph_failed(graph);
}

static int end_with_test(struct graph *graph, struct node *condition) {
    condition = build_reshape(graph, condition, &(struct shape){0});
    if (require_type(graph, condition, DTYPE_BOOL)) graph->regions[graph->region].condition = condition;
    return end_region(graph);
}

struct branch graph_if(struct graph *graph, struct node *condition) {
    return (struct branch){end_with_test(graph, condition)};
}

void graph_else(struct graph *graph, struct branch *branch) {
    branch->then_end = end_region(graph);
    graph->regions[branch->test].otherwise = graph->region;
}

void graph_end_if(struct graph *graph, struct branch *branch) {
    branch->else_end = end_region(graph);
    graph->regions[branch->then_end].next = graph->region;
}

/* `shape`, with a new symbol on each axis in the bit mask. */
static struct node *add_carry(struct graph *graph, enum dtype dtype, struct shape shape, unsigned varying) {
    for (int axis = 0; axis < MIN(shape.rank, MAX_RANK); axis++)
        if (varying >> axis & 1) shape.dim[axis] = dim_symbol(graph->dims, NULL);
    return graph_add_shaped(graph, OP_CARRY, NULL, &(union attributes){.carry = {graph->node_count, varying}}, dtype,
                            &shape);
}

static void add_transfer(struct graph *graph, int from, struct transfer transfer) {
    struct region *region = &graph->regions[from];
    if (!graph_failed(graph))
        graph_got_memory(graph, POOL_APPEND(&graph->pool, region->transfers, region->transfer_count, transfer));
}

/* Whether `value` can be assigned to something like `model`. */
static bool is_alike(struct graph *graph, const struct node *model, const struct node *value) {
    if (graph_failed(graph) || !model || !value)
        return graph_fail(graph, ERR_INVALID, "a branch or a loop lacks a result");
    return require_type(graph, value, model->dtype) &&
           (value->shape.rank == model->shape.rank ||
            graph_fail(graph, ERR_UNSUPPORTED, "a result has rank %d or %d, depending on the data", model->shape.rank,
                       value->shape.rank));
}

struct node *graph_merge(struct graph *graph, const struct branch *branch, struct node *then, struct node *otherwise) {
    if (!is_alike(graph, then, otherwise)) return NULL;
    unsigned varying = 0;
    for (int axis = 0; axis < then->shape.rank; axis++)
        varying |= (unsigned)(then->shape.dim[axis] != otherwise->shape.dim[axis]) << axis;
    struct node *merged = add_carry(graph, then->dtype, then->shape, varying);
    add_transfer(graph, branch->then_end, (struct transfer){merged, then});
    add_transfer(graph, branch->else_end, (struct transfer){merged, otherwise});
    return merged;
}

struct loop graph_loop(struct graph *graph) {
    return (struct loop){
        .before = end_region(graph), .guard_count = graph->guard_count, .symbol_count = dims_symbol_count(graph->dims)};
}

struct node *graph_carry(struct graph *graph, const struct loop *loop, struct node *initial, unsigned varying) {
    if (!is_alike(graph, initial, initial)) return NULL;
    struct node *carry = add_carry(graph, initial->dtype, initial->shape, varying);
    add_transfer(graph, loop->before, (struct transfer){carry, initial});
    return carry;
}

void graph_while(struct graph *graph, struct loop *loop, struct node *condition) {
    loop->test = end_with_test(graph, condition);
}

void graph_end_loop(struct graph *graph, struct loop *loop) {
    loop->body_end = end_region(graph);
    graph->regions[loop->body_end].next = loop->before + 1;
    graph->regions[loop->body_end].name = graph->scope;
    graph->regions[loop->test].otherwise = graph->region;
}

void graph_carry_next(struct graph *graph, const struct loop *loop, struct node *carry, struct node *next) {
    if (is_alike(graph, carry, next)) add_transfer(graph, loop->body_end, (struct transfer){carry, next});
}

struct node *graph_collect(struct graph *graph, const struct loop *loop, struct node *value) {
    if (!is_alike(graph, value, value)) return NULL;
    struct shape stacked = {value->shape.rank + 1};
    unsigned varying = 1;
    for (int axis = 1; axis < MIN(stacked.rank, MAX_RANK); axis++) {
        stacked.dim[axis] = value->shape.dim[axis - 1];
        /* A size from within the loop means nothing after it. */
        varying |= (unsigned)(dim_last_symbol(graph->dims, stacked.dim[axis]) >= loop->symbol_count) << axis;
    }
    struct node *stack = add_carry(graph, value->dtype, stacked, varying);
    add_transfer(graph, loop->before, (struct transfer){stack, NULL, .appends = true});
    add_transfer(graph, loop->body_end, (struct transfer){stack, value, .appends = true});
    return stack;
}

void graph_abandon_loop(struct graph *graph, const struct loop *loop) {
    if (graph->error.code != ERR_INVALID && graph->error.code != ERR_UNSUPPORTED && graph_failed(graph)) return;
    graph->error.code = ERR_NONE;
    graph->region = loop->before;
    graph->region_count = loop->before + 1;
    graph->regions[loop->before].transfer_count = 0;
    graph->guard_count = loop->guard_count;
}
