/* Questions about a request's inputs. */
#include "engine/base/host.h"
#include "engine/runtime/compiled.h"
#include <math.h>
#include <string.h>

int64_t job_common_rows(const struct job *job, const struct tensor inputs[]) {
    for (int i = 0; i < job->graph->input_count; i++)
        if (inputs[i].shape.rank == 0 || inputs[i].shape.dim[0] != inputs[0].shape.dim[0]) return 0;
    return job->graph->input_count ? inputs[0].shape.dim[0] : 0;
}

int64_t job_rows(const struct job *job, const struct tensor inputs[]) {
    return job->proof.obstacle ? 0 : job_common_rows(job, inputs);
}

/* Binds the symbols of one run, and says how many such runs the inputs make. */
static int64_t bind_run(const struct job *job, const struct tensor inputs[], int64_t symbols[], struct error *err) {
    int64_t runs = job->row_by_row ? job_common_rows(job, inputs) : 0;
    if (runs <= 1) return graph_bind_tensors(job->graph, inputs, symbols, err);
    struct tensor row[job->graph->input_count];
    for (int i = 0; i < job->graph->input_count; i++) {
        row[i] = inputs[i];
        row[i].shape.dim[0] = 1;
    }
    return graph_bind_tensors(job->graph, row, symbols, err) ? runs : 0;
}

bool job_check_inputs(const struct job *job, const struct tensor inputs[], struct error *err) {
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    return bind_run(job, inputs, symbols, err) > 0;
}

int64_t call_deadline(const struct call *call) {
    return call->deadline_ns ? call->deadline_ns : clock_ns() + LOOP_SECONDS * INT64_C(1000000000);
}

bool job_can_merge(const struct job *job, const struct tensor a[], const struct tensor b[]) {
    for (int i = 0; i < job->graph->input_count; i++)
        if (memcmp(&a[i].shape.dim[1], &b[i].shape.dim[1], (size_t)(a[i].shape.rank - 1) * sizeof(int64_t)) != 0)
            return false;
    return true;
}

static double elements_made(const struct graph *graph, const struct node *node, const int64_t symbols[]) {
    if (node->stage != STAGE_RUN || node->op == OP_VIEW || node->op == OP_RESHAPE) return 0;
    double elements = 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        elements *= (double)dim_evaluate(graph->dims, node->shape.dim[axis], symbols);
    return elements;
}

static double operations_each(const struct graph *graph, const struct node *node, const int64_t symbols[]) {
    if (node->stage != STAGE_RUN || !ops[node->op]->cost) return 1;
    struct shape last = shape_evaluate(graph->dims, &node->inputs[ops[node->op]->required_inputs - 1]->shape, symbols);
    return ops[node->op]->cost(&node->as, &last);
}

double node_operations(const struct graph *graph, const struct node *node, const int64_t symbols[]) {
    return elements_made(graph, node, symbols) * operations_each(graph, node, symbols);
}

double job_weights_read(const struct job *job) { return job->weights_read; }

struct cost job_cost(const struct job *job, const struct tensor inputs[]) {
    if (job->graph->region_count > 1) return (struct cost){INFINITY};
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    struct error err;
    struct cost cost = {0};
    const double runs = (double)bind_run(job, inputs, symbols, &err);
    if (runs == 0) return cost;
    FOR_EACH_NODE (node, job->graph) {
        const double elements = elements_made(job->graph, node, symbols);
        cost.operations += runs * elements * operations_each(job->graph, node, symbols);
        cost.largest_bytes = MAX(cost.largest_bytes, elements * (double)dtype_size(node->dtype));
    }
    return cost;
}

int64_t job_piece_rows(const struct job *job, const struct tensor inputs[], int64_t batch_rows) {
    enum { SMALL_BYTES = 16 << 20 };
    const int64_t rows = job_common_rows(job, inputs);
    if (rows <= batch_rows) return batch_rows;
    const struct cost cost = job_cost(job, inputs);
    const double row_bytes = isfinite(cost.operations) ? cost.largest_bytes / (double)rows : SMALL_BYTES;
    while (batch_rows < rows && 2 * (double)batch_rows * row_bytes <= SMALL_BYTES) batch_rows *= 2;
    return batch_rows;
}
