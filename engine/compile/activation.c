/* Recognises GELU and its kin by their values, since exporters order their factors in every way. */
#include "engine/compile/rewrite.h"
#include <math.h>

/* Arithmetic around one smooth function cannot agree at all of these and differ elsewhere; nor can one clamp. */
static const float samples[] = {-1e9F, -3e4F,  -77,    -9.3F, -5.1F,  -3.02F, -2.98F, -2.2F, -1.6F,
                                -0.9F, -0.37F, -0.01F, 0,     0.013F, 0.29F,  0.77F,  1.35F, 2.1F,
                                2.97F, 3.03F,  4.4F,   6.7F,  41,     1e3F,   1e9F};

static const struct {
    enum formula formula, core[2]; /* what it may use beside arithmetic */
} activations[] = {
    {FORMULA_GELU, {FORMULA_ERROR_FUNCTION, FORMULA_ERROR_FUNCTION}},
    {FORMULA_GELU_TANH, {FORMULA_HYPERBOLIC_TANGENT, FORMULA_RAISE}},
    {FORMULA_SILU, {FORMULA_SIGMOID, FORMULA_EXPONENTIAL}},
    {FORMULA_MISH, {FORMULA_SOFTPLUS, FORMULA_HYPERBOLIC_TANGENT}},
    {FORMULA_HARD_SWISH, {FORMULA_MINIMUM, FORMULA_MAXIMUM}},
};

static bool agrees(const struct probe *probe, size_t candidate) {
    const enum formula *core = activations[candidate].core;
    for (enum formula used = 0; used < FORMULA_COUNT; used++) {
        bool arithmetic = used == FORMULA_ADD || used == FORMULA_SUBTRACT || used == FORMULA_MULTIPLY ||
                          used == FORMULA_QUOTIENT || used == FORMULA_NEGATE;
        if (probe->formulas[used] && !arithmetic && used != core[0] && used != core[1]) return false;
    }
    for (size_t i = 0; i < COUNT(samples); i++) {
        double expected = formula_apply(activations[candidate].formula, samples[i], 0);
        if (!(fabs(probe->results[i] - expected) <= 1e-6 * fmax(1, fabs(expected)))) return false;
    }
    return true;
}

/* Each of these functions multiplies by x itself, so x is at most two products away from the result. */
static struct node *match_around(struct graph *graph, struct node *root, struct node *product, int depth) {
    enum formula formula = node_formula(product);
    if (formula != FORMULA_MULTIPLY && formula != FORMULA_QUOTIENT) return NULL;
    for (int i = 0; i < 2; i++) {
        struct node *x = product->inputs[i], *deeper;
        struct probe probe;
        bool closed = x->stage == STAGE_RUN && probe_function(root, x, samples, COUNT(samples), &probe);
        for (size_t candidate = 0; closed && candidate < COUNT(activations); candidate++) {
            if (!agrees(&probe, candidate)) continue;
            pin_all(&probe.pins);
            return build_unary(graph, activations[candidate].formula, x);
        }
        if (depth > 0 && (deeper = match_around(graph, root, x, depth - 1))) return deeper;
    }
    return NULL;
}

struct node *recognize_activation(struct graph *graph, struct node *node) {
    return match_around(graph, node, node, 1);
}
