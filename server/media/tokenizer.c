#include "server/media/tokenizer.h"
#include "server/media/characters.h"
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static int32_t take_character(struct span *text) {
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text->data, (utf8proc_ssize_t)text->size, &code);
    size_t taken = size > 0 ? (size_t)size : 1;
    *text = (struct span){text->data + taken, text->size - taken};
    return size > 0 ? code : 0xFFFD;
}

struct normalizing {
    const struct tokenizer *tokenizer;
    struct buffer *out;
    int32_t marks[32]; /* that await their canonical order; text that is safe to stream has at most 30 in a row */
    size_t mark_count;
};

static void write_character(struct normalizing *state, int32_t code) {
    int32_t lower[LONGEST_EXPANSION] = {code};
    int count = state->tokenizer->lowers ? character_lower(code, lower) : 1;
    for (int i = 0; i < count; i++) {
        char *room = buffer_reserve(state->out, 4);
        if (room) state->out->size += (size_t)utf8proc_encode_char(lower[i], (uint8_t *)room);
    }
}

static void write_marks(struct normalizing *state) {
    for (size_t i = 0; i < state->mark_count; i++) write_character(state, state->marks[i]);
    state->mark_count = 0;
}

static void write_without_accents(struct normalizing *state, int32_t code) {
    int32_t parts[LONGEST_EXPANSION];
    for (int i = 0, count = character_decompose(code, parts); i < count; i++) {
        int order = character_combining_class(parts[i]);
        if (!order || state->mark_count == COUNT(state->marks)) write_marks(state);
        if (character_is_accent(parts[i])) continue;
        size_t at = state->mark_count++;
        for (; at && character_combining_class(state->marks[at - 1]) > order; at--)
            state->marks[at] = state->marks[at - 1];
        state->marks[at] = parts[i];
    }
}

void tokenizer_normalize(const struct tokenizer *tokenizer, struct span text, struct buffer *out) {
    struct normalizing state = {tokenizer, out};
    void (*write)(struct normalizing *, int32_t) = tokenizer->strips_accents ? write_without_accents : write_character;
    while (text.size) {
        int32_t code = take_character(&text);
        if (tokenizer->cleans && character_is_control(code)) continue;
        bool stands_apart = tokenizer->parts_ideographs && character_is_ideograph(code);
        if (stands_apart) write(&state, ' ');
        write(&state, tokenizer->cleans && character_is_space(code) ? ' ' : code);
        if (stands_apart) write(&state, ' ');
    }
    write_marks(&state);
}

static void split_word(const struct tokenizer *tokenizer, struct span word, int64_t characters, struct buffer *ids) {
    size_t before = ids->size, taken = characters <= tokenizer->longest_word;
    for (struct vocabulary pieces = tokenizer->words; word.size && taken; pieces = tokenizer->endings) {
        int32_t id = 0;
        taken = vocabulary_match(pieces, word, &id);
        buffer_add(ids, &id, sizeof id);
        word = (struct span){word.data + taken, word.size - taken};
    }
    if (!word.size) return;
    ids->size = before;
    buffer_add(ids, &tokenizer->unknown, sizeof tokenizer->unknown);
}

static void split_words(const struct tokenizer *tokenizer, struct span text, struct buffer *ids) {
    const char *start = text.data;
    int64_t characters = 0;
    while (text.size) {
        const char *at = text.data;
        int32_t code = take_character(&text);
        bool is_punctuation = character_is_punctuation(code);
        if (!is_punctuation && !character_is_space(code)) {
            characters++;
            continue;
        }
        split_word(tokenizer, (struct span){start, (size_t)(at - start)}, characters, ids);
        if (is_punctuation) split_word(tokenizer, (struct span){at, (size_t)(text.data - at)}, 1, ids);
        start = text.data;
        characters = 0;
    }
    split_word(tokenizer, (struct span){start, (size_t)(text.data - start)}, characters, ids);
}

typedef void splitter(const struct tokenizer *tokenizer, struct span text, struct buffer *ids);

/* Gives what lies between the added tokens to `split`. */
static void split_around(const struct tokenizer *tokenizer, struct vocabulary added, splitter *split, struct span text,
                         struct buffer *ids) {
    size_t start = 0;
    for (size_t at = 0; added.count && at < text.size;) {
        int32_t id;
        size_t taken = vocabulary_match(added, (struct span){text.data + at, text.size - at}, &id);
        if (taken) {
            split(tokenizer, (struct span){text.data + start, at - start}, ids);
            buffer_add(ids, &id, sizeof id);
            start = at + taken;
        }
        at += MAX(taken, 1);
    }
    split(tokenizer, (struct span){text.data + start, text.size - start}, ids);
}

static void normalize_and_split(const struct tokenizer *tokenizer, struct span text, struct buffer *ids) {
    struct buffer normal = {0};
    tokenizer_normalize(tokenizer, text, &normal);
    if (normal.size)
        split_around(tokenizer, tokenizer->added_normalized, split_words, (struct span){normal.data, normal.size}, ids);
    ids->failed |= normal.failed;
    free(normal.data);
}

void tokenizer_split(const struct tokenizer *tokenizer, struct span text, struct buffer *ids) {
    split_around(tokenizer, tokenizer->added, normalize_and_split, text, ids);
}
