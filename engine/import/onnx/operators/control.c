/* Control flow that is settled at import: one branch is lowered, and loops are unrolled. */
#include "engine/import/onnx/step.h"
#include <string.h>

enum { MOST_ITERATIONS = 4096, MOST_VALUES = SMALL_TENSOR };

static const Onnx__Graph *body_attribute(const struct step *step, const char *name) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_GRAPH);
    return REQUIRE(step->graph, attribute, "attribute '%s' is missing", name) ? attribute->g : NULL;
}

static bool settled_condition(const struct step *step, const struct node *condition) {
    int64_t truth[SMALL_TENSOR] = {0};
    if (!REQUIRE(step->graph,
                 condition && condition->dtype == DTYPE_BOOL &&
                     dim_span(step->dims, &condition->shape, 0, condition->shape.rank) == 1,
                 "the condition must be one BOOL"))
        return false;
    if (!node_dims(condition, truth) || !dim_is_number(truth[0]))
        UNSUPPORTED(step->graph, "%s is supported only where its condition is the same for every request",
                    step->node->op_type);
    return !graph_failed(step->graph) && truth[0];
}

static struct node *branch(struct step *step) {
    const Onnx__Graph *body =
        body_attribute(step, settled_condition(step, step->in[0]) ? "then_branch" : "else_branch");
    if (body) lower_subgraph(step, body, NULL, 0, step->outputs, step->output_count);
    return NULL;
}

/* What each iteration gave for the outputs that are stacked: `capacity` nodes for each of `width`. */
struct trail {
    struct node **nodes;
    int width, count, capacity;
};

static struct trail trail_create(const struct step *step, int width, int64_t iterations) {
    if (iterations > MOST_ITERATIONS) /* as any dim with a symbol is */
        UNSUPPORTED(step->graph, "%s is supported only for a fixed number of iterations, up to %d", step->node->op_type,
                    MOST_ITERATIONS);
    if (graph_failed(step->graph)) return (struct trail){0};
    struct trail trail = {NULL, width, 0, (int)MAX(iterations, 0)};
    trail.nodes = POOL_NEW(&step->graph->pool, struct node *, (size_t)width * (size_t)trail.capacity);
    if (graph_got_memory(step->graph, trail.nodes)) spend_work(step, (size_t)width * (size_t)trail.capacity / 16);
    return trail;
}

static void trail_add(struct graph *graph, struct trail *trail, const struct value values[]) {
    for (int i = 0; i < trail->width && REQUIRE(graph, values[i].node, "an output of the body has no value"); i++)
        trail->nodes[i * trail->capacity + trail->count] = insert_axis(graph, values[i].node, 0);
    trail->count++;
}

static struct node *trail_stack(const struct step *step, const struct trail *trail, int index) {
    if (!trail->count) return UNSUPPORTED(step->graph, "%s has no iterations to stack", step->node->op_type);
    return build_concat(step->graph, trail->nodes + (ptrdiff_t)index * trail->capacity, trail->count, 0);
}

static bool fits(const struct step *step, int carried) {
    if (MAX(step->input_count, step->output_count + 1) > MOST_VALUES)
        UNSUPPORTED(step->graph, "%s has more than %d inputs or outputs", step->node->op_type, MOST_VALUES - 1);
    return REQUIRE(step->graph, carried >= 0 && carried <= step->output_count, "its inputs and outputs do not pair up");
}

