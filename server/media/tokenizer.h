/* server/media/tokenizer.h: WordPiece with BERT's normaliser. Once read, a tokenizer serves any thread. */
#pragma once
#include "server/codec/buffer.h"
#include "server/media/vocabulary.h"
#include <jansson.h>

/* The special tokens around one text or a pair, and the segment of each. */
struct frame {
    struct slot {
        int32_t id; /* or SLOT_FIRST or SLOT_SECOND, for a whole text */
        int32_t type;
    } * slots;
    int count, special_count;
};
enum { SLOT_FIRST = -1, SLOT_SECOND = -2 };

struct tokenizer {
    bool cleans, parts_ideographs, strips_accents, lowers;
    struct vocabulary words, endings;
    struct vocabulary added, added_normalized; /* are found before and after normalising, and never split */
    int32_t unknown;
    int64_t longest_word;   /* in characters */
    struct frame frames[2]; /* of one text, and of a pair */
};

/* Takes the contents of tokenizer.json. The error for another kind of tokenizer names it. */
MUST_USE bool tokenizer_read(const json_t *file, bool lowers, struct pool *pool, struct tokenizer *out,
                             struct error *err);
/* Both take valid UTF-8, and append to a buffer: text, or int32_t ids with no special tokens around them. */
void tokenizer_normalize(const struct tokenizer *tokenizer, struct span text, struct buffer *out);
void tokenizer_split(const struct tokenizer *tokenizer, struct span text, struct buffer *ids);
