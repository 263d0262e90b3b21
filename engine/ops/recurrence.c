#include "engine/ops/op.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    struct node **in = node->inputs;
    enum cell cell = node->as.recurrence.cell;
    const int64_t *drive = in[RECURRENCE_DRIVE]->shape.dim;
    int64_t steps = drive[0], batch = drive[1], hidden = in[RECURRENCE_WEIGHT]->shape.dim[0];
    int64_t gates = dim_multiply(graph->dims, hidden, cell_gates(cell));
    int64_t state = dim_multiply(graph->dims, hidden, cell == CELL_LSTM ? 2 : 1);
    node->dtype = in[RECURRENCE_DRIVE]->dtype;
    node->shape = SHAPE(steps, batch, state);
    require_real(graph, in[RECURRENCE_DRIVE]);
    for (int i = RECURRENCE_WEIGHT; i < RECURRENCE_LENGTHS; i++) require_type(graph, in[i], node->dtype);
    require_type(graph, in[RECURRENCE_LENGTHS], DTYPE_I64);
    require_shape(graph, in[RECURRENCE_DRIVE], &SHAPE(steps, batch, gates), "the input's share of the gates");
    require_shape(graph, in[RECURRENCE_WEIGHT], &SHAPE(hidden, gates), "the recurrent weight");
    require_shape(graph, in[RECURRENCE_INITIAL], &SHAPE(batch, state), "the initial state");
    require_shape(graph, in[RECURRENCE_EXTRA], &SHAPE(dim_multiply(graph->dims, hidden, cell == CELL_LSTM ? 3 : 1)),
                  cell == CELL_LSTM ? "the peepholes" : "the recurrent bias");
    require_shape(graph, in[RECURRENCE_LENGTHS], &SHAPE(batch), "the sequences' lengths");
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct sbp *in = query->inputs;
    *out = in[RECURRENCE_DRIVE];
    struct sbp rows = {SBP_SPLIT, 0, out->inner};
    return out->kind == SBP_SPLIT && out->axis == 1 && in[RECURRENCE_WEIGHT].kind == SBP_BROADCAST &&
           in[RECURRENCE_EXTRA].kind == SBP_BROADCAST && sbp_equal(&in[RECURRENCE_INITIAL], &rows) &&
           (query->shapes[RECURRENCE_LENGTHS].rank == 0 || sbp_equal(&in[RECURRENCE_LENGTHS], &rows));
}

/* One step of one sequence. */
struct turn {
    const struct recurrence_attributes *as;
    int64_t hidden, gates;
    const double *weight, *extra, *drive, *before;
    double *sums, *after;
};

static double activate(const struct turn *turn, int which, double x) {
    double limit = turn->as->clip;
    return formula_apply(turn->as->formula[which], x < -limit ? -limit : x > limit ? limit : x, 0);
}

static double extra(const struct turn *turn, int64_t at) { return turn->extra ? turn->extra[at] : 0; }

/* sums[first to end - 1] = state x weight, in those columns. */
static void project(const struct turn *turn, const double *state, int64_t first, int64_t end) {
    double *restrict sums = turn->sums;
    memset(sums + first, 0, (size_t)(end - first) * sizeof *sums);
    for (int64_t i = 0; i < turn->hidden; i++) {
        const double *row = turn->weight + i * turn->gates, factor = state[i];
#pragma omp simd
        for (int64_t j = first; j < end; j++) sums[j] += factor * row[j];
    }
}

static double gate(const struct turn *turn, int index, int64_t i) {
    return turn->drive[index * turn->hidden + i] + turn->sums[index * turn->hidden + i];
}

static void turn_plain(const struct turn *turn) {
    project(turn, turn->before, 0, turn->gates);
    for (int64_t i = 0; i < turn->hidden; i++) turn->after[i] = activate(turn, 0, gate(turn, 0, i));
}

