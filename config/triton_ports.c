/* Holds a job to what its config.pbtxt declares: once when it loads, and then for each request. */
#include "config/triton_config.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct phrase triton_type_name(enum dtype dtype) {
    struct phrase name;
    snprintf(name.text, sizeof name.text, "TYPE_%s", dtype_name(dtype));
    return name;
}

const struct declared_port *triton_port(const struct triton_config *config, enum side side, const char *name) {
    return config ? digest_table_find(&config->by_name[side], digest_of_text(name)) : NULL;
}

bool triton_shows(const struct triton_config *config, enum side side, const char *name) {
    return side == SIDE_INPUT || !config || !config->port_count[side] || triton_port(config, side, name);
}

static bool shapes_agree(const struct shape *a, const struct shape *b) {
    bool agree = a->rank == b->rank;
    for (int axis = 0; agree && axis < a->rank; axis++)
        agree = a->dim[axis] < 0 || b->dim[axis] < 0 || a->dim[axis] == b->dim[axis];
    return agree;
}

bool triton_adapt_shape(const struct triton_config *config, enum side side, const char *name, struct shape *shape,
                        struct error *err) {
    const struct declared_port *port = triton_port(config, side, name);
    const struct shape *from = !port ? shape : side == SIDE_INPUT ? &port->wire : &port->model;
    if (!shapes_agree(shape, from))
        return error_set(err, ERR_INVALID, "%s '%s' has shape %s, but config.pbtxt expects %s", side_name(side), name,
                         shape_text(shape).text, shape_text(from).text);
    int64_t most = config && side == SIDE_INPUT ? config->max_batch_size : 0;
    if (most && shape->rank && shape->dim[0] > most)
        return error_set(err, ERR_INVALID, "input '%s' has a batch size of %" PRId64 ", but max_batch_size is %" PRId64,
                         name, shape->dim[0], most);
    if (!port || !port->reshaped) return true;
    struct shape adapted = side == SIDE_INPUT ? port->model : port->wire;
    for (int axis = 0, source = 0; axis < adapted.rank; axis++) { /* Free dimensions pair up in order. */
        if (adapted.dim[axis] >= 0) continue;
        while (from->dim[source] >= 0) source++;
        adapted.dim[axis] = shape->dim[source++];
    }
    *shape = adapted;
    return true;
}

static bool check_port(const struct triton_config *config, const struct signature *signature, enum side side,
                       const struct declared_port *declared, struct error *err) {
    int count, position = signature_find(signature, side, declared->name);
    const struct port_info *ports = signature_ports(signature, side, &count);
    if (position < 0) {
        struct phrase names = {""};
        for (int i = 0; i < count; i++) phrase_append(&names, " '%s'", ports[i].name);
        return error_set(err, ERR_INVALID, "the model has no %s '%s', only%s", side_name(side), declared->name,
                         names.text);
    }
    const struct port_info *port = &ports[position];
    return (port->dtype == declared->dtype && shapes_agree(&port->shape, &declared->model)) ||
           error_set(err, ERR_INVALID, "%s '%s' is declared as %s %s%s, but the model has %s %s", side_name(side),
                     port->name, dtype_name(declared->dtype), shape_text(&declared->model).text,
                     config->max_batch_size ? " (max_batch_size adds the first dimension)" : "",
                     dtype_name(port->dtype), shape_text(&port->shape).text);
}

static bool check_batch_dimension(const struct triton_config *config, const struct signature *signature,
                                  struct error *err) {
    for (const struct port_info *port = signature->inputs; port < signature->inputs + signature->input_count; port++) {
        int64_t first = port->shape.rank ? port->shape.dim[0] : 0;
        if (config->max_batch_size && first >= 0 && !(first == 1 && config->max_batch_size == 1))
            return error_set(err, ERR_INVALID,
                             "max_batch_size is %" PRId64 ", but input '%s' %s has no free first dimension",
                             config->max_batch_size, port->name, shape_text(&port->shape).text);
    }
    return true;
}

