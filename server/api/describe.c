#include "server/api/describe.h"

bool find_port(const struct signature *signature, const struct triton_config *config, enum side side, const char *name,
               int *position, struct error *err) {
    int count;
    const struct port_info *ports = signature_ports(signature, side, &count);
    *position = signature_find(signature, side, name);
    if (*position >= 0 && triton_shows(config, side, ports[*position].name)) return true;
    error_set(err, ERR_INVALID, "there is no %s '%.200s'; the %ss are:", side_name(side), name, side_name(side));
    for (int i = 0; i < count; i++)
        if (triton_shows(config, side, ports[i].name))
            error_set(err, ERR_INVALID, "%s '%s'", err->message, ports[i].name);
    return false;
}

struct port_info shown_port(const struct triton_config *config, enum side side, const struct port_info *port) {
    const struct declared_port *declared = triton_port(config, side, port->name);
    return (struct port_info){port->name, port->dtype, declared ? declared->wire : port->shape};
}

int64_t shown_batch_size(const struct job *job, const struct model_settings *settings) {
    const struct triton_config *config = settings->triton;
    if (config && (json_object_get(config->message, "max_batch_size") || config->port_count[SIDE_INPUT] ||
                   config->port_count[SIDE_OUTPUT]))
        return config->max_batch_size;
    bool batches = !job_batching_obstacle(job);
    for (enum side side = SIDE_INPUT; side <= SIDE_OUTPUT; side++) {
        int count;
        const struct port_info *ports = signature_ports(job_signature(job), side, &count);
        for (int i = 0; i < count; i++) batches = batches && ports[i].shape.rank > 1 && ports[i].shape.dim[0] < 0;
    }
    return batches ? settings->max_rows : 0;
}

json_t *describe_shape(const struct shape *shape, int first) {
    json_t *dimensions = json_array();
    for (int axis = first; axis < shape->rank; axis++) json_push(&dimensions, json_integer(shape->dim[axis]));
    return dimensions;
}

json_t *describe_tensor(const struct port_info *port) {
    return json_pack("{s:o,s:s,s:o}", "name", json_text(port->name), "datatype", dtype_name(port->dtype), "shape",
                     describe_shape(&port->shape, 0));
}

json_t *describe_ports(const struct signature *signature, const struct triton_config *config, enum side side) {
    int count;
    const struct port_info *ports = signature_ports(signature, side, &count);
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        struct port_info shown = shown_port(config, side, &ports[i]);
        if (!triton_shows(config, side, shown.name)) continue;
        json_t *described = describe_tensor(&shown);
        if (side == SIDE_INPUT && i >= signature->input_count) json_put(&described, "optional", json_true());
        json_push(&list, described);
    }
    return list;
}
