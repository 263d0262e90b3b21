#include "engine/import/onnx/step.h"

#include <string.h>

bool wants_output(const struct step *step, int index) {
    return index < step->output_count && step->node->output[index][0];
}

void set_output(struct step *step, int index, struct node *node) {
    if (index >= step->output_count || !node) return;
    bool widened = node->dtype == dtype_widened(step->declared);
    step->outputs[index] = (struct value){node, widened ? step->declared : node->dtype};
}

struct node *cast_as_declared(struct step *step, struct node *x, enum dtype declared) {
    step->declared = declared;
    return build_cast(step->graph, build_cast(step->graph, x, declared), dtype_widened(declared));
}

const Onnx__Attribute *find_attribute(const struct step *step, const char *name, enum attribute_type type) {
    const Onnx__Attribute *attribute = scope_attribute(step->scope, step->node, name);
    if (!attribute) return NULL;
    bool fits = (!attribute->type || !type || attribute->type == (int)type) &&
                (type != ATTRIBUTE_TENSOR || attribute->t) && (type != ATTRIBUTE_GRAPH || attribute->g);
    return REQUIRE(step->graph, fits, "attribute '%s' has the wrong type", name) ? attribute : NULL;
}

int64_t integer_attribute(const struct step *step, const char *name, int64_t fallback) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_INTEGER);
    return attribute ? dim_number(attribute->i) : fallback;
}

int64_t count_attribute(const struct step *step, const char *name, int64_t fallback) {
    int64_t count = integer_attribute(step, name, fallback);
    return REQUIRE(step->graph, count >= 1 && count <= INT32_MAX, "attribute '%s' is missing or out of range", name)
               ? count
               : 1;
}

double real_attribute(const struct step *step, const char *name, double fallback) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_REAL);
    return attribute ? attribute->f : (float)fallback; /* so that spelling out a default changes nothing */
}

int choice_attribute(const struct step *step, const char *name, const char *choices) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_TEXT);
    int position = attribute && attribute->s[0] ? word_position(choices, attribute->s) : 0;
    if (position < 0) UNSUPPORTED(step->graph, "attribute '%s' is '%s', not one of: %s", name, attribute->s, choices);
    return MAX(position, 0);
}

int axis_attribute(const struct step *step, const char *name, int64_t fallback, int rank) {
    return build_axis(step->graph, integer_attribute(step, name, fallback), rank);
}

enum dtype dtype_attribute(const struct step *step, const char *name, enum dtype fallback) {
    int64_t code = integer_attribute(step, name, 0);
    struct error err;
    if (code && !onnx_dtype(code, &fallback, &err)) graph_fail(step->graph, err.code, "%s", err.message);
    return fallback;
}

size_t list_length(const Onnx__Attribute *attribute, enum attribute_type type) {
    return type == ATTRIBUTE_REALS      ? attribute->n_floats
           : type == ATTRIBUTE_INTEGERS ? attribute->n_ints
                                        : attribute->n_strings;
}

struct node *vector_attribute(const struct step *step, const char *name, enum attribute_type type) {
    const Onnx__Attribute *list = find_attribute(step, name, type);
    size_t count = list ? list_length(list, type) : 0;
    if (!list || !spend_work(step, count / SMALL_TENSOR)) return NULL;
    return type == ATTRIBUTE_REALS ? graph_constant(step->graph, DTYPE_F32, &SHAPE((int64_t)count), list->floats)
                                   : graph_constant(step->graph, DTYPE_I64, &SHAPE((int64_t)count), list->ints);
}

struct node *scalar_input(const struct step *step, int index) {
    return index < step->input_count && step->in[index]
               ? build_reshape(step->graph, step->in[index], &(struct shape){0})
               : NULL;
}

bool require_rank(const struct step *step, int index, int least, int most) {
    int rank = rank_of(step->in[index]);
    return REQUIRE(step->graph, rank >= least && rank <= most, "input %d has %d dimensions, but %s needs %s%d", index,
                   rank, step->node->op_type,
                   least == most  ? ""
                   : rank < least ? "at least "
                                  : "at most ",
                   rank < least ? least : most);
}
