#include "config/options.h"
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 64 };

static struct phrase respell(const char *name, char from, char to) {
    struct phrase copy;
    snprintf(copy.text, LONGEST_NAME + 1, "%s", name);
    for (char *at = copy.text; (at = strchr(at, from));) *at = to;
    return copy;
}

static size_t edit_distance(const char *a, const char *b) {
    size_t row[LONGEST_NAME + 1], length = strlen(b);
    for (size_t j = 0; j <= length; j++) row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* A nested name is also near to a misspelling of its section, and to its own last part in the wrong place. */
static size_t distance_to(const char *known, const char *name) {
    size_t whole = edit_distance(known, name);
    const char *dot = strchr(known, '.');
    if (!dot) return whole;
    size_t section = edit_distance(respell(known, '.', '\0').text, name), key = edit_distance(dot + 1, name);
    return MIN(whole, MIN(section, key) + 1);
}

const struct option *options_find(const struct options *options, const char *name, bool as_flag, struct error *err) {
    struct phrase wanted = respell(name, '-', '_');
    const struct option *nearest = options->table;
    for (const struct option *option = options->table; option < options->table + options->count; option++) {
        if (strcmp(option->name, wanted.text) == 0) return option;
        if (distance_to(option->name, wanted.text) < distance_to(nearest->name, wanted.text)) nearest = option;
    }
    if (as_flag)
        error_set(err, ERR_INVALID, "unknown flag --%.64s; the nearest is --%s", name,
                  respell(nearest->name, '_', '-').text);
    else
        error_set(err, ERR_INVALID, "unknown key '%.64s'; the nearest is '%s'", name, nearest->name);
    return NULL;
}

bool options_given(const struct options *options, const char *name) {
    struct error unused;
    return options->given >> (options_find(options, name, false, &unused) - options->table) & 1;
}

bool parse_bool(const char *text, bool *out) {
    static const char *const words[] = {"false", "true", "off", "on", "no", "yes", "0", "1"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *out = i % 2;
            return true;
        }
    return false;
}

static bool parse_integer(const struct option *option, const char *text, int64_t *out, struct error *err) {
    static const struct {
        const char *name;
        int64_t bytes;
    } units[] = {{"", 1},          {"B", 1},         {"kB", 1000},     {"MB", 1000000},          {"GB", 1000000000},
                 {"KiB", 1 << 10}, {"MiB", 1 << 20}, {"GiB", 1 << 30}, {"TiB", INT64_C(1) << 40}};
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    for (size_t i = 0; i < (option->kind == OPTION_BYTES ? COUNT(units) : 1) && end != text && !errno; i++)
        if (strcasecmp(end + strspn(end, " "), units[i].name) == 0 &&
            !__builtin_mul_overflow(number, units[i].bytes, out) && *out >= option->least && *out <= option->most)
            return true;
    if (option->kind == OPTION_BYTES)
        return error_set(err, ERR_INVALID, "expected a size such as 64MiB, of %" PRId64 " bytes or more, not '%.80s'",
                         option->least, text);
    return error_set(err, ERR_INVALID, "expected a whole number from %" PRId64 " to %" PRId64 ", not '%.80s'",
                     option->least, option->most, text);
}

static bool parse_seconds(const struct option *option, const char *text, double *out, struct error *err) {
    char *end;
    *out = strtod(text, &end);
    return (end != text && !*end && *out >= (double)option->least && *out <= (double)option->most) ||
           error_set(err, ERR_INVALID, "expected seconds from %" PRId64 " to %" PRId64 ", not '%.80s'", option->least,
                     option->most, text);
}

static bool parse_choice(const char *choices, const char *text, int *out, struct error *err) {
    const char *at = choices;
    for (*out = 0; *at; ++*out) {
        size_t length = strcspn(at, "|");
        if (length == strlen(text) && strncasecmp(at, text, length) == 0) return true;
        at += length + (at[length] == '|');
    }
    return error_set(err, ERR_INVALID, "expected %s, not '%.80s'", choices, text);
}

bool options_set(struct options *options, const struct option *option, const char *text, struct error *err) {
    void *field = (char *)options->target + option->offset;
    uint64_t bit = UINT64_C(1) << (option - options->table);
    bool is_first = !(options->given & bit);
    options->given |= bit;
    if (!*text) return error_set(err, ERR_INVALID, "the value is empty");
    const char *copy = pool_format(options->pool, "%s", text);
    if (!copy) return error_no_memory(err);
    switch (option->kind) {
    case OPTION_TEXT: *(const char **)field = copy; return true;
    case OPTION_PAIRS:
    case OPTION_LIST: {
        struct text_list *list = field;
        if (is_first) *list = (struct text_list){0};
        return POOL_APPEND(options->pool, list->items, list->count, copy) || error_no_memory(err);
    }
    case OPTION_BOOL:
        return parse_bool(text, field) || error_set(err, ERR_INVALID, "expected true or false, not '%.80s'", text);
    case OPTION_INTEGER:
    case OPTION_BYTES: return parse_integer(option, text, field, err);
    case OPTION_SECONDS: return parse_seconds(option, text, field, err);
    case OPTION_CHOICE: return parse_choice(option->choices, text, field, err);
    case OPTION_PRECISION: return precision_parse(text, field, err);
    default: return error_set(err, ERR_UNSUPPORTED, "it can only be set in a YAML file");
    }
}

bool options_set_defaults(struct options *options, struct error *err) {
    for (const struct option *option = options->table; option < options->table + options->count; option++)
        if (option->initial && !options_set(options, option, option->initial, err)) return false;
    options->given = 0;
    return true;
}

/* Reads the flag at arguments[*at], and leaves *at on the last argument that it used. */
static bool read_flag(struct options *options, int count, char *const arguments[], int *at, struct error *err) {
    const char *flag = arguments[*at] + strspn(arguments[*at], "-"), *value = strchr(flag, '=');
    struct phrase name = respell(flag, '=', '\0');
    const struct option *option = options_find(options, name.text, true, err);
    if (!option) return false;
    const char *following = *at + 1 < count ? arguments[*at + 1] : NULL;
    bool unused;
    if (value)
        value++;
    else if (option->kind == OPTION_BOOL && !(following && parse_bool(following, &unused)))
        value = "true";
    else if (following && strncmp(following, "--", 2) != 0)
        value = arguments[++*at];
    else
        return error_set(err, ERR_INVALID, "--%s needs a value", name.text);
    return options_set(options, option, value, err) || error_wrap(err, "--%s", name.text);
}

bool options_read_flags(struct options *options, int count, char *const arguments[], const char *positional,
                        struct error *err) {
    options->given = 0;
    const struct option *others = options_find(options, positional, false, err);
    for (int i = 0; i < count; i++)
        if (arguments[i][0] == '-' ? !read_flag(options, count, arguments, &i, err)
                                   : !options_set(options, others, arguments[i], err))
            return false;
    return true;
}

static bool read_variable(struct options *options, const struct option *option, const char *value, struct error *err) {
    /* Kubernetes sets HEARTH_PORT=tcp://... for a Service named hearth, and likewise for hearth-admin. */
    if (!value || !*value || (option->kind == OPTION_INTEGER && strstr(value, "://"))) return true;
    if (option->kind != OPTION_LIST) return options_set(options, option, value, err);
    char *rest = pool_format(options->pool, "%s", value);
    if (!rest) return error_no_memory(err);
    for (const char *item; (item = strsep(&rest, ","));)
        if (!options_set(options, option, item + strspn(item, " "), err)) return false;
    return true;
}

bool options_read_environment(struct options *options, struct error *err) {
    options->given = 0;
    for (const struct option *option = options->table; option < options->table + options->count; option++) {
        char name[LONGEST_NAME + sizeof "HEARTH_"];
        snprintf(name, sizeof name, "HEARTH_%s", option->name);
        for (char *at = name; *at; at++) *at = (char)toupper(*at);
        if (!read_variable(options, option, getenv(name), err)) return error_wrap(err, "%s", name);
    }
    return true;
}

void options_print_help(const struct option table[], size_t count) {
    static const char *const placeholders[] = {
        [OPTION_TEXT] = "TEXT",  [OPTION_LIST] = "TEXT...",    [OPTION_BOOL] = "",          [OPTION_INTEGER] = "N",
        [OPTION_BYTES] = "SIZE", [OPTION_SECONDS] = "SECONDS", [OPTION_PRECISION] = "NAME", [OPTION_CHOICE] = "NAME"};
    for (const struct option *option = table; option < table + count; option++) {
        if (!option->help) continue;
        int width = printf("  --%s %s", respell(option->name, '_', '-').text, placeholders[option->kind]);
        printf("%*s%s", MAX(32 - width, 1), "", option->help);
        if (option->choices) printf(": %s", option->choices);
        if (option->initial) printf(" (default %s)", option->initial);
        putchar('\n');
    }
}
