/* Reads the MLIR text that flow.save(graph) writes, one op a line, as the Job message that it was made from. */
#include "engine/import/oneflow/step.h"
#include "proto/field.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct parser {
    const char *at, *end; /* within one line */
    json_t *blobs;        /* for each value's name, its blob */
    json_t *ops, *job_name;
    struct error *err;
};

static bool stored(struct parser *parser, int status) { return status == 0 || error_no_memory(parser->err); }

static char peek(struct parser *parser) {
    while (parser->at < parser->end && isspace((unsigned char)*parser->at)) parser->at++;
    return parser->at < parser->end ? *parser->at : '\0';
}

static bool take(struct parser *parser, const char *text) {
    if (!peek(parser) || strncmp(parser->at, text, strlen(text)) != 0) return false;
    parser->at += strlen(text);
    return true;
}

static bool expected(struct parser *parser, const char *what) {
    return error_set(parser->err, ERR_INVALID, "expected %s, but found '%.*s'", what,
                     (int)MIN(parser->end - parser->at, 40), parser->at);
}

/* A name, or a string with its escapes, which are a character or two hexadecimal digits. */
static json_t *read_text(struct parser *parser) {
    bool quoted = take(parser, "\"");
    const char *at = parser->at, *end = at;
    while (end < parser->end && (quoted ? *end != '"' : isalnum((unsigned char)*end) || strchr("_.$#-", *end)))
        end += quoted && *end == '\\' && end + 1 < parser->end ? 2 : 1;
    if ((quoted ? end == parser->end : end == at) && !expected(parser, "a name or a closing quote")) return NULL;
    char *text = malloc((size_t)(end - at) + 1), *next = text;
    for (; text && at < end; at++, next++) {
        bool escaped = *at == '\\';
        *next = *(at += escaped);
        if (escaped && isxdigit((unsigned char)at[0]) && isxdigit((unsigned char)at[1]))
            *next = (char)strtol((char[]){at[0], at[1], '\0'}, NULL, 16), at++;
    }
    json_t *string = text ? json_stringn(text, (size_t)(next - text)) : NULL;
    free(text);
    if (!string) expected(parser, "UTF-8 text");
    parser->at = end + quoted;
    return string;
}

/* Moves on to the comma or the bracket that ends the present item. */
static void skip_item(struct parser *parser) {
    for (int depth = 0; peek(parser) && (depth || !strchr(",)]}>", *parser->at));) {
        if (take(parser, "->")) continue;
        depth += (strchr("([{<", *parser->at) != NULL) - (strchr(")]}>", *parser->at) != NULL);
        parser->at++;
    }
}

/* A real that has no short decimal form is written as its bits. */
static json_t *read_number(struct parser *parser) {
    char *end, *real_end;
    bool is_bits = !strncmp(parser->at, "0x", 2);
    union {
        int64_t integer;
        float narrow;
        double wide;
    } number = {is_bits ? (int64_t)strtoull(parser->at, &end, 16) : strtoll(parser->at, &end, 10)};
    double real = strtod(parser->at, &real_end);
    bool is_real = !is_bits && real_end > end;
    parser->at = is_real ? real_end : end;
    take(parser, ":");
    if (take(parser, "f32")) return field_real(is_bits ? number.narrow : (float)real, parser->err);
    if (take(parser, "f64") || is_real) return field_real(is_bits ? number.wide : real, parser->err);
    json_t *integer = json_integer(number.integer);
    return stored(parser, !integer) ? integer : NULL;
}

static json_t *read_value(struct parser *parser, int depth);

static json_t *read_list(struct parser *parser, const char *closing, int depth) {
    json_t *list = json_array();
    bool ok = stored(parser, !list) && (depth < MAX_MESSAGE_DEPTH || expected(parser, "a shallower list"));
    while (ok && !take(parser, closing)) {
        json_t *item = !json_array_size(list) || take(parser, ",") || expected(parser, "',' or the list's end")
                           ? read_value(parser, depth + 1)
                           : NULL;
        ok = item && stored(parser, json_array_append_new(list, item));
    }
    if (!ok) json_decref(list);
    return ok ? list : NULL;
}

/* A list of equal numbers is shortened, as in `dense<1> : vector<3xi32>`. */
static json_t *read_dense(struct parser *parser, int depth) {
    if (take(parser, "[")) {
        json_t *list = read_list(parser, "]", depth);
        take(parser, ">");
        return list;
    }
    json_int_t value = strtoll(parser->at, NULL, 10);
    skip_item(parser);
    long count = take(parser, ">") && take(parser, ":") && take(parser, "vector<") ? strtol(parser->at, NULL, 10) : 0;
    skip_item(parser);
    take(parser, ">");
    json_t *list = json_array();
    bool ok = stored(parser, !list);
    for (long i = 0; ok && i < MIN(count, SMALL_TENSOR); i++)
        ok = stored(parser, json_array_append_new(list, json_integer(value)));
    if (!ok) json_decref(list);
    return ok ? list : NULL;
}

