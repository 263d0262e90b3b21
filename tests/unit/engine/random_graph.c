#include "tests/unit/engine/random_graph.h"
#include "tests/unit/engine/fixture.h"

enum { OPS_IN_A_GRAPH = 14 };

struct growth {
    struct trial *trial;
    struct node *nodes[OPS_IN_A_GRAPH + 2];
    int count;
};

static int any_axis(struct trial *trial, const struct node *x) { return (int)trial_below(trial, x->shape.rank); }
static int64_t last_size(const struct node *x) { return x->shape.dim[x->shape.rank - 1]; }

/* An earlier value of the same shape, or x itself. */
static struct node *partner(struct growth *growth, struct node *x) {
    for (int tries = 0; tries < 6; tries++) {
        struct node *other = growth->nodes[trial_below(growth->trial, growth->count)];
        if (shape_equal(&other->shape, &x->shape)) return other;
    }
    return x;
}

static struct node *grow_activation(struct growth *growth, struct node *x) {
    static const enum formula formulas[] = {
        FORMULA_RELU,       FORMULA_GELU,    FORMULA_GELU_TANH,          FORMULA_SILU,
        FORMULA_HARD_SWISH, FORMULA_SIGMOID, FORMULA_HYPERBOLIC_TANGENT, FORMULA_NEGATE,
        FORMULA_ABSOLUTE};
    struct trial *trial = growth->trial;
    if (trial_below(trial, 5) == 0) return BINARY(MINIMUM, BINARY(MAXIMUM, x, SCALAR(-0.3)), SCALAR(0.8));
    return build_unary(trial->graph, formulas[trial_below(trial, COUNT(formulas))], x);
}

static struct node *grow_binary(struct growth *growth, struct node *x) {
    static const enum formula formulas[] = {FORMULA_ADD, FORMULA_ADD, FORMULA_MULTIPLY, FORMULA_MAXIMUM};
    return build_binary(growth->trial->graph, formulas[trial_below(growth->trial, COUNT(formulas))], x,
                        partner(growth, x));
}

static struct node *grow_channelwise(struct growth *growth, struct node *x) {
    static const enum formula formulas[] = {FORMULA_ADD, FORMULA_SUBTRACT, FORMULA_MULTIPLY, FORMULA_QUOTIENT};
    struct trial *trial = growth->trial;
    int axis = trial_below(trial, 2) ? x->shape.rank - 1 : any_axis(trial, x);
    struct shape shape = {x->shape.rank - axis,
                          {dim_is_number(x->shape.dim[axis]) ? x->shape.dim[axis] : 1, 1, 1, 1, 1}};
    enum formula formula = formulas[trial_below(trial, COUNT(formulas))];
    struct node *vector = trial_weight(trial, shape, 1, 0.4);
    return formula != FORMULA_QUOTIENT && trial_below(trial, 3) == 0 ? build_binary(trial->graph, formula, vector, x)
                                                                     : build_binary(trial->graph, formula, x, vector);
}

static struct node *grow_linear(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    if (!dim_is_number(last_size(x))) return NULL;
    int64_t columns = trial_below(trial, 2) ? last_size(x) : 8 * (1 + trial_below(trial, 3)) - trial_below(trial, 2);
    return MATMUL(x, trial_below(trial, 2) ? WEIGHT(last_size(x), columns)
                                           : TRANSPOSE(WEIGHT(columns, last_size(x)), 1, 0));
}

static struct node *grow_window(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    if (x->shape.rank < 3 || !dim_is_number(x->shape.dim[1])) return NULL;
    int64_t channels = x->shape.dim[1], groups = trial_below(trial, 3) ? 1 : channels,
            size = 1 + 2 * trial_below(trial, 2);
    struct window window = {0};
    struct shape weight = {x->shape.rank, {trial_below(trial, 2) ? channels : groups * 3, channels / groups}};
    for (int i = 0; i < x->shape.rank - 2; i++) {
        window.size[i] = weight.dim[2 + i] = size;
        window.before[i] = window.after[i] = size / 2;
        window.stride[i] = trial_below(trial, 4) ? 1 : 2;
        window.dilation[i] = 1;
    }
    if (trial_below(trial, 4) == 0)
        return build_pool(trial->graph, x, (enum pooling)trial_below(trial, 3), &window, false);
    return build_conv(trial->graph, x, trial_weight(trial, weight, 0, 0.3),
                      trial_below(trial, 2) ? WEIGHT(weight.dim[0]) : NULL, &window, groups);
}

