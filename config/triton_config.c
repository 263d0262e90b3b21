#include "config/triton_config.h"
#include "config/text_file.h"
#include "proto/message.h"
#include "proto/model_config.pb-c.h"
#include <string.h>

struct reading {
    struct model_settings *settings;
    struct triton_config *config;
    const char *folder;
    struct error *err;
};

static const char *text_of(const json_t *message, const char *field) {
    const char *text = json_string_value(json_object_get(message, field));
    return text ? text : "";
}

static int64_t number_of(const json_t *message, const char *field) {
    return json_integer_value(json_object_get(message, field));
}

static bool is_set(const json_t *message, const char *field) {
    const json_t *value = json_object_get(message, field);
    return value && !json_is_false(value) && !(json_is_string(value) && !json_string_length(value));
}

static bool is_one_of(const char *text, const char *const choices[]) {
    while (*choices && strcmp(text, *choices) != 0) choices++;
    return *choices;
}

static bool refuse_set(const json_t *message, const char *const fields[], struct error *err) {
    for (; *fields; fields++)
        if (is_set(message, *fields))
            return error_set(err, ERR_UNSUPPORTED, "'%s' is not supported, and answers would differ without it",
                             *fields);
    return true;
}

static bool check_supported(const json_t *message, const char *name, struct error *err) {
    static const char *const engines[] = {"", "onnxruntime", "onnxruntime_onnx", "oneflow", "hearth", NULL};
    static const char *const changing[] = {"sequence_batching", "ensemble_scheduling",     "batch_input",
                                           "batch_output",      "model_repository_agents", NULL};
    const char *given = text_of(message, "name");
    if (*given && strcmp(given, name) != 0)
        return error_set(err, ERR_INVALID, "it names the model '%s', but the folder is '%s'", given, name);
    if (!refuse_set(message, changing, err) ||
        !refuse_set(json_object_get(message, "model_transaction_policy"), (const char *[]){"decoupled", NULL}, err))
        return false;
    for (const char *const *field = (const char *[]){"backend", "platform", NULL}; *field; field++)
        if (!is_one_of(text_of(message, *field), engines))
            return error_set(err, ERR_UNSUPPORTED, "%s '%s' is not supported: export the model to ONNX", *field,
                             text_of(message, *field));
    return true;
}

/* A file that the config names must lie in the model's folder. */
static bool check_relative(const char *field, const char *name, struct error *err) {
    return !path_leaves_folder(name) || error_set(err, ERR_INVALID, "%s '%s' leaves the model's folder", field, name);
}

static const char *path_of(struct reading *reading, const json_t *message, const char *field, const char *subfolder) {
    if (!check_relative(field, text_of(message, field), reading->err)) return NULL;
    char *path = pool_format(&reading->settings->pool, "%s/%s%s", reading->folder, subfolder, text_of(message, field));
    if (!path) error_no_memory(reading->err);
    return path;
}

static bool read_shape(const json_t *dims, bool batched, struct shape *out, struct error *err) {
    *out = (struct shape){batched, {-1}};
    if (json_array_size(dims) + batched > MAX_RANK)
        return error_set(err, ERR_UNSUPPORTED, "it has more than %d dimensions", MAX_RANK);
    size_t index;
    json_t *each;
    json_array_foreach (dims, index, each)
        if ((out->dim[out->rank++] = json_integer_value(each)) < -1)
            return error_set(err, ERR_INVALID, "a dimension is below -1");
    return true;
}

/* The count of free dimensions, and the product of the others. */
static int free_dimensions(const struct shape *shape, double *fixed) {
    int count = 0;
    *fixed = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        count += shape->dim[axis] < 0;
        *fixed *= shape->dim[axis] < 0 ? 1 : (double)shape->dim[axis];
    }
    return count;
}

static bool read_port(struct reading *reading, const json_t *message, struct declared_port *port) {
    static const char *const changing[] = {"is_shape_tensor", "allow_ragged_batch", "is_non_linear_format_io", NULL};
    struct error *err = reading->err;
    const char *type = text_of(message, "data_type");
    if (!*type) return error_set(err, ERR_INVALID, "'data_type' is missing");
    if (!dtype_parse(type + strlen("TYPE_"), &port->dtype))
        return error_set(err, ERR_UNSUPPORTED, "%s is not supported", type);
    const json_t *dims = json_object_get(message, "dims"), *reshape = json_object_get(message, "reshape");
    bool batched = reading->config->max_batch_size > 0;
    port->reshaped = reshape;
    if (!refuse_set(message, changing, err) || !read_shape(dims, batched, &port->wire, err) ||
        !read_shape(reshape ? json_object_get(reshape, "shape") : dims, batched, &port->model, err))
        return false;
    double wire_size, model_size;
    if (free_dimensions(&port->wire, &wire_size) != free_dimensions(&port->model, &model_size) ||
        wire_size != model_size)
        return error_set(err, ERR_INVALID, "'dims' and 'reshape' differ in size");
    if (!is_set(message, "label_filename")) return true;
    const char *path = path_of(reading, message, "label_filename", "");
    return path && labels_read(reading->settings, path, &port->labels, err);
}

