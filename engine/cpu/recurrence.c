/* RNN, GRU and LSTM. A thread takes some sequences through all their steps, so threads never wait for each other.
 * With too few sequences for that, they share the columns of each step's products instead. */
#include "engine/cpu/panels.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_SEQUENCES = 4 * TILE_ROWS, FEWEST_SHARED_WEIGHTS = 32768 };

struct recurrence {
    struct share share;
    int64_t hidden, gates, groups; /* `gates` counts the columns of all of them */
    int64_t sharers;               /* of each step; 0 if threads have sequences of their own */
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    return node->dtype == DTYPE_F32 && node->inputs[RECURRENCE_WEIGHT]->stage != STAGE_RUN;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    panels_request(task, cell_gates(task->node->as.recurrence.cell));
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const int64_t *weight = step->in[RECURRENCE_WEIGHT].shape.dim, batch = step->out.shape.dim[1];
    double terms = (double)shape_span(&step->out.shape, 0, 2) * (double)(weight[0] + 32) * (double)weight[1];
    struct recurrence *r = share_plan(step, sizeof *r, terms / isa_of(step->task)->lanes, err);
    if (!r) return false;
    r->hidden = weight[0], r->gates = weight[1];
    r->groups = MIN(ROUND_UP(CEIL_DIV(batch, MOST_SEQUENCES), r->share.threads), batch);
    int64_t sharers = MIN(weight[0] * weight[1] / FEWEST_SHARED_WEIGHTS, r->share.threads);
    if (sharers > 1 && batch <= MIN(MOST_SEQUENCES, 2 * sharers)) r->sharers = sharers, r->groups = 1;
    size_t bytes = sizeof(float) * (size_t)(CEIL_DIV(batch, r->groups) * r->gates);
    share_scratch(step, r->sharers ? bytes : 0, r->sharers ? 0 : bytes);
    return true;
}

/* One step of some sequences. The state's rows are `width` apart, and the others `gates`. */
struct turn {
    const struct execution *execution;
    const struct isa *isa;
    const struct recurrence_attributes *as;
    int64_t rows, hidden, gates, width;
    const float *weight, *extra, *drive, *before;
    float *sums, *after;
};

#define EACH_UNIT _Pragma("omp simd") for (int64_t i = 0; i < turn->hidden; i++)

/* The product of a state and some gates' weights, as items that each take part of one gate's columns. */
struct projection {
    const struct turn *turn;
    int first_gate, gates;
    const float *state, *bias;
    bool driven;
    int64_t parts;
};

static void project_part(const void *context, int64_t item, struct worker *worker) {
    (void)worker;
    const struct projection *p = context;
    const struct turn *turn = p->turn;
    const int64_t n = turn->hidden, panel = turn->isa->panel, gate = p->first_gate + item / p->parts;
    const int64_t first = share_start(CEIL_DIV(n, panel), p->parts, item % p->parts) * panel;
    const int64_t end = MIN(share_start(CEIL_DIV(n, panel), p->parts, item % p->parts + 1) * panel, n);
    turn->isa->multiply(&(struct gemm){turn->rows, end - first, n, p->state,
                                       turn->weight + gate * panels_floats(turn->isa, n, n) + first * n,
                                       optional_at(p->bias, first), p->driven ? turn->drive + gate * n + first : NULL,
                                       turn->sums + gate * n + first, turn->width, turn->gates});
}

static void project(const struct turn *turn, int first_gate, int gates, const float *state, const float *bias,
                    bool driven) {
    const int64_t sharers = ((const struct recurrence *)turn->execution->step->state)->sharers;
    struct projection p = {turn, first_gate, gates, state, bias, driven, 1};
    if (!sharers) {
        for (int gate = 0; gate < gates; gate++) project_part(&p, gate, NULL);
        return;
    }
    p.parts = MIN(CEIL_DIV(sharers, gates), CEIL_DIV(turn->hidden, turn->isa->panel));
    team_run(turn->execution->step, turn->execution->launch, project_part, &p, gates * p.parts);
}

static void activate(const struct turn *turn, int which, float *gate) {
    const float limit = (float)turn->as->clip;
    if (limit < INFINITY)
        turn->isa->activate(&(struct activation){ACTIVATION_CLIP, 0, -limit, limit}, gate, 1, turn->hidden, 0);
    turn->isa->real_formula(turn->as->formula[which], gate, gate, gate, turn->hidden);
}

static void turn_plain(const struct turn *turn) {
    project(turn, 0, 1, turn->before, NULL, true);
    for (int64_t row = 0; row < turn->rows; row++) {
        activate(turn, 0, turn->sums + row * turn->gates);
        memcpy(turn->after + row * turn->width, turn->sums + row * turn->gates, sizeof(float) * (size_t)turn->hidden);
    }
}

