/* Products, norms and reductions. */
#include "engine/import/norms.h"
#include "engine/import/oneflow/step.h"

static struct node *matmul(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *a = flow_flag(step, "transpose_a") ? transpose_matrix(graph, step->in[0]) : step->in[0];
    struct node *b = flow_flag(step, "transpose_b") ? transpose_matrix(graph, step->in[1]) : step->in[1];
    return scaled(graph, build_matmul(graph, a, b), flow_real(step, "alpha", 1));
}

static struct node *bias_add(struct flow_step *step) {
    struct node *x = step->in[0];
    int axis = flow_axis(step, "axis", 1, rank_of(x));
    graph_require(step->graph, extent_of(step->in[1], 0), RELATION_EQUAL, extent_of(x, axis), "the bias's length");
    return add(step->graph, x, along_axis(step->graph, step->in[1], axis, rank_of(x)));
}

/* The variant is the slot of the mean, after which come the variance, the scale and the shift. */
static struct node *batch_norm(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], **given = step->in + step->variant;
    /* The fused op of 0.4.0 has no such attribute, and only trains. */
    if (flow_flag(step, "training") || (!flow_attribute(step, "training") && field(step->op->outputs, "mean")))
        return UNSUPPORTED(graph, "%s is in training mode: save the model for inference", step->op->type);
    struct batch_statistics statistics = {given[2], given[3], given[0], given[1]};
    return batch_normalized(graph, x, &statistics, flow_real(step, "epsilon", 1e-5),
                            flow_axis(step, "axis", 1, rank_of(x)));
}

static struct node *batch_norm_add_relu(struct flow_step *step) {
    return build_unary(step->graph, FORMULA_RELU, add_optional(step->graph, batch_norm(step), step->in[1]));
}

static struct node *layer_norm(struct flow_step *step) {
    int axis = flow_axis(step, "begin_norm_axis", 1, rank_of(step->in[0]));
    double epsilon = flow_real(step, "epsilon", 1e-5);
    if (field(step->op->outputs, "normalized"))
        step->out[3] = build_norm(step->graph, step->in[0], NULL, NULL, axis, epsilon, true);
    return build_norm(step->graph, step->in[0], step->in[2], step->in[1], axis, epsilon, true);
}

static struct node *group_norm(struct flow_step *step) {
    struct graph *graph = step->graph;
    if (!REQUIRE(graph, rank_of(step->in[0]) >= 2 && !step->in[1] == !step->in[2],
                 "it needs channels, and both or neither of beta and gamma"))
        return NULL;
    struct node *y =
        normalized_in_groups(graph, step->in[0], flow_count(step, "num_groups", 0), flow_real(step, "epsilon", 1e-5));
    if (step->in[1]) y = per_channel(graph, y, step->in[2], step->in[1], 1);
    return flow_choice(step, "activation", "none silu") ? build_unary(graph, FORMULA_SILU, y) : y;
}

static struct node *l2_normalize(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    step->out[1] =
        build_reduce(graph, REDUCE_SUM, multiply(graph, x, x), 1U << flow_axis(step, "axis", -1, rank_of(x)), true);
    struct node *floored = maximum(graph, step->out[1], scalar_like(graph, x, flow_real(step, "epsilon", 1e-12)));
    return divide(graph, x, build_unary(graph, FORMULA_SQUARE_ROOT, floored));
}

static struct node *softmax(struct flow_step *step) {
    return build_softmax(step->graph, step->in[0], -1, step->variant);
}

static struct node *cross_entropy(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *scores = step->in[0], *labels = build_cast(graph, step->in[1], DTYPE_I64);
    int last = rank_of(scores) - 1;
    if (!REQUIRE(graph, rank_of(labels) == last, "the labels need one axis less than the predictions")) return NULL;
    struct node *chosen =
        gather_elements(graph, build_softmax(graph, scores, last, true), insert_axis(graph, labels, last), last);
    step->out[1] = build_unary(graph, FORMULA_NEGATE, remove_axis(graph, chosen, last));
    return build_softmax(graph, scores, last, false);
}