/* What no lowering reads, such as a placement, becomes null. */
static json_t *read_value(struct parser *parser, int depth) {
    char first = peek(parser);
    json_t *value = first == '"'                                    ? read_text(parser)
                    : isdigit((unsigned char)first) || first == '-' ? read_number(parser)
                    : take(parser, "[")                             ? read_list(parser, "]", depth)
                    : take(parser, "dense<")                        ? read_dense(parser, depth)
                    : take(parser, "array<i32:")                    ? read_list(parser, ">", depth)
                    : take(parser, "true")                          ? json_true()
                    : take(parser, "false")                         ? json_false()
                                                                    : json_null();
    if (value) skip_item(parser);
    return value;
}

static bool read_attributes(struct parser *parser, json_t *attributes) {
    if (!take(parser, "{")) return expected(parser, "'{'");
    do {
        json_t *key = read_text(parser), *value = !key ? NULL : take(parser, "=") ? read_value(parser, 0) : json_true();
        bool ok = value && stored(parser, json_object_set_new(attributes, json_string_value(key), value));
        json_decref(key);
        if (!ok) return false;
    } while (take(parser, ","));
    return take(parser, "}") || expected(parser, "'}'");
}

/* `%a, %b`, or `%0:2` for %0#0 and %0#1. */
static bool read_names(struct parser *parser, json_t *names) {
    for (bool more = take(parser, "%"); more; more = take(parser, ",") && take(parser, "%")) {
        json_t *name = read_text(parser);
        if (!name) return false;
        char *end = (char *)parser->at;
        long count = *end == ':' ? strtol(end + 1, &end, 10) : 0;
        parser->at = MIN(end, parser->end);
        bool ok = count ? count <= MOST_OPERANDS || expected(parser, "fewer results")
                        : stored(parser, json_array_append(names, name));
        for (long i = 0; ok && i < count; i++)
            ok = stored(parser, json_array_append_new(names, json_sprintf("%s#%ld", json_string_value(name), i)));
        json_decref(name);
        if (!ok) return false;
    }
    return true;
}

struct line {
    json_t *results, *type, *operands, *attributes;
    const char *name;
};

static json_t *blob_of(struct parser *parser, const json_t *operands, size_t index) {
    const char *name = json_string_value(json_array_get(operands, index));
    json_t *blob = name ? field(parser->blobs, name) : NULL;
    if (!blob)
        error_set(parser->err, ERR_INVALID, "an operand is missing, or is not defined above it: %%%s",
                  name ? name : "");
    return blob;
}

/* Shares operands, or results, among an op's slots. Without `sizes` each has one, unless it takes any number. */
static bool fill_slots(struct parser *parser, const struct line *line, bool are_results, const char *slots,
                       const json_t *sizes, json_t *out) {
    const json_t *values = are_results ? line->results : line->operands,
                 *given = field(line->attributes, "output_lbns");
    struct slot slot;
    size_t next = 0;
    for (size_t position = 0; next < json_array_size(values) && slot_next(&slots, &slot); position++) {
        size_t count = sizes ? (size_t)json_integer_value(json_array_get(sizes, position)) : slot.many ? SIZE_MAX : 1;
        json_t *list = json_array();
        if (!stored(parser, json_object_set_new(out, slot.name, list))) return false;
        for (size_t i = 0; i < count && next < json_array_size(values); i++, next++) {
            json_t *blob = are_results ? json_array_get(given, next) : blob_of(parser, values, next);
            if (!blob && !are_results) return false;
            blob = json_is_string(blob) ? json_incref(blob) : json_sprintf("%s/%s_%zu", line->name, slot.name, i);
            if (!stored(parser, json_array_append_new(list, blob)) ||
                (are_results &&
                 !stored(parser,
                         json_object_set(parser->blobs, json_string_value(json_array_get(values, next)), blob))))
                return false;
        }
    }
    return next == json_array_size(values) ||
           error_set(parser->err, ERR_UNSUPPORTED, "op '%s' has more %s than Hearth knows of", line->name,
                     are_results ? "results" : "operands");
}