/* Makes a warm-up's inputs from the job's examples, which are random. */
static bool make_inputs(const struct triton_config *config, const struct warmup *warmup, const struct job_info *info,
                        struct shape shapes[], struct tensor inputs[], struct error *err) {
    const struct signature *signature = &info->signature;
    const struct warmup_input *end = warmup->inputs + warmup->input_count;
    for (int i = 0; i < signature->input_count; i++) shapes[i].rank = -1;
    for (const struct warmup_input *input = warmup->inputs; input < end; input++) {
        int position = signature_find(signature, SIDE_INPUT, input->port.name);
        if (position < 0) return error_set(err, ERR_INVALID, "the model has no input '%s'", input->port.name);
        if (position >= signature->input_count) continue;
        shapes[position] = input->port.wire;
        if (config->max_batch_size) shapes[position].dim[0] = warmup->rows;
        if (!shape_check(&shapes[position], err) ||
            !triton_adapt_shape(config, SIDE_INPUT, input->port.name, &shapes[position], err))
            return false;
    }
    if (!job_example_inputs(info->job, shapes, inputs, err)) return false;
    for (const struct warmup_input *input = warmup->inputs; input < end; input++) {
        struct tensor *tensor = &inputs[signature_find(signature, SIDE_INPUT, input->port.name)];
        if (tensor >= inputs + signature->input_count) continue;
        size_t bytes = tensor_bytes(tensor), row = bytes / (config->max_batch_size ? (size_t)warmup->rows : 1);
        if (input->data && input->size < row)
            return error_set(err, ERR_INVALID, "input '%s' needs %zu bytes, but its file has %zu", input->port.name,
                             row, input->size);
        if (!input->random) memset(tensor->data, 0, bytes);
        for (size_t at = 0; input->data && at < bytes; at += row) memcpy((char *)tensor->data + at, input->data, row);
    }
    return true;
}

static bool warm_up(const struct triton_config *config, const struct warmup *warmup, struct snapshot *snapshot,
                    struct error *err) {
    enum { MOST_RUNS = 8 }; /* A plan is warm after its first. */
    int count;
    const struct job_info *info = snapshot_jobs(snapshot, &count);
    const struct job *job = info->job;
    const struct signature *signature = &info->signature;
    struct pool pool = {0};
    struct shape *shapes = POOL_NEW(&pool, struct shape, signature->input_count);
    struct tensor *inputs = POOL_NEW(&pool, struct tensor, signature->input_count + signature->optional_count);
    struct call call = {inputs, POOL_NEW(&pool, struct tensor, signature->output_count)};
    struct lane *lane = NULL;
    bool ok = ((shapes && inputs && call.outputs) || error_no_memory(err)) &&
              make_inputs(config, warmup, info, shapes, inputs, err) && job_check_inputs(job, inputs, err) &&
              lane_open(job_device(job), LANE_SIDE, &lane, err);
    for (int64_t run = 0; ok && run < MIN(warmup->runs, MOST_RUNS); run++) {
        lane_run(lane, snapshot_weights(snapshot), (struct call *[]){&call}, 1);
        ok = !call.error.code || error_set(err, call.error.code, "%s", call.error.message);
        for (int i = 0; ok && i < signature->output_count; i++) tensor_free(&call.outputs[i]);
    }
    lane_close(lane);
    for (int i = 0; inputs && i < signature->input_count; i++) tensor_free(&inputs[i]);
    pool_free(&pool);
    return ok || error_wrap(err, "model_warmup '%s'", warmup->name);
}

bool triton_config_check(const struct triton_config *config, struct snapshot *snapshot, struct error *err) {
    int count;
    const struct signature *signature = &snapshot_jobs(snapshot, &count)->signature;
    for (enum side side = SIDE_INPUT; side <= SIDE_OUTPUT; side++)
        for (int i = 0; i < config->port_count[side]; i++)
            if (!check_port(config, signature, side, &config->ports[side][i], err)) return false;
    if (!check_batch_dimension(config, signature, err)) return false;
    for (int i = 0; i < config->warmup_count; i++)
        if (!warm_up(config, &config->warmups[i], snapshot, err)) return false;
    if (config->ignored)
        log_info("model '%s': config.pbtxt: ignoring what only tunes Triton: %s", config->name, config->ignored);
    return true;
}
