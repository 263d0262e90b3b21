/* Makes up inputs, and tries new weights on them before they serve. */
#include "engine/base/host.h"
#include "engine/runtime/compiled.h"
#include <stdlib.h>

/* Sets each symbol that a given shape or a guard fixes; the rest stay -1. */
static void fix_symbols(const struct graph *graph, const struct shape given[], int64_t symbols[]) {
    for (int i = 0; i < dims_symbol_count(graph->dims); i++) symbols[i] = -1;
    for (int i = 0; i < graph->guard_count; i++) {
        const struct guard *guard = &graph->guards[i];
        int symbol = dim_symbol_index(graph->dims, MAX(guard->left, guard->right));
        int64_t size = MIN(guard->left, guard->right);
        if (guard->region == 0 && guard->relation != RELATION_AT_MOST && symbol >= 0 && dim_is_number(size))
            symbols[symbol] = size;
    }
    for (int i = 0; given && i < graph->input_count; i++) {
        const struct shape *shape = &graph->inputs[i].node->shape;
        for (int axis = 0; axis < MIN(given[i].rank, shape->rank); axis++)
            if (!dim_is_number(shape->dim[axis]))
                symbols[dim_symbol_index(graph->dims, shape->dim[axis])] = given[i].dim[axis];
    }
}

static bool choose_shapes(const struct graph *graph, const struct shape given[], struct shape shapes[],
                          struct error *err) {
    static const int64_t usual[] = {8, 32, 64, 224, 256, 384, 512, 1024, 16000, 4, 2, 1};
    int64_t symbols[dims_symbol_count(graph->dims) + 1];
    struct error later;
    for (size_t attempt = 0; attempt < COUNT(usual); attempt++) {
        fix_symbols(graph, given, symbols);
        for (int i = 0; i < graph->input_count; i++) {
            shapes[i] = graph->inputs[i].node->shape;
            for (int axis = 0; axis < shapes[i].rank; axis++) {
                int symbol = dim_symbol_index(graph->dims, shapes[i].dim[axis]);
                if (symbol >= 0 && symbols[symbol] < 0) symbols[symbol] = axis == 0 ? 1 : usual[attempt];
                if (symbol >= 0) shapes[i].dim[axis] = symbols[symbol];
            }
            if (given && given[i].rank >= 0) shapes[i] = given[i];
        }
        if (graph_bind(graph, shapes, symbols, attempt == 0 ? err : &later)) {
            err->code = ERR_NONE;
            return true;
        }
    }
    return false;
}

static void fill(const struct tensor *tensor, uint64_t *random) {
    enum { RUN = 256 };
    double values[RUN];
    for (int64_t done = 0, count = shape_elements(&tensor->shape); done < count; done += RUN) {
        for (int i = 0; i < RUN; i++) {
            *random = *random * 6364136223846793005U + 1442695040888963407U;
            values[i] = dtype_is_real(tensor->dtype) ? (double)(*random >> 40) / (1 << 23) - 1 : 1;
        }
        dtype_convert(tensor->dtype, (char *)tensor->data + (size_t)done * dtype_size(tensor->dtype), 1, DTYPE_F64,
                      values, 1, MIN(RUN, count - done));
    }
}

/* Refuses more than `most` elements in one input. */
static bool make_inputs(const struct graph *graph, const struct shape given[], int64_t most, struct tensor inputs[],
                        struct error *err) {
    struct shape shapes[graph->input_count + 1];
    bool ok = choose_shapes(graph, given, shapes, err);
    uint64_t random = 1;
    for (int i = 0; i < graph->input_count; i++) {
        inputs[i].data = NULL;
        ok = ok && shape_check(&shapes[i], err) &&
             (shape_elements(&shapes[i]) <= most ||
              error_set(err, ERR_TOO_LARGE, "input '%s' is too large to make up", graph->inputs[i].name)) &&
             tensor_allocate(&inputs[i], graph->inputs[i].node->dtype, &shapes[i], err);
        if (ok) fill(&inputs[i], &random);
    }
    for (int i = 0; !ok && i < graph->input_count; i++) tensor_free(&inputs[i]);
    return ok;
}

bool job_example_inputs(const struct job *job, const struct shape shapes[], struct tensor inputs[], struct error *err) {
    return make_inputs(job->graph, shapes, INT32_MAX, inputs, err);
}

static bool ready_plan(struct weights *weights, struct plan *plan, struct error *err) {
    struct device *device = plan->device;
    return !device->backend->warm || device->backend->warm(device, plan, weights, err);
}

/* A file of a few bytes can describe hours of work. */
static bool is_brief(const struct graph *graph, const struct tensor inputs[]) {
    const double most = 1e12;
    int64_t symbols[dims_symbol_count(graph->dims) + 1];
    struct error ignored;
    double total = 0;
    if (!graph_bind_tensors(graph, inputs, symbols, &ignored)) return false;
    FOR_EACH_NODE (node, graph)
        if (node->region == 0) total += node_operations(graph, node, symbols);
    return total <= most;
}

static bool try_inputs(struct weights *weights, const struct tensor inputs[], struct error *err) {
    struct job *job = weights->job;
    struct tensor outputs[job->graph->output_count + 1];

    struct call call = {inputs, outputs,
                        .deadline_ns = clock_ns() + 200000000}; /* made-up inputs may never end a loop */
    struct lane *lane;
    if (!lane_open(job->device, LANE_PACED, &lane, err)) return false;
    lane_run(lane, weights, (struct call *[]){&call}, 1);
    lane_close(lane);
    if (call.error.code == ERR_INVALID || call.error.code == ERR_TOO_LARGE || call.error.code == ERR_UNAVAILABLE)
        return true;
    if (call.error.code != ERR_NONE) {
        *err = call.error;
        return error_wrap(err, "the warm-up run");
    }
    for (int i = 0; i < job->graph->output_count; i++) tensor_free(&outputs[i]);
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    bool ok = graph_bind_tensors(job->graph, inputs, symbols, err);
    for (int rank = 0; ok && rank < job->device->member_count; rank++) {
        struct plan *plan;
        ok = plan_for_region(job, rank, job->graph->sharded ? rank : 0, symbols, job->device->members[rank]->threads,
                             &plan, err) &&
             ready_plan(weights, plan, err);
        plan_release(plan);
    }
    return ok;
}

bool weights_warm(struct weights *weights, struct error *err) {
    enum { MOST_ELEMENTS = 1 << 26, BUSY_PLANS = 16 };
    const struct graph *graph = weights->job->graph;
    struct plan *busy[BUSY_PLANS];
    int count = plan_cache_busiest(weights->job, busy, BUSY_PLANS);
    struct tensor inputs[graph->input_count + 1];
    struct error no_example;
    bool ok = !make_inputs(graph, NULL, MOST_ELEMENTS, inputs, &no_example) || !is_brief(graph, inputs) ||
              try_inputs(weights, inputs, err);
    for (int i = 0; i < graph->input_count; i++) tensor_free(&inputs[i]);
    for (int i = 0; i < count; i++) {
        ok = ok && ready_plan(weights, busy[i], err);
        plan_release(busy[i]);
    }
    return ok;
}

void weights_retire(struct weights *weights) {
    const struct device *device = weights->job->device;
    for (int rank = 0; rank < device->member_count; rank++)
        if (device->members[rank]->backend->forget)
            device->members[rank]->backend->forget(device->members[rank], NULL, weights);
}