/* No axes means all of them. */
static unsigned reduced_axes(const struct flow_step *step, const char *name) {
    unsigned axes = flow_axes(step, name, rank_of(step->in[0]));
    return axes ? axes : axes_between(0, rank_of(step->in[0]));
}

/* A lazy job has no scalars. */
static struct node *at_least_vector(const struct flow_step *step, struct node *x) {
    const struct flow_model *model = step->order->file->structure;
    return model->is_lazy && x && !x->shape.rank ? insert_axis(step->graph, x, 0) : x;
}

static struct node *reduce(struct flow_step *step) {
    return at_least_vector(step, build_reduce(step->graph, step->variant, step->in[0], reduced_axes(step, "axis"),
                                              flow_flag(step, "keepdims")));
}

static struct node *variance(struct flow_step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    unsigned axes = reduced_axes(step, "dim");
    struct node *deviations = subtract(graph, x, build_reduce(graph, REDUCE_MEAN, x, axes, true));
    struct node *y =
        build_reduce(graph, REDUCE_MEAN, multiply(graph, deviations, deviations), axes, flow_flag(step, "keepdim"));
    if (!flow_flag(step, "unbiased")) return y;
    int64_t count = 1;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1) count = dim_multiply(step->dims, count, x->shape.dim[axis]);
    struct node *size = dim_scalar(graph, x->dtype, count);
    return multiply(graph, y, divide(graph, size, shifted(graph, size, -1)));
}

static struct node *cumulative_sum(struct flow_step *step) {
    return build_scan(step->graph, step->in[0], flow_axis(step, "dim", 0, rank_of(step->in[0])), false, false);
}

static struct node *as_positions(const struct flow_step *step, struct node *x) {
    const struct flow_model *model = step->order->file->structure;
    return at_least_vector(step, build_cast(step->graph, x, model->is_lazy ? DTYPE_I32 : DTYPE_I64));
}

static struct node *argmax(struct flow_step *step) {
    int last = build_axis(step->graph, -1, rank_of(step->in[0]));
    return as_positions(step, build_reduce(step->graph, REDUCE_FIRST_MAX, step->in[0], 1U << last, false));
}

static struct node *top_k(struct flow_step *step) {
    struct node *x = step->in[0];
    build_axis(step->graph, -1, rank_of(x));
    return as_positions(
        step, sorted_order(step->graph, x, dim_min(step->dims, flow_count(step, "k", 0), extent_of(x, -1)), true));
}

#define REDUCTION "input_tensor", "output_tensor", reduce

const struct flow_operator flow_layers_operators[] = {
    {"argmax", IN_TO_OUT, argmax},
    {"bias_add", "a b", "out", bias_add, 0, MANNER_ALONG_AXIS},
    {"cumsum", X_TO_Y, cumulative_sum},
    {"group_norm", "x beta? gamma?", "y mean inv_variance", group_norm, 0, MANNER_SPATIAL},
    {"l2_normalize", "x", "y square_x_sum", l2_normalize},
    {"layer_norm", "x beta? gamma?", "y mean inv_variance normalized", layer_norm},
    {"log_softmax", "in", "prob|out", softmax, true},
    {"matmul batch_matmul broadcast_matmul", "a b _add_to_output?", "out", matmul},
    {"normalization", "x moving_mean moving_variance gamma beta _add_to_output?", "y mean inv_variance", batch_norm, 1,
     MANNER_ALONG_AXIS},
    {"normalization_add_relu", "x addend? moving_mean moving_variance gamma beta", "y reserve_space mean inv_variance",
     batch_norm_add_relu, 2, MANNER_ALONG_AXIS},
    {"reduce_max", REDUCTION, REDUCE_MAX},
    {"reduce_min", REDUCTION, REDUCE_MIN},
    {"reduce_prod", REDUCTION, REDUCE_PRODUCT},
    {"reduce_sum", REDUCTION, REDUCE_SUM},
    {"softmax", IN_TO_OUT, softmax},
    {"sparse_softmax_cross_entropy", "prediction label", "prob out", cross_entropy},
    {"top_k", IN_TO_OUT, top_k},
    {"var", "input", "output", variance},
    {0},
};