static void turn_gru(const struct turn *turn) {
    const int64_t n = turn->hidden;
    const bool late = turn->as->cell == CELL_GRU_LATE_RESET;
    project(turn, 0, 2, turn->before, NULL, true);
    for (int64_t row = 0; row < turn->rows; row++) {
        float *reset = turn->sums + row * turn->gates + n;
        activate(turn, 0, reset);
        /* `after` holds the state that has been reset, for now. */
        if (!late) turn->isa->real_formula(FORMULA_MULTIPLY, turn->after + row * n, reset, turn->before + row * n, n);
    }
    project(turn, 2, 1, late ? turn->before : turn->after, turn->extra, !late);
    for (int64_t row = 0; row < turn->rows; row++) {
        float *update = turn->sums + row * turn->gates, *reset = update + n, *candidate = reset + n,
              *after = turn->after + row * n;
        const float *drive = turn->drive + row * turn->gates + 2 * n, *before = turn->before + row * n;
        if (late) {
            EACH_UNIT candidate[i] = drive[i] + reset[i] * candidate[i];
        }
        activate(turn, 0, update);
        activate(turn, 1, candidate);
        EACH_UNIT after[i] = (1 - update[i]) * candidate[i] + update[i] * before[i];
    }
}

static void open_gate(const struct turn *turn, int index, float *gate, const float *memory) {
    if (turn->extra) {
        EACH_UNIT gate[i] += turn->extra[index * turn->hidden + i] * memory[i];
    }
    activate(turn, 0, gate);
}

static void turn_lstm(const struct turn *turn) {
    const int64_t n = turn->hidden;
    project(turn, 0, 4, turn->before, NULL, true);
    for (int64_t row = 0; row < turn->rows; row++) {
        float *input = turn->sums + row * turn->gates, *output = input + n, *forget = output + n,
              *candidate = forget + n;
        float *after = turn->after + row * turn->width, *memory = after + n;
        const float *remembered = turn->before + row * turn->width + n;
        open_gate(turn, 0, input, remembered);
        open_gate(turn, 2, forget, remembered);
        activate(turn, 1, candidate);
        EACH_UNIT memory[i] = forget[i] * remembered[i] + input[i] * candidate[i];
        open_gate(turn, 1, output, memory);
        turn->isa->real_formula(turn->as->formula[2], after, memory, memory, n);
        EACH_UNIT after[i] *= output[i];
    }
}

static void run_sequences(const void *context, int64_t item, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct recurrence *r = step->state;
    const int64_t steps = step->out.shape.dim[0], batch = step->out.shape.dim[1], width = step->out.shape.dim[2];
    const int64_t first = share_start(batch, r->groups, item), *lengths = launch->in[RECURRENCE_LENGTHS];
    struct turn turn = {.execution = context,
                        .isa = isa_of(step->task),
                        .as = &step->as->recurrence,
                        .rows = share_start(batch, r->groups, item + 1) - first,
                        .hidden = r->hidden,
                        .gates = r->gates,
                        .width = width,
                        .weight = launch->in[RECURRENCE_WEIGHT],
                        .extra = launch->in[RECURRENCE_EXTRA],
                        .before = (const float *)launch->in[RECURRENCE_INITIAL] + first * width,
                        .sums = r->sharers ? launch->scratch : worker->scratch};
    for (int64_t i = 0; i < steps; i++, turn.before = turn.after) {
        int64_t time = turn.as->reverse ? steps - 1 - i : i;
        turn.drive = (const float *)launch->in[RECURRENCE_DRIVE] + (time * batch + first) * r->gates;
        turn.after = (float *)launch->out + (time * batch + first) * width;
        (turn.as->cell == CELL_PLAIN ? turn_plain : turn.as->cell == CELL_LSTM ? turn_lstm : turn_gru)(&turn);
        for (int64_t row = 0; lengths && row < turn.rows; row++)
            if (time >= lengths[first + row])
                memcpy(turn.after + row * width, turn.before + row * width, sizeof(float) * (size_t)width);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    const int64_t *lengths = launch->in[RECURRENCE_LENGTHS], steps = step->out.shape.dim[0];
    for (int64_t row = 0; lengths && row < step->out.shape.dim[1]; row++)
        if (lengths[row] < 0 || lengths[row] > steps)
            return error_set(err, ERR_INVALID,
                             "a sequence's length is %" PRId64 ", but the input has %" PRId64 " steps", lengths[row],
                             steps);
    team_run(step, launch, run_sequences, &(struct execution){step, launch},
             ((const struct recurrence *)step->state)->groups);
    return true;
}

const struct kernel cpu_recurrence = {.name = "recurrence",
                                      .op = OP_RECURRENCE,
                                      .accepts = accepts,
                                      .compile = compile,
                                      .plan = plan,
                                      .release_step = share_release,
                                      .run = run};
