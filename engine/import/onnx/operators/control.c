/* Branches and loops. What is settled at load leaves no trace: one branch is lowered, and a short loop is unrolled. */
#include "engine/graph/control.h"
#include "engine/import/onnx/operators/bags.h"
#include "engine/import/onnx/operators/sequence.h"
#include <string.h>

enum { MOST_UNROLLED = 128, MOST_VALUES = 256 };

static const Onnx__Graph *body_attribute(const struct step *step, const char *name) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_GRAPH);
    return REQUIRE(step->graph, attribute, "attribute '%s' is missing", name) ? attribute->g : NULL;
}

/* Whether a condition depends on shapes at most. It is then the dim *truth. */
static bool condition_dim(struct graph *graph, struct node *condition, int64_t *truth) {
    int64_t dims[SMALL_TENSOR];
    if (!node_dims(build_reshape(graph, condition, &(struct shape){0}), dims)) return false;
    *truth = dims[0];
    return true;
}

static bool is_just(const Onnx__Graph *body, const char *op) {
    size_t count = body->n_node;
    return count > 0 && count <= 2 && !strcmp(body->node[count - 1]->op_type, op) &&
           (count == 1 || !strcmp(body->node[0]->op_type, "Constant"));
}

static struct node *branch(struct step *step) {
    struct graph *graph = step->graph;
    const Onnx__Graph *then = body_attribute(step, "then_branch"), *otherwise = body_attribute(step, "else_branch");
    int64_t truth = 0;
    bool by_shapes = condition_dim(graph, step->in[0], &truth);
    if (graph_failed(graph)) return NULL;
    /* PyTorch's squeeze(dim). A rank cannot depend on the request, and whoever wrote it expected a 1. */
    if (by_shapes && !dim_is_number(truth) && is_just(then, "Squeeze") && is_just(otherwise, "Identity")) {
        graph_require(graph, truth, RELATION_EQUAL, 1, "whether the squeezed dimension is 1");
        truth = 1;
    }
    if (by_shapes && dim_is_number(truth)) {
        lower_subgraph(step, truth ? then : otherwise, NULL, 0, step->outputs, step->output_count);
        return NULL;
    }
    struct value *others = POOL_NEW(&graph->pool, struct value, step->output_count);
    if (!graph_got_memory(graph, others)) return NULL;
    struct branch regions = graph_if(graph, step->in[0]);
    lower_subgraph(step, then, NULL, 0, step->outputs, step->output_count);
    graph_else(graph, &regions);
    lower_subgraph(step, otherwise, NULL, 0, others, step->output_count);
    graph_end_if(graph, &regions);
    for (int i = 0; i < step->output_count; i++) {
        struct node *first = step->outputs[i].node, *second = others[i].node;
        if (rank_of(first) != rank_of(second) || step->outputs[i].sequence)
            return UNSUPPORTED(graph, "If is supported only where both branches give tensors of one rank");
        step->outputs[i].node = graph_merge(graph, &regions, first, second);
    }
    return NULL;
}

/* What Loop and Scan share. The step's outputs are the last states, and then the stacks. */
struct iteration {
    struct step *step;
    const Onnx__Graph *body;
    bool is_scan;
    struct node *turns, *condition; /* of rank 0; NULL where there is none */
    const struct value *initial;
    int states, stacks;
    struct node *const *scanned; /* each along its first axis */
};

/* One turn of the body, which replaces the states and the condition, and gives one row for each stack after them. */
static bool take_turn(const struct iteration *loop, struct node *turn, struct node **condition, struct value values[]) {
    const struct step *step = loop->step;
    struct graph *graph = step->graph;
    int lead = !loop->is_scan;
    struct value in[MOST_VALUES] = {{turn, DTYPE_I64},
                                    {*condition ? *condition : build_scalar(graph, DTYPE_BOOL, 1), DTYPE_BOOL}};
    struct value out[MOST_VALUES];
    memcpy(in + (ptrdiff_t)2 * lead, values, (size_t)loop->states * sizeof *in);
    for (int i = loop->states; loop->is_scan && i < step->input_count; i++)
        in[i] = (struct value){build_gather(graph, loop->scanned[i - loop->states], turn, 0), step->inputs[i].declared};
    if (!lower_subgraph(step, loop->body, in, step->input_count, out, lead + step->output_count)) return false;
    memcpy(values, out + lead, (size_t)step->output_count * sizeof *out);
    if (*condition) *condition = build_reshape(graph, out[0].node, &(struct shape){0});
    return !graph_failed(graph);
}

