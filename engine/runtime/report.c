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
};

/* Runs the plan one step at a time. A step's time is its least, which noise can only raise. */
static bool observe(const struct run *run, const struct tensor inputs[], const struct observation *work,
                    struct error *err) {
    if (!run_begin(run, (struct call *[]){&(struct call){inputs}}, 1, err)) return false;
    for (int i = 0; i < run->plan->step_count; i++) {
        const struct planned_step *planned = &run->plan->steps[i];
        struct step_report *report = &work->report->steps[i];
        int64_t start = clock_ns();
        if (!(planned->on_host ? run_host_step(run, planned, err) : run_steps(run, i, i + 1, err)) ||
            !run_finish(run, err))
            return false;
        double seconds = (double)(clock_ns() - start) * 1e-9;
        if (report->seconds == 0 || seconds < report->seconds) report->seconds = seconds;
        if (work->kind == REPORT_VERIFY && !planned->on_host &&
            !verify_step(run, planned, work->read, work->context, report, err))
            return error_wrap(err, "verifying node '%s'", planned->node->name);
    }
    return true;
}

static bool device_can_time(const struct run *run) {
    for (int i = 0; i < run->plan->step_count; i++)
        if (run->plan->steps[i].on_host) return false;
    return run->lane->device->backend->time && run->plan->step_count > 0;
}

/* A GPU's kernels overlap, so a step's time is what it adds to that of the steps before it. */
static bool time_on_device(const struct run *run, const struct tensor inputs[], bool by_step, struct report *report,
                           struct error *err) {
    if (!run_begin(run, (struct call *[]){&(struct call){inputs}}, 1, err)) return false;
    for (int end = by_step ? 1 : report->step_count; end <= report->step_count; end++) {
        double before = report->device_seconds;
        if (!run->lane->device->backend->time(run, end, by_step ? 0.01 : 0.4, &report->device_seconds, err))
            return false;
        if (by_step) report->steps[end - 1].seconds = MAX(report->device_seconds - before, 0);
    }
    return run_finish(run, err);
}

bool report_make(enum report_kind kind, struct lane *lane, struct weights *weights, const struct tensor inputs[],
                 variable_reader *read, void *context, struct report *out, struct error *err) {
    enum { FEWEST_RUNS = 3, MOST_RUNS = 200, PROFILE_NS = 500000000 };
    *out = (struct report){0};
    struct job *job = weights->job;
    struct shape shapes[job->graph->input_count + 1];
    for (int i = 0; i < job->graph->input_count; i++) shapes[i] = inputs[i].shape;
    struct run run = {lane, .weights = weights};
    if (!job_check_inputs(job, inputs, err) || !plan_acquire(job, shapes, lane->threads, &run.plan, err)) return false;
    *out = (struct report){calloc((size_t)run.plan->step_count + 1, sizeof *out->steps), run.plan->step_count,
                           run.plan->arena_bytes};
    bool ok = out->steps != NULL;
    if (!ok) error_no_memory(err);
    for (int i = 0; ok && i < out->step_count; i++) out->steps[i] = describe(run.plan, &run.plan->steps[i]);
    int64_t deadline = clock_ns() + PROFILE_NS;
    int runs = kind == REPORT_PROFILE ? MOST_RUNS : kind == REPORT_VERIFY;
    if (ok && (kind == REPORT_PROFILE || kind == REPORT_DEVICE) && device_can_time(&run)) {
        ok = time_on_device(&run, inputs, kind == REPORT_PROFILE, out, err);
        runs = 0;
    }
    for (int i = 0; ok && i < runs && (i < FEWEST_RUNS || clock_ns() < deadline); i++)
        ok = observe(&run, inputs, &(struct observation){kind, read, context, out}, err);
    plan_release(run.plan);
    if (!ok) report_free(out);
    return ok;
}

void report_free(struct report *report) {
    free(report->steps);
    *report = (struct report){0};
}
