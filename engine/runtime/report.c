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
    struct step_report report = {planned->on_host ? "reference" : step->task->kernel->name, planned->node->name};
    struct phrase *detail = &report.detail;
    phrase_append(detail, "%s", node ? ops[node->op]->name : "copy");
    if (node) {
        report.operations = node_operations(plan->job->graph, node, plan->symbols);
        if (node->op == OP_CONV) describe_layer(detail, node, &node->as.conv.activation);
        if (node->op == OP_LINEAR && node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN)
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
};

static bool list_steps(struct report *report, const struct plan *plan, struct error *err) {
    struct step_report *steps =
        reallocarray(report->steps, (size_t)report->step_count + (size_t)plan->step_count + 1, sizeof *steps);
    if (!steps) return error_no_memory(err);
    report->steps = steps;
    for (int i = 0; i < plan->step_count; i++) steps[report->step_count++] = describe(plan, &plan->steps[i]);
    report->arena_bytes = MAX(report->arena_bytes, plan->arena_bytes);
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
        int64_t start = clock_ns();
        if (!(planned->on_host ? run_host_step(run, planned, err) : run_steps(run, i, i + 1, err)) ||
            !run_finish(run, err))
            return false;
        double seconds = (double)(clock_ns() - start) * 1e-9;
        if (!first_turn || visit->first_step + i >= work->report->step_count) continue;
        struct step_report *report = &work->report->steps[visit->first_step + i];
        if (report->seconds == 0 || seconds < report->seconds) report->seconds = seconds;
        if (work->kind == REPORT_VERIFY && !planned->on_host &&
            !verify_step(run, planned, work->read, work->context, report, err))
            return error_wrap(err, "verifying node '%s'", planned->node->name);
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

static bool list_plan(struct job *job, const struct tensor inputs[], int threads, struct report *report,
                      struct error *err) {
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    struct plan *plan = NULL;
    bool ok = graph_bind_tensors(job->graph, inputs, symbols, err) &&
              plan_for_region(job, 0, symbols, threads, &plan, err) && list_steps(report, plan, err);
    plan_release(plan);
    return ok;
}

bool report_make(enum report_kind kind, struct lane *lane, struct weights *weights, const struct tensor inputs[],
                 variable_reader *read, void *context, struct report *out, struct error *err) {
    *out = (struct report){0};
    if (kind == REPORT_DEVICE && !lane->device->backend->time) return true;
    int regions = weights->job->graph->region_count;
    struct observation work = {kind, read, context, out, .visits = calloc((size_t)regions, sizeof(struct visit))};
    if (!work.visits) return error_no_memory(err);
    bool ok = kind == REPORT_PLAN && regions == 1 ? list_plan(weights->job, inputs, lane->threads, out, err)
                                                  : observe_runs(&work, lane, weights, inputs, err);
    free(work.visits);
    if (!ok) report_free(out);
    return ok;
}

void report_free(struct report *report) {
    free(report->steps);
    *report = (struct report){0};
}
