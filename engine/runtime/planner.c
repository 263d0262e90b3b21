/* Builds a plan. Views become strides, and a copy is made only where a kernel cannot take the strides that it is given.
 */
#include "engine/ops/op.h"
#include "engine/runtime/arena.h"
#include "engine/runtime/compiled.h"
#include "engine/runtime/layout.h"

/* Until the arena is laid out, a place in it names its block. */
enum { FIRST_BLOCK = PLACE_NOWHERE - 1 };

struct value {
    struct strided tensor; /* `data` is the offset */
    int home;              /* as a place's `weight` */
};

struct planner {
    struct plan *plan;
    const struct job *job;
    struct error *err;
    struct pool scratch;
    struct value *values;  /* by node index */
    struct value **copies; /* likewise: its last copy in another layout, which further readers share */
    struct block *blocks;
    int block_count;
    size_t host_step_bytes;
};

static struct place place_of(const struct value *value) {
    return (struct place){value->home, (intptr_t)value->tensor.data};
}

static void keep_alive(struct planner *planner, struct place place) {
    if (place.weight <= FIRST_BLOCK) planner->blocks[FIRST_BLOCK - place.weight].last = planner->plan->step_count;
}

static bool add_block(struct planner *planner, size_t bytes, int *home) {
    int now = planner->plan->step_count;
    *home = FIRST_BLOCK - planner->block_count;
    return POOL_APPEND(&planner->scratch, planner->blocks, planner->block_count, (struct block){bytes, now, now}) ||
           error_no_memory(planner->err);
}

static bool add_value(struct planner *planner, enum dtype dtype, const struct shape *shape, const int order[],
                      struct value *out) {
    out->tensor = strided_packed(dtype, shape, order, NULL);
    return add_block(planner, (size_t)shape_elements(shape) * dtype_size(dtype), &out->home);
}

static size_t staged_bytes(const struct strided *tensor) {
    return ROUND_UP((size_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype), DEVICE_ALIGNMENT);
}

static size_t add_staging(struct plan *plan, size_t bytes) {
    plan->staging_bytes += bytes;
    return plan->staging_bytes - bytes;
}

/* A step with inputs waits for the device before it uses the staging area, so all those share one part of it. */
static void stage_host_step(struct planner *planner, struct planned_step *planned) {
    size_t bytes = staged_bytes(&planned->step.out);
    for (int i = 0; i < planned->step.input_count; i++) bytes += staged_bytes(&planned->step.in[i]);
    if (planned->step.input_count == 0)
        planned->staging = add_staging(planner->plan, bytes);
    else
        planner->host_step_bytes = MAX(planner->host_step_bytes, bytes);
}

static const union attributes *actual_attributes(struct planner *planner, const struct node *node) {
    for (int i = 0; i < ops[node->op]->attribute_dims; i++) {
        if (dim_is_number(node->as.words[i])) continue;
        union attributes actual = node_attributes(planner->job->graph, node, planner->plan->symbols);
        return pool_copy(&planner->plan->pool, &actual, sizeof actual);
    }
    return &node->as;
}

static bool add_step(struct planner *planner, const struct node *node, const struct task *task, const struct value in[],
                     int count, const struct value *out) {
    struct plan *plan = planner->plan;
    if (shape_elements(&out->tensor.shape) == 0) return true;
    struct planned_step *planned = &plan->steps[plan->step_count];
    *planned = (struct planned_step){.step = {task, actual_attributes(planner, node), plan->step_count, plan->threads,
                                              count, POOL_NEW(&plan->pool, struct strided, count), out->tensor},
                                     .node = node,
                                     .on_host = !task->kernel,
                                     .in = POOL_NEW(&plan->pool, struct place, count),
                                     .out = place_of(out),
                                     .scratch = {PLACE_NOWHERE}};
    if (!planned->step.as || !planned->step.in || !planned->in) return error_no_memory(planner->err);
    for (int i = 0; i < count; i++) {
        planned->step.in[i] = in[i].tensor;
        planned->in[i] = place_of(&in[i]);
        keep_alive(planner, planned->in[i]);
    }
    keep_alive(planner, planned->out);
    if (planned->on_host)
        stage_host_step(planner, planned);
    else if (task->kernel->plan && !task->kernel->plan(&planned->step, planner->err))
        return false;
    bool ok =
        planned->step.scratch_bytes == 0 || add_block(planner, planned->step.scratch_bytes, &planned->scratch.weight);
    plan->step_count++;
    return ok;
}

static bool add_copy(struct planner *planner, const struct node *node, const struct value *from, enum dtype dtype,
                     const int order[], struct value *out) {
    return add_value(planner, dtype, &from->tensor.shape, order, out) &&
           add_step(planner, node, &planner->job->copy, from, 1, out);
}

