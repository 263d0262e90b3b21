/* Reads events, not a tree, so the first thing that no option expects ends the reading, however the file goes on. */
#include "config/options.h"
#include "config/text_file.h"
#include <stdio.h>
#include <string.h>
#include <yaml.h>

struct reader {
    struct options *options;
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line;
    struct error *err;
};

/* Bytes that are not text are found ahead of the parser, which then knows only their offset. */
static bool refuse_bytes(struct reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    for (size_t i = 0; i < parser->problem_offset; i++) reader->line += parser->input.string.start[i] == '\n';
    return error_set(reader->err, ERR_INVALID, "%s: save the file as UTF-8", parser->problem);
}

static bool advance(struct reader *reader) {
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    bool ok = yaml_parser_parse(parser, &reader->event);
    reader->line = 1 + (ok ? reader->event.start_mark.line : parser->problem_mark.line);
    if (ok) return true;
    if (!parser->problem) return error_no_memory(reader->err);
    if (parser->error == YAML_READER_ERROR) return refuse_bytes(reader);
    bool is_tab = parser->buffer.pointer && *parser->buffer.pointer == '\t';
    return error_set(reader->err, ERR_INVALID, "%s%s", parser->problem,
                     is_tab ? " (YAML is indented with spaces, not tabs)" : "");
}

static const char *scalar(const struct reader *reader) {
    return reader->event.type == YAML_SCALAR_EVENT ? (const char *)reader->event.data.scalar.value : NULL;
}

static bool is_null(const struct reader *reader) {
    const char *text = scalar(reader);
    return text && reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static bool is_section(const struct options *options, const char *name) {
    for (size_t i = 0, length = strlen(name); i < options->count; i++)
        if (strncmp(options->table[i].name, name, length) == 0 && options->table[i].name[length] == '.') return true;
    return false;
}

static bool read_value(struct reader *reader, const struct option *option) {
    bool is_list = option->kind == OPTION_LIST, is_pairs = option->kind == OPTION_PAIRS;
    if (scalar(reader) && !is_pairs) return options_set(reader->options, option, scalar(reader), reader->err);
    if ((is_list && reader->event.type == YAML_SEQUENCE_START_EVENT) ||
        (is_pairs && reader->event.type == YAML_MAPPING_START_EVENT)) {
        for (;;) {
            if (!advance(reader)) return false;
            if (!scalar(reader)) break;
            if (!options_set(reader->options, option, scalar(reader), reader->err)) return false;
        }
        if (reader->event.type == YAML_SEQUENCE_END_EVENT || reader->event.type == YAML_MAPPING_END_EVENT) return true;
    }
    return error_set(reader->err, ERR_INVALID, "expected %s",
                     is_list    ? "a list of plain values"
                     : is_pairs ? "'key: value' pairs"
                                : "one plain value");
}

static bool read_mapping(struct reader *reader, const char *section);

static bool read_record(struct reader *reader, const struct option *option) {
    struct options *outer = reader->options;
    const struct record_type *type = option->record;
    struct record_list *list = (struct record_list *)((char *)outer->target + option->offset);
    const char *name = scalar(reader);
    if (!name || !*name) return error_set(reader->err, ERR_INVALID, "expected a name");
    if (list->count == option->most)
        return error_set(reader->err, ERR_TOO_LARGE, "there are more than %d", list->count);
    char *items = pool_grow(outer->pool, list->items, (size_t)list->count, type->size);
    if (!items || !(name = pool_format(outer->pool, "%s", name))) return error_no_memory(reader->err);
    list->items = items;
    for (int i = 0; i < list->count; i++, items += type->size)
        if (strcmp(*(const char **)items, name) == 0)
            return error_set(reader->err, ERR_INVALID, "'%s' is given twice", name);
    *(const char **)memset(items, 0, type->size) = name;
    list->count++;
    reader->options = &(struct options){type->table, type->count, items, outer->pool};
    bool ok = advance(reader) && read_mapping(reader, "");
    reader->options = outer;
    return ok || error_wrap(reader->err, "%s", name);
}

static bool read_records(struct reader *reader, const struct option *option) {
    if (reader->event.type != YAML_MAPPING_START_EVENT)
        return error_set(reader->err, ERR_INVALID, "expected 'name: {...}' pairs");
    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT) return true;
        if (!read_record(reader, option)) break;
    }
    return false;
}

static bool read_entry(struct reader *reader, const char *section) {
    if (!scalar(reader)) return error_set(reader->err, ERR_INVALID, "expected a key");
    char name[160];
    snprintf(name, sizeof name, "%.70s%s%.70s", section, *section ? "." : "", scalar(reader));
    if (is_section(reader->options, name)) return advance(reader) && read_mapping(reader, name);
    const struct option *option = options_find(reader->options, name, false, reader->err);
    if (!option) return false;
    if (options_given(reader->options, name)) return error_set(reader->err, ERR_INVALID, "'%s' is given twice", name);
    size_t line = reader->line;
    if (!advance(reader)) return false;
    if (option->kind == OPTION_RECORDS)
        return is_null(reader) || read_records(reader, option) || error_wrap(reader->err, "%s", name);
    if (is_null(reader) || read_value(reader, option)) return true;
    reader->line = line;
    return error_wrap(reader->err, "%s", name);
}

static bool read_mapping(struct reader *reader, const char *section) {
    if (is_null(reader)) return true;
    if (reader->event.type != YAML_MAPPING_START_EVENT)
        return error_set(reader->err, ERR_INVALID, "%s%sexpected 'key: value' pairs, with a space after each colon",
                         section, *section ? ": " : "");
    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT) return true;
        if (!read_entry(reader, section)) break;
    }
    return false;
}

static bool read_stream(struct reader *reader) {
    bool has_settings = false;
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT) return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT) continue;
        if (!advance(reader)) break;
        if (is_null(reader)) continue;
        if (has_settings) return error_set(reader->err, ERR_INVALID, "expected one YAML document, but found a second");
        if (!read_mapping(reader, "")) break;
        has_settings = true;
    }
    return false;
}

bool options_read_yaml(struct options *options, const char *path, struct digest *digest, struct error *err) {
    char *text;
    size_t size;
    if (!small_file_read(path, options->pool, &text, &size, err)) return false;
    if (digest) digest_add(digest, text, size);
    struct reader reader = {options, .err = err};
    if (!yaml_parser_initialize(&reader.parser)) return error_no_memory(err);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, size);
    options->given = 0;
    bool ok = read_stream(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return ok || error_wrap(err, "%s: line %zu", path, reader.line);
}
