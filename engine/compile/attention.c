/* Finds softmax(scale * q k' + mask) v, however it is scaled, masked and reshaped. */
#include "engine/compile/rewrite.h"
#include <math.h>

enum { MAX_WRAPPERS = 8 };

/* The operands of some scores. q and k keep their own leading axes, and the mask broadcasts to the scores' shape. */
struct scores {
    struct node *q, *k_transposed, *mask;
    double scale, fill; /* the highest of the mask's fills as scaled since, or -inf */
    bool filled;
    struct pins pins;
};

static int64_t from_end(const struct node *node, int back) { return node->shape.dim[node->shape.rank - back]; }

static bool reshapes_leading_axes(const struct node *node) {
    if (node->op != OP_RESHAPE || node->shape.rank < 2 || node->inputs[0]->shape.rank < 2) return false;
    return from_end(node, 1) == from_end(node->inputs[0], 1) && from_end(node, 2) == from_end(node->inputs[0], 2);
}

static struct node *match_scaling(struct node *node, struct pins *pins, double *factor) {
    struct node *scaled = match_with_scalar(node, FORMULA_MULTIPLY, pins, factor);
    if (!scaled && (scaled = match_with_scalar(node, FORMULA_QUOTIENT, pins, factor))) *factor = 1 / *factor;
    return scaled && isfinite(*factor) && *factor > 0 ? scaled : NULL;
}

/* Moves scalar factors, even from behind views, into the scale. */
static struct node *unscaled(struct graph *graph, struct node *node, struct scores *scores, int depth) {
    if (depth == MAX_WRAPPERS || !used_once(node)) return node;
    if (node->op == OP_VIEW || node->op == OP_RESHAPE) {
        struct node *inner = unscaled(graph, node->inputs[0], scores, depth + 1);
        return inner == node->inputs[0] ? node : rebuild(graph, node, &inner);
    }
    double factor;
    struct node *inner = match_scaling(node, &scores->pins, &factor);
    if (!inner) return node;
    scores->scale *= factor;
    return unscaled(graph, inner, scores, depth + 1);
}

static void add_mask(struct graph *graph, struct scores *scores, struct node *mask) {
    scores->mask = scores->mask ? build_binary(graph, FORMULA_ADD, scores->mask, mask) : mask;
}

static bool match_scores(struct graph *graph, struct node *node, struct scores *scores, int depth);

static bool match_added_mask(struct graph *graph, struct node *node, struct scores *scores, int depth) {
    for (int i = 0; i < 2; i++) {
        struct scores attempt = *scores;
        if (!shape_equal(&node->inputs[i]->shape, &node->shape) ||
            !match_scores(graph, node->inputs[i], &attempt, depth + 1))
            continue;
        *scores = attempt;
        add_mask(graph, scores, node->inputs[1 - i]);
        return true;
    }
    return false;
}

/* masked_fill with a value so low that, once it is deepened, adding it replaces the score just the same. */
static bool match_filled_mask(struct graph *graph, struct node *node, struct scores *scores, int depth) {
    for (int kept = 1; kept <= 2; kept++) {
        double fill;
        if (!read_scalar(&scores->pins, node->inputs[3 - kept], &fill) || !(fill <= -1e9)) continue;
        if (!shape_equal(&node->inputs[kept]->shape, &node->shape) ||
            !match_scores(graph, node->inputs[kept], scores, depth + 1))
            return false;
        struct node *branches[3];
        branches[kept] = scores->mask ? scores->mask : build_scalar(graph, DTYPE_F32, 0);
        branches[3 - kept] = build_scalar(graph, DTYPE_F32, fill);
        scores->fill = fmax(scores->fill, fill);
        scores->filled = true;
        scores->mask = build_select(graph, node->inputs[0], branches[1], branches[2]);
        return true;
    }
    return false;
}

static bool match_scores(struct graph *graph, struct node *node, struct scores *scores, int depth) {
    if (depth == MAX_WRAPPERS || !used_once(node)) return false;
    if (node->op == OP_MATMUL) {
        scores->q = unscaled(graph, node->inputs[0], scores, 0);
        scores->k_transposed = unscaled(graph, node->inputs[1], scores, 0);
        return true;
    }
    if (reshapes_leading_axes(node)) {
        if (!match_scores(graph, node->inputs[0], scores, depth + 1)) return false;
        if (scores->mask)
            scores->mask =
                build_reshape(graph, build_expand(graph, scores->mask, &node->inputs[0]->shape), &node->shape);
        return true;
    }
    if (node_formula(node) == FORMULA_ADD) return match_added_mask(graph, node, scores, depth);
    if (node_formula(node) == FORMULA_SELECT) return match_filled_mask(graph, node, scores, depth);
    double factor;
    struct node *inner = match_scaling(node, &scores->pins, &factor);
    if (!inner || !match_scores(graph, inner, scores, depth + 1)) return false;
    scores->scale *= factor;
    scores->fill *= factor;
    if (scores->mask)
        scores->mask = build_binary(graph, FORMULA_MULTIPLY, scores->mask, build_scalar(graph, DTYPE_F32, factor));
    return scores->fill <= -1e7;
}

