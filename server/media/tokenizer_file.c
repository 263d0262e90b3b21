/* Reads tokenizer.json. */
#include "server/media/files.h"
#include <stdlib.h>
#include <string.h>

static struct span span_of(const char *text) { return (struct span){text, strlen(text)}; }

static bool check_kind(const char *part, const char *kind, const char *wanted, struct error *err) {
    return strcmp(kind, wanted) == 0 ||
           error_set(err, ERR_UNSUPPORTED, "the %s is %.60s, and only %s is supported", part, kind, wanted);
}

static bool check_kinds(const json_t *file, struct error *err) {
    const json_t *model = json_object_get(file, "model");
    const char *implied = json_object_get(model, "merges")                     ? "BPE" /* Old files name no type. */
                          : json_is_array(json_object_get(model, "vocab"))     ? "Unigram"
                          : json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                                                                               : "absent";
    return check_kind("tokenizer", member_text(model, "type", implied), "WordPiece", err) &&
           check_kind("normalizer", member_text(json_object_get(file, "normalizer"), "type", "absent"),
                      "BertNormalizer", err) &&
           check_kind("pre_tokenizer", member_text(json_object_get(file, "pre_tokenizer"), "type", "absent"),
                      "BertPreTokenizer", err);
}

static bool read_id(const json_t *value, int32_t *out, struct error *err) {
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    *out = (int32_t)id;
    return (id >= 0 && id <= INT32_MAX) || error_set(err, ERR_INVALID, "a token has no valid id");
}

static bool add_token(struct vocabulary *vocabulary, struct span text, const json_t *id, struct pool *pool,
                      struct error *err) {
    if (!text.size) return true;
    struct piece *token = &vocabulary->tokens[vocabulary->count++];
    *token = (struct piece){pool_copy(pool, text.data, text.size), (int32_t)text.size};
    return (token->text || error_no_memory(err)) && read_id(id, &token->id, err);
}

static bool read_words(const json_t *model, struct pool *pool, struct tokenizer *out, struct error *err) {
    json_t *words = json_object_get(model, "vocab"), *id;
    const char *word, *unknown = member_text(model, "unk_token", "[UNK]");
    if (!json_object_get(words, unknown)) return error_set(err, ERR_INVALID, "the vocabulary lacks '%.60s'", unknown);
    out->words.tokens = POOL_NEW(pool, struct piece, json_object_size(words));
    if (!out->words.tokens) return error_no_memory(err);
    json_object_foreach (words, word, id)
        if (!add_token(&out->words, span_of(word), id, pool, err)) return false;
    vocabulary_sort(&out->words);
    out->endings = vocabulary_after(out->words, span_of(member_text(model, "continuing_subword_prefix", "##")));
    out->longest_word = member_count(model, "max_input_chars_per_word", 100);
    return read_id(json_object_get(words, unknown), &out->unknown, err);
}

/* `lstrip` and `rstrip` take only white space, which makes no token anyway. */
static bool read_added(const json_t *tokens, struct pool *pool, struct tokenizer *out, struct error *err) {
    out->added.tokens = POOL_NEW(pool, struct piece, json_array_size(tokens) + 1);
    out->added_normalized.tokens = POOL_NEW(pool, struct piece, json_array_size(tokens) + 1);
    bool ok = (out->added.tokens && out->added_normalized.tokens) || error_no_memory(err);
    for (size_t i = 0; ok && i < json_array_size(tokens); i++) {
        const json_t *token = json_array_get(tokens, i), *id = json_object_get(token, "id");
        const char *content = member_text(token, "content", "");
        if (member_flag(token, "single_word", false))
            return error_set(err, ERR_UNSUPPORTED, "added token '%.60s': single_word is not supported", content);
        if (!member_flag(token, "normalized", false)) {
            ok = add_token(&out->added, span_of(content), id, pool, err);
            continue;
        }
        struct buffer normal = {0};
        tokenizer_normalize(out, span_of(content), &normal);
        ok = (!normal.failed || error_no_memory(err)) &&
             add_token(&out->added_normalized, (struct span){normal.data, normal.size}, id, pool, err);
        free(normal.data);
    }
    vocabulary_sort(&out->added);
    vocabulary_sort(&out->added_normalized);
    return ok;
}

