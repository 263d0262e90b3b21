/* Runs a large batch on a CPU as pieces, each on one thread from start to end. A piece's tensors stay in one core's
 * caches, no thread waits for another between steps, and the arena does not grow with the batch. */
#include "engine/runtime/compiled.h"
#include <math.h>
#include <stdlib.h>

enum {
    /* Each piece reads all the weights, so it must do this much with each, and more where many cores share a memory. */
    OPERATIONS_PER_WEIGHT = 128,
    OPERATIONS_PER_WEIGHT_AND_THREAD = 32,
    FEWEST_OPERATIONS = 20000000,
    /* Of a piece's tensors. A larger one fits no cache, and each thread would keep an arena for it. */
    MOST_BYTES = 32 << 20,

};

struct spread {
    struct lane *lane;
    struct weights *weights;
    struct call *const *calls;
    int count;
    int64_t piece_rows;
    _Atomic bool failed;
};

static int64_t rows_in(const struct call *call) { return call->inputs[0].shape.dim[0]; }

/* Runs rows first to end - 1 of the batch. */
static bool run_rows(const struct spread *spread, struct lane *lane, int64_t first, int64_t end) {
    const struct graph *graph = spread->weights->job->graph;
    const int most = (int)MIN(spread->count, end - first);
    struct pool pool = {0};
    struct call *parts = POOL_NEW(&pool, struct call, most), *listed[most];
    int count = 0;
    bool ok = parts;
    for (int64_t start = 0, at = 0; ok && start < end; start += rows_in(spread->calls[at++])) {
        const struct call *call = spread->calls[at];
        const int64_t rows = rows_in(call), from = MAX(first - start, 0), taken = MIN(end - start, rows) - from;
        if (taken <= 0) continue;
        struct tensor *inputs = POOL_NEW(&pool, struct tensor, graph->input_count + graph->output_count);
        if (!(ok = inputs)) break;
        struct tensor *outputs = inputs + graph->input_count;
        for (int i = 0; i < graph->input_count; i++) inputs[i] = tensor_rows(&call->inputs[i], rows, from, taken);
        for (int i = 0; i < graph->output_count; i++) outputs[i] = tensor_rows(&call->outputs[i], rows, from, taken);
        parts[count].inputs = inputs, parts[count].outputs = outputs;
        listed[count] = &parts[count];
        count++;
    }
    struct error unused;
    ok = ok && run_into(lane, spread->weights, listed, count, end - first, &unused);
    pool_free(&pool);
    return ok;
}

static void run_piece(void *context, int64_t piece, int thread) {
    struct spread *spread = context;
    struct lane **own = &spread->lane->piece_lanes[thread];
    struct error unused;
    const int64_t first = piece * spread->piece_rows;
    if (!*own && lane_open(spread->lane->device, LANE_SIDE, own, &unused)) (*own)->rank = spread->lane->rank;
    if (spread->failed || !*own || !run_rows(spread, *own, first, first + spread->piece_rows)) spread->failed = true;
}

/* 0 if the batch does not divide into suitable pieces for every thread. */
static int64_t choose_piece_rows(const struct lane *lane, const struct job *job, const struct call *call,
                                 int64_t rows) {
    if (!lane->device->backend->spread || lane->crew || lane->threads < 2 || rows < lane->threads) return 0;
    double per_weight = MAX(OPERATIONS_PER_WEIGHT, OPERATIONS_PER_WEIGHT_AND_THREAD * lane->threads);
    double wanted = MAX(per_weight * job_weights_read(job), FEWEST_OPERATIONS);
    const struct cost cost = job_cost(job, call->inputs);
    double fewest = ceil(wanted / MAX(cost.operations, 1) * (double)rows_in(call));
    if (fewest < 1 || fewest * lane->threads > (double)rows) return 0;
    /* As many pieces as can be dealt evenly, which leaves the fewest rows over. */
    const int64_t piece_rows = rows / (rows / ((int64_t)fewest * lane->threads) * lane->threads);
    return cost.largest_bytes / (double)rows_in(call) * (double)piece_rows <= MOST_BYTES ? piece_rows : 0;
}

static bool allocate_outputs(const struct graph *graph, const struct call *call) {
    int64_t symbols[dims_symbol_count(graph->dims) + 1];
    struct error unused;
    bool ok = graph_bind_tensors(graph, call->inputs, symbols, &unused);
    for (int i = 0; ok && i < graph->output_count; i++) {
        const struct node *node = graph->outputs[i].node;
        struct shape shape = shape_evaluate(graph->dims, &node->shape, symbols);
        ok = shape_check(&shape, &unused) && tensor_allocate(&call->outputs[i], node->dtype, &shape, &unused);
    }
    return ok;
}

static bool run_pieces(struct spread *spread, int64_t rows) {
    struct lane *lane = spread->lane;
    const int64_t pieces = rows / spread->piece_rows / lane->threads * lane->threads;
    lane->device->backend->spread(lane, run_piece, spread, pieces);
    const int64_t dealt = pieces * spread->piece_rows;
    return !spread->failed && (dealt == rows || run_rows(spread, lane, dealt, rows));
}

bool run_spread(struct lane *lane, struct weights *weights, struct call *const calls[], int count, int64_t rows) {
    const struct graph *graph = weights->job->graph;
    struct spread spread = {lane, weights, calls, count,
                            .piece_rows = choose_piece_rows(lane, weights->job, calls[0], rows)};
    if (!spread.piece_rows) return false;
    if (!lane->piece_lanes) lane->piece_lanes = calloc((size_t)lane->threads, sizeof(struct lane *));
    bool ok = lane->piece_lanes;
    for (int at = 0; at < count; at++) {
        for (int i = 0; i < graph->output_count; i++) calls[at]->outputs[i].data = NULL;
        ok = ok && allocate_outputs(graph, calls[at]);
    }
    lane_settle(lane);
    ok = ok && run_pieces(&spread, rows);
    for (int at = 0; !ok && at < count; at++)
        for (int i = 0; i < graph->output_count; i++) tensor_free(&calls[at]->outputs[i]);
    return ok;
}
