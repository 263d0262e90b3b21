#include "server/api/v2.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct candidate {
    double score;
    int64_t index;
};

static int best_first(const void *first, const void *second) {
    const struct candidate *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : (a->index > b->index) - (a->index < b->index);
}

/* Gathers candidates that beat the worst of the best so far, and sorts only when `room` is full. */
static void rank_row(const struct tensor *scores, int64_t start, int64_t length, int64_t wanted,
                     struct candidate best[], int64_t room) {
    int64_t count = 0;
    bool has_threshold = false;
    for (int64_t i = 0; i < length; i++) {
        double score = dtype_real_at(scores->dtype, scores->data, start + i);
        if (isnan(score)) score = -INFINITY;
        if (has_threshold && score <= best[wanted - 1].score) continue;
        best[count++] = (struct candidate){score, i};
        if (count < room) continue;
        qsort(best, (size_t)count, sizeof *best, best_first);
        count = wanted;
        has_threshold = true;
    }
    qsort(best, (size_t)count, sizeof *best, best_first);
}

static void spell_class(struct buffer *text, const struct classification *classification, int64_t start,
                        int64_t index) {
    const struct tensor *scores = classification->scores;
    char *element = (char *)scores->data + (size_t)(start + index) * dtype_size(scores->dtype);
    text->size = 0;
    if (dtype_is_real(scores->dtype))
        buffer_format(text, "%f", dtype_real_at(scores->dtype, element, 0));
    else
        tensor_json_write(text, &(struct tensor){scores->dtype == DTYPE_BOOL ? DTYPE_U8 : scores->dtype, {0}, element});
    buffer_format(text, ":%" PRId64, index);
    const struct text_list *labels = classification->labels;
    if (index < labels->count && *labels->items[index]) buffer_format(text, ":%s", labels->items[index]);
    buffer_add(text, "", 1);
}

void classification_write(struct buffer *out, const struct classification *classification, bool binary) {
    int64_t classes = classification->classes, rows = classes ? classification->rows : 0, room = 2 * classes + 8;
    int64_t length = rows ? shape_elements(&classification->scores->shape) / rows : 0;
    struct candidate *best = malloc((size_t)room * sizeof *best);
    struct buffer text = {.failed = !best};
    if (!binary) buffer_add_text(out, "[");
    for (int64_t row = 0; row < rows && !text.failed; row++) {
        rank_row(classification->scores, row * length, length, classes, best, room);
        for (int64_t i = 0; i < classes; i++) {
            spell_class(&text, classification, row * length, best[i].index);
            if (text.failed) break;
            if (binary) {
                uint32_t size = (uint32_t)text.size - 1;
                buffer_add(out, &size, sizeof size);
                buffer_add(out, text.data, size);
            } else {
                if (row || i) buffer_add_text(out, ",");
                buffer_add_quoted(out, text.data);
            }
        }
    }
    if (!binary) buffer_add_text(out, "]");
    out->failed |= text.failed;
    free(text.data);
    free(best);
}