static bool add_slot(struct frame *frame, struct slot slot, struct pool *pool, struct error *err) {
    frame->special_count += slot.id >= 0;
    return POOL_APPEND(pool, frame->slots, frame->count, slot) || error_no_memory(err);
}

static bool read_template(const json_t *processor, int texts, struct pool *pool, struct frame *out, struct error *err) {
    const char *name = texts == 1 ? "single" : "pair";
    size_t index, position;
    json_t *item, *id;
    int uses[2] = {0};
    json_array_foreach (json_object_get(processor, name), index, item) {
        const json_t *text = json_object_get(item, "Sequence"), *special = json_object_get(item, "SpecialToken");
        bool is_second = strcmp(member_text(text, "id", "A"), "B") == 0;
        struct slot slot = {is_second ? SLOT_SECOND : SLOT_FIRST,
                            (int32_t)member_count(text ? text : special, "type_id", 0)};
        uses[is_second] += text != NULL;
        if (text && !add_slot(out, slot, pool, err)) return false;
        const json_t *tokens =
            json_object_get(json_object_get(processor, "special_tokens"), member_text(special, "id", ""));
        if (!text && !tokens) return error_set(err, ERR_INVALID, "template '%s' has an unknown token", name);
        json_array_foreach (json_object_get(tokens, "ids"), position, id)
            if (!read_id(id, &slot.id, err) || !add_slot(out, slot, pool, err)) return false;
    }
    return (uses[0] == 1 && uses[1] == texts - 1) ||
           error_set(err, ERR_INVALID, "template '%s' must hold each text once", name);
}

/* A letter stands for [CLS], [SEP], or text A or B, and the digit after it is the segment. */
static bool spell_frame(const char *spelling, const json_t *processor, struct pool *pool, struct frame *out,
                        struct error *err) {
    for (const char *at = spelling; *at; at += 2) {
        struct slot slot = {*at == 'A' ? SLOT_FIRST : SLOT_SECOND, at[1] - '0'};
        const json_t *special = json_array_get(json_object_get(processor, *at == 'C' ? "cls" : "sep"), 1);
        if ((strchr("CS", *at) && !read_id(special, &slot.id, err)) || !add_slot(out, slot, pool, err)) return false;
    }
    return true;
}

static bool read_frames(const json_t *processor, struct pool *pool, struct frame out[2], struct error *err) {
    static const char *const fixed[][3] = {{"absent", "A0", "A0B1"},
                                           {"BertProcessing", "C0A0S0", "C0A0S0B1S1"},
                                           {"RobertaProcessing", "C0A0S0", "C0A0S0S0B0S0"}};
    const char *kind = member_text(processor, "type", "absent");
    for (size_t i = 0; i < COUNT(fixed); i++)
        if (strcmp(kind, fixed[i][0]) == 0)
            return spell_frame(fixed[i][1], processor, pool, &out[0], err) &&
                   spell_frame(fixed[i][2], processor, pool, &out[1], err);
    return check_kind("post_processor", kind, "TemplateProcessing", err) &&
           read_template(processor, 1, pool, &out[0], err) && read_template(processor, 2, pool, &out[1], err);
}

bool tokenizer_read(const json_t *file, bool lowers, struct pool *pool, struct tokenizer *out, struct error *err) {
    const json_t *normalizer = json_object_get(file, "normalizer");
    bool is_uncased = member_flag(normalizer, "lowercase", true);
    *out = (struct tokenizer){.cleans = member_flag(normalizer, "clean_text", true),
                              .parts_ideographs = member_flag(normalizer, "handle_chinese_chars", true),
                              .strips_accents = member_flag(normalizer, "strip_accents", is_uncased),
                              .lowers = lowers || is_uncased};
    return check_kinds(file, err) && read_words(json_object_get(file, "model"), pool, out, err) &&
           read_added(json_object_get(file, "added_tokens"), pool, out, err) &&
           read_frames(json_object_get(file, "post_processor"), pool, out->frames, err);
}