static struct node *grow_view(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    struct dims *dims = trial->graph->dims;
    int axis = any_axis(trial, x);
    int64_t size = x->shape.dim[axis];
    switch (trial_below(trial, 5)) {
    case 0: return build_slice(trial->graph, x, axis, 0, 2, dim_ceil_divide(dims, size, 2));
    case 1: return build_slice(trial->graph, x, axis, dim_add(dims, size, -1), -1, size);
    case 2: return build_concat(trial->graph, (struct node *[]){x, partner(growth, x)}, 2, axis);
    default: return build_swap_axes(trial->graph, x, axis, -1);
    }
}

static struct node *grow_reshape(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    struct shape shape = x->shape;
    int axis = any_axis(trial, x);
    int64_t *at = &shape.dim[axis], half;
    if (shape.rank < 4 && dim_divides(trial->graph->dims, *at, 2, &half)) {
        memmove(at + 1, at, (size_t)(shape.rank++ - axis) * sizeof *at);
        at[0] = half;
        at[1] = 2;
    } else if (axis + 1 < shape.rank && shape.rank > 2) {
        at[1] = dim_multiply(trial->graph->dims, at[0], at[1]);
        memmove(at, at + 1, (size_t)(--shape.rank - axis) * sizeof *at);
    }
    return build_reshape(trial->graph, x, &shape);
}

static struct node *grow_reduction(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    int axis = any_axis(trial, x);
    switch (trial_below(trial, 5)) {
    case 0: return build_softmax(trial->graph, x, axis, false);
    case 1: return build_scan(trial->graph, x, axis, false, trial_below(trial, 2));
    case 2: return build_norm(trial->graph, x, NULL, NULL, -1, 0.1, trial_below(trial, 2));
    default:
        return BINARY(
            ADD, x, build_reduce(trial->graph, trial_below(trial, 2) ? REDUCE_MEAN : REDUCE_MAX, x, 1U << axis, true));
    }
}

static struct node *grow_attention(struct growth *growth, struct node *x) {
    struct trial *trial = growth->trial;
    struct node *scores =
        BINARY(MULTIPLY, MATMUL(x, build_swap_axes(trial->graph, partner(growth, x), -1, -2)), SCALAR(0.2));
    return MATMUL(build_softmax(trial->graph, scores, -1, false), partner(growth, x));
}

void build_random_graph(struct trial *trial, const void *context) {
    static struct node *(*const growers[])(struct growth *, struct node *) = {
        grow_activation, grow_activation, grow_binary, grow_binary, grow_channelwise, grow_channelwise, grow_linear,
        grow_linear,     grow_window,     grow_window, grow_view,   grow_reshape,     grow_reduction,   grow_attention};
    const struct shape shapes[] = {SHAPE(-1, 12), SHAPE(-1, -2, 16), SHAPE(-1, 4, -2, 6), SHAPE(-1, 8, 5)};
    (void)context;
    struct shape shape = shapes[trial_below(trial, COUNT(shapes))];
    struct growth growth = {trial, {trial_input(trial, DTYPE_F32, shape), trial_input(trial, DTYPE_F32, shape)}, 2};
    for (int64_t wanted = 4 + trial_below(trial, OPS_IN_A_GRAPH - 1); growth.count < wanted;) {
        struct node *x = growth.nodes[trial_below(trial, 5) ? growth.count - 1 : trial_below(trial, growth.count)];
        struct node *grown = growers[trial_below(trial, COUNT(growers))](&growth, x);
        ck_assert_msg(!graph_failed(trial->graph), "%s", trial->graph->error.message);
        if (grown) growth.nodes[growth.count++] = grown;
    }
    trial_output(trial, growth.nodes[growth.count - 1]);
    if (trial_below(trial, 2)) trial_output(trial, growth.nodes[trial_below(trial, growth.count)]);
}
