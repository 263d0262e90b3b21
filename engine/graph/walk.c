/* Follows a graph's control flow on the host, holding what passes between its regions. */
#include "engine/base/host.h"
#include "engine/graph/regions.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct held {
    struct tensor tensor;
    size_t capacity; /* of a stack */
    bool owned;
};

struct walk {
    const struct graph *graph;
    int64_t *symbols;
    struct held *held;       /* by node index */
    struct tensor *in, *out; /* room for any region's imports, and for its exports or transfers */
};

static void hold(struct held *held, struct tensor tensor) {
    if (held->owned) tensor_free(&held->tensor);
    *held = (struct held){tensor, .owned = true};
}

static bool duplicate(const struct tensor *tensor, struct tensor *copy, struct error *err) {
    if (!tensor_allocate(copy, tensor->dtype, &tensor->shape, err)) return false;
    if (tensor_bytes(copy)) memcpy(copy->data, tensor->data, tensor_bytes(copy));
    return true;
}

static bool measure(const struct walk *walk, const struct region *region, struct error *err) {
    const struct tensor *sizes = &walk->held[region->measured->index].tensor;
    for (int64_t i = 0; i < shape_elements(&sizes->shape); i++) {
        int64_t value = dtype_integer_at(sizes->dtype, sizes->data, i),
                size = MAX(MIN(value, DIM_SYMBOL_LIMIT), -DIM_SYMBOL_LIMIT);
        if (size < region->least)
            return error_set(err, ERR_INVALID, "an operand is %" PRId64 ", expected %" PRId64 " or more", value,
                             region->least);
        walk->symbols[dim_symbol_index(walk->graph->dims, region->measures[i])] = size;
    }
    return true;
}

/* A stack with no rows, as it stands before its loop. */
static struct tensor empty_stack(const struct walk *walk, const struct node *carry) {
    struct tensor stack = {carry->dtype, {carry->shape.rank}};
    for (int axis = 0; axis < carry->shape.rank; axis++)
        if (!(carry->as.carry.varying >> axis & 1))
            stack.shape.dim[axis] = dim_evaluate(walk->graph->dims, carry->shape.dim[axis], walk->symbols);
    return stack;
}

static bool append(struct held *stack, const struct tensor *row, struct error *err) {
    struct tensor *rows = &stack->tensor;
    size_t used = tensor_bytes(rows), bytes = tensor_bytes(row), sizes = (size_t)row->shape.rank * sizeof(int64_t);
    if (rows->shape.dim[0] > 0 && memcmp(rows->shape.dim + 1, row->shape.dim, sizes) != 0)
        return error_set(err, ERR_INVALID, "a turn of the loop gives shape %s, which does not stack onto %s",
                         shape_text(&row->shape).text, shape_text(&rows->shape).text);
    memcpy(rows->shape.dim + 1, row->shape.dim, sizes);
    if (used + bytes > stack->capacity) {
        struct tensor room;
        if (!tensor_allocate(&room, DTYPE_U8, &SHAPE((int64_t)(2 * used + bytes)), err)) return false;
        if (used) memcpy(room.data, rows->data, used);
        free(rows->data);
        rows->data = room.data;
        stack->capacity = tensor_bytes(&room);
    }
    if (bytes) memcpy((char *)rows->data + used, row->data, bytes);
    rows->shape.dim[0]++;
    return true;
}

/* Binds the symbols of a carry's varying axes, and checks the other axes. */
static bool bind_carry(const struct walk *walk, const struct node *carry, struct error *err) {
    const struct dims *dims = walk->graph->dims;
    const struct shape *actual = &walk->held[carry->index].tensor.shape;
    for (int axis = 0; axis < actual->rank; axis++)
        if (carry->as.carry.varying >> axis & 1)
            walk->symbols[dim_symbol_index(dims, carry->shape.dim[axis])] = actual->dim[axis];
    struct shape expected = shape_evaluate(dims, &carry->shape, walk->symbols);
    return shape_equal(actual, &expected) || error_set(err, ERR_INVALID, "a loop's state changes shape from %s to %s",
                                                       shape_text(&expected).text, shape_text(actual).text);
}

