/* Many BERT models are published with vocab.txt alone. This makes the tokenizer.json that transformers would. */
#include "server/codec/json_tree.h"
#include "server/media/files.h"
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool check_class(const json_t *config, const json_t *model, struct error *err) {
    static const char *const families[] = {"Bert", "DistilBert", "Electra", "MobileBert"};
    const char *name = member_text(config, "tokenizer_class", member_text(model, "model_type", "of no named class"));
    for (size_t i = 0; i < COUNT(families); i++) {
        const char *rest = strncasecmp(name, families[i], strlen(families[i])) == 0 ? name + strlen(families[i]) : "?";
        if (!*rest || strstr(rest, "Tokenizer") == rest) return true;
    }
    return error_set(err, ERR_UNSUPPORTED, "the tokenizer is %.60s, and there is no tokenizer.json", name);
}

static json_t *list_words(char *text) {
    json_t *words = json_object();
    for (json_int_t id = 0; text && *text; id++) {
        char *word = strsep(&text, "\n");
        word[strcspn(word, "\r")] = '\0';
        json_put(&words, word, json_integer(id));
    }
    return words;
}

static const char *special_token(const json_t *config, const char *key, const char *usual) {
    return member_text(config, key, member_text(json_object_get(config, key), "content", usual));
}

static json_t *list_added(const json_t *config, json_t *extra, const json_t *words) {
    static const char *const specials[][2] = {{"unk_token", "[UNK]"},
                                              {"cls_token", "[CLS]"},
                                              {"sep_token", "[SEP]"},
                                              {"pad_token", "[PAD]"},
                                              {"mask_token", "[MASK]"}};
    json_t *added = json_array(), *described = json_object_get(config, "added_tokens_decoder"), *value;
    const char *key;
    json_object_foreach (described, key, value) {
        json_t *token = json_copy(value);
        json_put(&token, "id", json_integer(strtoll(key, NULL, 10)));
        json_push(&added, token);
    }
    if (json_object_size(described)) return added;
    json_object_foreach (extra, key, value)
        json_push(&added, json_pack("{s:s,s:O,s:b}", "content", key, "id", value, "normalized", true));
    for (size_t i = 0; i < COUNT(specials); i++) {
        const char *token = special_token(config, specials[i][0], specials[i][1]);
        json_t *id = json_object_get(words, token);
        if (id) json_push(&added, json_pack("{s:s,s:O}", "content", token, "id", id));
    }
    return added;
}

static json_t *describe_tokenizer(const json_t *config, json_t *extra, json_t *words) {
    const char *first = special_token(config, "cls_token", "[CLS]"),
               *last = special_token(config, "sep_token", "[SEP]");
    return json_pack("{s:o, s:{s:s,s:b,s:b,s:O?}, s:{s:s}, s:{s:s,s:[s,O?],s:[s,O?]}, s:{s:s,s:s,s:O}}", "added_tokens",
                     list_added(config, extra, words), "normalizer", "type", "BertNormalizer", "lowercase",
                     member_flag(config, "do_lower_case", true), "handle_chinese_chars",
                     member_flag(config, "tokenize_chinese_chars", true), "strip_accents",
                     json_object_get(config, "strip_accents"), "pre_tokenizer", "type", "BertPreTokenizer",
                     "post_processor", "type", "BertProcessing", "cls", first, json_object_get(words, first), "sep",
                     last, json_object_get(words, last), "model", "type", "WordPiece", "unk_token",
                     special_token(config, "unk_token", "[UNK]"), "vocab", words);
}

bool tokenizer_from_list(struct media_files *files, const json_t *config, json_t **out, struct error *err) {
    struct pool scratch = {0};
    const char *path;
    char *text;
    json_t *extra = NULL, *words = NULL;
    *out = NULL;
    bool ok = media_file_text(files, "vocab.txt", &scratch, &path, &text, err);
    if (ok && text)
        ok =
            check_class(config, files->config, err) && media_file_read(files, "added_tokens.json", &extra, err) &&
            (((words = list_words(text)) && (*out = describe_tokenizer(config, extra, words))) || error_no_memory(err));
    json_decref(extra);
    json_decref(words);
    pool_free(&scratch);
    return ok;
}
