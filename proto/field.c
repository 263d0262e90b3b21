#include "proto/field.h"
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const ProtobufCFieldDescriptor *field_find(const ProtobufCMessageDescriptor *type, const char *name,
                                           struct error *err) {
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(type, name);
    if (!field) error_set(err, ERR_INVALID, "%s has no field '%.80s'", type->short_name, name);
    return field;
}

/* protobuf-c drops the option that marks a map, but keeps the shape that protoc gives its entries. */
bool field_is_map(const ProtobufCFieldDescriptor *field) {
    if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->label != PROTOBUF_C_LABEL_REPEATED) return false;
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    size_t length = strlen(entry->name);
    return length > 5 && strcmp(entry->name + length - 5, "Entry") == 0 && entry->n_fields == 2 &&
           strcmp(entry->fields[0].name, "key") == 0 && strcmp(entry->fields[1].name, "value") == 0;
}

static bool parse_integer(const char *word, ProtobufCType type, json_int_t *out) {
    bool is_wide = type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_SINT64 || type == PROTOBUF_C_TYPE_SFIXED64;
    bool is_wide_unsigned = type == PROTOBUF_C_TYPE_UINT64 || type == PROTOBUF_C_TYPE_FIXED64;
    bool is_unsigned = is_wide_unsigned || type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_FIXED32;
    char *end;
    errno = 0;
    *out = strtoll(word, &end, 0);
    if (end == word || *end || (is_unsigned && *out < 0)) return false;
    if (is_wide_unsigned) return true; /* Past INT64_MAX it saturates, which no setting can tell from the real thing. */
    return !errno && (is_wide || (*out >= INT32_MIN && *out <= (is_unsigned ? UINT32_MAX : INT32_MAX)));
}

static json_t *parse_scalar(const ProtobufCFieldDescriptor *field, const char *word, const char **expected) {
    json_int_t integer;
    if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *expected = "true or false";
        if (strcasecmp(word, "true") == 0 || strcmp(word, "t") == 0 || strcmp(word, "1") == 0) return json_true();
        return strcasecmp(word, "false") == 0 || strcmp(word, "f") == 0 || strcmp(word, "0") == 0 ? json_false() : NULL;
    }
    if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumDescriptor *type = field->descriptor;
        const ProtobufCEnumValue *value = parse_integer(word, PROTOBUF_C_TYPE_INT32, &integer)
                                              ? protobuf_c_enum_descriptor_get_value(type, (int)integer)
                                              : protobuf_c_enum_descriptor_get_value_by_name(type, word);
        *expected = type->values[type->n_values - 1].name;
        return value ? json_string(value->name) : NULL;
    }
    if (field->type == PROTOBUF_C_TYPE_FLOAT || field->type == PROTOBUF_C_TYPE_DOUBLE) {
        char *end;
        double real = strtod(word, &end);
        *expected = "a finite number";
        return end != word && (!*end || strcasecmp(end, "f") == 0) ? json_real(real) : NULL;
    }
    *expected = "an integer in its range";
    return parse_integer(word, field->type, &integer) ? json_integer(integer) : NULL;
}

json_t *field_parse(const ProtobufCFieldDescriptor *field, const char *word, struct error *err) {
    const char *expected;
    errno = 0;
    json_t *value = parse_scalar(field, word, &expected);
    if (!value && errno == ENOMEM)
        error_no_memory(err);
    else if (!value)
        error_set(err, ERR_INVALID, "'%s' takes %s%s, not '%.80s'", field->name,
                  field->type == PROTOBUF_C_TYPE_ENUM ? "a name such as " : "", expected, word);
    return value;
}

json_t *field_text(const char *bytes, size_t size, struct error *err) {
    errno = 0;
    json_t *value = json_stringn(bytes, size);
    if (!value && errno == ENOMEM)
        error_no_memory(err);
    else if (!value)
        error_set(err, ERR_INVALID, "a string is not UTF-8");
    return value;
}

json_t *field_real(double real, struct error *err) {
    json_t *value = isfinite(real) ? json_real(real) : json_sprintf("%f", real);
    if (!value) error_no_memory(err);
    return value;
}

static json_t *field_default(const ProtobufCFieldDescriptor *field) {
    if (field_is_map(field)) return json_object();
    if (field->label == PROTOBUF_C_LABEL_REPEATED) return json_array();
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) return json_object();
    const char *unused;
    return field_is_text(field) ? json_string("") : parse_scalar(field, "0", &unused);
}

static bool add_entry(json_t *map, const ProtobufCMessageDescriptor *type, json_t *entry) {
    json_t *key = json_object_get(entry, "key"), *value = json_object_get(entry, "value");
    char number[24];
    snprintf(number, sizeof number, "%lld", json_integer_value(key));
    const char *name = json_is_string(key) ? json_string_value(key) : field_is_text(&type->fields[0]) ? "" : number;
    bool ok = json_object_set_new(map, name, value ? json_incref(value) : field_default(&type->fields[1])) == 0;
    json_decref(entry);
    return ok;
}

/* The field that is already set and that `field` would replace: itself, or another choice of its oneof. */
static const char *rival_of(const ProtobufCMessageDescriptor *type, const json_t *message,
                            const ProtobufCFieldDescriptor *field) {
    for (const ProtobufCFieldDescriptor *other = type->fields; other < type->fields + type->n_fields; other++) {
        bool same_choice = field->flags & other->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
                           field->quantifier_offset == other->quantifier_offset;
        if ((other == field || same_choice) && json_object_get(message, other->name)) return other->name;
    }
    return NULL;
}

bool field_add(const ProtobufCMessageDescriptor *type, json_t *message, const ProtobufCFieldDescriptor *field,
               json_t *value, struct error *err) {
    if (!value) return false;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        const char *rival = rival_of(type, message, field);
        if (!rival) return json_object_set_new(message, field->name, value) == 0 || error_no_memory(err);
        json_decref(value);
        if (rival == field->name) return error_set(err, ERR_INVALID, "'%s' is given twice", rival);
        return error_set(err, ERR_INVALID, "'%s' and '%s' cannot both be given", rival, field->name);
    }
    if (!json_object_get(message, field->name)) json_object_set_new(message, field->name, field_default(field));
    json_t *list = json_object_get(message, field->name);
    bool ok = field_is_map(field) ? add_entry(list, field->descriptor, value) : json_array_append_new(list, value) == 0;
    return ok || error_no_memory(err);
}

static bool add_defaults_within(const ProtobufCFieldDescriptor *field, json_t *value) {
    const ProtobufCMessageDescriptor *type = field->descriptor;
    if (field->type != PROTOBUF_C_TYPE_MESSAGE || !value) return true;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) return message_add_defaults(type, value);
    bool ok = true;
    const char *key;
    size_t index;
    json_t *each;
    json_array_foreach (value, index, each) ok = ok && message_add_defaults(type, each);
    json_object_foreach (value, key, each) ok = ok && add_defaults_within(&type->fields[1], each);
    return ok;
}

bool message_add_defaults(const ProtobufCMessageDescriptor *type, json_t *message) {
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        json_t *value = json_object_get(message, field->name);
        bool stays_unset = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ||
                           (field->type == PROTOBUF_C_TYPE_MESSAGE && field->label != PROTOBUF_C_LABEL_REPEATED);
        if (!value && !stays_unset && json_object_set_new(message, field->name, field_default(field)) != 0)
            return false;
        if (!add_defaults_within(field, value)) return false;
    }
    return true;
}