/* Axes of one element have whatever stride their history left; kernels are given the one that the layout implies. */
static void tidy_strides(struct strided *tensor, enum layout layout) {
    int order[MAX_RANK], rank = tensor->shape.rank;
    layout_order(layout, rank, order);
    for (int i = rank - 1; i >= 0 && layout != LAYOUT_ANY; i--)
        if (tensor->shape.dim[order[i]] <= 1)
            tensor->stride[order[i]] =
                i == rank - 1 ? 1 : tensor->stride[order[i + 1]] * tensor->shape.dim[order[i + 1]];
}

/* The value of `input` in a layout, for `user`. */
static bool obtain(struct planner *planner, const struct node *user, const struct node *input, enum layout layout,
                   struct value *out) {
    struct value *own = &planner->values[input->index], **copy = &planner->copies[input->index];
    if (!layout_holds(layout, &own->tensor) && !(*copy && layout_holds(layout, &(*copy)->tensor))) {
        int order[MAX_RANK];
        layout_order(layout, own->tensor.shape.rank, order);
        if (!(*copy = POOL_NEW(&planner->scratch, struct value, 1))) return error_no_memory(planner->err);
        if (!add_copy(planner, user, own, own->tensor.dtype, order, *copy)) return false;
    }
    *out = layout_holds(layout, &own->tensor) ? *own : **copy;
    tidy_strides(&out->tensor, layout);
    return true;
}

static bool plan_concat(struct planner *planner, const struct node *node, const struct shape *shape,
                        struct value *out) {
    struct strided *parts = POOL_NEW(&planner->scratch, struct strided, node->input_count);
    if (!parts) return error_no_memory(planner->err);
    for (int i = 0; i < node->input_count; i++) parts[i] = planner->values[node->inputs[i]->index].tensor;
    int order[MAX_RANK];
    layout_order_like(parts, node->input_count, shape->rank, order);
    if (!add_value(planner, node->dtype, shape, order, out)) return false;
    struct view_attributes slice = view_identity(shape->rank);
    for (int i = 0; i < node->input_count; i++) {
        struct value slot = {view_apply(&out->tensor, &slice, &parts[i].shape), out->home};
        if (!add_step(planner, node, &planner->job->copy, &planner->values[node->inputs[i]->index], 1, &slot))
            return false;
        slice.start[node->as.along.axis] += parts[i].shape.dim[node->as.along.axis];
    }
    return true;
}

static bool plan_movement(struct planner *planner, const struct node *node, const struct shape *shape,
                          struct value *out) {
    const struct value *x = &planner->values[node->inputs[0]->index];
    *out = *x;
    if (node->op == OP_CONCAT) return plan_concat(planner, node, shape, out);
    if (node->op == OP_RESHAPE)
        return strided_reshape(&x->tensor, shape, &out->tensor) ||
               (obtain(planner, node, node->inputs[0], LAYOUT_PACKED, out) &&
                strided_reshape(&out->tensor, shape, &out->tensor));
    if (node->op == OP_VIEW) {
        union attributes as = node_attributes(planner->job->graph, node, planner->plan->symbols);
        if (!view_check(&x->tensor.shape, &as.view, shape, planner->err)) return false;
        out->tensor = view_apply(&x->tensor, &as.view, shape);
        return true;
    }
    /* A cast is a copy anyway, so it goes straight into the layout that its reader wants. */
    enum layout wanted = planner->job->nodes[node->index].wanted;
    int order[MAX_RANK];
    if (wanted == LAYOUT_ANY)
        layout_order_like(&x->tensor, 1, shape->rank, order);
    else
        layout_order(wanted, shape->rank, order);
    return add_copy(planner, node, x, node->dtype, order, out);
}

static bool plan_computation(struct planner *planner, const struct node *node, const struct shape *shape,
                             struct value *out) {
    const struct compiled_node *compiled = &planner->job->nodes[node->index];
    const struct task *task = &compiled->task;
    struct value in[MAX_OPERANDS];
    struct strided tensors[MAX_OPERANDS];
    for (int i = 0; i < node->input_count; i++) {
        const struct node *input = node->inputs[i];
        if (!input)
            in[i] = (struct value){{.shape.rank = -1}, PLACE_NOWHERE};
        else if (compiled->packed_weight[i] >= 0)
            in[i] = (struct value){planner->values[input->index].tensor, compiled->packed_weight[i]};
        else if (!obtain(planner, node, input, task->input_layout[i], &in[i]))
            return false;
        if (node->op == OP_MAP && task->kernel) in[i].tensor = strided_broadcast(&in[i].tensor, shape);
        tensors[i] = in[i].tensor;
    }
    int order[MAX_RANK];
    if (task->output_layout == LAYOUT_ANY)
        layout_order_like(tensors, node->input_count, shape->rank, order);
    else
        layout_order(task->output_layout, shape->rank, order);
    return add_value(planner, node->dtype, shape, order, out) &&
           add_step(planner, node, task, in, node->input_count, out);
}

