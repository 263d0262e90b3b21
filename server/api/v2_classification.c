#include "server/api/scores.h"
#include "server/api/v2.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    int64_t classes = classification->classes, rows = classes ? classification->rows : 0;
    int64_t length = rows ? shape_elements(&classification->scores->shape) / rows : 0;
    const struct tensor *scores = classification->scores;
    struct buffer text = {0};
    if (!binary) buffer_add_text(out, "[");
    for (int64_t row = 0; row < rows && !text.failed; row++) {
        const char *first = (const char *)scores->data + (size_t)(row * length) * dtype_size(scores->dtype);
        struct ranked *best = scores_rank(scores->dtype, first, length, classes);
        text.failed = !best;
        for (int64_t i = 0; best && i < classes; i++) {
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
        free(best);
    }
    if (!binary) buffer_add_text(out, "]");
    out->failed |= text.failed;
    free(text.data);
}
