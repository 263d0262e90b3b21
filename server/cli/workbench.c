#include "server/cli/workbench.h"
#include "server/api/describe.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool load(struct workbench *bench, struct error *err) {
    const struct model_location *location = &bench->location;
    if (!model_settings_read(location->folder, file_name(location->folder), NULL, &bench->settings, err)) return false;
    struct model_options options = model_settings_options(&bench->settings, location->checkpoint);
    if (bench->precision_name && !precision_parse(bench->precision_name, &options.precision, err)) return false;
    struct placement placement =
        bench->device_name ? (struct placement){&bench->device_name, 1} : bench->settings.placement;
    if (!device_open_placement(&placement, (int)bench->threads, &bench->device, err)) return false;
    options.device = bench->device;
    int64_t started = clock_ns();
    if (!snapshot_open(location->file, &options, &bench->snapshot, err)) return false;
    bench->load_seconds = (double)(clock_ns() - started) / 1e9;
    if (!snapshot_find_job(bench->snapshot, bench->job_name, &bench->job_number, err)) return false;
    bench->jobs = snapshot_jobs(bench->snapshot, &bench->job_count);
    bench->job = bench->jobs[bench->job_number].job;
    bench->signature = &bench->jobs[bench->job_number].signature;
    return lane_open(bench->device, LANE_SERVING, &bench->lane, err);
}

bool workbench_open(struct workbench *bench, const struct option table[], size_t option_count, int count,
                    char *arguments[], struct error *err) {
    *bench = (struct workbench){0};
    struct options options = {table, option_count, bench, &bench->pool};
    log_configure(LOG_LEVEL_WARNING, LOG_FORMAT_TEXT);
    if (!options_set_defaults(&options, err) || !options_read_flags(&options, count, arguments, "model", err))
        return false;
    if (bench->models.count != 1) return error_set(err, ERR_INVALID, "name one model: a file, or a model's folder");
    return model_locate(bench->models.items[0], &bench->location, err) && load(bench, err);
}

/* "1x128", or nothing for a scalar. */
static bool parse_shape(const char *text, struct shape *out, struct error *err) {
    *out = (struct shape){0};
    for (char *end; *text; text = end + (*end && end[1] && strchr("xX,", *end))) {
        if (!isdigit((unsigned char)*text) || out->rank == MAX_RANK)
            return error_set(err, ERR_INVALID, "expected up to %d sizes, such as 1x128", MAX_RANK);
        out->dim[out->rank++] = strtoll(text, &end, 10);
    }
    return shape_check(out, err);
}

static bool read_shape_flag(struct workbench *bench, const char *flag, struct shape shapes[], struct error *err) {
    const char *equals = strrchr(flag, '=');
    if (!equals) return error_set(err, ERR_INVALID, "expected NAME=1x128");
    const char *name = pool_format(&bench->pool, "%.*s", (int)(equals - flag), flag);
    if (!name) return error_no_memory(err);
    int position;
    return find_port(bench->signature, NULL, SIDE_INPUT, name, &position, err) &&
           parse_shape(equals + 1, &shapes[position], err);
}

bool workbench_make_inputs(struct workbench *bench, struct error *err) {
    int count = bench->signature->input_count;
    struct shape *shapes = POOL_NEW(&bench->pool, struct shape, count + bench->signature->optional_count);
    bench->inputs = POOL_NEW(&bench->pool, struct tensor, count);
    if (!shapes || !bench->inputs) return error_no_memory(err);
    for (int i = 0; i < count; i++) shapes[i].rank = -1;
    for (int i = 0; i < bench->shapes.count; i++)
        if (!read_shape_flag(bench, bench->shapes.items[i], shapes, err))
            return error_wrap(err, "--shape %s", bench->shapes.items[i]);
    return job_example_inputs(bench->job, shapes, bench->inputs, err) &&
           job_check_inputs(bench->job, bench->inputs, err);
}

void workbench_close(struct workbench *bench) {
    for (int i = 0; bench->inputs && i < bench->signature->input_count; i++) tensor_free(&bench->inputs[i]);
    lane_close(bench->lane);
    snapshot_release(bench->snapshot);
    device_close(bench->device);
    model_settings_free(&bench->settings);
    pool_free(&bench->pool);
}

json_t *workbench_shapes_json(const struct workbench *bench) {
    json_t *shapes = json_object();
    for (int i = 0; i < bench->signature->input_count; i++)
        json_put(&shapes, bench->signature->inputs[i].name, describe_shape(&bench->inputs[i].shape, 0));
    return shapes;
}

void workbench_print_shapes(const struct workbench *bench) {
    for (int i = 0; i < bench->signature->input_count; i++)
        printf("%s%s %s", i ? ", " : "", bench->signature->inputs[i].name, shape_text(&bench->inputs[i].shape).text);
}

bool print_json(json_t *value, struct error *err) {
    if (!value) return error_no_memory(err);
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
    return true;
}
