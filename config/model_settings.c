#include "config/model_settings.h"
#include "config/text_file.h"
#include "config/triton_config.h"
#include <string.h>
#include <sys/stat.h>

#define AT(field) offsetof(struct model_settings, field)

enum { MOST_JOBS = 256 };

static const struct option job_table[] = {
    {"file", OPTION_TEXT, offsetof(struct job_request, file)},
    {"inputs", OPTION_LIST, offsetof(struct job_request, inputs)},
    {"outputs", OPTION_LIST, offsetof(struct job_request, outputs)},
};
static const struct record_type job_record = {job_table, COUNT(job_table), sizeof(struct job_request)};

static const struct option table[] = {
    {"precision", OPTION_PRECISION, AT(precision)},
    {"batching.max_rows", OPTION_INTEGER, AT(max_rows), "64", NULL, 1, INT32_MAX},
    {"batching.max_delay_us", OPTION_INTEGER, AT(max_delay_us), "0", NULL, 0, MAX_DELAY_US},
    {"version", OPTION_INTEGER, AT(version), NULL, NULL, 0, INT64_MAX},
    {"version_labels", OPTION_PAIRS, AT(version_labels)},
    {"live", OPTION_TEXT, AT(live)},
    {"keep.disk", OPTION_INTEGER, AT(keep_disk), NULL, NULL, 0, INT32_MAX},
    {"from", OPTION_TEXT, AT(from)},
    {"placement.devices", OPTION_LIST, AT(devices)},
    {"placement.view", OPTION_CHOICE, AT(view), .choices = "mirrored|consistent"},
    {"placement.sbp", OPTION_PAIRS, AT(sbp)},
    {"placement.parts", OPTION_PAIRS, AT(parts)},
    {"placement.timeout_ms", OPTION_INTEGER, AT(placement.timeout_ms), NULL, NULL, 1, INT32_MAX},
    {"scores", OPTION_CHOICE, AT(media.scoring), .choices = SCORING_CHOICES},
    {"text.pooling", OPTION_CHOICE, AT(media.pooling), .choices = POOLING_CHOICES},
    {"text.max_tokens", OPTION_INTEGER, AT(media.max_tokens), NULL, NULL, 1, INT32_MAX},
    {"text.truncate", OPTION_BOOL, AT(media.truncate)},
    {"image.resize", OPTION_TEXT, AT(media.resize)},
    {"image.crop", OPTION_TEXT, AT(media.crop)},
    {"image.filter", OPTION_CHOICE, AT(media.filter), .choices = FILTER_CHOICES},
    {"image.channels", OPTION_CHOICE, AT(media.channels), .choices = "rgb|bgr"},
    {"image.divide_by", OPTION_LIST, AT(media.divisor)},
    {"image.mean", OPTION_LIST, AT(media.mean)},
    {"image.std", OPTION_LIST, AT(media.deviation)},
    {"image.max_pixels", OPTION_INTEGER, AT(media.max_pixels), "67108864", NULL, 1, INT32_MAX},
    {"jobs", OPTION_RECORDS, AT(jobs), .most = MOST_JOBS, .record = &job_record},
    {"initialize.variables", OPTION_LIST, AT(seeding.variables)},
    {"initialize.seed", OPTION_INTEGER, AT(seeding.seed), NULL, NULL, 0, INT64_MAX},
};

/* Gives NULL for a file that is not there. A link to nothing is there, and fails when it is read. */
static bool find_file(struct model_settings *settings, const char *folder, const char *name, const char **path,
                      struct error *err) {
    *path = pool_format(&settings->pool, "%s/%s", folder, name);
    if (!*path) return error_no_memory(err);
    struct stat status;
    if (lstat(*path, &status) != 0) *path = NULL;
    return true;
}

bool labels_read(struct model_settings *settings, const char *path, struct text_list *out, struct error *err) {
    char *rest;
    if (!text_file_read(path, &settings->pool, &rest, err)) return false;
    digest_add_text(&settings->digest, rest);
    while (*rest) {
        const char *label = rest;
        rest += strcspn(rest, "\r\n");
        size_t ending = rest[0] == '\r' && rest[1] == '\n' ? 2 : rest[0] != '\0';
        char *end = rest;
        while (end > label && (end[-1] == ' ' || end[-1] == '\t')) end--;
        *end = '\0';
        rest += ending;
        if (utf8_fault(label))
            return error_set(err, ERR_INVALID, "%s: line %d is not UTF-8: save the file as UTF-8", path,
                             out->count + 1);
        if (!POOL_APPEND(&settings->pool, out->items, out->count, label)) return error_no_memory(err);
    }
    return true;
}