/* Lowers the filled entries past ATTENTION_FILL, where they replace any score. It keeps their order among other low
 * entries, which decides a row that is masked all over. */
static struct node *deepened(struct graph *graph, struct node *mask, double fill) {
    const double deep = -1e30;
    if (fill <= deep) return mask;
    struct node *lowered = build_binary(
        graph, FORMULA_MAXIMUM, build_binary(graph, FORMULA_MULTIPLY, mask, build_scalar(graph, DTYPE_F32, 0x1p40)),
        build_binary(graph, FORMULA_MINIMUM, mask, build_scalar(graph, DTYPE_F32, deep)));
    return build_select(graph, build_binary(graph, FORMULA_LESS, mask, build_scalar(graph, DTYPE_F32, fill / 2)),
                        lowered, mask);
}

/* PyTorch's scaled_dot_product_attention turns the NaNs of a row that is masked all over into zeros. */
static struct node *match_zeroed_nans(struct node *node, struct pins *pins) {
    static const float samples[] = {NAN, 0, 1e-30F, 0.25F, 1};
    for (int i = 1; node_formula(node) == FORMULA_SELECT && i < 3; i++) {
        struct probe probe;
        bool same = probe_function(node, node->inputs[i], samples, COUNT(samples), &probe) && probe.results[0] == 0 &&
                    !probe.formulas[FORMULA_LESS] && !probe.formulas[FORMULA_LESS_OR_EQUAL];
        for (size_t s = 1; same && s < COUNT(samples); s++) same = probe.results[s] == samples[s];
        if (!same) continue;
        *pins = probe.pins;
        return node->inputs[i];
    }
    return NULL;
}

/* Swaps the last two axes beneath any reshape, where it can cancel the exporter's own swap and spare a copy. */
static struct node *untransposed(struct graph *graph, struct node *node) {
    if (!node) return NULL;
    int rank = node->shape.rank;
    struct shape shape = node->shape;
    shape.dim[rank - 2] = from_end(node, 1);
    shape.dim[rank - 1] = from_end(node, 2);
    if (reshapes_leading_axes(node)) return build_reshape(graph, untransposed(graph, node->inputs[0]), &shape);
    if (node->op != OP_VIEW) return build_swap_axes(graph, node, -1, -2);
    union attributes as = node->as;
    for (int i = 0; i < 2; i++) {
        as.view.axis[rank - 1 - i] = node->as.view.axis[rank - 2 + i];
        as.view.step[rank - 1 - i] = node->as.view.step[rank - 2 + i];
    }
    return graph_add_shaped(graph, OP_VIEW, node->inputs[0], &as, node->dtype, &shape);
}

static bool hides_nothing(const struct node *mask) {
    while (mask->op == OP_VIEW || mask->op == OP_RESHAPE) mask = mask->inputs[0];
    double value;
    return mask->stage == STAGE_CONSTANT && node_scalar(mask, &value) && value == 0;
}

/* As [batch, heads, rows, columns], with the leading axes of `like`. */
static struct node *with_heads(struct graph *graph, struct node *node, const struct shape *like) {
    if (!node) return NULL;
    int64_t heads = like->rank > 3 ? like->dim[like->rank - 3] : 1;
    int64_t batch = dim_span(graph->dims, like, 0, like->rank > 3 ? like->rank - 3 : like->rank - 2);
    return build_reshape(graph, node, &SHAPE(batch, heads, from_end(node, 2), from_end(node, 1)));
}

struct node *fuse_attention(struct graph *graph, struct node *node) {
    if (node->op != OP_MATMUL || node->dtype != DTYPE_F32) return NULL;
    struct scores scores = {.scale = 1, .fill = -INFINITY};
    struct node *weights = node->inputs[0];
    if (reshapes_leading_axes(weights)) weights = weights->inputs[0];
    struct node *raw = match_zeroed_nans(weights, &scores.pins), *softmax = raw ? raw : weights;
    if (!used_once(weights) || softmax->op != OP_SOFTMAX || softmax->as.softmax.logarithm ||
        !match_scores(graph, softmax->inputs[0], &scores, 0) || graph_failed(graph))
        return NULL;
    pin_all(&scores.pins);
    scores.mask = deepened(graph, scores.mask, scores.fill);
    if (scores.mask && hides_nothing(scores.mask)) scores.mask = NULL;

    /* Where batch and heads were merged for a 3-D product, parting them again undoes that reshape. */
    const struct shape *like =
        reshapes_leading_axes(scores.q) && scores.q->shape.rank < 4 ? &scores.q->inputs[0]->shape : &scores.q->shape;
    struct node *inputs[] = {scores.q, untransposed(graph, scores.k_transposed), node->inputs[1],
                             scores.mask ? build_expand(graph, scores.mask, &softmax->shape) : NULL};
    for (size_t i = 0; i < COUNT(inputs); i++) inputs[i] = with_heads(graph, inputs[i], like);
    graph->scope = softmax->name;
    union attributes as = {.attention = {scores.scale, .zero_empty_rows = raw != NULL, .mask_fills = scores.filled}};
    return build_reshape(graph, graph_add(graph, OP_ATTENTION, inputs, COUNT(inputs), &as), &node->shape);
}
