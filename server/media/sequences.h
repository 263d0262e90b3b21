/* server/media/sequences.h: token sequences of any lengths, cut to fit and grouped into rectangular batches. */
#pragma once
#include "server/media/tokenizer.h"

struct ids {
    const int32_t *items;
    int64_t count;
};

struct sequence {
    struct ids texts[2];
    const struct frame *frame;
    int index; /* in its request */
};

int64_t sequence_length(const struct sequence *sequence);
/* Takes from the longer text first, as transformers does. `most` leaves room for the special tokens. */
void sequence_truncate(struct sequence *sequence, int64_t most, bool from_left);
/* Writes sequence_length elements to each. */
void sequence_spell(const struct sequence *sequence, int64_t ids[], int64_t types[]);

struct grouping {
    int64_t max_rows, max_tokens; /* of a group; one sequence is always allowed */
    int64_t run_tokens;           /* what a further run costs, as a number of tokens */
    bool pads;                    /* else only equal lengths go together */
};

/* Sorts by length, and cuts where runs and padding together cost least. A group that starts at i ends before
 * ends[i]. False when memory runs out. */
MUST_USE bool sequences_group(struct sequence sequences[], int count, struct grouping grouping, int ends[]);