static bool plan_node(struct planner *planner, const struct node *node) {
    struct value *out = &planner->values[node->index];
    if (node->stage != STAGE_RUN) {
        *out = (struct value){strided_packed(node->dtype, &node->shape, NULL, NULL),
                              planner->job->nodes[node->index].weight};
        return true;
    }
    struct shape shape = shape_evaluate(planner->job->graph->dims, &node->shape, planner->plan->symbols);
    bool ok =
        shape_check(&shape, planner->err) && (node->op == OP_INPUT ? add_value(planner, node->dtype, &shape, NULL, out)
                                              : node_is_movement(node) ? plan_movement(planner, node, &shape, out)
                                                                       : plan_computation(planner, node, &shape, out));
    return ok || error_wrap(planner->err, "node '%s'", node->name);
}

static bool plan_port(struct planner *planner, const struct node *node, struct planned_port *port) {
    struct value value;
    if (!obtain(planner, node, node, LAYOUT_PACKED, &value)) return false;
    *port = (struct planned_port){{value.tensor.dtype, value.tensor.shape},
                                  place_of(&value),
                                  add_staging(planner->plan, staged_bytes(&value.tensor))};
    return true;
}

static void settle(const struct planner *planner, struct place *place) {
    if (place->weight > FIRST_BLOCK) return;
    place->offset += (int64_t)planner->blocks[FIRST_BLOCK - place->weight].offset;
    place->weight = PLACE_ARENA;
}

static void lay_out(struct planner *planner) {
    struct plan *plan = planner->plan;
    const struct graph *graph = planner->job->graph;
    for (int i = 0; i < graph->output_count; i++) keep_alive(planner, plan->outputs[i].place);
    plan->arena_bytes = arena_place(planner->blocks, planner->block_count, DEVICE_ALIGNMENT);
    size_t shared_staging = add_staging(plan, planner->host_step_bytes);
    if (planner->job->device->backend->host_memory) plan->staging_bytes = 0;
    for (int i = 0; i < graph->input_count; i++) settle(planner, &plan->inputs[i].place);
    for (int i = 0; i < graph->output_count; i++) settle(planner, &plan->outputs[i].place);
    for (struct planned_step *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        for (int i = 0; i < planned->step.input_count; i++) settle(planner, &planned->in[i]);
        settle(planner, &planned->out);
        settle(planner, &planned->scratch);
        if (planned->step.input_count > 0) planned->staging = shared_staging;
    }
}

/* Each node may copy each input, and each output may be copied once more. */
static int most_steps(const struct job *job) {
    int count = job->graph->output_count;
    FOR_EACH_NODE (node, job->graph)
        for (int i = -1; node->stage == STAGE_RUN && node->op != OP_VIEW && i < node->input_count; i++)
            count += i < 0 || node->inputs[i];
    return count;
}

static bool plan_graph(struct planner *planner) {
    const struct graph *graph = planner->job->graph;
    struct plan *plan = planner->plan;
    /* Leaves come first: what the host makes from shapes alone then never interrupts the device's steps. */
    for (int leaves = 1; leaves >= 0; leaves--)
        FOR_EACH_NODE (node, graph)
            if ((node->input_count == 0) == leaves && !plan_node(planner, node)) return false;
    for (int i = 0; i < graph->input_count; i++)
        if (!plan_port(planner, graph->inputs[i].node, &plan->inputs[i])) return false;
    for (int i = 0; i < graph->output_count; i++)
        if (!plan_port(planner, graph->outputs[i].node, &plan->outputs[i])) return false;
    lay_out(planner);
    return true;
}

bool plan_build(struct plan *plan, const struct shape shapes[], struct error *err) {
    const struct graph *graph = plan->job->graph;
    struct planner planner = {plan, plan->job, err};
    planner.values = POOL_NEW(&planner.scratch, struct value, graph->node_count);
    planner.copies = POOL_NEW(&planner.scratch, struct value *, graph->node_count);
    plan->symbols = POOL_NEW(&plan->pool, int64_t, dims_symbol_count(graph->dims));
    plan->inputs = POOL_NEW(&plan->pool, struct planned_port, graph->input_count);
    plan->outputs = POOL_NEW(&plan->pool, struct planned_port, graph->output_count);
    /* Steps never move, since kernels may keep pointers to them. */
    plan->steps = POOL_NEW(&plan->pool, struct planned_step, most_steps(plan->job));
    bool ok = planner.values && planner.copies && plan->symbols && plan->inputs && plan->outputs && plan->steps;
    ok = ok ? graph_bind(graph, shapes, plan->symbols, err) && plan_graph(&planner) : error_no_memory(err);
    pool_free(&planner.scratch);
    return ok;
}
