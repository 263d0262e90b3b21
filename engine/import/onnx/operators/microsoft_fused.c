/* ONNX Runtime's fusions, taken apart again: the compiler makes its own. */
#include "engine/import/onnx/operators/quantization.h"
#include "engine/import/onnx/operators/window.h"

static struct node *biased_formula(struct step *step) {
    struct node *x = step->input_count > 1 ? add_optional(step->graph, step->in[0], step->in[1]) : step->in[0];
    return build_unary(step->graph, step->variant, x);
}

static struct node *quick_gelu(struct step *step) {
    struct graph *graph = step->graph;
    double alpha = real_attribute(step, "alpha", 1.702);
    if (alpha == 1) return build_unary(graph, FORMULA_SILU, step->in[0]);
    return multiply(graph, step->in[0], build_unary(graph, FORMULA_SIGMOID, scaled(graph, step->in[0], alpha)));
}

static struct node *skip_norm(struct step *step) {
    struct graph *graph = step->graph;
    bool centered = step->variant;
    struct node *sum = add(graph, add_optional(graph, step->in[0], step->in[3 + centered]), step->in[1]);
    set_output(step, 3, sum);
    return build_norm(graph, sum, step->in[2], centered ? step->in[3] : NULL, -1,
                      real_attribute(step, "epsilon", 1e-12), centered);
}

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, SHIFT, MASK, POSITION_IDS };

/* Some rows of a table, or all. The quantised op has each table's scale after the mask, and then each zero point. */
static struct node *table_rows(const struct step *step, int table, struct node *rows) {
    enum { TABLES = MASK - WORDS };
    struct node *x = rows ? build_gather(step->graph, step->in[table], rows, 0) : step->in[table];
    if (!step->variant) return x;
    return dequantize(step->graph, x,
                      (struct quantizer){step->in[table + TABLES + 1], step->in[table + 2 * TABLES + 1]});
}

static struct node *embed_norm(struct step *step) {
    struct graph *graph = step->graph;
    struct node **in = step->in;
    if (!require_rank(step, IDS, 2, 2)) return NULL;
    struct node *at =
        !step->variant && in[POSITION_IDS] ? in[POSITION_IDS] : build_range(graph, 0, 1, in[IDS]->shape.dim[1]);
    struct node *sum = add(graph, table_rows(step, WORDS, in[IDS]), table_rows(step, POSITIONS, at));
    if (in[SEGMENT_IDS]) sum = add(graph, sum, table_rows(step, SEGMENTS, in[SEGMENT_IDS]));
    if (in[MASK]) {
        struct node *ones = build_cast(graph, equal(graph, in[MASK], scalar_like(graph, in[MASK], 1)), DTYPE_I32);
        set_output(step, 1, build_reduce(graph, REDUCE_SUM, ones, 1u << 1, false));
    } else {
        set_output(step, 1, filled(graph, DTYPE_I32, &SHAPE(in[IDS]->shape.dim[0]), 0));
    }
    set_output(step, 2, sum);
    return build_norm(graph, sum, table_rows(step, SCALE, NULL), table_rows(step, SHIFT, NULL), -1,
                      real_attribute(step, "epsilon", 1e-12), true);
}

static struct node *fused_matmul(struct step *step) {
    struct graph *graph = step->graph;
    struct node *sides[2];
    for (int i = 0; i < 2; i++) {
        struct node *x = step->in[i];
        if (integer_attribute(step, i ? "transBatchB" : "transBatchA", 0)) x = move_axis(graph, x, 0, rank_of(x) - 2);
        sides[i] =
            integer_attribute(step, i ? "transB" : "transA", 0) && rank_of(x) > 1 ? transpose_matrix(graph, x) : x;
    }
    return scaled(graph, build_matmul(graph, sides[0], sides[1]), real_attribute(step, "alpha", 1));
}

static struct node *activated(const struct step *step, struct node *x, double alpha, double beta) {
    static const enum formula formulas[] = {FORMULA_RELU, FORMULA_SIGMOID, FORMULA_HYPERBOLIC_TANGENT,
                                            FORMULA_HARD_SWISH, FORMULA_SOFTPLUS};
    enum { LEAKY = COUNT(formulas), HARD_SIGMOID, CLIP };
    struct graph *graph = step->graph;
    if (!find_attribute(step, "activation", ATTRIBUTE_TEXT)) return x;
    int choice =
        choice_attribute(step, "activation", "Relu Sigmoid Tanh HardSwish Softplus LeakyRelu HardSigmoid Clip");
    if (choice == LEAKY) return lower_as(step, "PRelu", (struct node *[]){x, scalar_like(graph, x, alpha)}, 2);
    if (choice == CLIP) return clamp(graph, x, scalar_like(graph, x, alpha), scalar_like(graph, x, beta));
    if (choice < LEAKY) return build_unary(graph, formulas[choice], x);
    return clamp(graph, shifted(graph, scaled(graph, x, alpha), beta), scalar_like(graph, x, 0),
                 scalar_like(graph, x, 1));
}

static struct node *fused_conv(struct step *step) {
    const Onnx__Attribute *given = find_attribute(step, "activation_params", ATTRIBUTE_REALS);
    size_t count = given ? given->n_floats : 0;
    struct node *y = add_optional(step->graph, lower_as(step, "Conv", step->in, 3), step->in[3]);
    return activated(step, y, count > 0 ? given->floats[0] : 0, count > 1 ? given->floats[1] : 0);
}

static struct node *fused_gemm(struct step *step) {
    bool leaky = choice_attribute(step, "activation", "Relu Sigmoid Tanh Softplus HardSigmoid LeakyRelu") == 5;
    return activated(step, lower_as(step, "Gemm", step->in, 3),
                     real_attribute(step, "activation_alpha", leaky ? 0.01 : 0.2),
                     real_attribute(step, "activation_beta", 0.5));
}

#define NO_STATISTICS "No `mean` or `inv_std_var` output"

const struct onnx_operator onnx_microsoft_fused_operators[] = {
    {"BiasGelu", 1, 2, 2, biased_formula, FORMULA_GELU},
    {"EmbedLayerNormalization", 1, 1, 9, embed_norm, 0, "epsilon mask_index_type"},
    {"FastGelu", 1, 1, 2, biased_formula, FORMULA_GELU_TANH},
    {"FusedConv", 1, 2, 4, fused_conv, 0, CONV_ATTRIBUTES " activation activation_params", SPACE_LIMIT},
    {"FusedGemm", 1, 2, 3, fused_gemm, 0, "activation activation_alpha activation_beta alpha beta transA transB",
     "Relu, LeakyRelu, Sigmoid, HardSigmoid, Tanh or Softplus"},
    {"FusedMatMul", 1, 2, 2, fused_matmul, 0, "alpha transA transB transBatchA transBatchB"},
    {"Gelu", 1, 1, 1, biased_formula, FORMULA_GELU},
    {"QEmbedLayerNormalization", 1, 1, 18, embed_norm, true, "epsilon", SUMS_IN_FP32},
    {"QuickGelu", 1, 1, 1, quick_gelu, 0, "alpha"},
    {"SkipLayerNormalization", 1, 3, 5, skip_norm, true, "epsilon", NO_STATISTICS},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, skip_norm, false, "epsilon", NO_STATISTICS},
    {0},
};
