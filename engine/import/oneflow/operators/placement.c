/* A job's ends and variables, and the ops that say how a blob is shared among devices or turns. */
#include "engine/import/oneflow/step.h"
#include <stdlib.h>
#include <string.h>

static struct node *variable(struct flow_step *step) {
    const struct order *order = step->order;
    if (step->op->stored < 0)
        return graph_fail(step->graph, ERR_INVALID, "the variable's file is missing (%s)", step->op->absence);
    step->declared = order->file->tensors[step->op->stored].dtype;
    return model_file_variable(order->file, order->overrides, step->op->stored, step->graph);
}

/* The job's own inputs are never lowered. */
static struct node *stray_input(struct flow_step *step) {
    return graph_fail(step->graph, ERR_INVALID, "an output needs this input, and the signature does not have it");
}

static struct node *output(struct flow_step *step) {
    struct error err;
    enum dtype dtype;
    if (!flow_dtype(field(field(step->op->attributes, "blob_conf"), "data_type"), step->in[0]->dtype, &dtype, &err))
        return graph_fail(step->graph, err.code, "%s", err.message);
    step->declared = dtype;
    return build_cast(step->graph, step->in[0], dtype_widened(dtype));
}

/* An axis of -1 means broadcast. */
static struct node *recast(const struct flow_step *step, int64_t axis) {
    if (!REQUIRE(step->graph, axis >= -1 && axis < rank_of(step->in[0]), "it splits an axis that its input lacks"))
        return NULL;
    return graph_add(step->graph, OP_RECAST, step->in, 1, &(union attributes){.along = {axis}});
}

/* Placements have one dimension, so a cast for a grid of devices asks for nothing; nor does one to a partial sum. */
static struct node *parallel_cast(struct flow_step *step) {
    static const char *const names[] = {"sbp_parallel", "nd_sbp", "parallel_distribution"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const json_t *value = flow_attribute(step, names[i]);
        const char *sbp = blob_count(value) == 1 ? blob_at(value, 0) : NULL;
        if (sbp && !strcmp(sbp, "B")) return recast(step, -1);
        if (sbp && !strncmp(sbp, "S(", 2)) return recast(step, strtol(sbp + 2, NULL, 10));
    }
    return step->in[0];
}

static struct node *mirrored_cast(struct flow_step *step) {
    const json_t *sbp = field(step->op->attributes, "sbp_parallel"), *split = field(sbp, "split_parallel");
    if (split) return recast(step, json_integer_value(field(split, "axis")));
    return field(sbp, "broadcast_parallel") ? recast(step, -1) : step->in[0];
}

/* The first parts take one more element each, where they cannot all be equal. */
static struct node *part_of(const struct flow_step *step, int axis, int64_t part, int64_t parts) {
    struct dims *dims = step->dims;
    int64_t extent = extent_of(step->in[0], axis), least = dim_divide(dims, extent, parts);
    int64_t larger = dim_subtract(dims, extent, dim_multiply(dims, least, parts));
    int64_t start = dim_add(dims, dim_multiply(dims, least, part), dim_min(dims, part, larger));
    return build_slice(step->graph, step->in[0], axis, start, 1, dim_add(dims, least, dim_less(dims, part, larger)));
}

static struct node *split(struct flow_step *step) {
    int axis = flow_axis(step, "axis", 0, rank_of(step->in[0]));
    for (int i = 0; i < step->output_count; i++) step->out[i] = part_of(step, axis, i, step->output_count);
    return NULL;
}

static struct node *unpack(struct flow_step *step) {
    return part_of(step, build_axis(step->graph, 0, rank_of(step->in[0])), step->variant,
                   flow_count(step, "unpack_num", 1));
}

static struct node *copies(struct flow_step *step) {
    for (int i = 0; i < step->output_count; i++) step->out[i] = step->in[i % step->input_count];
    return NULL;
}

const struct flow_operator flow_placement_operators[] = {
    {"cast_to_mirrored_conf cast_from_mirrored_conf", IN_TO_OUT, mirrored_cast},
    {"distribute_clone_conf", "in", "out*", copies},
    {"distribute_split_conf", "in", "out*", split},
    {"input_conf", "", "out", stray_input},
    {"output_conf", IN_TO_OUT, output},
    {"parallel_cast hierarchical_parallel_cast", IN_TO_OUT, parallel_cast},
    {"tuple_identity", "in*", "out*", copies},
    {"unpack", IN_TO_OUT, unpack, 0, MANNER_UNPACKS},
    {"variable_conf", "", "out", variable},
    {0},
};
