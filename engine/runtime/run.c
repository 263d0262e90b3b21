/* Executes a plan for a batch of calls. */

#include "engine/base/pace.h"
#include "engine/graph/regions.h"
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"
#include "engine/runtime/crew.h"
#include <string.h>

void *run_address(const struct run *run, struct location place) {
    if (place.weight == PLACE_NOWHERE) return NULL;
    int port = place.weight - run->plan->job->weight_count;
    if (port >= 0) return (char *)run->ports[port] + place.offset;
    return (char *)(place.weight == PLACE_ARENA ? run->lane->arena : run->weights->data[place.weight]) + place.offset;
}

/* Where the host reads or writes what the device has at `place`. */
static char *host_address(const struct run *run, struct location place, size_t staging) {
    return run->lane->device->backend->host_memory ? run_address(run, place) : (char *)run->lane->staging + staging;
}

static void copy_on_host(const struct run *run, void *to, const void *from, size_t bytes) {
    const struct backend *backend = run->lane->device->backend;
    if (backend->copy_staged)
        backend->copy_staged(run->lane, to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static bool send(const struct run *run, void *to, const void *from, size_t bytes, struct error *err) {
    return to == from || bytes == 0 || run->lane->device->backend->copy_in(run->lane, to, from, bytes, err);
}

static bool fetch(const struct run *run, void *to, const void *from, size_t bytes, struct error *err) {
    return to == from || bytes == 0 || run->lane->device->backend->copy_out(run->lane, to, from, bytes, err);
}

/* Names the input that a node's indices come from, since that is what the caller can mend. */
static bool blame(const struct node *node, struct error *err) {
    const struct node *source = err->code == ERR_INVALID && node->input_count > 1 ? node->inputs[1] : NULL;
    while (source && source->input_count == 1) source = source->inputs[0];
    error_wrap(err, "node '%s'", node->name);
    return source && source->op == OP_INPUT && error_wrap(err, "input '%s'", source->name);
}

static void find_addresses(const struct run *run, const struct planned_step *planned, struct launch *launch) {
    *launch = (struct launch){run->lane, .out = run_address(run, planned->out),
                              .scratch = run_address(run, planned->scratch), .fault = run->lane->fault};
    for (int i = 0; i < planned->step.input_count; i++) launch->in[i] = run_address(run, planned->in[i]);
}

bool run_steps(const struct run *run, int first, int end, struct error *err) {
    const struct planned_step *stop = run->plan->steps + end;
    for (const struct planned_step *planned = run->plan->steps + first; planned < stop; planned++) {
        if (planned + 1 < stop && planned[1].step.runs_source) continue;
        struct launch launch, source;
        find_addresses(run, planned, &launch);
        if (planned->step.runs_source) find_addresses(run, planned - 1, &source), launch.source = &source;
        if (!planned->step.task->kernel->run(&planned->step, &launch, err))
            return error_wrap(err, "node '%s'", planned->node->name);
        if (run->lane->role != LANE_SERVING) pace();
    }
    return true;
}

bool run_finish(const struct run *run, struct error *err) {
    const struct backend *backend = run->lane->device->backend;
    if (backend->finish && !backend->finish(run->lane, err)) return false;
    struct fault fault = *run->lane->fault;
    if (fault.step == 0) return true;
    index_refuse(fault.index, fault.extent, err);
    return blame(run->plan->steps[fault.step - 1].node, err);
}

/* On a device with its own memory this is boxing: the operands go to the host and the result comes back. */
bool run_host_step(const struct run *run, const struct planned_step *planned, struct error *err) {
    const struct step *step = &planned->step;
    bool collective = planned->node->op == OP_COLLECTIVE;
    if (collective && !crew_exchanges_on_host(run->lane->crew))
        return crew_exchange(run->lane, &step->as->collective, step->out.dtype, run_address(run, planned->in[0]),
                             run_address(run, planned->out), err);
    struct tensor in[MAX_OPERANDS] = {0},
                  out = {step->out.dtype, step->out.shape, host_address(run, planned->out, planned->staging)};
    size_t staging = planned->staging + ROUND_UP(tensor_bytes(&out), DEVICE_ALIGNMENT);
    for (int i = 0; i < step->input_count; i++) {
        if (step->in[i].shape.rank < 0) continue;
        in[i] = (struct tensor){step->in[i].dtype, step->in[i].shape, host_address(run, planned->in[i], staging)};
        staging += ROUND_UP(tensor_bytes(&in[i]), DEVICE_ALIGNMENT);
        if (!fetch(run, in[i].data, run_address(run, planned->in[i]), tensor_bytes(&in[i]), err)) return false;
    }
    if (step->input_count > 0 && !run_finish(run, err)) return false;
    if (!(collective ? crew_exchange(run->lane, &step->as->collective, out.dtype, in[0].data, out.data, err)
                     : op_reference(planned->node->op, &(struct operands){step->as, step->input_count, in, &out}, err)))
        return blame(planned->node, err);
    return send(run, run_address(run, planned->out), out.data, tensor_bytes(&out), err);
}

static bool place_input(const struct run *run, int input, struct call *const calls[], int count, struct error *err) {
    enum { PIECE = 2 << 20 }; /* the device takes one piece while the host copies the next */
    const struct planned_port *port = &run->plan->inputs[input];
    char *host = host_address(run, port->place, port->staging), *device = run_address(run, port->place);
    size_t filled = 0, sent = 0, total = tensor_bytes(&port->tensor);
    run->ports[input] = device;
    const struct tensor *lone = &calls[0]->inputs[input];
    if (host == device && total > 0 && tensor_bytes(lone) == total && (uintptr_t)lone->data % 16 == 0) {
        run->ports[input] = lone->data;
        return true;
    }
    /* Rows of padding repeat real ones, whose values are known to be valid. */
    for (int at = 0; filled < total; at = (at + 1) % count) {
        const struct tensor *tensor = &calls[at]->inputs[input];
        for (size_t done = 0, bytes = MIN(tensor_bytes(tensor), total - filled); done < bytes;) {
            size_t piece = MIN(bytes - done, PIECE);
            copy_on_host(run, host + filled, (const char *)tensor->data + done, piece);
            done += piece;
            filled += piece;
            if (filled - sent < PIECE && filled < total) continue;
            if (!send(run, device + sent, host + sent, filled - sent, err)) return false;
            sent = filled;
        }
    }
    return true;
}

void lane_settle(struct lane *lane) {
    if (!lane->settled && lane->role == LANE_SERVING && CPU_COUNT(&lane->device->cores) > 0)
        sched_setaffinity(0, sizeof(cpu_set_t), &lane->device->cores);
    lane->settled = true;
}

static bool run_begin(const struct run *run, struct call *const calls[], int count, struct error *err) {
    struct lane *lane = run->lane;
    const struct plan *plan = run->plan;
    lane_settle(lane);
    if (lane->device->lost) return error_set(err, ERR_DEVICE, "device '%s' has failed", lane->device->name);
    if (plan->arena_bytes > lane->arena_bytes || plan->staging_bytes > lane->staging_bytes || !lane->arena) {
        size_t available = device_memory_available(lane->device) + lane->arena_bytes;
        if (plan->arena_bytes > available)
            return error_set(err, ERR_TOO_LARGE, "these shapes need %zu MB to run, and device '%s' has %zu MB free",
                             plan->arena_bytes >> 20, lane->device->name, available >> 20);
        if (!lane->device->backend->reserve(lane, MAX(plan->arena_bytes, DEVICE_ALIGNMENT), plan->staging_bytes, err))
            return false;
    }
    *lane->fault = (struct fault){0};
    for (int i = 0; i < plan->input_count; i++)
        if (!place_input(run, i, calls, count, err)) return false;
    return true;
}

bool run_all_steps(const struct run *run, void *context, struct error *err) {
    (void)context;
    const struct plan *plan = run->plan;
    for (int first = 0, end; first < plan->step_count; first = end) {
        end = first + 1;
        while (!plan->steps[first].on_host && end < plan->step_count && !plan->steps[end].on_host) end++;
        if (!(plan->steps[first].on_host ? run_host_step(run, &plan->steps[first], err)
                                         : run->lane->device->backend->launch(run, first, end, err)))
            return false;
    }
    return true;
}

/* Some calls, with `rows` between them, run as `padded` rows. Both are 0 for a lone call at its own shapes. */
struct batch {
    struct call *const *calls;
    int count;
    int64_t rows, padded;
    plan_runner *steps;
    void *context;
    bool has_outputs; /* they are allocated, and stay the caller's */
};

static struct tensor share_of(const struct planned_port *port, const struct batch *batch, int64_t rows) {
    struct tensor share = port->tensor;
    if (batch->padded) share.shape.dim[0] = share.shape.dim[0] / batch->padded * rows;
    return share;
}

static bool place_outputs(const struct run *run, const struct batch *batch, struct error *err) {
    const bool lone = batch->count == 1 && batch->rows == batch->padded;
    for (int i = 0; i < run->plan->output_count; i++) {
        const struct planned_port *port = &run->plan->outputs[i];
        struct tensor *out = &batch->calls[0]->outputs[i];
        void **at = &run->ports[run->plan->input_count + i];
        *at = port->movable ? run_address(run, port->place) : NULL;
        if (!lone || !port->movable) continue;
        if (!out->data && !tensor_allocate(out, port->tensor.dtype, &port->tensor.shape, err)) return false;
        if ((uintptr_t)out->data % 16 == 0) *at = out->data;
    }
    return true;
}

static bool collect_outputs(const struct run *run, const struct batch *batch, struct error *err) {
    const struct planned_port *ports = run->plan->outputs, *end = ports + run->plan->output_count;
    for (const struct planned_port *port = ports; port < end; port++) {
        struct tensor real = share_of(port, batch, batch->rows);
        if (!fetch(run, host_address(run, port->place, port->staging), run_address(run, port->place),
                   tensor_bytes(&real), err))
            return false;
    }
    if (!run_finish(run, err)) return false;
    for (const struct planned_port *port = ports; port < end; port++) {
        const char *next = port->movable ? run->ports[run->plan->input_count + (port - ports)]
                                         : host_address(run, port->place, port->staging);
        for (int at = 0; at < batch->count; at++) {
            struct call *call = batch->calls[at];
            struct tensor share = share_of(port, batch, batch->padded ? call->inputs[0].shape.dim[0] : 0),
                          *out = &call->outputs[port - ports];
            if (!out->data && !tensor_allocate(out, share.dtype, &share.shape, err)) return false;
            if (out->data != next) copy_on_host(run, out->data, next, tensor_bytes(out));
            next += tensor_bytes(out);
        }
    }
    return true;
}

static bool run_plan(struct run run, int region, const int64_t symbols[], const struct batch *batch,
                     struct error *err) {
    if (!plan_for_region(run.weights->job, run.lane->rank, region, symbols, run.lane->threads, &run.plan, err))
        return false;
    void *ports[run.plan->input_count + run.plan->output_count + 1];
    run.ports = ports;
    for (int at = 0; !batch->has_outputs && at < batch->count; at++)
        for (int i = 0; i < run.plan->output_count; i++) batch->calls[at]->outputs[i].data = NULL;
    bool ok = run_begin(&run, batch->calls, batch->count, err) && place_outputs(&run, batch, err) &&
              batch->steps(&run, batch->context, err) && collect_outputs(&run, batch, err);
    struct error ignored;
    /* What is still queued reads the plan and the weights. */
    if (!ok && run.lane->device->backend->finish) run.lane->device->backend->finish(run.lane, &ignored);
    for (int at = 0; !ok && !batch->has_outputs && at < batch->count; at++)
        for (int i = 0; i < run.plan->output_count; i++) tensor_free(&batch->calls[at]->outputs[i]);
    plan_release(run.plan);
    return ok;
}

struct shared_run {
    struct weights *weights;
    const int64_t *symbols;
    const struct batch *batch;
};

static bool run_rank(struct lane *lane, void *context, struct error *err) {
    const struct shared_run *shared = context;
    return run_plan((struct run){lane, .weights = shared->weights}, lane->rank, shared->symbols, shared->batch, err);
}

static bool run_region(struct run run, int region, const int64_t symbols[], const struct batch *batch,
                       struct error *err) {
    if (!run.lane->crew) return run_plan(run, region, symbols, batch, err);
    int count = run.weights->job->graph->output_count;
    for (int at = 0; at < batch->count; at++)
        for (int i = 0; i < count; i++) batch->calls[at]->outputs[i].data = NULL;
    bool ok = crew_run(run.lane->crew, run_rank, &(struct shared_run){run.weights, symbols, batch}, err);
    /* The first rank may have had its outputs before another failed. */
    for (int at = 0; !ok && at < batch->count; at++)
        for (int i = 0; i < count; i++) tensor_free(&batch->calls[at]->outputs[i]);
    return ok;
}

struct lone_run {
    struct run run;
    plan_runner *steps;
    void *context;
};

static bool run_lone_region(void *context, int region, const int64_t symbols[], const struct tensor imports[],
                            struct tensor exports[], struct error *err) {
    const struct lone_run *lone = context;
    struct call call;
    call.inputs = imports;
    call.outputs = exports;
    return run_region(lone->run, region, symbols,
                      &(struct batch){(struct call *[]){&call}, 1, .steps = lone->steps, lone->context}, err);
}

bool run_alone(struct lane *lane, struct weights *weights, const struct call *call, plan_runner *steps, void *context,
               struct error *err) {
    const struct graph *graph = weights->job->graph;
    int64_t symbols[dims_symbol_count(graph->dims) + 1];
    return graph_bind_tensors(graph, call->inputs, symbols, err) &&
           regions_run(graph, symbols, call->inputs, call_deadline(call), run_lone_region,
                       &(struct lone_run){{lane, .weights = weights}, steps, context}, call->outputs, err);
}

static bool run_batch(struct lane *lane, struct weights *weights, const struct batch *batch, struct error *err) {
    const struct graph *graph = weights->job->graph;
    struct shape shapes[graph->input_count];
    int64_t symbols[dims_symbol_count(graph->dims)];
    for (int i = 0; i < graph->input_count; i++) {
        shapes[i] = batch->calls[0]->inputs[i].shape;
        shapes[i].dim[0] = batch->padded;
    }
    return graph_bind(graph, shapes, symbols, err) &&
           run_region((struct run){lane, .weights = weights}, 0, symbols, batch, err);
}

bool run_together(struct lane *lane, struct weights *weights, struct call *const calls[], int count, int64_t rows,
                  int64_t padded, struct error *err) {
    return run_batch(lane, weights, &(struct batch){calls, count, rows, padded, run_all_steps}, err);
}

bool run_into(struct lane *lane, struct weights *weights, struct call *const calls[], int count, int64_t rows,
              struct error *err) {
    return run_batch(lane, weights, &(struct batch){calls, count, rows, rows, run_all_steps, .has_outputs = true}, err);
}
