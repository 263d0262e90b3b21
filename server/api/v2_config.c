/* The model configuration extension: config.pbtxt, completed from the job. */
#include "proto/message.h"
#include "proto/model_config.pb-c.h"
#include "server/api/v2.h"
#include <string.h>

static json_t *ports_of(const struct lease *lease, enum side side, bool batched) {
    const struct triton_config *config = lease->settings->triton;
    int count;
    const struct port_info *ports = signature_ports(lease_signature(lease), side, &count);
    const json_t *declared = config ? json_object_get(config->message, side_name(side)) : NULL;
    json_t *list = declared ? json_deep_copy(declared) : json_array();
    for (const struct port_info *port = ports;
         port < ports + count - (side == SIDE_INPUT ? lease_signature(lease)->optional_count : 0); port++)
        if (!triton_port(config, side, port->name) && triton_shows(config, side, port->name))
            json_push(&list,
                      json_pack("{s:o,s:s,s:o}", "name", json_text(port->name), "data_type",
                                triton_type_name(port->dtype).text, "dims", describe_shape(&port->shape, batched)));
    return list;
}

static json_t *instances_of(const struct lease *lease) {
    const char *device = device_name(lease->device), *number = strchr(device, ':');
    bool on_host = device_is_host(lease->device);
    json_t *gpus = json_array();
    if (!on_host) json_push(&gpus, json_integer(number ? strtol(number + 1, NULL, 10) : 0));
    return json_pack("[{s:o,s:s,s:i,s:o}]", "name", json_text(lease->model), "kind", on_host ? "KIND_CPU" : "KIND_GPU",
                     "count", device_lanes(lease->device), "gpus", gpus);
}

static void put_if_absent(json_t **config, const char *key, json_t *value) {
    if (json_object_get(*config, key))
        json_decref(value);
    else
        json_put(config, key, value);
}

static json_t *describe_config(struct http_request *request, const struct lease *lease) {
    (void)request;
    const struct model_settings *settings = lease->settings;
    const struct job *job = snapshot_job(lease->snapshot);
    int64_t batch_size = shown_batch_size(job, settings);
    json_t *config = settings->triton ? json_deep_copy(settings->triton->message) : json_object();
    json_put(&config, "name", json_text(lease->model));
    put_if_absent(&config, "platform", json_string(snapshot_platform(lease->snapshot)));
    put_if_absent(&config, "backend", json_string("hearth"));
    put_if_absent(&config, "version_policy",
                  settings->triton ? json_pack("{s:{s:i}}", "latest", "num_versions", 1) : json_pack("{s:{}}", "all"));
    json_put(&config, "max_batch_size", json_integer(batch_size));
    json_put(&config, "input", ports_of(lease, SIDE_INPUT, batch_size));
    json_put(&config, "output", ports_of(lease, SIDE_OUTPUT, batch_size));
    json_put(&config, "instance_group", instances_of(lease));
    if (batch_size && !job_batching_obstacle(job))
        put_if_absent(&config, "dynamic_batching",
                      json_pack("{s:I}", "max_queue_delay_microseconds", (json_int_t)settings->max_delay_us));
    if (config && message_add_defaults(&inference__model_config__descriptor, config)) return config;
    json_decref(config);
    return NULL;
}

bool v2_model_config(struct http_request *request, struct error *err) {
    return reply_about_model(request, describe_config, err);
}
