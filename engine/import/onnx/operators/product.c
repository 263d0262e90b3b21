/* Matrix products. */
#include "engine/import/onnx/step.h"
#include <string.h>

static struct node *matmul(struct step *step) { return build_matmul(step->graph, step->in[0], step->in[1]); }

static struct node *gemm(struct step *step) {
    struct graph *graph = step->graph;
    if (!require_rank(step, 0, 2, 2) || !require_rank(step, 1, 2, 2)) return NULL;
    struct node *a = step->in[0], *b = step->in[1], *c = step->in[2];
    if (integer_attribute(step, "transA", 0)) a = transpose_matrix(graph, a);
    if (integer_attribute(step, "transB", 0)) b = transpose_matrix(graph, b);
    struct node *product = scaled(graph, build_matmul(graph, a, b), real_attribute(step, "alpha", 1));
    double beta = real_attribute(step, "beta", 1);
    if (!c || beta == 0 || !require_rank(step, 2, 0, 2)) return product;
    return add(graph, product, scaled(graph, c, beta));
}

/* A set of labels is a bit mask: one bit for each letter from 'A' to 'z', and then for the axes of an ellipsis. */
enum { ELLIPSIS = 'z' - 'A' + 1, LABELS = ELLIPSIS + MAX_RANK, MOST_FACTORS = 16 };
typedef unsigned __int128 labels;

struct term {
    struct node *node;
    int rank, label[MAX_RANK];
};

static labels only(int label) { return (labels)1 << label; }

static labels labels_of(const struct term *term) {
    labels set = 0;
    for (int i = 0; i < term->rank; i++) set |= only(term->label[i]);
    return set;
}

static int axis_of(const struct term *term, int label) {
    int axis = 0;
    while (axis < term->rank && term->label[axis] != label) axis++;
    return axis;
}

/* Reads up to the next comma or arrow. An ellipsis stands for rank - letters axes, or `unnamed` if rank is -1. */
static bool parse_term(const char **text, int rank, int *unnamed, struct term *term) {
    const char *end = *text + strcspn(*text, ",-");
    int letters = 0, ellipses = 0;
    for (const char *at = *text; at < end; at++) letters += *at != ' ' && *at != '.';
    for (const char *at = *text; at < end; at++) {
        if (*at == ' ') continue;
        bool letter = (*at >= 'A' && *at <= 'Z') || (*at >= 'a' && *at <= 'z');
        if (!letter && (strncmp(at, "...", 3) || ellipses++)) return false;
        int count = letter ? 1 : rank < 0 ? *unnamed : rank - letters;
        if (count < 0 || term->rank + count > MAX_RANK) return false;
        for (int i = 0; i < count; i++) term->label[term->rank++] = letter ? *at - 'A' : LABELS - count + i;
        if (!letter) *unnamed = MAX(*unnamed, count), at += 2;
    }
    *text = end;
    return rank < 0 || term->rank == rank;
}

static bool parse_equation(const struct step *step, const char *text, struct term terms[], struct term *result) {
    int unnamed = 0, uses[LABELS] = {0};
    labels all = 0;
    for (int i = 0; i < step->input_count; i++) {
        terms[i] = (struct term){step->in[i]};
        if ((i && *text++ != ',') || !parse_term(&text, step->in[i]->shape.rank, &unnamed, &terms[i])) return false;
        for (int axis = 0; axis < terms[i].rank; axis++) uses[terms[i].label[axis]]++;
        all |= labels_of(&terms[i]);
    }
    if (!*text) { /* the ellipsis, and then the letters that appear once */
        for (int i = 0; i < unnamed; i++) result->label[result->rank++] = LABELS - unnamed + i;
        for (int label = 0; label < ELLIPSIS; label++) {
            if (uses[label] == 1 && result->rank == MAX_RANK) return false;
            if (uses[label] == 1) result->label[result->rank++] = label;
        }
        return true;
    }
    if (strncmp(text, "->", 2)) return false;
    text += 2;
    if (!parse_term(&text, -1, &unnamed, result) || *text) return false;
    for (int i = 0; i < result->rank; i++)
        if (axis_of(result, result->label[i]) != i) return false;
    return !(labels_of(result) & ~all);
}

static void sum_axis(struct graph *graph, struct term *term, int axis) {
    term->node = extent_of(term->node, axis) == 1 ? remove_axis(graph, term->node, axis)
                                                  : build_reduce(graph, REDUCE_SUM, term->node, 1u << axis, false);
    term->rank--;
    for (int i = axis; i < term->rank; i++) term->label[i] = term->label[i + 1];
}

