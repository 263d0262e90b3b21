#include "engine/import/onnx/step.h"
#include <inttypes.h>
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

int word_position(const char *words, const char *word) {
    for (int position = 0; words && *words; position++) {
        size_t length = strcspn(words, " ");
        if (!strncmp(words, word, length) && !word[length]) return position;
        words += length + (words[length] == ' ');
    }
    return -1;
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

struct list list_attribute(const struct step *step, const char *name) {
    const Onnx__Attribute *attribute = find_attribute(step, name, ATTRIBUTE_INTEGERS);
    struct list list = {.present = attribute != NULL};
    if (attribute && REQUIRE(step->graph, attribute->n_ints <= SMALL_TENSOR, "attribute '%s' is too long", name))
        for (size_t i = 0; i < attribute->n_ints; i++) list.at[list.count++] = dim_number(attribute->ints[i]);
    return list;
}

static struct node *input_at(const struct step *step, int index) {
    return index >= 0 && index < step->input_count && !graph_failed(step->graph) ? step->in[index] : NULL;
}

/* How many elements a small tensor of fixed shape has, or -1. */
static int small_count(const struct step *step, const struct node *x) {
    int64_t count = dim_span(step->dims, &x->shape, 0, x->shape.rank);
    return count <= SMALL_TENSOR ? (int)count : -1;
}

static void refuse_data(const struct step *step, const char *role) {
    UNSUPPORTED(step->graph, "%s is supported only where its input '%s' follows from constants and shapes",
                step->node->op_type, role);
}

struct list list_input(const struct step *step, int index, const char *role) {
    struct node *x = input_at(step, index);
    struct list list = {.present = x != NULL};
    if (!x ||
        !REQUIRE(step->graph, !dtype_is_real(x->dtype), "input '%s' is %s, not an integer", role, dtype_name(x->dtype)))
        return list;
    int count = small_count(step, x);
    if (count == 0 || (count > 0 && node_dims(x, list.at)))
        list.count = count;
    else
        refuse_data(step, role);
    return list;
}

struct list list_operand(const struct step *step, int index, const char *name) {
    return input_at(step, index) ? list_input(step, index, name) : list_attribute(step, name);
}

bool require_numbers(const struct step *step, const struct list *list, const char *role) {
    for (int i = 0; i < list->count; i++)
        if (!dim_is_number(list->at[i]))
            UNSUPPORTED(step->graph, "%s is supported only where its '%s' is fixed, and here it is %s",
                        step->node->op_type, role, dim_text(step->dims, list->at[i]).text);
    return !graph_failed(step->graph);
}

struct list axes_operand(const struct step *step, int index, const char *name, int rank) {
    struct list axes = list_operand(step, index, name);
    require_numbers(step, &axes, name);
    for (int i = 0; i < axes.count; i++) axes.at[i] = build_axis(step->graph, axes.at[i], rank);
    if (!REQUIRE(step->graph, __builtin_popcount(axes_mask(&axes)) == axes.count, "'%s' repeats an axis", name))
        axes.count = 0;
    return axes;
}

unsigned axes_mask(const struct list *axes) {
    unsigned mask = 0;
    for (int i = 0; i < axes->count; i++) mask |= 1u << axes->at[i];
    return mask;
}

int64_t dim_input(const struct step *step, int index, const char *role, int64_t fallback) {
    struct list list = list_input(step, index, role);
    return list.present && REQUIRE(step->graph, list.count == 1, "input '%s' must have one element", role) ? list.at[0]
                                                                                                           : fallback;
}

int64_t number_input(const struct step *step, int index, const char *role, int64_t fallback) {
    struct list list = {.count = 1, .at = {dim_input(step, index, role, fallback)}};
    return require_numbers(step, &list, role) ? list.at[0] : fallback;
}

int reals_input(const struct step *step, int index, const char *role, double values[SMALL_TENSOR]) {
    struct node *x = input_at(step, index);
    int count = x ? small_count(step, x) : 0;
    if (!count) return 0;
    if (count < 0 || !x->known) return refuse_data(step, role), 0;
    graph_pin(x);
    for (int i = 0; i < count; i++) values[i] = dtype_real_at(x->dtype, x->known, i);
    return count;
}

struct shape shape_from_list(const struct step *step, const struct list *list) {
    struct shape shape = {0};
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] < 0) graph_fail(step->graph, ERR_INVALID, "a dimension is %" PRId64, list->at[i]);
        graph_require(step->graph, 0, RELATION_AT_MOST, list->at[i], "a dimension");
        shape_append(step->graph, &shape, list->at[i]);
    }
    return shape;
}

struct node *scalar_input(const struct step *step, int index) {
    struct node *x = input_at(step, index);
    return x ? build_reshape(step->graph, x, &(struct shape){0}) : NULL;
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
