#include "engine/import/norms.h"
#include "engine/import/onnx/step.h"

static struct node *mean_over(struct graph *graph, struct node *x, unsigned axes) {
    return build_reduce(graph, REDUCE_MEAN, x, axes, true);
}

static struct node *root_mean_square(struct graph *graph, struct node *x, unsigned axes, double epsilon) {
    return build_unary(graph, FORMULA_SQUARE_ROOT,
                       shifted(graph, mean_over(graph, multiply(graph, x, x), axes), epsilon));
}

/* How timm standardises a convolution's filters. On a request's data, it would mean a model left in training mode. */
static void use_own_statistics(struct graph *graph, struct node *x, struct batch_statistics *statistics) {
    unsigned others = axes_between(0, rank_of(x)) & ~(1U << 1);
    struct node *mean = build_reduce(graph, REDUCE_MEAN, x, others, true), *deviation = subtract(graph, x, mean);
    statistics->mean = along_axis(graph, mean, 0, 1);
    statistics->variance = build_reduce(graph, REDUCE_MEAN, multiply(graph, deviation, deviation), others, false);
}

static struct node *batch_norm(struct step *step) {
    struct graph *graph = step->graph;
    bool training = integer_attribute(step, "training_mode", 0);
    if (training && step->in[0]->stage == STAGE_RUN)
        return UNSUPPORTED(graph, "BatchNormalization is in training mode: export the model for inference");
    if (!require_rank(step, 0, 1, MAX_RANK)) return NULL;
    struct batch_statistics given = {step->in[1], step->in[2], step->in[3], step->in[4]};
    if (training) {
        use_own_statistics(graph, step->in[0], &given);
        double momentum = real_attribute(step, "momentum", 0.9);
        struct node *seen[] = {given.mean, given.variance};
        for (int i = 0; i < 2; i++) {
            struct node *kept = scaled(graph, step->in[3 + i], momentum);
            set_output(step, 1 + i,
                       add(graph, kept, scaled(graph, build_cast(graph, seen[i], dtype_of(kept)), 1 - momentum)));
        }
    }
    return batch_normalized(graph, step->in[0], &given, real_attribute(step, "epsilon", 1e-5), 1);
}

static struct node *instance_norm(struct step *step) {
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    struct node *x = step->in[0];
    x = normalized_in_groups(step->graph, x, x->shape.dim[1], real_attribute(step, "epsilon", 1e-5));
    return per_channel(step->graph, x, step->in[1], step->in[2], 1);
}

static struct node *group_norm(struct step *step) {
    struct graph *graph = step->graph;
    int64_t groups = count_attribute(step, "num_groups", 0);
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    struct node *scale = step->in[1], *shift = step->in[2];
    if (extent_of(scale, 0) == groups) { /* opset 18 has one for each group */
        int64_t members = dim_divide(step->dims, step->in[0]->shape.dim[1], groups);
        scale = repeat_each(graph, scale, 0, members), shift = repeat_each(graph, shift, 0, members);
    }
    struct node *y = normalized_in_groups(graph, step->in[0], groups, real_attribute(step, "epsilon", 1e-5));
    return per_channel(graph, y, scale, shift, 1);
}

static struct node *layer_norm(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    bool centered = step->variant;
    int axis = axis_attribute(step, "axis", -1, x->shape.rank);
    double epsilon = real_attribute(step, "epsilon", 1e-5);
    if (step->output_count > 1) {
        unsigned axes = axes_between(axis, x->shape.rank);
        struct node *mean = mean_over(graph, x, axes);
        struct node *deviation = root_mean_square(graph, centered ? subtract(graph, x, mean) : x, axes, epsilon);
        if (centered) set_output(step, 1, build_cast(graph, mean, DTYPE_F32));
        set_output(step, 1 + centered,
                   build_cast(graph, divide(graph, scalar_like(graph, x, 1), deviation), DTYPE_F32));
    }
    return build_norm(graph, build_cast(graph, x, step->in[1]->dtype), step->in[1], centered ? step->in[2] : NULL, axis,
                      epsilon, centered);
}

static struct node *lp_norm(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *zero = scalar_like(graph, x, 0);
    int64_t p = integer_attribute(step, "p", 2);
    int axis = axis_attribute(step, "axis", -1, x->shape.rank);
    if (!REQUIRE(graph, p == 1 || p == 2, "attribute 'p' must be 1 or 2")) return NULL;
    struct node *terms = p == 1 ? build_unary(graph, FORMULA_ABSOLUTE, x) : multiply(graph, x, x);
    struct node *norm = build_reduce(graph, REDUCE_SUM, terms, 1u << axis, true);
    if (p == 2) norm = build_unary(graph, FORMULA_SQUARE_ROOT, norm);
    return build_select(graph, equal(graph, norm, zero), zero, divide(graph, x, norm));
}

static struct node *mean_variance_norm(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    struct list given = axes_operand(step, -1, "axes", x->shape.rank);
    if (!given.present && !require_rank(step, 0, 4, MAX_RANK)) return NULL;
    unsigned axes = given.present ? axes_mask(&given) : 1u << 0 | 1u << 2 | 1u << 3;
    struct node *centered = subtract(graph, x, mean_over(graph, x, axes));
    return divide(graph, centered, shifted(graph, root_mean_square(graph, centered, axes, 0), 1e-9));
}

static struct node *local_response_norm(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0];
    int64_t size = count_attribute(step, "size", 0);
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    /* The channels become an axis in space, for a pool to run along, and the pixels its channels. */
    struct node *squares = transpose_matrix(graph, merge_axes(graph, multiply(graph, x, x), 2, x->shape.rank));
    struct window window = {{(size - 1) / 2}, {size / 2}, {size}, {1}, {1}};
    struct node *mean = build_reshape(
        graph, transpose_matrix(graph, build_pool(graph, squares, POOL_MEAN_WITH_PADDING, &window, false)), &x->shape);
    struct node *base =
        shifted(graph, scaled(graph, mean, real_attribute(step, "alpha", 1e-4)), real_attribute(step, "bias", 1));
    double beta = real_attribute(step, "beta", 0.75);
    if (beta != 0.75) return divide(graph, x, build_binary(graph, FORMULA_RAISE, base, scalar_like(graph, x, beta)));
    /* The usual exponent is two square roots, which are far cheaper than a power. */
    struct node *root = build_unary(graph, FORMULA_SQUARE_ROOT, base);
    return divide(graph, x, multiply(graph, root, build_unary(graph, FORMULA_SQUARE_ROOT, root)));
}

/* ONNX Runtime's optimizer writes LayerNormalization and SimplifiedLayerNormalization at any opset. */
const struct onnx_operator onnx_normalization_operators[] = {
    {"BatchNormalization", 7, 5, 5, batch_norm, 0, "epsilon momentum spatial training_mode",
     "In training mode only on weights"},
    {"GroupNormalization", 18, 3, 3, group_norm, 0, "epsilon num_groups stash_type"},
    {"InstanceNormalization", 1, 3, 3, instance_norm, 0, "epsilon"},
    {"LRN", 1, 1, 1, local_response_norm, 0, "alpha beta bias size"},
    {"LayerNormalization", 1, 2, 3, layer_norm, true, "axis epsilon stash_type"},
    {"LpNormalization", 1, 1, 1, lp_norm, 0, "axis p"},
    {"MeanVarianceNormalization", 9, 1, 1, mean_variance_norm, 0, "axes"},
    {"RMSNormalization", 23, 2, 2, layer_norm, false, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", 1, 2, 2, layer_norm, false, "axis epsilon stash_type"},
    {0},
};
