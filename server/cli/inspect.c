#include "server/api/describe.h"
#include "server/cli/cli.h"
#include "server/cli/workbench.h"
#include <math.h>
#include <stdio.h>

static const struct option table[] = {
    WORKBENCH_OPTIONS,
    {"verify", OPTION_BOOL, WORKBENCH_AT(verify), NULL, "compare each kernel with the reference, and fail on a miss"},
};

static bool is_wrong(const struct step_report *step) { return !(step->distance <= step->tolerance); }

static json_t *step_json(const struct workbench *bench, const struct step_report *step) {
    json_t *described = json_pack("{s:s,s:o,s:s,s:f}", "kernel", step->kernel, "node", json_text(step->node), "detail",
                                  step->detail.text, "operations", step->operations);
    if (step->sbp) {
        json_put(&described, "device", json_string(step->device));
        json_put(&described, "sbp", json_string(step->sbp));
        json_put(&described, "boxed_bytes", json_integer((json_int_t)step->boxed_bytes));
    }
    if (!bench->verify) return described;
    json_put(&described, "distance", isfinite(step->distance) ? json_real(step->distance) : json_null());
    json_put(&described, "tolerance", json_real(step->tolerance));
    json_put(&described, "ok", json_boolean(!is_wrong(step)));
    return described;
}

static json_t *devices_json(const struct report *report) {
    json_t *devices = json_array();
    for (int i = 0; report && i < report->device_count; i++)
        json_push(&devices, json_pack("{s:s,s:I,s:I}", "name", report->devices[i].name, "weight_bytes",
                                      (json_int_t)report->devices[i].weight_bytes, "arena_bytes",
                                      (json_int_t)report->devices[i].arena_bytes));
    return devices;
}

static json_t *as_json(const struct workbench *bench, const struct report *report) {
    int variable_count;
    const struct port_info *each = snapshot_variables(bench->snapshot, &variable_count);
    json_t *variables = json_array(), *steps = json_array(), *jobs = json_array();
    for (int i = 0; i < bench->job_count; i++) json_push(&jobs, json_text(bench->jobs[i].name));
    for (int i = 0; i < variable_count; i++) json_push(&variables, describe_tensor(&each[i]));
    for (int i = 0; report && i < report->step_count; i++) json_push(&steps, step_json(bench, &report->steps[i]));
    struct memory_use all, own;
    snapshot_memory(bench->snapshot, &all, &own);
    const char *obstacle = job_batching_obstacle(bench->job);
    return json_pack("{s:o,s:s,s:s,s:s,s:o,s:o,s:o,s:b,s:o,s:o,s:{s:I,s:I,s:I},s:o,s:o,s:o}", //
                     "file", json_text(bench->location.file), "platform", snapshot_platform(bench->snapshot), "device",
                     device_name(bench->device), "precision", precision_name(job_precision(bench->job)), "jobs", jobs,
                     "inputs", describe_ports(bench->signature, NULL, SIDE_INPUT), "outputs",
                     describe_ports(bench->signature, NULL, SIDE_OUTPUT), "batches", !obstacle, "batching_obstacle",
                     obstacle ? json_text(obstacle) : json_null(), "variables", variables, "memory", "host_bytes",
                     (json_int_t)all.host, "device_bytes", (json_int_t)all.device, "arena_bytes",
                     (json_int_t)(report ? report->arena_bytes : 0), "shapes",
                     report ? workbench_shapes_json(bench) : json_null(), "steps", steps, "devices",
                     devices_json(report));
}

static void print_ports(const char *title, const struct port_info ports[], int count) {
    printf("\n%s (%d)\n", title, count);
    for (int i = 0; i < count; i++)
        printf("  %-6s %-22s %s\n", dtype_name(ports[i].dtype), shape_text(&ports[i].shape).text, ports[i].name);
}

static void print_plan(const struct workbench *bench, const struct report *report) {
    printf("\nPlan (%d steps) for ", report->step_count);
    workbench_print_shapes(bench);
    putchar('\n');
    for (const struct step_report *step = report->steps; step < report->steps + report->step_count; step++) {
        printf("  %4td  ", step - report->steps + 1);
        if (bench->verify)
            printf("%-5s %.1e of %.1e  ", is_wrong(step) ? "WRONG" : "ok", step->distance, step->tolerance);
        if (step->sbp) printf("%-7s %-5s ", step->device, step->sbp);
        printf("%-14s %-52s %s", step->kernel, step->detail.text, step->node ? step->node : "");
        if (step->boxed_bytes) printf(" (%zu bytes from other devices)", step->boxed_bytes);
        putchar('\n');
    }
}

