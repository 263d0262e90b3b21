#include "engine/base/host.h"
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"
#include "engine/runtime/verify.h"
#include <stdlib.h>

static void describe_layer(struct phrase *phrase, const struct node *node, const struct activation *activation) {
    phrase_append(phrase, " of %s", shape_text(&node->inputs[LAYER_WEIGHT]->shape).text);
    if (node->inputs[LAYER_BIAS]) phrase_append(phrase, " +bias");
    if (node->inputs[LAYER_RESIDUAL]) phrase_append(phrase, " +residual");
    if (activation->kind != ACTIVATION_NONE)
        phrase_append(phrase, " %s", activation->kind == ACTIVATION_CLIP ? "clip" : formula_name(activation->formula));
}

static struct step_report describe(const struct plan *plan, const struct planned_step *planned) {
    const struct step *step = &planned->step;
    const struct node *node = step->task->node;
    struct step_report report = {planned->on_host ? "reference" : step->task->kernel->name, planned->node->name,
                                 plan->device->name, planned->node->sbp};
    if (node && node->op == OP_COLLECTIVE) {
        report.kernel = collective_name((enum collective)node->as.collective.kind);
        for (int rank = 0; rank < MAX_RANKS; rank++)
            report.boxed_bytes +=
                rank == plan->rank ? 0 : (size_t)step->as->collective.take[rank] * dtype_size(node->dtype);
    }
    struct phrase *detail = &report.detail;
    phrase_append(detail, "%s", node ? ops[node->op]->name : "copy");
    if (node) {
        report.operations = node_operations(plan->job->graph, node, plan->symbols);
        if (node->op == OP_CONV || node->op == OP_INTEGER_CONV) describe_layer(detail, node, &node->as.conv.activation);
        if ((node->op == OP_LINEAR || node->op == OP_INTEGER_LINEAR) && node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN)
            describe_layer(detail, node, &node->as.linear.activation);
        if (node->op == OP_NORM && node->inputs[NORM_RESIDUAL]) phrase_append(detail, " +residual");
        if (node->op == OP_ATTENTION && node->inputs[ATTENTION_MASK]) phrase_append(detail, " +mask");
        for (int i = 0; node->op == OP_MAP && i < node->as.map.count; i++)
            if (node->as.map.code[i].formula > FORMULA_LITERAL)
                phrase_append(detail, " %s", formula_name(node->as.map.code[i].formula));
    }
    phrase_append(detail, " -> %s %s", dtype_name(step->out.dtype), shape_text(&step->out.shape).text);
    return report;
}

struct observation {
    enum report_kind kind;
    variable_reader *read;
    void *context;
    struct report *report;
    int pass;
    struct visit {
        int pass, first_step; /* the last pass to reach the region, and where its steps are in the report */
    } * visits;
    pthread_mutex_t verifying; /* ranks take turns with the variables */
};

static bool list_steps(struct report *report, const struct plan *plan, struct error *err) {
    struct step_report *steps =
        reallocarray(report->steps, (size_t)report->step_count + (size_t)plan->step_count + 1, sizeof *steps);
    if (!steps) return error_no_memory(err);
    report->steps = steps;
    for (int i = 0; i < plan->step_count; i++) {
        struct step_report *step = &steps[report->step_count++];
        *step = describe(plan, &plan->steps[i]);
        if (!(step->runs_source = plan->steps[i].step.runs_source)) continue;
        phrase_append(&step[-1].detail, ", within the next");
        step->operations += step[-1].operations, step[-1].operations = 0;
    }
    report->arena_bytes = MAX(report->arena_bytes, plan->arena_bytes);
    for (int rank = 0; rank < report->device_count; rank++)
        if (rank == plan->rank || !plan->job->graph->sharded)
            report->devices[rank].arena_bytes = MAX(report->devices[rank].arena_bytes, plan->arena_bytes);
    return true;
}

/* The first step on the device, if that can time all the rest in one go. Otherwise -1. */
static int first_timed_step(const struct run *run) {
    const struct plan *plan = run->plan;
    int first = 0;
    while (first < plan->step_count && plan->steps[first].on_host && plan->steps[first].step.input_count == 0) first++;
    for (int i = first; i < plan->step_count; i++)
        if (plan->steps[i].on_host) return -1;
    return run->lane->device->backend->time && plan->job->graph->region_count == 1 && first < plan->step_count ? first
                                                                                                               : -1;
}

/* A GPU's kernels overlap, so a step's time is what it adds to that of the steps before it. */
static bool time_on_device(const struct run *run, int first, bool by_step, struct report *report, struct error *err) {
    for (int i = 0; i < first; i++)
        if (!run_host_step(run, &run->plan->steps[i], err)) return false;
    for (int end = by_step ? first + 1 : report->step_count; end <= report->step_count; end++) {
        double before = report->device_seconds;
        if (!run->lane->device->backend->time(run, first, end, by_step ? 0.01 : 0.4, &report->device_seconds, err))
            return false;
        if (by_step) report->steps[end - 1].seconds = MAX(report->device_seconds - before, 0);
    }
    return run_finish(run, err);
}

/* A CPU's threads join only in a launch. A GPU's launch might record the step as a graph. */
static bool launch_one(const struct run *run, int step, struct error *err) {
    const struct backend *backend = run->lane->device->backend;
    return (backend->host_memory ? backend->launch : run_steps)(run, step, step + 1, err);
}

