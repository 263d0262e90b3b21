#include "server/api/describe.h"
#include "server/cli/cli.h"
#include "server/cli/workbench.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct option table[] = {
    WORKBENCH_OPTIONS,
    {"seconds", OPTION_SECONDS, WORKBENCH_AT(seconds), "3", "how long to measure", 0, 3600},
    {"profile", OPTION_BOOL, WORKBENCH_AT(profile), NULL, "also give the time of each step and each kernel"},
};

enum { FEWEST_RUNS = 3, MOST_RUNS = 1 << 22 };

struct timing {
    int runs;
    double first_ms, min_ms, median_ms, p99_ms, runs_per_second, device_ms;
};

static bool run_once(struct workbench *bench, struct call *call, double *milliseconds, struct error *err) {
    int64_t started = clock_ns();
    lane_run(bench->lane, snapshot_job_weights(bench->snapshot, bench->job_number), &call, 1);
    if (call->error.code) {
        *err = call->error;
        return false;
    }
    for (int i = 0; i < bench->signature->output_count; i++) tensor_free(&call->outputs[i]);
    *milliseconds = (double)(clock_ns() - started) / 1e6;
    return true;
}

/* A GPU tunes its kernels and captures its graph only for a shape that has proved busy. */
static bool warm_up(struct workbench *bench, struct call *call, struct timing *timing, struct error *err) {
    if (!run_once(bench, call, &timing->first_ms, err)) return false;
    struct report tuned;
    if (!snapshot_report(bench->snapshot, bench->job_number, REPORT_DEVICE, bench->lane, bench->inputs, &tuned, err))
        return false;
    timing->device_ms = tuned.device_seconds * 1e3;
    report_free(&tuned);
    int fewest_runs = device_is_host(bench->device) ? 2 : 20;
    double spent = 0, milliseconds;
    for (int run = 0; run < fewest_runs || spent < 50; run++) {
        if (!run_once(bench, call, &milliseconds, err)) return false;
        spent += milliseconds;
    }
    return true;
}

static int compare_reals(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool measure(struct workbench *bench, struct timing *timing, struct error *err) {
    struct call call = {bench->inputs, POOL_NEW(&bench->pool, struct tensor, bench->signature->output_count)};
    double *times = POOL_NEW(&bench->pool, double, MOST_RUNS), spent = 0;
    if (!call.outputs || !times) return error_no_memory(err);
    call.max_rows = job_piece_rows(bench->job, bench->inputs, bench->settings.max_rows);
    if (!warm_up(bench, &call, timing, err)) return false;
    int runs = 0;
    while (runs < FEWEST_RUNS || (runs < MOST_RUNS && spent < bench->seconds * 1e3)) {
        if (!run_once(bench, &call, &times[runs], err)) return false;
        spent += times[runs++];
    }
    qsort(times, (size_t)runs, sizeof *times, compare_reals);
    timing->runs = runs;
    timing->min_ms = times[0];
    timing->median_ms = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    timing->p99_ms = times[CEIL_DIV(99 * (int64_t)runs, 100) - 1];
    timing->runs_per_second = runs / spent * 1e3;
    return true;
}

static json_t *as_json(const struct workbench *bench, const struct timing *timing, const struct report *profile) {
    json_t *result = json_pack(
        "{s:s,s:s,s:o,s:f,s:f,s:f,s:i,s:f,s:f,s:f}", "device", device_name(bench->device), "precision",
        precision_name(job_precision(bench->job)), "shapes", workbench_shapes_json(bench), "median_ms",
        timing->median_ms, "min_ms", timing->min_ms, "p99_ms", timing->p99_ms, "runs", timing->runs, "runs_per_second",
        timing->runs_per_second, "first_ms", timing->first_ms, "load_ms", bench->load_seconds * 1e3);
    if (timing->device_ms > 0) json_put(&result, "device_ms", json_real(timing->device_ms));
    if (!bench->profile) return result;
    json_t *steps = json_array();
    for (const struct step_report *step = profile->steps; step < profile->steps + profile->step_count; step++)
        json_push(&steps,
                  json_pack("{s:s,s:o,s:s,s:f,s:f}", "kernel", step->kernel, "node", json_text(step->node), "detail",
                            step->detail.text, "operations", step->operations, "ms", step->seconds * 1e3));
    json_put(&result, "steps", steps);
    return result;
}

static void print_share(double seconds, double total, double operations) {
    printf("  %9.4f %5.1f%% %9.1f  ", seconds * 1e3, total > 0 ? 100 * seconds / total : 0,
           seconds > 0 ? operations / seconds / 1e9 : 0);
}

static void print_profile(const struct report *profile) {
    const struct step_report *first = profile->steps, *end = first + profile->step_count;
    double total = 0;
    for (const struct step_report *step = first; step < end; step++) total += step->seconds;
    printf("\n  %9s %6s %9s  step\n", "ms", "share", "Gop/s");
    for (const struct step_report *step = first; step < end; step++) {
        print_share(step->seconds, total, step->operations);
        printf("%-14s %-52s %s\n", step->kernel, step->detail.text, step->node ? step->node : "");
    }
    printf("\n  %9s %6s %9s  kernel\n", "ms", "share", "Gop/s");
    for (const struct step_report *step = first; step < end; step++) {
        const struct step_report *same = first;
        while (strcmp(same->kernel, step->kernel) != 0) same++;
        if (same != step) continue;
        double seconds = 0, operations = 0;
        int count = 0;
        for (; same < end; same++)
            if (strcmp(same->kernel, step->kernel) == 0)
                seconds += same->seconds, operations += same->operations, count++;
        print_share(seconds, total, operations);
        printf("%s x %d\n", step->kernel, count);
    }
}

static void print_text(const struct workbench *bench, const struct timing *timing, const struct report *profile) {
    printf("%s on %s (%s), %s\n", bench->location.file, device_name(bench->device), device_description(bench->device),
           precision_name(job_precision(bench->job)));
    workbench_print_shapes(bench);
    printf("\nmedian %.4f ms, min %.4f ms, p99 %.4f ms over %d runs\n", timing->median_ms, timing->min_ms,
           timing->p99_ms, timing->runs);
    printf("%.1f runs/s, %.1f rows/s; load %.1f ms, first run %.3f ms\n", timing->runs_per_second,
           timing->runs_per_second * (double)MAX(job_rows(bench->job, bench->inputs), 1), bench->load_seconds * 1e3,
           timing->first_ms);
    if (timing->device_ms > 0) printf("%.4f ms on the device, without the copies\n", timing->device_ms);
    if (bench->profile) print_profile(profile);
}

static bool bench_model(int count, char *arguments[], struct error *err) {
    struct workbench bench;
    struct timing timing = {0};
    struct report profile = {0};
    bool ok = workbench_open(&bench, table, COUNT(table), count, arguments, err) &&
              workbench_make_inputs(&bench, err) && measure(&bench, &timing, err) &&
              (!bench.profile || snapshot_report(bench.snapshot, bench.job_number, REPORT_PROFILE, bench.lane,
                                                 bench.inputs, &profile, err)) &&
              (!bench.json || print_json(as_json(&bench, &timing, &profile), err));
    if (ok && !bench.json) print_text(&bench, &timing, &profile);
    report_free(&profile);
    workbench_close(&bench);
    return ok;
}

static void print_help(void) {
    puts("Usage: hearth bench MODEL [FLAGS]\n\n"
         "Times the engine alone, with no HTTP, on made-up inputs. MODEL is a file or a model's folder.\n");
    options_print_help(table, COUNT(table));
}

const struct command bench_command = {"bench", "Time a model on the engine alone", bench_model, print_help};
