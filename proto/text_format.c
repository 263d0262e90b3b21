#include "proto/field.h"
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct reader {
    const char *at;   /* on the next token */
    const char *last; /* on the token before it, or the one that is wrong: where an error is reported */
    char *scratch;    /* as long as the whole text, for the token in hand */
    struct error *err;
    bool is_dump;
};

static void advance(struct reader *reader, size_t length) {
    reader->last = reader->at;
    reader->at += length;
    while (*(reader->at += strspn(reader->at, " \t\r\n\v\f")) == '#') reader->at += strcspn(reader->at, "\r\n");
}

static bool take(struct reader *reader, char wanted) {
    if (*reader->at != wanted) return false;
    advance(reader, 1);
    return true;
}

static bool expected(struct reader *reader, const char *what) {
    if (!*reader->at) return error_set(reader->err, ERR_INVALID, "expected %s, but the file ends", what);
    reader->last = reader->at;
    return error_set(reader->err, ERR_INVALID, "expected %s, but found %.*s", what,
                     (int)MIN(strcspn(reader->at, " \t\r\n"), 40), reader->at);
}

/* A name or a number. */
static const char *read_word(struct reader *reader, const char *what) {
    size_t length = 0;
    while (isalnum((unsigned char)reader->at[length]) || (reader->at[length] && strchr("_+-.", reader->at[length])))
        length++;
    if (!length && !expected(reader, what)) return NULL;
    memcpy(reader->scratch, reader->at, length);
    reader->scratch[length] = '\0';
    advance(reader, length);
    return reader->scratch;
}

/* Reads what follows a backslash; -1 if it means nothing. */
static int read_escape(const char **at) {
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    const char *letter = **at ? strchr(letters, **at) : NULL;
    if (letter) return ++*at, meanings[letter - letters];
    bool is_hex = **at == 'x';
    *at += is_hex;
    char digits[4] = "";
    size_t count = MIN(strspn(*at, is_hex ? "0123456789abcdefABCDEF" : "01234567"), is_hex ? 2U : 3U);
    memcpy(digits, *at, count);
    *at += count;
    return count ? (int)strtol(digits, NULL, is_hex ? 16 : 8) & 0xff : -1;
}

/* Strings that follow one another are one. */
static json_t *read_string(struct reader *reader) {
    size_t length = 0;
    if (*reader->at != '"' && *reader->at != '\'' && !expected(reader, "a string in straight quotes")) return NULL;
    for (char quote; (quote = *reader->at) == '"' || quote == '\'';) {
        const char *at = reader->at + 1;
        while (*at != quote) {
            int byte = !*at || *at == '\n' ? -1 : *at++ == '\\' ? read_escape(&at) : (unsigned char)at[-1];
            if (byte < 0 && !expected(reader, "a string with a closing quote and only known escapes")) return NULL;
            reader->scratch[length++] = (char)byte;
        }
        advance(reader, (size_t)(at + 1 - reader->at));
    }
    return field_text(reader->scratch, length, reader->err);
}

static json_t *read_message(struct reader *reader, const ProtobufCMessageDescriptor *type, char closing, int depth);

static json_t *read_value(struct reader *reader, const ProtobufCFieldDescriptor *field, int depth) {
    if (field_is_text(field)) return read_string(reader);
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
        const char *word = read_word(reader, "a value with no quotes");
        bool is_real = field->type == PROTOBUF_C_TYPE_FLOAT || field->type == PROTOBUF_C_TYPE_DOUBLE;
        if (word && is_real && reader->is_dump && !isfinite(strtod(word, NULL)))
            return field_real(strtod(word, NULL), reader->err);
        return word ? field_parse(field, word, reader->err) : NULL;
    }
    char closing = take(reader, '{') ? '}' : take(reader, '<') ? '>' : '\0';
    return closing || expected(reader, "'{'") ? read_message(reader, field->descriptor, closing, depth + 1) : NULL;
}

static bool skip_value(struct reader *reader) {
    take(reader, ':');
    int depth = 0;
    do {
        char next = *reader->at;
        if (next == '"' || next == '\'') {
            json_t *string = read_string(reader);
            if (!string) return false;
            json_decref(string);
        } else if (next && strchr(depth ? "{<[}>]:,;" : "{<[", next)) {
            depth += (strchr("{<[", next) != NULL) - (strchr("}>]", next) != NULL);
            advance(reader, 1);
        } else if (!read_word(reader, "a value")) {
            return false;
        }
    } while (depth);
    return true;
}

static bool read_field(struct reader *reader, const ProtobufCMessageDescriptor *type, json_t *message, int depth) {
    const char *name = read_word(reader, depth ? "a field or a closing bracket" : "a field");
    const ProtobufCFieldDescriptor *field = name ? field_find(type, name, reader->err) : NULL;
    if (!field) return name && reader->is_dump && skip_value(reader);
    if (!take(reader, ':') && field->type != PROTOBUF_C_TYPE_MESSAGE) return expected(reader, "':'");
    bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED && take(reader, '[');
    if (is_list && take(reader, ']')) return true;
    do {
        if (!field_add(type, message, field, read_value(reader, field, depth), reader->err)) return false;
    } while (is_list && take(reader, ',') && *reader->at != ']');
    return !is_list || take(reader, ']') || expected(reader, "',' or ']'");
}

static json_t *read_message(struct reader *reader, const ProtobufCMessageDescriptor *type, char closing, int depth) {
    json_t *message = json_object();
    bool ok = (message || error_no_memory(reader->err)) &&
              (depth < MAX_MESSAGE_DEPTH || error_set(reader->err, ERR_TOO_LARGE, "messages are nested too deeply"));
    while (ok && (closing ? !take(reader, closing) : *reader->at)) {
        ok = read_field(reader, type, message, depth);
        if (ok && !take(reader, ',')) take(reader, ';');
    }
    if (ok) return message;
    json_decref(message);
    return NULL;
}

static bool read_text(const ProtobufCMessageDescriptor *type, const char *text, bool is_dump, json_t **out,
                      struct error *err) {
    struct reader reader = {text, text, malloc(strlen(text) + 1), err, is_dump};
    *out = NULL;
    if (!reader.scratch) return error_no_memory(err);
    advance(&reader, 0);
    *out = read_message(&reader, type, '\0', 0);
    free(reader.scratch);
    if (*out) return true;
    int line = 1;
    for (const char *at = text; at < reader.last; at++) line += *at == '\n';
    return error_wrap(err, "line %d", line);
}

bool message_from_text(const ProtobufCMessageDescriptor *type, const char *text, json_t **out, struct error *err) {
    return read_text(type, text, false, out, err);
}

bool message_from_dump(const ProtobufCMessageDescriptor *type, const char *text, json_t **out, struct error *err) {
    return read_text(type, text, true, out, err);
}
