/* server/media/vocabulary.h: a set of tokens, searched for the longest that begins a text. It owns nothing. */
#pragma once
#include "engine/engine.h"

struct span { /* UTF-8, which may hold NUL */
    const char *data;
    size_t size;
};

struct piece {
    const char *text;
    int32_t size, id;
};

struct vocabulary {
    struct piece *tokens; /* sorted */
    int count;
    int matched; /* bytes that all of them begin with, and that a search leaves out */
};

void vocabulary_sort(struct vocabulary *vocabulary);
/* The tokens that begin with `prefix`, as a vocabulary of what follows it. */
struct vocabulary vocabulary_after(struct vocabulary vocabulary, struct span prefix);
/* The bytes that the longest token takes from the start of `text`; 0 if there is none. */
size_t vocabulary_match(struct vocabulary vocabulary, struct span text, int32_t *id);
