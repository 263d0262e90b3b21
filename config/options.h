/* config/options.h: one table of options fills a struct from flags, from the environment and from YAML. */
#pragma once
#include "engine/engine.h"

enum option_kind {
    OPTION_TEXT,      /* const char * */
    OPTION_LIST,      /* struct text_list: a repeated flag, a YAML list, or a variable with commas */
    OPTION_PAIRS,     /* struct text_list: the keys and values of a YAML mapping, by turns */
    OPTION_BOOL,      /* bool */
    OPTION_INTEGER,   /* int64_t, from `least` to `most` */
    OPTION_BYTES,     /* the same, with an optional unit such as MiB */
    OPTION_SECONDS,   /* double, from `least` to `most` */
    OPTION_CHOICE,    /* an enum: the position in `choices` */
    OPTION_PRECISION, /* enum precision */
    OPTION_RECORDS,   /* struct record_list: a YAML mapping from names to further options */
};

struct option {
    const char *name; /* as YAML spells it, with dots for nesting. Flags have hyphens for its underscores */
    enum option_kind kind;
    size_t offset;
    const char *initial; /* the default as text, or NULL for zero */
    const char *help;
    int64_t least, most;
    const char *choices; /* "text|json" */
    const struct record_type *record;
};

/* A record begins with its name, as a const char *. */
struct record_type {
    const struct option *table;
    size_t count, size;
};
struct record_list {
    void *items;
    int count;
};

/* A later source replaces what an earlier one set, so read them from the weakest to the strongest. */
struct options {
    const struct option *table; /* at most 64 entries */
    size_t count;
    void *target;
    struct pool *pool;
    uint64_t given; /* a bit for each entry that the present source has set */
};

MUST_USE bool options_set_defaults(struct options *options, struct error *err);
/* Takes --name value and --name=value. Other arguments go to the list option named `positional`. */
MUST_USE bool options_read_flags(struct options *options, int count, char *const arguments[], const char *positional,
                                 struct error *err);
/* HEARTH_NAME for each option. An empty variable counts as unset. */
MUST_USE bool options_read_environment(struct options *options, struct error *err);
/* Errors name the file and the line. What was read is added to `digest`, if there is one. */
MUST_USE bool options_read_yaml(struct options *options, const char *path, struct digest *digest, struct error *err);
void options_print_help(const struct option table[], size_t count);

/* Hyphens and underscores are alike. Where there is none, the error suggests the nearest name. */
const struct option *options_find(const struct options *options, const char *name, bool as_flag, struct error *err);
MUST_USE bool options_set(struct options *options, const struct option *option, const char *text, struct error *err);
bool options_given(const struct options *options, const char *name);
bool parse_bool(const char *text, bool *out);
