/* Reads what transformers and sentence-transformers keep about a text model. */
#include "server/media/files.h"
#include <string.h>

enum { USUAL_MAX_TOKENS = 512 };

static bool choose_pooling(const json_t *config, struct text_settings *out, struct error *err) {
    static const struct {
        const char *name, *flag;
        enum pooling pooling;
    } modes[] = {{"mean", "pooling_mode_mean_tokens", POOLING_MEAN},
                 {"cls", "pooling_mode_cls_token", POOLING_FIRST},
                 {"max", "pooling_mode_max_tokens", POOLING_MAX},
                 {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", POOLING_ROOT},
                 {"lasttoken", "pooling_mode_lasttoken", POOLING_LAST},
                 {"weightedmean", "pooling_mode_weightedmean_tokens", POOLING_AUTO}};
    const json_t *named = json_object_get(config, "pooling_mode");
    const char *name = json_string_value(json_array_size(named) == 1 ? json_array_get(named, 0) : named);
    struct phrase chosen = {0};
    int count = 0;
    for (size_t i = 0; i < COUNT(modes); i++) {
        if (name ? strcmp(name, modes[i].name) != 0 : !member_flag(config, modes[i].flag, false)) continue;
        phrase_append(&chosen, "%s%s", count++ ? " with " : "", modes[i].name);
        out->pooling = modes[i].pooling;
    }
    out->pools_prompt = member_flag(config, "include_prompt", true);
    return (count == 1 && out->pooling) || error_set(err, ERR_UNSUPPORTED, "its pooling, %.100s, is not supported",
                                                     count  ? chosen.text
                                                     : name ? name
                                                            : "which is not one named mode");
}

static bool read_pooling_module(struct media_files *files, const char *folder, bool is_listed,
                                struct text_settings *out, struct error *err) {
    struct phrase name = {0};
    phrase_append(&name, "%s/config.json", folder);
    json_t *config;
    if (!media_file_read(files, name.text, &config, err)) return false;
    bool ok = config ? choose_pooling(config, out, err)
                     : !is_listed || error_set(err, ERR_INVALID, "modules.json lists %s, which is missing", name.text);
    json_decref(config);
    return ok;
}

static bool read_pooling(struct media_files *files, struct text_settings *out, struct error *err) {
    enum pooling given = files->settings->media.pooling;
    json_t *modules;
    if (!media_file_read(files, "modules.json", &modules, err)) return false;
    const char *folder = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *type = member_text(module, "type", ""), *dot = strrchr(type, '.'), *kind = dot ? dot + 1 : type;
        if (strcmp(kind, "Pooling") == 0)
            folder = member_text(module, "path", "");
        else if (strcmp(kind, "Transformer") != 0 && strcmp(kind, "Normalize") != 0)
            ok = error_set(err, ERR_UNSUPPORTED,
                           "modules.json lists a %.60s module: export the model with its sentence_embedding output",
                           kind);
    }
    out->pooling = given ? given : POOLING_MEAN;
    ok = ok && (given || read_pooling_module(files, folder ? folder : "1_Pooling", folder, out, err));
    json_decref(modules);
    return ok;
}

static bool read_prompts(const json_t *config, struct pool *pool, struct text_settings *out, struct error *err) {
    const char *name, *usual = member_text(config, "default_prompt_name", NULL);
    json_t *prompt;
    json_object_foreach (json_object_get(config, "prompts"), name, prompt) {
        const char *pair[] = {name, json_is_string(prompt) ? json_string_value(prompt) : ""};
        for (size_t i = 0; i < COUNT(pair); i++) {
            const char *copy = pool_format(pool, "%s", pair[i]);
            if (!copy || !POOL_APPEND(pool, out->prompts.items, out->prompts.count, copy)) return error_no_memory(err);
        }
    }
    return !usual || (out->default_prompt = pool_format(pool, "%s", usual)) || error_no_memory(err);
}

static int64_t choose_max_tokens(const struct media_files *files, const json_t *sentences, const json_t *tokenizer) {
    if (files->settings->media.max_tokens) return files->settings->media.max_tokens;
    int64_t possible = MIN(member_count(tokenizer, "model_max_length", INT64_MAX),
                           member_count(files->config, "max_position_embeddings", INT64_MAX));
    return member_count(sentences, "max_seq_length", possible < INT64_MAX ? possible : USUAL_MAX_TOKENS);
}

static bool read_tokenizer(struct media_files *files, struct media *media, struct error *err) {
    struct text_settings *out = &media->text;
    struct pool *pool = &files->settings->pool;
    json_t *tokenizer = NULL, *config = NULL, *sentences = NULL, *prompts = NULL;
    bool ok = media_file_read(files, "tokenizer_config.json", &config, err) &&
              media_file_read(files, "sentence_bert_config.json", &sentences, err) &&
              media_file_read(files, "config_sentence_transformers.json", &prompts, err) &&
              read_prompts(prompts, pool, out, err) && media_file_read(files, "tokenizer.json", &tokenizer, err);
    const char *source = tokenizer ? "tokenizer.json" : "vocab.txt";
    ok = ok && (tokenizer || tokenizer_from_list(files, config, &tokenizer, err));
    media->is_described |= tokenizer || !ok;
    out->max_tokens = choose_max_tokens(files, sentences, config);
    ok = ok && (tokenizer || error_set(err, ERR_INVALID, "its folder has no tokenizer.json or vocab.txt")) &&
         (tokenizer_read(tokenizer, member_flag(sentences, "do_lower_case", false), pool, &out->tokenizer, err) ||
          error_wrap(err, "%s", source));
    json_decref(tokenizer);
    json_decref(config);
    json_decref(sentences);
    json_decref(prompts);
    return ok;
}

bool text_settings_read(struct media_files *files, struct media *media, struct error *err) {
    struct text_settings *out = &media->text;
    struct error problem;
    out->padding = member_count(files->config, "pad_token_id", 0);
    out->truncates = files->settings->media.truncate;
    out->pools_prompt = true;
    return (read_tokenizer(files, media, &problem) || media_keep_problem(files, &problem, &out->problem, err)) &&
           (read_pooling(files, out, &problem) || media_keep_problem(files, &problem, &out->pooling_problem, err));
}