static struct node *loop(struct step *step) {
    struct graph *graph = step->graph;
    const Onnx__Graph *body = body_attribute(step, "body");
    int carried = step->input_count - 2;
    if (!fits(step, carried)) return NULL;
    struct trail trail = trail_create(step, step->output_count - carried, dim_input(step, 0, "M", MOST_ITERATIONS));
    struct value in[MOST_VALUES], out[MOST_VALUES] = {0};
    memcpy(in, step->inputs, (size_t)step->input_count * sizeof *in);
    if (!step->in[1]) in[1] = (struct value){build_scalar(graph, DTYPE_BOOL, 1), DTYPE_BOOL};
    while (!step->in[1] || settled_condition(step, in[1].node)) {
        if (trail.count == trail.capacity && !step->in[0])
            return UNSUPPORTED(graph, "Loop is supported only up to %d iterations", MOST_ITERATIONS);
        if (trail.count == trail.capacity) break;
        in[0] = (struct value){build_scalar(graph, DTYPE_I64, trail.count), DTYPE_I64};
        if (!lower_subgraph(step, body, in, step->input_count, out, step->output_count + 1)) return NULL;
        memcpy(in + 1, out, (size_t)(carried + 1) * sizeof *in);
        trail_add(graph, &trail, out + 1 + carried);
    }
    for (int i = 0; i < step->output_count && !graph_failed(graph); i++)
        step->outputs[i] =
            i < carried ? in[2 + i] : (struct value){trail_stack(step, &trail, i - carried), out[1 + i].declared};
    return NULL;
}

static int64_t entry(const struct list *list, int index) { return index < list->count ? list->at[index] : 0; }

static struct node *scan(struct step *step) {
    struct graph *graph = step->graph;
    const Onnx__Graph *body = body_attribute(step, "body");
    int scanned = (int)count_attribute(step, "num_scan_inputs", 0), carried = step->input_count - scanned;
    if (!fits(step, carried)) return NULL;
    struct list input_axes = list_attribute(step, "scan_input_axes"),
                backward = list_attribute(step, "scan_input_directions");
    struct node **sequences = step->in + carried;
    for (int i = 0; i < scanned; i++) {
        sequences[i] =
            move_axis(graph, sequences[i], build_axis(graph, entry(&input_axes, i), rank_of(sequences[i])), 0);
        if (entry(&backward, i)) sequences[i] = reverse_axis(graph, sequences[i], 0);
        graph_require(graph, extent_of(sequences[i], 0), RELATION_EQUAL, extent_of(sequences[0], 0), "the lengths");
    }
    struct trail trail = trail_create(step, step->output_count - carried, extent_of(sequences[0], 0));
    struct value in[MOST_VALUES], out[MOST_VALUES] = {0};
    memcpy(in, step->inputs, (size_t)step->input_count * sizeof *in);
    while (trail.count < trail.capacity) {
        for (int i = 0; i < scanned; i++) in[carried + i].node = pick(graph, sequences[i], 0, trail.count);
        if (!lower_subgraph(step, body, in, step->input_count, out, step->output_count)) return NULL;
        memcpy(in, out, (size_t)carried * sizeof *in);
        trail_add(graph, &trail, out + carried);
    }
    struct list output_axes = list_attribute(step, "scan_output_axes");
    backward = list_attribute(step, "scan_output_directions");
    memcpy(step->outputs, in, (size_t)carried * sizeof *in);
    for (int i = 0; i < trail.width && !graph_failed(graph); i++) {
        struct node *stack = trail_stack(step, &trail, i);
        if (entry(&backward, i)) stack = reverse_axis(graph, stack, 0);
        stack = move_axis(graph, stack, 0, build_axis(graph, entry(&output_axes, i), rank_of(stack)));
        step->outputs[carried + i] = (struct value){stack, out[carried + i].declared};
    }
    return NULL;
}

/* An optional here is a tensor or an absent input. */
static struct node *has_element(struct step *step) {
    return build_scalar(step->graph, DTYPE_BOOL, step->in[0] != NULL);
}
static struct node *get_element(struct step *step) { return step->in[0]; }

const struct onnx_operator onnx_control_operators[] = {
    {"If", 1, 1, 1, branch, 0, "then_branch else_branch", "The condition must be the same for every request"},
    {"Loop", 1, 0, ANY_NUMBER, loop, 0, "body", "Unrolled: a fixed number of iterations, up to 4,096"},
    {"OptionalGetElement", 15, 1, 1, get_element, 0, NULL, "Plain tensors only"},
    {"OptionalHasElement", 15, 0, 1, has_element, 0, NULL, "Plain tensors only"},
    {"Scan", 9, 1, ANY_NUMBER, scan, 0,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     "Unrolled: a fixed length, up to 4,096"},
    {0},
};