static void print_text(const struct workbench *bench, const struct report *report) {
    const double mebibyte = 1 << 20;
    const char *obstacle = job_batching_obstacle(bench->job);
    int variable_count;
    const struct port_info *variables = snapshot_variables(bench->snapshot, &variable_count);
    struct memory_use all, own;
    snapshot_memory(bench->snapshot, &all, &own);
    printf("Model     %s (%s)\n", bench->location.file, snapshot_platform(bench->snapshot));
    printf("Device    %s (%s), %s\n", device_name(bench->device), device_description(bench->device),
           precision_name(job_precision(bench->job)));
    for (int i = 0; i < bench->job_count; i++) {
        const struct job_info *job = &bench->jobs[i];
        printf("%-10s%s%s%s\n", i ? "" : "Jobs", job->name,
               job->problem                                     ? " is not served: "
               : i == bench->job_number && bench->job_count > 1 ? " (shown here)"
                                                                : "",
               job->problem ? job->problem : "");
    }
    printf("Batching  %s%s\n", obstacle ? "no: " : "yes: rows are proved independent", obstacle ? obstacle : "");
    printf("Memory    weights %.1f MiB on the host and %.1f MiB on the device", (double)all.host / mebibyte,
           (double)all.device / mebibyte);
    if (report) printf("; arena %.1f MiB", (double)report->arena_bytes / mebibyte);
    putchar('\n');
    for (int i = 0; report && report->device_count > 1 && i < report->device_count; i++)
        printf("  %-7s weights %.1f MiB; arena %.1f MiB\n", report->devices[i].name,
               (double)report->devices[i].weight_bytes / mebibyte, (double)report->devices[i].arena_bytes / mebibyte);
    print_ports("Inputs", bench->signature->inputs, bench->signature->input_count);
    if (bench->signature->optional_count)
        print_ports("Optional inputs", bench->signature->inputs + bench->signature->input_count,
                    bench->signature->optional_count);
    print_ports("Outputs", bench->signature->outputs, bench->signature->output_count);
    print_ports("Variables", variables, variable_count);
    if (report) print_plan(bench, report);
}

static bool check_steps(const struct report *report, struct error *err) {
    int wrong = 0;
    for (int i = 0; i < report->step_count; i++) wrong += is_wrong(&report->steps[i]);
    return !wrong || error_set(err, ERR_INTERNAL, "%d of %d steps are out of tolerance", wrong, report->step_count);
}

static bool describe(struct workbench *bench, struct error *err) {
    struct report report = {0};
    bool planned = workbench_make_inputs(bench, err) &&
                   snapshot_report(bench->snapshot, bench->job_number, bench->verify ? REPORT_VERIFY : REPORT_PLAN,
                                   bench->lane, bench->inputs, &report, err);
    if (!planned && (bench->verify || bench->shapes.count)) return false;
    if (!planned) log_warning("no plan is shown, as made-up inputs do not fit; give --shape: %s", err->message);
    bool ok = !bench->json || print_json(as_json(bench, planned ? &report : NULL), err);
    if (!bench->json) print_text(bench, planned ? &report : NULL);
    ok = ok && (!bench->verify || check_steps(&report, err));
    if (planned) report_free(&report);
    return ok;
}

static bool inspect(int count, char *arguments[], struct error *err) {
    struct workbench bench;
    bool ok = workbench_open(&bench, table, COUNT(table), count, arguments, err) && describe(&bench, err);
    workbench_close(&bench);
    return ok;
}

static void print_help(void) {
    puts("Usage: hearth inspect MODEL [FLAGS]\n\n"
         "Shows a model's inputs, outputs, variables, memory and compiled plan, and whether its requests are batched.\n"
         "MODEL is a file or a model's folder.\n");
    options_print_help(table, COUNT(table));
}

const struct command inspect_command = {"inspect", "Show what a model takes, holds and runs", inspect, print_help};
