#include "engine/import/oneflow/step.h"
#include <stdio.h>
#include <string.h>

const struct flow_operator *flow_operator_named(const char *type, bool is_user) {
#define X(name) flow_##name##_operators,
    static const struct flow_operator *const families[] = {FLOW_FAMILIES(X)};
#undef X
    if (is_user == (strstr(type, "_conf") != NULL)) return NULL;
    for (size_t i = 0; i < COUNT(families); i++)
        for (const struct flow_operator *row = families[i]; row->name; row++)
            if (word_position(row->name, type) >= 0) return row;
    return NULL;
}

bool slot_next(const char **slots, struct slot *out) {
    const char *at = *slots;
    int length = (int)strcspn(at, " |?*"), older = at[length] == '|' ? (int)strcspn(at + length + 1, " ?*") : -1;
    char mark = at[length + 1 + older];
    *out = (struct slot){.optional = mark == '?', .many = mark == '*'};
    snprintf(out->name, sizeof out->name, "%.*s", length, at);
    if (older > 0) snprintf(out->older, sizeof out->older, "%.*s", older, at + length + 1);
    at += strcspn(at, " ");
    *slots = at + (*at == ' ');
    return length > 0;
}

json_t *slot_blobs(const json_t *map, const struct slot *slot) {
    return field(map, slot->name) ? field(map, slot->name) : *slot->older ? field(map, slot->older) : NULL;
}

json_t *flow_attribute(const struct flow_step *step, const char *name) {
    return unwrapped(field(step->op->attributes, name));
}

static bool check_kind(const struct flow_step *step, const char *name, bool right, const char *kind) {
    return REQUIRE(step->graph, right, "attribute '%s' of %s must be %s", name, step->op->type, kind);
}

int64_t flow_integer(const struct flow_step *step, const char *name, int64_t fallback) {
    const json_t *value = flow_attribute(step, name);
    return value && check_kind(step, name, json_is_integer(value), "an integer") ? dim_number(json_integer_value(value))
                                                                                 : fallback;
}

int64_t flow_count(const struct flow_step *step, const char *name, int64_t fallback) {
    int64_t count = flow_integer(step, name, fallback);
    return check_kind(step, name, count >= 1 && count <= INT32_MAX, "a positive integer") ? count : 1;
}

double flow_real(const struct flow_step *step, const char *name, double fallback) {
    const json_t *value = flow_attribute(step, name);
    check_kind(step, name, !value || json_is_number(value) || json_is_string(value), "a number");
    double real = real_of(value, fallback);
    return field(field(step->op->attributes, name), "at_float") ? (float)real : real;
}

bool flow_flag(const struct flow_step *step, const char *name) {
    const json_t *value = flow_attribute(step, name);
    return value && check_kind(step, name, json_is_boolean(value), "true or false") && json_is_true(value);
}

int flow_choice(const struct flow_step *step, const char *name, const char *choices) {
    const char *text = json_string_value(flow_attribute(step, name));
    int position = text && *text ? word_position(choices, text) : 0;
    if (position < 0) UNSUPPORTED(step->graph, "attribute '%s' is '%s', not one of: %s", name, text, choices);
    return MAX(position, 0);
}

int flow_axis(const struct flow_step *step, const char *name, int64_t fallback, int rank) {
    int axis = build_axis(step->graph, flow_integer(step, name, fallback), rank);
    return !step->moved || axis == 0 ? axis : axis == rank - 1 ? 1 : axis + 1;
}

struct shape flow_list(const struct flow_step *step, const char *name, int count) {
    const json_t *value = flow_attribute(step, name);
    struct shape list = {(int)MIN(json_array_size(value), MAX_RANK)};
    bool valid = json_array_size(value) <= MAX_RANK && (!value || json_is_array(value) || json_is_object(value));
    for (int i = 0; i < list.rank; i++) {
        valid &= json_is_integer(json_array_get(value, (size_t)i));
        list.dim[i] = dim_number(json_integer_value(json_array_get(value, (size_t)i)));
    }
    if (check_kind(step, name, valid, "a short list of integers") && count >= 0 && count != list.rank)
        graph_fail(step->graph, ERR_INVALID, "attribute '%s' of %s needs %d entries", name, step->op->type, count);
    return list;
}

unsigned flow_axes(const struct flow_step *step, const char *name, int rank) {
    struct shape list = flow_list(step, name, -1);
    unsigned axes = 0;
    for (int i = 0; i < list.rank; i++) axes |= 1U << build_axis(step->graph, list.dim[i], rank);
    return axes;
}

enum dtype flow_type(const struct flow_step *step, const char *name, enum dtype fallback) {
    struct error err;
    enum dtype dtype;
    if (!flow_dtype(flow_attribute(step, name), fallback, &dtype, &err))
        graph_fail(step->graph, err.code, "%s", err.message);
    return dtype;
}

struct node *flow_cast(struct flow_step *step, struct node *x, enum dtype declared) {
    step->declared = declared;
    return build_cast(step->graph, build_cast(step->graph, x, declared), dtype_widened(declared));
}

struct node *flow_scalar(const struct flow_step *step, enum dtype dtype, bool is_integer, const char *integer,
                         const char *real) {
    if (!is_integer) return build_scalar(step->graph, dtype, flow_real(step, real, 0));
    int64_t value = json_integer_value(flow_attribute(step, integer)), converted = 0;
    dtype_convert(dtype, &converted, 1, DTYPE_I64, &value, 1, 1);
    return graph_constant(step->graph, dtype, &(struct shape){0}, &converted);
}