static bool read_ports(struct reading *reading, enum side side) {
    struct triton_config *config = reading->config;
    json_t *list = json_object_get(config->message, side_name(side)), *each;
    config->ports[side] = POOL_NEW(&reading->settings->pool, struct declared_port, json_array_size(list));
    if (!config->ports[side]) return error_no_memory(reading->err);
    size_t index;
    json_array_foreach (list, index, each) {
        const char *name = config->ports[side][index].name = text_of(each, "name");
        bool ok = triton_port(config, side, name) ? error_set(reading->err, ERR_INVALID, "it is listed twice")
                                                  : read_port(reading, each, &config->ports[side][index]);
        if (!ok) return error_wrap(reading->err, "%s '%s'", side_name(side), name);
        if (!digest_table_put(&config->by_name[side], digest_of_text(name), &config->ports[side][index]))
            return error_no_memory(reading->err);
        config->port_count[side]++;
    }
    return true;
}

static bool read_warmup(struct reading *reading, const json_t *message, struct warmup *warmup) {
    struct pool *pool = &reading->settings->pool;
    json_t *inputs = json_object_get(message, "inputs"), *each;
    *warmup = (struct warmup){text_of(message, "name"), MAX(number_of(message, "batch_size"), 1),
                              MAX(number_of(message, "count"), 1),
                              POOL_NEW(pool, struct warmup_input, json_object_size(inputs))};
    if (!warmup->inputs) return error_no_memory(reading->err);
    const char *name;
    json_object_foreach (inputs, name, each) {
        struct warmup_input *input = &warmup->inputs[warmup->input_count++];
        input->port.name = name;
        input->random = is_set(each, "random_data");
        if (!read_port(reading, each, &input->port)) return error_wrap(reading->err, "input '%s'", name);
        if (!is_set(each, "input_data_file")) continue;
        const char *path = path_of(reading, each, "input_data_file", "warmup/");
        if (!path || !small_file_read(path, pool, &input->data, &input->size, reading->err)) return false;
    }
    return true;
}

static bool read_warmups(struct reading *reading) {
    struct triton_config *config = reading->config;
    json_t *list = json_object_get(config->message, "model_warmup"), *each;
    config->warmups = POOL_NEW(&reading->settings->pool, struct warmup, json_array_size(list));
    if (!config->warmups) return error_no_memory(reading->err);
    size_t index;
    json_array_foreach (list, index, each)
        if (!read_warmup(reading, each, &config->warmups[config->warmup_count++]))
            return error_wrap(reading->err, "model_warmup '%s'", text_of(each, "name"));
    return true;
}

static bool read_version_policy(struct model_settings *settings, const json_t *policy, struct error *err) {
    json_t *specific = json_object_get(policy, "specific"), *versions = json_object_get(specific, "versions"), *each;
    settings->version_policy = specific ? VERSIONS_SPECIFIC : is_set(policy, "all") ? VERSIONS_ALL : VERSIONS_LATEST;
    settings->latest_versions = MAX(number_of(json_object_get(policy, "latest"), "num_versions"), 1);
    size_t index;
    json_array_foreach (versions, index, each)
        if (!POOL_APPEND(&settings->pool, settings->versions, settings->version_count, json_integer_value(each)))
            return error_no_memory(err);
    return true;
}

static void read_batching(struct model_settings *settings, struct triton_config *config) {
    const json_t *batching = json_object_get(config->message, "dynamic_batching");
    const json_t *policy = json_object_get(batching, "default_queue_policy");
    if (config->max_batch_size) settings->max_rows = config->max_batch_size;
    settings->max_delay_us = MIN(number_of(batching, "max_queue_delay_microseconds"), MAX_DELAY_US);
    config->priority_levels = number_of(batching, "priority_levels");
    config->default_priority = number_of(batching, "default_priority_level");
    config->max_queue = number_of(policy, "max_queue_size");
    if (strcmp(text_of(policy, "timeout_action"), "DELAY") != 0)
        config->timeout_us = number_of(policy, "default_timeout_microseconds");
}

