#include "proto/field.h"
#include <ctype.h>

static json_t *read_message(const ProtobufCMessageDescriptor *type, const json_t *given, int depth, struct error *err);

static json_t *read_value(const ProtobufCFieldDescriptor *field, const json_t *given, int depth, struct error *err) {
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) return read_message(field->descriptor, given, depth + 1, err);
    if (field_is_text(field)) {
        if (json_is_string(given)) return json_incref((json_t *)given);
        error_set(err, ERR_INVALID, "'%s' takes a string", field->name);
        return NULL;
    }
    if (json_is_string(given)) return field_parse(field, json_string_value(given), err);
    char word[64] = "";
    json_dumpb(given, word, sizeof word - 1, JSON_ENCODE_ANY);
    return field_parse(field, word, err);
}

static bool read_field(const ProtobufCMessageDescriptor *type, json_t *message, const ProtobufCFieldDescriptor *field,
                       json_t *given, int depth, struct error *err) {
    if (json_is_null(given)) return true;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return field_add(type, message, field, read_value(field, given, depth, err), err);
    if (field_is_map(field) ? !json_is_object(given) : !json_is_array(given))
        return error_set(err, ERR_INVALID, "'%s' takes an %s", field->name, field_is_map(field) ? "object" : "array");
    bool ok = true;
    const char *key;
    size_t index;
    json_t *each;
    json_array_foreach (given, index, each)
        ok = ok && field_add(type, message, field, read_value(field, each, depth, err), err);
    json_object_foreach (given, key, each) {
        json_t *entry = json_pack("{s:s,s:O}", "key", key, "value", each);
        ok = ok && field_add(type, message, field, read_value(field, entry, depth, err), err);
        json_decref(entry);
    }
    return ok;
}

static const ProtobufCFieldDescriptor *find_camel_case(const ProtobufCMessageDescriptor *type, const char *key,
                                                       struct error *err) {
    char name[128];
    size_t length = 0;
    for (; *key && length + 2 < sizeof name; key++) {
        if (isupper((unsigned char)*key)) name[length++] = '_';
        name[length++] = (char)tolower((unsigned char)*key);
    }
    name[length] = '\0';
    return field_find(type, name, err);
}

static json_t *read_message(const ProtobufCMessageDescriptor *type, const json_t *given, int depth, struct error *err) {
    json_t *message = json_object(), *value;
    bool ok = (message || error_no_memory(err)) &&
              (json_is_object(given) || error_set(err, ERR_INVALID, "a %s must be an object", type->short_name)) &&
              (depth < MAX_MESSAGE_DEPTH || error_set(err, ERR_TOO_LARGE, "messages are nested too deeply"));
    const char *key;
    json_object_foreach ((json_t *)given, key, value) {
        const ProtobufCFieldDescriptor *field = ok ? find_camel_case(type, key, err) : NULL;
        ok = field && read_field(type, message, field, value, depth, err);
    }
    if (ok) return message;
    json_decref(message);
    return NULL;
}

bool message_from_json(const ProtobufCMessageDescriptor *type, const json_t *given, json_t **out, struct error *err) {
    return (*out = read_message(type, given, 0, err));
}