static json_t *user_op(struct parser *parser, const struct line *line, const char *type) {
    static const char *const unread[] = {"device_name", "device_tag",   "hierarchy",   "loc",
                                         "op_name",     "op_type_name", "output_lbns", "scope_symbol_id"};
    if (!strcmp(type, "add_n2")) type = "add_n";
    if (!strcmp(type, "normalization_infer")) type = "normalization";
    const struct flow_operator *row = flow_operator_named(type, true);
    json_t *inputs = json_object(), *outputs = json_object(), *attributes = json_copy(line->attributes);
    json_t *op = json_pack("{s:s,s:{s:s,s:o,s:o,s:o}}", "name", line->name, "user_conf", "op_type_name", type, "input",
                           inputs, "output", outputs, "attr", attributes);
    for (size_t i = 0; op && i < COUNT(unread); i++) json_object_del(attributes, unread[i]);
    if (stored(parser, !op) &&
        fill_slots(parser, line, false, row ? row->inputs : "in*",
                   row ? field(attributes, "operand_segment_sizes") : NULL, inputs) &&
        fill_slots(parser, line, true, row ? row->outputs : "out*",
                   row ? field(attributes, "result_segment_sizes") : NULL, outputs))
        return op;
    json_decref(op);
    return NULL;
}

static json_t *system_op(struct parser *parser, const struct line *line, const char *type) {
    const char *result = json_string_value(json_array_get(line->results, 0));
    json_t *in = !strcmp(type, "output") ? blob_of(parser, line->operands, 0) : json_null();
    if (!in ||
        (result && !stored(parser, json_object_set_new(parser->blobs, result, json_sprintf("%s/out", line->name)))))
        return NULL;
    json_t *blob = json_pack("{s:O*,s:O*,s:O*}", "shape", field(line->attributes, "shape"), "data_type",
                             field(line->attributes, "data_type"), "is_dynamic", field(line->attributes, "is_dynamic"));
    json_t *conf = !strcmp(type, "variable") ? blob : json_pack("{s:O,s:o}", "in", in, "blob_conf", blob);
    json_t *op = json_pack("{s:s,s+:o}", "name", line->name, type, "_conf", conf);
    if (stored(parser, !op || json_object_set_new(conf, "out", json_string("out")))) return op;
    json_decref(op);
    return NULL;
}

static bool read_op(struct parser *parser, struct line *line) {
    if (!stored(parser, !line->results || !line->operands || !line->attributes) || !read_names(parser, line->results) ||
        (json_array_size(line->results) && !take(parser, "=") && !expected(parser, "'='")) ||
        !(line->type = read_text(parser)) || !(take(parser, "(") || expected(parser, "'('")) ||
        !read_names(parser, line->operands) || !(take(parser, ")") || expected(parser, "')'")) ||
        !read_attributes(parser, line->attributes))
        return false;
    const char *type = json_string_value(line->type);
    line->name = text_field(line->attributes, "op_name", NULL);
    if (strncmp(type, "oneflow.", 8) != 0 || !line->name)
        return error_set(parser->err, ERR_UNSUPPORTED, "'%s' is not one of OneFlow's ops", type);
    type += 8;
    json_t *op =
        word_position("input variable output", type) >= 0 ? system_op(parser, line, type) : user_op(parser, line, type);
    return op && stored(parser, json_array_append_new(parser->ops, op));
}

static bool read_line(struct parser *parser) {
    if (take(parser, "oneflow.job")) {
        if (parser->job_name) return error_set(parser->err, ERR_UNSUPPORTED, "the file holds a second job");
        return (take(parser, "@") || expected(parser, "'@'")) && (parser->job_name = read_text(parser));
    }
    if (peek(parser) != '%' && peek(parser) != '"') return true;
    struct line line = {json_array(), NULL, json_array(), json_object()};
    bool ok = read_op(parser, &line);
    json_t *parts[] = {line.results, line.type, line.operands, line.attributes};
    for (size_t i = 0; i < COUNT(parts); i++) json_decref(parts[i]);
    return ok;
}

bool mlir_parse(const char *text, json_t **out, struct error *err) {
    struct parser parser = {.blobs = json_object(), .ops = json_array(), .err = err};
    bool ok = stored(&parser, !parser.blobs || !parser.ops), returns = false;
    for (int line = 1; ok && *text; line++, text = parser.end + (*parser.end != '\0')) {
        parser.at = text;
        parser.end = strchrnul(text, '\n');
        if (take(&parser, "oneflow.return"))
            returns = true;
        else
            ok = read_line(&parser) || error_wrap(err, "line %d", line);
    }
    if (ok && !parser.job_name) ok = error_set(err, ERR_UNSUPPORTED, "it holds no OneFlow job");
    if (ok && !returns) ok = error_set(err, ERR_INVALID, "it is cut short: its job has no oneflow.return");
    *out = ok ? json_pack("{s:{s:O},s:{s:O}}", "net", "op", parser.ops, "job_conf", "job_name", parser.job_name) : NULL;
    json_decref(parser.blobs);
    json_decref(parser.ops);
    json_decref(parser.job_name);
    return ok && stored(&parser, !*out);
}