/* A group on the first GPU, or on any, leaves the choice to the server, so the model also serves where there is none.
 */
static bool read_device(struct model_settings *settings, const json_t *group, struct error *err) {
    const json_t *gpus = json_object_get(group, "gpus");
    bool on_cpu = strcmp(text_of(group, "kind"), "KIND_CPU") == 0,
         on_first = json_array_size(gpus) == 1 && json_integer_value(json_array_get(gpus, 0)) == 0;
    for (size_t i = 0; i < (on_cpu ? 1 : on_first ? 0 : json_array_size(gpus)); i++) {
        const char *name =
            on_cpu ? "cpu" : pool_format(&settings->pool, "cuda:%lld", json_integer_value(json_array_get(gpus, i)));
        if (!name || !POOL_APPEND(&settings->pool, settings->devices.items, settings->devices.count, name))
            return error_no_memory(err);
    }
    return true;
}

static bool note_ignored(struct reading *reading, const char *field, bool applies) {
    struct triton_config *config = reading->config;
    if (!applies) return true;
    config->ignored = config->ignored ? pool_format(&reading->settings->pool, "%s, %s", config->ignored, field) : field;
    return config->ignored || error_no_memory(reading->err);
}

static bool list_ignored(struct reading *reading) {
    static const char *const tuning[] = {"optimization", "parameters",       "response_cache",     "metric_tags",
                                         "runtime",      "model_operations", "cc_model_filenames", "model_metrics"};
    static const char *const batch_tuning[] = {"preferred_batch_size", "preserve_ordering", "priority_queue_policy"};
    const json_t *message = reading->config->message, *groups = json_object_get(message, "instance_group");
    const json_t *first = json_array_get(groups, 0), *batching = json_object_get(message, "dynamic_batching");
    bool ok = note_ignored(reading, "instance_group's further instances",
                           json_array_size(groups) > 1 || number_of(first, "count") > 1);
    for (size_t i = 0; i < COUNT(tuning); i++) ok = ok && note_ignored(reading, tuning[i], is_set(message, tuning[i]));
    for (size_t i = 0; i < COUNT(batch_tuning); i++)
        ok = ok && note_ignored(reading, batch_tuning[i], is_set(batching, batch_tuning[i]));
    return ok;
}

static bool interpret(struct reading *reading) {
    struct model_settings *settings = reading->settings;
    struct triton_config *config = reading->config;
    const json_t *message = config->message;
    struct error *err = reading->err;
    config->max_batch_size = number_of(message, "max_batch_size");
    if (config->max_batch_size < 0) return error_set(err, ERR_INVALID, "max_batch_size is negative");
    if (is_set(message, "default_model_filename")) settings->model_file = text_of(message, "default_model_filename");
    read_batching(settings, config);
    return check_supported(message, config->name, err) &&
           check_relative("default_model_filename", text_of(message, "default_model_filename"), err) &&
           read_ports(reading, SIDE_INPUT) && read_ports(reading, SIDE_OUTPUT) && read_warmups(reading) &&
           read_version_policy(settings, json_object_get(message, "version_policy"), err) &&
           read_device(settings, json_array_get(json_object_get(message, "instance_group"), 0), err) &&
           list_ignored(reading);
}

static bool parse_json(const char *text, json_t **out, struct error *err) {
    json_t *given;
    if (!json_read(text, strlen(text), JSON_REJECT_DUPLICATES, &given, NULL, err)) return false;
    bool ok = message_from_json(&inference__model_config__descriptor, given, out, err);
    json_decref(given);
    return ok;
}

bool triton_config_read(struct model_settings *settings, const char *folder, const char *name, const char *path,
                        const char *json, struct error *err) {
    struct triton_config *config = settings->triton = POOL_NEW(&settings->pool, struct triton_config, 1);
    if (!config || !(config->name = pool_format(&settings->pool, "%s", name))) return error_no_memory(err);
    char *text = NULL;
    if (!json && !text_file_read(path, &settings->pool, &text, err)) return false;
    digest_add_text(&settings->digest, json ? json : text);
    bool parsed = json ? parse_json(json, &config->message, err)
                       : message_from_text(&inference__model_config__descriptor, text, &config->message, err);
    return (parsed && interpret(&(struct reading){settings, config, folder, err})) ||
           error_wrap(err, "%s", json ? "config" : path);
}

void triton_config_free(struct triton_config *config) {
    if (!config) return;
    json_decref(config->message);
    for (enum side side = SIDE_INPUT; side <= SIDE_OUTPUT; side++) digest_table_free(&config->by_name[side]);
}