static struct node *goes_on(const struct iteration *loop, struct node *turn, struct node *condition) {
    struct graph *graph = loop->step->graph;
    struct node *within = loop->turns ? less(graph, turn, loop->turns) : build_scalar(graph, DTYPE_BOOL, 1);
    return condition ? both(graph, within, condition) : within;
}

/* False, with nothing given, unless the loop turns out to end soon, whatever the request. */
static bool unroll(const struct iteration *loop) {
    struct step *step = loop->step;
    struct graph *graph = step->graph;
    int64_t turns = 0, truth;
    if (loop->turns && (!condition_dim(graph, loop->turns, &turns) || turns > MOST_UNROLLED)) return false;
    struct sequence *rows = sequence_create(step, (int64_t)loop->stacks * MOST_UNROLLED);
    struct node *condition = loop->condition;
    struct value values[MOST_VALUES];
    memcpy(values, loop->initial, (size_t)loop->states * sizeof *values);
    int count = 0;
    for (;; count++) {
        struct node *turn = build_scalar(graph, DTYPE_I64, count);
        if (!condition_dim(graph, goes_on(loop, turn, condition), &truth) || !dim_is_number(truth)) return false;
        if (!truth) break;
        if (count == MOST_UNROLLED || !take_turn(loop, turn, &condition, values)) return false;
        for (int i = 0; i < loop->stacks; i++)
            rows->items[i * MOST_UNROLLED + count] = insert_axis(graph, values[loop->states + i].node, 0);
    }
    if (!count && loop->stacks) return false; /* only the body can tell their shapes */
    for (int i = 0; i < loop->stacks; i++)
        values[loop->states + i].node = build_concat(graph, rows->items + (ptrdiff_t)i * MOST_UNROLLED, count, 0);
    memcpy(step->outputs, values, (size_t)step->output_count * sizeof *values);
    return true;
}

/* A sequence passes through a loop as a stack, so each turn must add one tensor to its end. */
static const struct sequence *collect_sequence(const struct iteration *loop, const struct loop *regions,
                                               const struct sequence *initial, const struct sequence *next) {
    struct graph *graph = loop->step->graph;
    struct sequence *made = sequence_create(loop->step, 0);
    if (initial->count || initial->stack || initial->continues || !next || !next->continues || next->count != 1)
        UNSUPPORTED(graph, "Loop supports a sequence only if it starts empty, and each turn adds one tensor");
    else if (made)
        made->stack = graph_collect(graph, regions, next->items[0]);
    return made;
}

/* Widens `varying` to the axes whose sizes the body may change. False if it had to. */
static bool keeps_shapes(const struct iteration *loop, const struct value before[], const struct value after[],
                         unsigned varying[]) {
    bool keeps = true;
    for (int i = 0; i < loop->states; i++)
        for (int axis = 0; axis < rank_of(before[i].node); axis++) {
            if (varying[i] >> axis & 1 || extent_of(before[i].node, axis) == extent_of(after[i].node, axis)) continue;
            varying[i] |= 1U << axis;
            keeps = false;
        }
    return keeps;
}

/* False if the loop was abandoned, to be built again. */
static bool build_loop(const struct iteration *loop, unsigned varying[]) {
    struct step *step = loop->step;
    struct graph *graph = step->graph;
    struct sequence *earlier = sequence_create(step, 0);
    if (!earlier) return true;
    earlier->continues = true;
    struct node *zero = build_scalar(graph, DTYPE_I64, 0);
    struct loop regions = graph_loop(graph);
    struct node *turn = graph_carry(graph, &regions, zero, 0);
    struct node *condition = loop->condition ? graph_carry(graph, &regions, loop->condition, 0) : NULL,
                *next_condition = condition;
    struct value *carried = step->outputs, next[MOST_VALUES];
    for (int i = 0; i < loop->states; i++) {
        const struct value *initial = &loop->initial[i];
        next[i] = carried[i] =
            initial->sequence
                ? (struct value){NULL, initial->declared, earlier}
                : (struct value){graph_carry(graph, &regions, initial->node, varying[i]), initial->declared};
    }
    graph_while(graph, &regions, goes_on(loop, turn, condition));
    if (!take_turn(loop, turn, &next_condition, next)) return true;
    if (!keeps_shapes(loop, carried, next, varying)) {
        graph_abandon_loop(graph, &regions);
        return false;
    }
    struct node *next_turn = shifted(graph, turn, 1);
    graph_end_loop(graph, &regions);
    graph_carry_next(graph, &regions, turn, next_turn);
    if (condition) graph_carry_next(graph, &regions, condition, next_condition);
    for (int i = 0; i < step->output_count; i++) {
        if (i >= loop->states)
            step->outputs[i] = (struct value){graph_collect(graph, &regions, next[i].node), next[i].declared};
        else if (carried[i].sequence)
            step->outputs[i] = (struct value){
                NULL, next[i].declared, collect_sequence(loop, &regions, loop->initial[i].sequence, next[i].sequence)};
        else
            graph_carry_next(graph, &regions, carried[i].node, next[i].node);
    }
    return true;
}