static bool read_yaml(struct options *options, const char *path, struct error *err) {
    struct model_settings *settings = options->target;
    if (!options_read_yaml(options, path, &settings->digest, err)) return false;
    for (int i = 1; i < settings->version_labels.count; i += 2) {
        const char *const *value = &settings->version_labels.items[i];
        if ((*value)[strspn(*value, "0123456789")])
            return error_set(err, ERR_INVALID, "%s: version_labels: '%s' must name a version, not '%s'", path,
                             value[-1], *value);
    }
    const struct job_request *jobs = settings->jobs.items;
    for (int i = 0; i < settings->jobs.count; i++) {
        if (strchr(jobs[i].name, '/'))
            return error_set(err, ERR_INVALID, "%s: jobs: '%s' cannot be part of a URL, as it has a '/'", path,
                             jobs[i].name);
        if (!jobs[i].file && !jobs[i].inputs.count && !jobs[i].outputs.count)
            return error_set(err, ERR_INVALID, "%s: jobs: '%s' needs a file, inputs or outputs", path, jobs[i].name);
    }
    if (settings->from && (settings->jobs.count || settings->seeding.variables.count))
        return error_set(err, ERR_INVALID, "%s: a tenant has the jobs of '%s', and takes neither jobs nor initialize",
                         path, settings->from);
    settings->has_precision = options_given(options, "precision");
    return true;
}

static const struct placement_rule *rules_of(struct model_settings *settings, const struct text_list *pairs,
                                             int *count) {
    struct placement_rule *rules = POOL_NEW(&settings->pool, struct placement_rule, *count = pairs->count / 2);
    for (int i = 0; rules && i < pairs->count; i += 2)
        rules[i / 2] = (struct placement_rule){pairs->items[i], pairs->items[i + 1]};
    return rules;
}

static bool make_placement(struct model_settings *settings, struct error *err) {
    struct placement *placement = &settings->placement;
    placement->devices = settings->devices.items;
    placement->device_count = settings->devices.count;
    placement->consistent = settings->view == VIEW_CONSISTENT;
    placement->sbp = rules_of(settings, &settings->sbp, &placement->sbp_count);
    placement->parts = rules_of(settings, &settings->parts, &placement->part_count);
    return (placement->sbp && placement->parts) || error_no_memory(err);
}

bool model_settings_read(const char *folder, const char *name, const char *config_json, struct model_settings *out,
                         struct error *err) {
    *out = (struct model_settings){.version = -1, .keep_disk = -1};
    struct options options = {table, COUNT(table), out, &out->pool};
    const char *yaml, *misnamed, *pbtxt, *labels;
    if (!options_set_defaults(&options, err) || !find_file(out, folder, "model.yaml", &yaml, err) ||
        !find_file(out, folder, "model.yml", &misnamed, err) || !find_file(out, folder, "config.pbtxt", &pbtxt, err) ||
        !find_file(out, folder, "labels.txt", &labels, err))
        return false;
    if (misnamed && !yaml) return error_set(err, ERR_INVALID, "%s must be named model.yaml", misnamed);
    return (!(pbtxt || config_json) || triton_config_read(out, folder, name, pbtxt, config_json, err)) &&
           (!yaml || read_yaml(&options, yaml, err)) && (!labels || labels_read(out, labels, &out->labels, err)) &&
           make_placement(out, err);
}

struct model_options model_settings_options(const struct model_settings *settings, const char *checkpoint) {
    return (struct model_options){.precision = settings->precision,
                                  .checkpoint = *checkpoint ? checkpoint : NULL,
                                  .jobs = settings->jobs.items,
                                  .job_count = settings->jobs.count,
                                  .seeding = settings->seeding,
                                  .positional_names = triton_port(settings->triton, SIDE_INPUT, "INPUT_0") ||
                                                      triton_port(settings->triton, SIDE_OUTPUT, "OUTPUT_0")};
}

static void digest_list(struct digest *digest, struct text_list list) {
    digest_add_number(digest, list.count);
    for (int i = 0; i < list.count; i++) digest_add_text(digest, list.items[i]);
}

struct digest model_settings_jobs_digest(const struct model_settings *settings) {
    struct model_options options = model_settings_options(settings, "");
    struct digest digest = {(uint64_t)options.seeding.seed, options.positional_names};
    digest_list(&digest, options.seeding.variables);
    for (int i = 0; i < options.job_count; i++) {
        digest_add_text(&digest, options.jobs[i].name);
        digest_add_text(&digest, options.jobs[i].file ? options.jobs[i].file : "");
        digest_list(&digest, options.jobs[i].inputs);
        digest_list(&digest, options.jobs[i].outputs);
    }
    return digest;
}

bool model_settings_check(const struct model_settings *settings, struct snapshot *snapshot, struct error *err) {
    return !settings->triton || triton_config_check(settings->triton, snapshot, err) || error_wrap(err, "config.pbtxt");
}

void model_settings_free(struct model_settings *settings) {
    triton_config_free(settings->triton);
    pool_free(&settings->pool);
    settings->triton = NULL;
}