/* Takes the diagonal of each repeated label, and sums over the labels that nothing needs. */
static void simplify(struct graph *graph, struct term *term, labels needed) {
    for (int axis = term->rank - 1; axis >= 0; axis--) {
        int first = axis_of(term, term->label[axis]);
        if (first < axis) {
            int64_t extent = extent_of(term->node, axis);
            graph_require(graph, extent_of(term->node, first), RELATION_EQUAL, extent, "the sides of a diagonal");
            struct node *on = equal(graph, positions(graph, DTYPE_I64, extent, first, term->rank),
                                    positions(graph, DTYPE_I64, extent, axis, term->rank));
            term->node = build_select(graph, on, term->node, scalar_like(graph, term->node, 0));
        }
        if (first < axis || !(needed & only(term->label[axis]))) sum_axis(graph, term, axis);
    }
}

/* Appends the labels of `from` that are in `set`, in its order. Returns how many there are in all. */
static int take_labels(struct term *to, const struct term *from, labels set) {
    for (int i = 0; i < from->rank; i++)
        if (set & only(from->label[i])) to->label[to->rank++] = from->label[i];
    return to->rank;
}

static struct node *arranged(struct graph *graph, const struct term *term, const struct term *order) {
    int axes[MAX_RANK];
    for (int i = 0; i < order->rank; i++) axes[i] = axis_of(term, order->label[i]);
    return build_transpose(graph, term->node, axes);
}

static struct term contract(struct graph *graph, struct term a, struct term b, labels needed) {
    for (int i = a.rank - 1; i >= 0; i--) { /* an axis of one element is broadcast */
        int j = axis_of(&b, a.label[i]);
        if (j == b.rank || (extent_of(a.node, i) == 1) == (extent_of(b.node, j) == 1)) continue;
        sum_axis(graph, extent_of(a.node, i) == 1 ? &a : &b, extent_of(a.node, i) == 1 ? i : j);
    }
    simplify(graph, &a, needed | labels_of(&b));
    simplify(graph, &b, needed | labels_of(&a));
    labels shared = labels_of(&a) & labels_of(&b);
    struct term left = {0}, right = {0}, result = {0};
    int batch = take_labels(&left, &a, shared & needed), rows = take_labels(&left, &a, ~shared);
    take_labels(&left, &a, shared & ~needed);
    take_labels(&right, &a, shared & needed);
    int inner = take_labels(&right, &a, shared & ~needed);
    take_labels(&right, &b, ~shared);
    left.node = arranged(graph, &a, &left), right.node = arranged(graph, &b, &right);
    for (int i = batch; i < inner; i++)
        graph_require(graph, extent_of(left.node, rows + i - batch), RELATION_EQUAL, extent_of(right.node, i),
                      "the summed dimensions");

    struct node *x = merge_axes(graph, merge_axes(graph, left.node, rows, left.rank), batch, rows);
    struct node *y = merge_axes(graph, merge_axes(graph, right.node, inner, right.rank), batch, inner);
    struct node *product = inner == batch ? multiply(graph, x, y) : build_matmul(graph, x, y);
    if (!product) return result;
    struct shape shape = {0};
    shape_extend(graph, &shape, &product->shape, 0, batch);
    shape_extend(graph, &shape, &left.node->shape, batch, rows);
    shape_extend(graph, &shape, &right.node->shape, inner, right.rank);
    if (graph_failed(graph)) return result;
    take_labels(&result, &left, needed);
    take_labels(&result, &right, ~shared);
    result.node = build_reshape(graph, product, &shape);
    return result;
}

static struct node *einsum(struct step *step) {
    struct graph *graph = step->graph;
    const Onnx__Attribute *equation = find_attribute(step, "equation", ATTRIBUTE_TEXT);
    struct term terms[MOST_FACTORS], result = {0};
    if (step->input_count > MOST_FACTORS) return UNSUPPORTED(graph, "Einsum has more than %d inputs", MOST_FACTORS);
    if (!REQUIRE(graph,
                 equation && strnlen(equation->s, 1000) < 1000 && parse_equation(step, equation->s, terms, &result),
                 "the equation '%.100s' is malformed, or does not fit the inputs", equation ? equation->s : ""))
        return NULL;
    for (int i = 0; i < step->input_count; i++) simplify(graph, &terms[i], ~(labels)0);
    for (int i = 1; i < step->input_count; i++) {
        labels needed = labels_of(&result);
        for (int later = i + 1; later < step->input_count; later++) needed |= labels_of(&terms[later]);
        terms[0] = contract(graph, terms[0], terms[i], needed);
    }
    simplify(graph, &terms[0], labels_of(&result));
    return graph_failed(graph) ? NULL : arranged(graph, &terms[0], &result);
}

const struct onnx_operator onnx_product_operators[] = {
    {"Einsum", 12, 1, ANY_NUMBER, einsum, 0, "equation"},
    {"Gemm", 7, 2, 3, gemm, 0, "alpha beta transA transB"},
    {"MatMul", 1, 2, 2, matmul},
    {0},
};
