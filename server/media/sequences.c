#include "server/media/sequences.h"
#include <stdlib.h>

int64_t sequence_length(const struct sequence *sequence) {
    return sequence->frame->special_count + sequence->texts[0].count + sequence->texts[1].count;
}

static void keep(struct ids *text, int64_t count, bool from_left) {
    if (count >= text->count) return;
    *text = (struct ids){text->items + (from_left ? text->count - count : 0), count};
}

void sequence_truncate(struct sequence *sequence, int64_t most, bool from_left) {
    bool first_is_longer = sequence->texts[0].count > sequence->texts[1].count;
    struct ids *shorter = &sequence->texts[first_is_longer], *longer = &sequence->texts[!first_is_longer];
    int64_t room = most - sequence->frame->special_count;
    keep(shorter, room / 2, from_left);
    keep(longer, room - shorter->count, from_left);
}

void sequence_spell(const struct sequence *sequence, int64_t ids[], int64_t types[]) {
    for (int i = 0; i < sequence->frame->count; i++) {
        const struct slot *slot = &sequence->frame->slots[i];
        struct ids run = slot->id >= 0 ? (struct ids){&slot->id, 1} : sequence->texts[slot->id == SLOT_SECOND];
        for (int64_t at = 0; at < run.count; at++) *ids++ = run.items[at], *types++ = slot->type;
    }
}

static int by_length(const void *first, const void *second) {
    const struct sequence *a = first, *b = second;
    int64_t difference = sequence_length(a) - sequence_length(b);
    return difference ? (difference > 0) - (difference < 0) : a->index - b->index;
}

bool sequences_group(struct sequence sequences[], int count, struct grouping grouping, int ends[]) {
    int64_t *costs = calloc((size_t)count + 1, sizeof *costs); /* the least, for the sequences from each one on */
    if (!costs) return false;
    qsort(sequences, (size_t)count, sizeof *sequences, by_length);
    for (int first = count - 1; first >= 0; first--) {
        costs[first] = INT64_MAX;
        for (int end = first + 1; end <= count; end++) {
            int64_t rows = end - first, length = sequence_length(&sequences[end - 1]);
            if (rows > 1 && (rows > grouping.max_rows || rows * length > grouping.max_tokens ||
                             (!grouping.pads && length != sequence_length(&sequences[first]))))
                break;
            int64_t cost = grouping.run_tokens + rows * length + costs[end];
            if (cost <= costs[first]) costs[first] = cost, ends[first] = end;
        }
    }
    free(costs);
    return true;
}
