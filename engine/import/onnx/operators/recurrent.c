/* RNN, GRU and LSTM. The input's share of every step is one matrix product; only the rest is a recurrence. */
#include "engine/import/onnx/operators/recurrent.h"
#include <math.h>
#include <strings.h>

enum { X, W, R, BIAS, LENGTHS, INITIAL_OUTPUT, INITIAL_MEMORY, PEEPHOLES };
enum direction { FORWARD, REVERSE, BOTH };

static enum formula activation_formula(const struct step *step, const char *name) {
    if (!strcasecmp(name, "Sigmoid")) return FORMULA_SIGMOID;
    if (!strcasecmp(name, "Tanh")) return FORMULA_HYPERBOLIC_TANGENT;
    if (strcasecmp(name, "Relu"))
        UNSUPPORTED(step->graph, "activation '%s' of %s is not supported", name, step->node->op_type);
    return FORMULA_RELU;
}

static struct recurrence_attributes recurrence_of(const struct step *step, int pass, bool reverse) {
    enum cell cell = step->variant == CELL_GRU && integer_attribute(step, "linear_before_reset", 0)
                         ? CELL_GRU_LATE_RESET
                         : step->variant;
    struct recurrence_attributes as = {cell,
                                       reverse,
                                       {cell == CELL_PLAIN ? FORMULA_HYPERBOLIC_TANGENT : FORMULA_SIGMOID,
                                        FORMULA_HYPERBOLIC_TANGENT, FORMULA_HYPERBOLIC_TANGENT},
                                       real_attribute(step, "clip", INFINITY)};
    const Onnx__Attribute *names = find_attribute(step, "activations", ATTRIBUTE_TEXTS);
    size_t count = (size_t)MAX(cell_gates(cell) - 1, 1);
    if (names && names->n_strings &&
        REQUIRE(step->graph, names->n_strings >= count * (size_t)(pass + 1), "it names too few activations"))
        for (size_t i = 0; i < count; i++)
            as.formula[i] = activation_formula(step, names->strings[(size_t)pass * count + i]);
    if (integer_attribute(step, "input_forget", 0)) UNSUPPORTED(step->graph, "LSTM with input_forget is not supported");
    return as;
}

/* The state after each step of one direction: [steps, batch, state]. */
static struct node *run_pass(const struct step *step, struct node *x, struct node *lengths, int pass, bool reverse) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    bool lstm = step->variant == CELL_LSTM, batch_first = integer_attribute(step, "layout", 0);
    int64_t hidden = extent_of(step->in[R], 2), gates = extent_of(step->in[R], 1);
    struct node *inputs[5] = {[RECURRENCE_LENGTHS] = lengths};
    inputs[RECURRENCE_DRIVE] = build_matmul(graph, x, transpose_matrix(graph, pick(graph, step->in[W], 0, pass)));
    inputs[RECURRENCE_WEIGHT] = transpose_matrix(graph, pick(graph, step->in[R], 0, pass));
    if (step->in[BIAS]) {
        struct node *biases = split_axis(graph, pick(graph, step->in[BIAS], 0, pass), 0, 2, gates);
        struct node *recurrent = pick(graph, biases, 0, 1);
        if (step->variant == CELL_GRU) { /* The candidate's may lie behind the reset gate. */
            int64_t others = dim_subtract(dims, gates, hidden);
            graph_require(graph, gates, RELATION_EQUAL, dim_multiply(dims, hidden, 3), "the gates");
            inputs[RECURRENCE_EXTRA] = build_slice(graph, recurrent, 0, others, 1, hidden);
            recurrent =
                pad_axis(graph, build_slice(graph, recurrent, 0, 0, 1, others), 0, 0, hidden, scalar_like(graph, x, 0));
        }
        inputs[RECURRENCE_DRIVE] =
            add(graph, inputs[RECURRENCE_DRIVE], add(graph, pick(graph, biases, 0, 0), recurrent));
    }
    if (lstm && step->in[PEEPHOLES]) inputs[RECURRENCE_EXTRA] = pick(graph, step->in[PEEPHOLES], 0, pass);
    struct node *initial[2];
    for (int i = 0; i <= lstm; i++) {
        struct node *given = step->in[INITIAL_OUTPUT + i];
        initial[i] = broadcast_to(graph, given ? pick(graph, given, batch_first, pass) : scalar_like(graph, x, 0),
                                  &SHAPE(extent_of(x, 1), hidden));
    }
    inputs[RECURRENCE_INITIAL] = build_concat(graph, initial, 1 + lstm, 1);
    return graph_add(graph, OP_RECURRENCE, inputs, COUNT(inputs),
                     &(union attributes){.recurrence = recurrence_of(step, pass, reverse)});
}

struct node *lower_recurrent(struct step *step) {
    struct graph *graph = step->graph;
    enum direction direction = choice_attribute(step, "direction", "forward reverse bidirectional");
    int passes = direction == BOTH ? 2 : 1, parts = step->variant == CELL_LSTM ? 2 : 1;
    bool batch_first = integer_attribute(step, "layout", 0);
    if (!require_rank(step, X, 3, 3) || !require_rank(step, W, 3, 3) || !require_rank(step, R, 3, 3)) return NULL;
    struct node *x = move_axis(graph, step->in[X], batch_first, 0), *outputs[2], *finals[2][2];
    struct node *lengths = step->in[LENGTHS] ? build_cast(graph, step->in[LENGTHS], DTYPE_I64) : NULL;
    int64_t steps = extent_of(x, 0), hidden = extent_of(step->in[R], 2);
    for (int pass = 0; pass < passes; pass++) {
        bool reverse = direction == REVERSE || pass == 1;
        struct node *states = insert_axis(graph, run_pass(step, x, lengths, pass, reverse), 1);
        graph_require(graph, 1, RELATION_AT_MOST, steps, "the number of steps");
        struct node *last = pick(graph, states, 0, reverse ? 0 : dim_subtract(step->dims, steps, 1));
        outputs[pass] = build_slice(graph, states, 3, 0, 1, hidden);
        for (int i = 0; i < parts; i++) finals[i][pass] = build_slice(graph, last, 2, i ? hidden : 0, 1, hidden);
    }
    struct node *y = build_concat(graph, outputs, passes, 1), *zero = scalar_like(graph, y, 0);
    if (lengths) {
        lengths = along_axis(graph, lengths, 0, 2);
        y = build_select(graph, less(graph, positions(graph, DTYPE_I64, steps, 0, 4), lengths), y, zero);
    }
    for (int i = 0; i < parts; i++) {
        struct node *final = build_concat(graph, finals[i], passes, 0);
        if (lengths) final = build_select(graph, build_cast(graph, lengths, DTYPE_BOOL), final, zero);
        set_output(step, 1 + i, move_axis(graph, final, batch_first, 0));
    }
    return batch_first ? move_axis(graph, y, 2, 0) : y;
}

#define ACTIVATIONS "Activations: Sigmoid, Tanh, Relu"

const struct onnx_operator onnx_recurrent_operators[] = {
    {"GRU", 7, 3, 6, lower_recurrent, CELL_GRU, RECURRENT_ATTRIBUTES " linear_before_reset", ACTIVATIONS},
    {"LSTM", 7, 3, 8, lower_recurrent, CELL_LSTM, RECURRENT_ATTRIBUTES " input_forget",
     ACTIVATIONS ". No `input_forget`"},
    {"RNN", 7, 3, 6, lower_recurrent, CELL_PLAIN, RECURRENT_ATTRIBUTES, ACTIVATIONS},
    {0},
};
