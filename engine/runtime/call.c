/* Questions about a request's inputs. */
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"
#include <math.h>
#include <string.h>

bool job_check_inputs(const struct job *job, const struct tensor inputs[], struct error *err) {
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    return graph_bind_tensors(job->graph, inputs, symbols, err);
}

int64_t job_rows(const struct job *job, const struct tensor inputs[]) {
    if (job->obstacle) return 0;
    for (int i = 1; i < job->graph->input_count; i++)
        if (inputs[i].shape.dim[0] != inputs[0].shape.dim[0]) return 0;
    return inputs[0].shape.dim[0];
}

bool job_can_merge(const struct job *job, const struct tensor a[], const struct tensor b[]) {
    for (int i = 0; i < job->graph->input_count; i++)
        if (memcmp(&a[i].shape.dim[1], &b[i].shape.dim[1], (size_t)(a[i].shape.rank - 1) * sizeof(int64_t)) != 0)
            return false;
    return true;
}

double node_operations(const struct graph *graph, const struct node *node, const int64_t symbols[]) {
    if (node->stage != STAGE_RUN || node->op == OP_VIEW || node->op == OP_RESHAPE) return 0;
    double operations = 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        operations *= (double)dim_evaluate(graph->dims, node->shape.dim[axis], symbols);
    if (!ops[node->op]->cost) return operations;
    struct shape last = shape_evaluate(graph->dims, &node->inputs[ops[node->op]->required_inputs - 1]->shape, symbols);
    return operations * ops[node->op]->cost(&node->as, &last);
}

double job_cost(const struct job *job, const struct tensor inputs[]) {
    if (job->graph->region_count > 1) return INFINITY;
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    struct error err;
    double total = 0;
    if (graph_bind_tensors(job->graph, inputs, symbols, &err))
        FOR_EACH_NODE (node, job->graph) total += node_operations(job->graph, node, symbols);
    return total;
}