static bool iterate(struct iteration *loop) {
    struct step *step = loop->step;
    unsigned varying[MOST_VALUES] = {0};
    loop->body = body_attribute(step, "body");
    loop->stacks = step->output_count - loop->states;
    if (MAX(step->input_count, step->output_count + 1) > MOST_VALUES)
        UNSUPPORTED(step->graph, "%s has more than %d inputs or outputs", step->node->op_type, MOST_VALUES - 1);
    if (!REQUIRE(step->graph, loop->states >= 0 && loop->stacks >= 0, "its inputs and outputs do not pair up"))
        return false;
    for (bool done = unroll(loop); !done;) done = build_loop(loop, varying);
    return !graph_failed(step->graph);
}

static struct node *loop(struct step *step) {
    const Onnx__Graph *body = body_attribute(step, "body");
    if (!body || lower_bags(step, body)) return NULL;
    iterate(&(struct iteration){step, .turns = scalar_input(step, 0), .condition = scalar_input(step, 1),
                                .initial = step->inputs + MIN(step->input_count, 2), .states = step->input_count - 2});
    return NULL;
}

static int64_t entry(const struct list *list, int index) { return index < list->count ? list->at[index] : 0; }

static struct node *scan(struct step *step) {
    struct graph *graph = step->graph;
    int count = (int)count_attribute(step, "num_scan_inputs", 0), states = step->input_count - count;
    if (!REQUIRE(graph, states >= 0, "'num_scan_inputs' exceeds the inputs")) return NULL;
    struct list axes = list_attribute(step, "scan_input_axes"),
                backward = list_attribute(step, "scan_input_directions");
    struct node **scanned = step->in + states;
    for (int i = 0; i < count; i++) {
        scanned[i] = move_axis(graph, scanned[i], build_axis(graph, entry(&axes, i), rank_of(scanned[i])), 0);
        if (entry(&backward, i)) scanned[i] = reverse_axis(graph, scanned[i], 0);
        graph_require(graph, extent_of(scanned[i], 0), RELATION_EQUAL, extent_of(scanned[0], 0), "the lengths");
    }
    if (!iterate(&(struct iteration){step, .is_scan = true,
                                     .turns = dim_scalar(graph, DTYPE_I64, extent_of(scanned[0], 0)),
                                     .initial = step->inputs, .states = states, .scanned = scanned}))
        return NULL;
    axes = list_attribute(step, "scan_output_axes"), backward = list_attribute(step, "scan_output_directions");
    for (int i = 0; i < step->output_count - states; i++) {
        struct node **stack = &step->outputs[states + i].node;
        if (entry(&backward, i)) *stack = reverse_axis(graph, *stack, 0);
        *stack = move_axis(graph, *stack, 0, build_axis(graph, entry(&axes, i), rank_of(*stack)));
    }
    return NULL;
}

static struct node *identity(struct step *step) {
    step->outputs[0] = step->inputs[0];
    return NULL;
}

/* An optional here is a value or an absent input. */
static struct node *has_element(struct step *step) {
    return build_scalar(step->graph, DTYPE_BOOL, step->input_count && value_exists(&step->inputs[0]));
}

const struct onnx_operator onnx_control_operators[] = {
    {"Identity", 1, 1, 1, identity, .takes_sequences = true},
    {"If", 1, 1, 1, branch, 0, "then_branch else_branch",
     "Unless the condition is fixed, both branches give tensors of one rank"},
    {"Loop", 1, 0, ANY_NUMBER, loop, 0, "body",
     "A state keeps its rank. A sequence starts empty, and gains one tensor of one shape in each turn", true},
    {"OptionalGetElement", 15, 1, 1, identity, .takes_sequences = true},
    {"OptionalHasElement", 15, 0, 1, has_element, .takes_sequences = true},
    {"Scan", 9, 1, ANY_NUMBER, scan, 0,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
    {0},
};