/* Every value is read before any carry is written, since one may be another's next value. */
static bool transfer(const struct walk *walk, const struct region *region, struct error *err) {
    bool ok = true;
    for (int i = 0; i < region->transfer_count; i++) {
        const struct transfer *move = &region->transfers[i];
        const struct tensor *value = move->value ? &walk->held[move->value->index].tensor : NULL;
        struct tensor none = value ? *value : empty_stack(walk, move->carry);
        walk->out[i].data = NULL;
        ok = ok && (value && move->appends ? append(&walk->held[move->carry->index], value, err)
                                           : duplicate(&none, &walk->out[i], err));
    }
    for (int i = 0; i < region->transfer_count; i++) {
        if (walk->out[i].data) hold(&walk->held[region->transfers[i].carry->index], walk->out[i]);
        ok = ok && bind_carry(walk, region->transfers[i].carry, err);
    }
    return ok;
}

static bool follow(const struct walk *walk, int64_t deadline_ns, region_runner *run, void *context, struct error *err) {
    const struct graph *graph = walk->graph;
    for (int index = 0, next; index < graph->region_count; index = next) {
        const struct region *region = &graph->regions[index];
        if (index > 0 && !graph_check_guards(graph, index, walk->symbols, err)) return false;
        for (int i = 0; i < region->import_count; i++) walk->in[i] = walk->held[region->imports[i]->index].tensor;
        if (region->export_count > 0 && !run(context, index, walk->symbols, walk->in, walk->out, err)) return false;
        for (int i = 0; i < region->export_count; i++) hold(&walk->held[region->exports[i]->index], walk->out[i]);

        next = !region->condition || *(const uint8_t *)walk->held[region->condition->index].tensor.data
                   ? region->next
                   : region->otherwise;
        bool ok = (!region->measured || measure(walk, region, err)) && transfer(walk, region, err) &&
                  (next > index || clock_ns() < deadline_ns ||
                   error_set(err, ERR_UNAVAILABLE, "the loop ran past the request's deadline"));
        if (!ok) return region->name && error_wrap(err, "node '%s'", region->name);
    }
    return true;
}

bool regions_run(const struct graph *graph, int64_t symbols[], const struct tensor inputs[], int64_t deadline_ns,
                 region_runner *run, void *context, struct tensor outputs[], struct error *err) {
    if (graph->region_count == 1 || graph->sharded) return run(context, 0, symbols, inputs, outputs, err);
    int most = 0;
    for (const struct region *region = graph->regions; region < graph->regions + graph->region_count; region++)
        most = MAX(MAX(most, region->import_count), MAX(region->export_count, region->transfer_count));
    struct pool pool = {0};
    struct walk walk = {graph, symbols, POOL_NEW(&pool, struct held, graph->node_count),
                        POOL_NEW(&pool, struct tensor, most), POOL_NEW(&pool, struct tensor, most)};
    if (!walk.held || !walk.in || !walk.out) {
        pool_free(&pool);
        return error_no_memory(err);
    }
    for (int i = 0; i < graph->input_count; i++) walk.held[graph->inputs[i].node->index].tensor = inputs[i];
    bool ok = follow(&walk, deadline_ns, run, context, err);
    for (int i = 0; i < graph->output_count; i++) {
        struct held *held = &walk.held[graph->outputs[i].node->index];
        outputs[i] = ok && held->owned ? held->tensor : (struct tensor){0};
        if (outputs[i].data)
            held->owned = false;
        else
            ok = ok && duplicate(&held->tensor, &outputs[i], err);
    }
    for (int i = 0; !ok && i < graph->output_count; i++) tensor_free(&outputs[i]);
    for (int i = 0; i < graph->node_count; i++) hold(&walk.held[i], (struct tensor){0});
    pool_free(&pool);
    return ok;
}
