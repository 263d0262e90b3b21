#include "server/media/vocabulary.h"
#include <stdlib.h>
#include <string.h>

static int by_text(const void *first, const void *second) {
    const struct piece *a = first, *b = second;
    int order = memcmp(a->text, b->text, (size_t)MIN(a->size, b->size));
    return order ? order : a->size - b->size;
}

void vocabulary_sort(struct vocabulary *vocabulary) {
    if (vocabulary->count) qsort(vocabulary->tokens, (size_t)vocabulary->count, sizeof(struct piece), by_text);
}

/* How many tokens end here, or go on with a byte below `byte`. */
static int count_below(const struct vocabulary *vocabulary, int byte) {
    int low = 0, high = vocabulary->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        const struct piece *token = &vocabulary->tokens[middle];
        if (token->size == vocabulary->matched || (unsigned char)token->text[vocabulary->matched] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void narrow(struct vocabulary *vocabulary, unsigned char byte) {
    int first = count_below(vocabulary, byte), end = count_below(vocabulary, byte + 1);
    *vocabulary = (struct vocabulary){vocabulary->tokens + first, end - first, vocabulary->matched + 1};
}

struct vocabulary vocabulary_after(struct vocabulary vocabulary, struct span prefix) {
    for (size_t i = 0; i < prefix.size && vocabulary.count; i++) narrow(&vocabulary, (unsigned char)prefix.data[i]);
    return vocabulary;
}

size_t vocabulary_match(struct vocabulary vocabulary, struct span text, int32_t *id) {
    size_t longest = 0;
    for (size_t i = 0; i < text.size && vocabulary.count; i++) {
        narrow(&vocabulary, (unsigned char)text.data[i]);
        if (!vocabulary.count || vocabulary.tokens->size != vocabulary.matched) continue;
        longest = i + 1;
        *id = vocabulary.tokens->id;
    }
    return longest;
}
