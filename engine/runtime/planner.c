/* Builds a plan. Views become strides, and a copy is made only where a kernel cannot take the strides that it is given.
 */
#include "engine/graph/regions.h"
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
    const struct site *site;
    const struct region *region;
    struct planned_node {
        struct value own, copy; /* its last copy in another layout, which further readers share */
        bool copied;
        bool placed; /* it has its memory, which a concatenation gets as soon as a part is made in it */
    } * nodes;
    int node_count, *slots; /* by node index: its place in `nodes`, plus 1 */
    struct block *blocks;
    int block_count, *ports; /* by block: the port that steps reach it through, plus 1 */
    size_t host_step_bytes;
};

static struct location place_of(const struct value *value) {
    return (struct location){value->home, (intptr_t)value->tensor.data};
}

/* A weight needs no planning, so it is entered when it is first read. */
static struct planned_node *planned_node(struct planner *planner, const struct node *node) {
    int *slot = &planner->slots[node->index];
    if (*slot == 0) *slot = ++planner->node_count;
    struct planned_node *planned = &planner->nodes[*slot - 1];
    if (node->stage != STAGE_RUN)
        planned->own = (struct value){strided_packed(node->dtype, &node->shape, NULL, NULL),
                                      planner->site->nodes[node->index].weight};
    return planned;
}

static struct value *value_of(struct planner *planner, const struct node *node) {
    return &planned_node(planner, node)->own;
}