static void turn_gru(const struct turn *turn) {
    int64_t n = turn->hidden;
    bool late = turn->as->cell == CELL_GRU_LATE_RESET;
    project(turn, turn->before, 0, late ? 3 * n : 2 * n);
    for (int64_t i = 0; i < n; i++) /* `after` holds the reset gate's product for now */
        turn->after[i] =
            activate(turn, 0, gate(turn, 1, i)) * (late ? turn->sums[2 * n + i] + extra(turn, i) : turn->before[i]);
    if (!late) project(turn, turn->after, 2 * n, 3 * n);
    for (int64_t i = 0; i < n; i++) {
        double update = activate(turn, 0, gate(turn, 0, i));
        double candidate =
            activate(turn, 1, late ? turn->drive[2 * n + i] + turn->after[i] : gate(turn, 2, i) + extra(turn, i));
        turn->after[i] = (1 - update) * candidate + update * turn->before[i];
    }
}

static void turn_lstm(const struct turn *turn) {
    int64_t n = turn->hidden;
    project(turn, turn->before, 0, turn->gates);
    for (int64_t i = 0; i < n; i++) {
        double memory = turn->before[n + i];
        double input = activate(turn, 0, gate(turn, 0, i) + extra(turn, i) * memory);
        double forget = activate(turn, 0, gate(turn, 2, i) + extra(turn, 2 * n + i) * memory);
        memory = turn->after[n + i] = forget * memory + input * activate(turn, 1, gate(turn, 3, i));
        double output = activate(turn, 0, gate(turn, 1, i) + extra(turn, n + i) * memory);
        turn->after[i] = output * formula_apply(turn->as->formula[2], memory, 0);
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *in = operands->in, *out = operands->out;
    const int64_t *lengths = in[RECURRENCE_LENGTHS].data, *weight = in[RECURRENCE_WEIGHT].shape.dim;
    int64_t steps = out->shape.dim[0], batch = out->shape.dim[1], width = out->shape.dim[2];
    struct turn turn = {&operands->as->recurrence, weight[0], weight[1], in[RECURRENCE_WEIGHT].data,
                        in[RECURRENCE_EXTRA].data};
    void (*take)(const struct turn *) = turn.as->cell == CELL_PLAIN  ? turn_plain
                                        : turn.as->cell == CELL_LSTM ? turn_lstm
                                                                     : turn_gru;
    for (int64_t row = 0; lengths && row < batch; row++)
        if (lengths[row] < 0 || lengths[row] > steps)
            return error_set(err, ERR_INVALID,
                             "a sequence's length is %" PRId64 ", but the input has %" PRId64 " steps", lengths[row],
                             steps);
    if (!(turn.sums = malloc((size_t)turn.gates * sizeof *turn.sums))) return error_no_memory(err);
    for (int64_t row = 0; row < batch; row++) {
        turn.before = (const double *)in[RECURRENCE_INITIAL].data + row * width;
        for (int64_t i = 0; i < steps; i++, turn.before = turn.after) {
            int64_t time = turn.as->reverse ? steps - 1 - i : i;
            turn.drive = (const double *)in[RECURRENCE_DRIVE].data + (time * batch + row) * turn.gates;
            turn.after = (double *)out->data + (time * batch + row) * width;
            if (!lengths || time < lengths[row])
                take(&turn);
            else
                memcpy(turn.after, turn.before, (size_t)width * sizeof *turn.after);
        }
    }
    free(turn.sums);
    return true;
}

static double cost(const union attributes *as, const struct shape *initial) {
    int parts = as->recurrence.cell == CELL_LSTM ? 2 : 1;
    return 2.0 * cell_gates(as->recurrence.cell) * (double)initial->dim[1] / (parts * parts);
}

const struct op op_recurrence = {.name = "recurrence",
                                 .required_inputs = 3,
                                 .most_inputs = 5,
                                 .attribute_bytes = sizeof(struct recurrence_attributes),
                                 .infer = infer,
                                 .sbp = sbp,
                                 .cost = cost,
                                 .in_doubles = true,
                                 .reference = reference};