/* Runs a plan one step at a time. Of a loop it observes the first turn. A step's time is its least, which noise can
 * only raise. */
static bool observe(const struct run *run, void *context, struct error *err) {
    struct observation *work = context;
    struct visit *visit = &work->visits[run->plan->region];
    if (visit->pass == 0) visit->first_step = work->report->step_count;
    if (visit->pass == 0 && !list_steps(work->report, run->plan, err)) return false;
    int first = work->kind == REPORT_PROFILE || work->kind == REPORT_DEVICE ? first_timed_step(run) : -1;
    if (first >= 0) return time_on_device(run, first, work->kind == REPORT_PROFILE, work->report, err);
    bool first_turn = visit->pass != work->pass;
    visit->pass = work->pass;
    for (int i = 0; i < run->plan->step_count; i++) {
        const struct planned_step *planned = &run->plan->steps[i];
        /* Verifying needs the tensor that a run never stores. */
        if (work->kind != REPORT_VERIFY && i + 1 < run->plan->step_count && planned[1].step.runs_source) continue;
        int64_t start = clock_ns();
        if (!(planned->on_host ? run_host_step(run, planned, err) : launch_one(run, i, err)) || !run_finish(run, err))
            return false;
        double seconds = (double)(clock_ns() - start) * 1e-9;
        if (!first_turn || visit->first_step + i >= work->report->step_count) continue;
        struct step_report *report = &work->report->steps[visit->first_step + i];
        if (report->seconds == 0 || seconds < report->seconds) report->seconds = seconds;
        if (work->kind != REPORT_VERIFY || planned->on_host) continue;
        pthread_mutex_lock(&work->verifying);
        bool verified = verify_step(run, planned, work->read, work->context, report, err);
        pthread_mutex_unlock(&work->verifying);
        if (!verified) return error_wrap(err, "verifying node '%s'", planned->node->name);
    }
    return true;
}

static bool observe_runs(struct observation *work, struct lane *lane, struct weights *weights,
                         const struct tensor inputs[], struct error *err) {
    enum { FEWEST_RUNS = 3, MOST_RUNS = 200, PROFILE_NS = 500000000 };
    int count = weights->job->graph->output_count, runs = work->kind == REPORT_PROFILE ? MOST_RUNS : 1;
    struct tensor outputs[count + 1];
    int64_t deadline = clock_ns() + PROFILE_NS;
    for (work->pass = 1; work->pass <= runs && (work->pass <= FEWEST_RUNS || clock_ns() < deadline); work->pass++) {
        if (!run_alone(lane, weights, &(struct call){inputs, outputs}, observe, work, err)) return false;
        for (int i = 0; i < count; i++) tensor_free(&outputs[i]);
        if (work->report->device_seconds > 0) break;
    }
    return true;
}

/* Where shapes alone decide the plans, they are listed before any run: the ranks of a sharded job would race to. */
static bool list_plans(struct observation *work, struct job *job, const struct lane *lane, const struct tensor inputs[],
                       struct error *err) {
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    bool ok = graph_bind_tensors(job->graph, inputs, symbols, err);
    for (int region = 0; ok && region < job->graph->region_count; region++) {
        int rank = job->graph->sharded ? region : lane->rank, threads = rank == lane->rank || lane->role == LANE_SIDE
                                                                            ? lane->threads
                                                                            : job->device->members[rank]->threads;
        struct plan *plan;
        work->visits[region] = (struct visit){-1, work->report->step_count};
        ok = plan_for_region(job, rank, region, symbols, threads, &plan, err) && list_steps(work->report, plan, err);
        plan_release(plan);
    }
    return ok;
}

static void list_devices(const struct job *job, struct report *report) {
    report->device_count = job->device->member_count;
    for (int rank = 0; rank < report->device_count; rank++) {
        report->devices[rank].name = job->device->members[rank]->name;
        for (int i = rank ? job->sites[rank - 1].weight_end : 0; i < job->sites[rank].weight_end; i++) {
            const struct weight *weight = &job->weights[i];
            const struct packing *packing = weight->task ? &weight->task->packing[weight->input] : NULL;
            report->devices[rank].weight_bytes +=
                packing && !packing->paged
                    ? packing->bytes
                    : (size_t)shape_elements(&weight->node->shape) * dtype_size(weight->node->dtype);
        }
    }
}

bool report_make(enum report_kind kind, struct lane *lane, struct weights *weights, const struct tensor inputs[],
                 variable_reader *read, void *context, struct report *out, struct error *err) {
    *out = (struct report){0};
    if (kind == REPORT_DEVICE && !lane->device->backend->time) return true;
    const struct graph *graph = weights->job->graph;
    struct observation work = {kind,
                               read,
                               context,
                               out,
                               .visits = calloc((size_t)graph->region_count, sizeof(struct visit)),
                               PTHREAD_MUTEX_INITIALIZER};
    if (!work.visits) return error_no_memory(err);
    list_devices(weights->job, out);
    bool settled = graph->region_count == 1 || graph->sharded;
    bool ok = (!settled || list_plans(&work, weights->job, lane, inputs, err)) &&
              ((settled && kind == REPORT_PLAN) || observe_runs(&work, lane, weights, inputs, err));
    free(work.visits);
    if (!ok) report_free(out);
    return ok;
}

void report_free(struct report *report) {
    free(report->steps);
    *report = (struct report){0};
}