static void keep_alive(struct planner *planner, struct location place) {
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

static struct shape actual_shape(const struct planner *planner, const struct node *node) {
    return shape_evaluate(planner->job->graph->dims, &node->shape, planner->plan->symbols);
}

/* Whether the node is best made within its concatenation, given the order of axes that it would have by itself. */
static bool goes_in_whole(const struct planner *planner, const struct node *node, const struct shape *shape,
                          const int order[]) {
    const struct node *whole = planner->site->nodes[node->index].whole;
    if (!whole || shape->dim[1] < 2 || shape_elements(shape) == 0) return false;
    const struct strided alone = strided_packed(node->dtype, shape, order, NULL);
    const struct shape joined = actual_shape(planner, whole);
    return layout_holds(LAYOUT_CHANNELS_LAST, &alone) && shape_check(&joined, &(struct error){0});
}

static struct value slice_of(const struct value *whole, int axis, int64_t start, const struct shape *shape) {
    struct view_attributes slice = view_identity(shape->rank);
    slice.start[axis] = start;
    return (struct value){view_apply(&whole->tensor, &slice, shape), whole->home};
}

/* Gives the node a block of its own, or if it can, its slice of a concatenation. That is placed with its first part. */
static bool place_node(struct planner *planner, const struct node *node, const int order[], bool fills_slices) {
    const struct compiled_node *compiled = &planner->site->nodes[node->index];
    struct planned_node *planned = planned_node(planner, node);
    const struct shape shape = actual_shape(planner, node);
    if (planned->placed) return true;
    planned->placed = true;
    if (!fills_slices || !goes_in_whole(planner, node, &shape, order))
        return add_value(planner, node->dtype, &shape, order, &planned->own);
    int channels_last[MAX_RANK];
    layout_order(LAYOUT_CHANNELS_LAST, shape.rank, channels_last);
    if (!place_node(planner, compiled->whole, channels_last, true)) return false;
    int64_t start = 0;
    for (int i = 0; i < compiled->part; i++) start += actual_shape(planner, compiled->whole->inputs[i]).dim[1];
    planned->own = slice_of(value_of(planner, compiled->whole), 1, start, &shape);
    return true;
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

static const struct step *sole_source(const struct plan *plan, const struct planned_step *planned) {
    const struct node *node = planned->step.task->node;
    if (!node || !node->input_count || !plan->step_count) return NULL;
    const struct planned_step *before = planned - 1;
    const bool is_sole = before->step.task->node == node->inputs[0] && node->inputs[0] && node->inputs[0]->uses == 1;
    return is_sole && !before->on_host && !before->step.runs_source ? &before->step : NULL;
}

/* Other devices wait for a collective, and updates that have nowhere to go must be refused. */
static bool runs_when_empty(const struct task *task, const struct value in[]) {
    return task->node && (task->node->op == OP_COLLECTIVE ||
                          (task->node->op == OP_SCATTER && shape_elements(&in[SCATTER_UPDATES].tensor.shape) > 0));
}

static bool add_step(struct planner *planner, const struct node *node, const struct task *task, const struct value in[],
                     int count, const struct value *out) {
    struct plan *plan = planner->plan;
    const bool is_empty = shape_elements(&out->tensor.shape) == 0;
    if (is_empty && !runs_when_empty(task, in)) return true;
    struct planned_step *planned = &plan->steps[plan->step_count];
    *planned = (struct planned_step){.step = {task, actual_attributes(planner, node), plan->step_count, plan->threads,
                                              count, POOL_NEW(&plan->pool, struct strided, count), out->tensor},
                                     .node = node,
                                     .on_host = !task->kernel || is_empty,
                                     .in = POOL_NEW(&plan->pool, struct location, count),
                                     .out = place_of(out),
                                     .scratch = {PLACE_NOWHERE}};
    if (!planned->step.as || !planned->step.in || !planned->in) return error_no_memory(planner->err);
    for (int i = 0; i < count; i++) {
        planned->step.in[i] = in[i].tensor;
        planned->in[i] = place_of(&in[i]);
        keep_alive(planner, planned->in[i]);
    }
    keep_alive(planner, planned->out);
    planned->step.source = sole_source(plan, planned);
    if (planned->on_host)
        stage_host_step(planner, planned);
    else if (task->kernel->plan && !task->kernel->plan(&planned->step, planner->err))
        return false;
    for (int i = 0; planned->step.runs_source && i < planned[-1].step.input_count; i++)
        keep_alive(planner, planned[-1].in[i]);
    bool ok =
        planned->step.scratch_bytes == 0 || add_block(planner, planned->step.scratch_bytes, &planned->scratch.weight);
    plan->step_count++;
    return ok;
}

static bool add_copy(struct planner *planner, const struct node *node, struct value from, enum dtype dtype,
                     const int order[], struct value *out) {
    return add_value(planner, dtype, &from.tensor.shape, order, out) &&
           add_step(planner, node, &planner->site->copy, &from, 1, out);
}

/* Axes of one element have whatever stride their history left; kernels are given the one that the layout implies. */
static void tidy_strides(struct strided *tensor, enum layout layout) {
    int order[MAX_RANK], rank = tensor->shape.rank;
    layout_order(layout, rank, order);
    if (layout == LAYOUT_ANY || layout == LAYOUT_DENSE || layout == LAYOUT_PIXELS) return;
    for (int i = rank - 1; i >= 0; i--)
        if (tensor->shape.dim[order[i]] <= 1)
            tensor->stride[order[i]] =
                i == rank - 1 ? 1 : tensor->stride[order[i + 1]] * tensor->shape.dim[order[i + 1]];
}

/* The value of `input` in a layout, for `user`. */
static bool obtain(struct planner *planner, const struct node *user, const struct node *input, enum layout layout,
                   struct value *out) {
    struct planned_node *planned = planned_node(planner, input);
    bool fits = layout_holds(layout, &planned->own.tensor);
    if (!fits && !(planned->copied && layout_holds(layout, &planned->copy.tensor))) {
        int order[MAX_RANK];
        layout_order_for(layout, &planned->own.tensor, order);
        if (!add_copy(planner, user, planned->own, input->dtype, order, &planned->copy)) return false;
        planned->copied = true;
    }
    *out = fits ? planned->own : planned->copy;
    tidy_strides(&out->tensor, layout);
    return true;
}

static bool plan_concat(struct planner *planner, const struct node *node, const struct shape *shape,
                        struct value *out) {
    struct strided *parts = POOL_NEW(&planner->scratch, struct strided, node->input_count);
    if (!parts) return error_no_memory(planner->err);
    for (int i = 0; i < node->input_count; i++) parts[i] = value_of(planner, node->inputs[i])->tensor;
    int order[MAX_RANK];
    layout_order_like(parts, node->input_count, shape->rank, order);
    if (!place_node(planner, node, order, true)) return false;
    const int axis = (int)node->as.along.axis;
    for (int64_t i = 0, start = 0; i < node->input_count; start += parts[i++].shape.dim[axis]) {
        const struct value *part = value_of(planner, node->inputs[i]),
                           slot = slice_of(out, axis, start, &parts[i].shape);
        const bool is_there = part->home == slot.home && part->tensor.data == slot.tensor.data;
        if (!is_there && !add_step(planner, node, &planner->site->copy, part, 1, &slot)) return false;
    }
    return true;
}

/* What is channels-last stays so if the reshape allows, as when upsampling between convolutions. */
static bool plan_copied_reshape(struct planner *planner, const struct node *node, const struct shape *shape,
                                struct value *out) {
    const struct value *x = value_of(planner, node->inputs[0]);
    int rank = x->tensor.shape.rank, order[MAX_RANK];
    layout_order(LAYOUT_CHANNELS_LAST, rank, order);
    struct strided channels_last = strided_packed(node->dtype, &x->tensor.shape, order, NULL);
    bool keeps = rank > 2 && x->tensor.shape.dim[1] > 1 && x->tensor.stride[1] == 1 &&
                 strided_reshape(&channels_last, shape, &channels_last);
    if (!keeps)
        return obtain(planner, node, node->inputs[0], LAYOUT_PACKED, out) &&
               strided_reshape(&out->tensor, shape, &out->tensor);
    layout_order_for(LAYOUT_ANY, &channels_last, order);
    if (!place_node(planner, node, order, node->uses == 1 && shape->dim[1] == x->tensor.shape.dim[1])) return false;
    struct value before = *out;
    return strided_reshape(&out->tensor, &x->tensor.shape, &before.tensor) &&
           add_step(planner, node, &planner->site->copy, x, 1, &before);
}

static bool plan_movement(struct planner *planner, const struct node *node, const struct shape *shape,
                          struct value *out) {
    if (node->op == OP_CONCAT) return plan_concat(planner, node, shape, out);
    const struct value *x = value_of(planner, node->inputs[0]);
    *out = *x;
    if (node->op == OP_RESHAPE)
        return strided_reshape(&x->tensor, shape, &out->tensor) || plan_copied_reshape(planner, node, shape, out);
    if (node->op == OP_VIEW) {
        union attributes as = node_attributes(planner->job->graph, node, planner->plan->symbols);
        if (!view_check(&x->tensor.shape, &as.view, shape, planner->err)) return false;
        out->tensor = view_apply(&x->tensor, &as.view, shape);
        return true;
    }
    /* A cast is a copy anyway, so it goes straight into the layout that its reader wants. */
    int order[MAX_RANK];
    layout_order_for(planner->site->nodes[node->index].wanted, &x->tensor, order);
    return add_copy(planner, node, *x, node->dtype, order, out);
}

static bool plan_computation(struct planner *planner, const struct node *node, const struct shape *shape,
                             struct value *out) {
    const struct compiled_node *compiled = &planner->site->nodes[node->index];
    const struct task *task = &compiled->task;
    struct value in[MAX_OPERANDS];
    struct strided tensors[MAX_OPERANDS];
    for (int i = 0; i < node->input_count; i++) {
        const struct node *input = node->inputs[i];
        if (!input)
            in[i] = (struct value){{.shape.rank = -1}, PLACE_NOWHERE};
        else if (compiled->packed_weight[i] >= 0)
            in[i] = (struct value){value_of(planner, input)->tensor, compiled->packed_weight[i]};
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
    return place_node(planner, node, order, task->fills_slices) &&
           add_step(planner, node, task, in, node->input_count, out);
}

static bool plan_node(struct planner *planner, const struct node *node) {
    struct value *out = value_of(planner, node);
    struct shape shape = actual_shape(planner, node);
    bool ok = shape_check(&shape, planner->err) &&
              (node_is_import(node, planner->plan->region) ? add_value(planner, node->dtype, &shape, NULL, out)
               : node_is_movement(node)                    ? plan_movement(planner, node, &shape, out)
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

static void settle(const struct planner *planner, struct location *place) {
    if (place->weight > FIRST_BLOCK) return;
    place->offset += (int64_t)planner->blocks[FIRST_BLOCK - place->weight].offset;
    place->weight = PLACE_ARENA;
}

/* For a place that a step uses. */
static void settle_used(const struct planner *planner, struct location *place) {
    int port = place->weight <= FIRST_BLOCK ? planner->ports[FIRST_BLOCK - place->weight] : 0;
    if (port) place->weight = planner->job->weight_count + port - 1;
    settle(planner, place);
}

/* Host memory can use a call's tensors wherever they are. The first blocks are the inputs. */
static void free_ports(struct planner *planner) {
    struct plan *plan = planner->plan;
    for (int i = 0; i < plan->input_count; i++) planner->ports[i] = 1 + i;
    for (int i = 0; i < plan->output_count; i++) {
        struct planned_port *port = &plan->outputs[i];
        int block = FIRST_BLOCK - port->place.weight;
        port->movable =
            block >= 0 && !planner->ports[block] && planner->blocks[block].bytes == tensor_bytes(&port->tensor);
        if (port->movable) planner->ports[block] = 1 + plan->input_count + i;
    }
}

static size_t place_blocks(struct planner *planner) {
    enum { CACHED_BYTES = 32 << 20 }; /* in a larger arena, lines come from memory whoever had them last */
    if (planner->plan->device->backend->host_memory && planner->plan->threads > 1) {
        size_t bytes = arena_place_by_size(planner->blocks, planner->block_count, DEVICE_ALIGNMENT);
        if (bytes <= CACHED_BYTES) return bytes;
    }
    return arena_place(planner->blocks, planner->block_count, DEVICE_ALIGNMENT);
}

static bool lay_out(struct planner *planner) {
    struct plan *plan = planner->plan;
    if (!(planner->ports = POOL_NEW(&planner->scratch, int, planner->block_count + 1)))
        return error_no_memory(planner->err);
    if (plan->device->backend->host_memory) free_ports(planner);
    for (int i = 0; i < plan->output_count; i++) keep_alive(planner, plan->outputs[i].place);
    plan->arena_bytes = place_blocks(planner);
    size_t shared_staging = add_staging(plan, planner->host_step_bytes);
    if (planner->plan->device->backend->host_memory) plan->staging_bytes = 0;
    for (int i = 0; i < plan->input_count; i++) settle(planner, &plan->inputs[i].place);
    for (int i = 0; i < plan->output_count; i++)
        (plan->outputs[i].movable ? settle : settle_used)(planner, &plan->outputs[i].place);
    for (struct planned_step *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        for (int i = 0; i < planned->step.input_count; i++) settle_used(planner, &planned->in[i]);
        settle_used(planner, &planned->out);
        settle(planner, &planned->scratch);
        if (planned->step.input_count > 0) planned->staging = shared_staging;
    }
    return true;
}

static bool plan_region(struct planner *planner) {
    const struct region *region = planner->region;
    struct plan *plan = planner->plan;
    for (int i = 0; i < plan->input_count; i++)
        if (!plan_node(planner, region->imports[i]) || !plan_port(planner, region->imports[i], &plan->inputs[i]))
            return false;
    /* Leaves come first: what the host makes from shapes alone then never interrupts the device's steps. */
    for (int leaves = 1; leaves >= 0; leaves--)
        for (int at = region->first_node; at < region->end_node; at++) {
            const struct node *node = planner->job->graph->nodes[at];
            bool due =
                node->stage == STAGE_RUN && !node_is_import(node, plan->region) && (node->input_count == 0) == leaves;
            if (due && !plan_node(planner, node)) return false;
        }
    for (int i = 0; i < plan->output_count; i++)
        if (!plan_port(planner, region->exports[i], &plan->outputs[i])) return false;
    return lay_out(planner);
}

bool plan_build(struct plan *plan, const int64_t symbols[], struct error *err) {
    const struct graph *graph = plan->job->graph;
    const struct region *region = &graph->regions[plan->region];
    /* A node may copy each input, and an output may be copied once more. */
    int most_steps = region->export_count, most_nodes = region->import_count + region->export_count;
    for (int at = region->first_node; at < region->end_node; at++) {
        const struct node *node = graph->nodes[at];
        for (int i = -1; node->stage == STAGE_RUN && i < node->input_count; i++) {
            most_steps += node->op != OP_VIEW && (i < 0 || node->inputs[i]);
            most_nodes += i < 0 || (node->inputs[i] && node->inputs[i]->stage != STAGE_RUN);
        }
    }
    struct planner planner = {plan, plan->job, err, .site = &plan->job->sites[plan->rank], .region = region};
    planner.nodes = POOL_NEW(&planner.scratch, struct planned_node, most_nodes);
    planner.slots = POOL_NEW(&planner.scratch, int, graph->node_count);
    plan->symbols = pool_copy(&plan->pool, symbols, (size_t)dims_symbol_count(graph->dims) * sizeof(int64_t));
    plan->inputs = POOL_NEW(&plan->pool, struct planned_port, plan->input_count = region->import_count);
    plan->outputs = POOL_NEW(&plan->pool, struct planned_port, plan->output_count = region->export_count);
    /* Steps never move, since kernels may keep pointers to them. */
    plan->steps = POOL_NEW(&plan->pool, struct planned_step, most_steps);
    bool ok = planner.nodes && planner.slots && plan->symbols && plan->inputs && plan->outputs && plan->steps;
    ok = ok ? plan_region(&planner) : error_no_memory(err);
    pool_free(&planner.scratch);
    return ok;
}
