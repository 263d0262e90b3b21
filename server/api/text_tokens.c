/* From a request's texts to token sequences that fit the model. */
#include "server/api/text.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct tokenizing {
    struct http_request *request;
    const struct text_settings *settings;
    const char *prompt;
    const json_t *last_first; /* A query is tokenised once for all its pairs. */
    struct ids last_ids;
};

static bool find_prompt(const struct text_request *text, const struct text_settings *settings, const char **out,
                        struct error *err) {
    const char *name = settings->default_prompt;
    struct phrase known = {0};
    *out = "";
    if (text->task == TEXT_RERANK || text->task == TEXT_PREDICT) return true;
    if (!read_word_member(text->body, "prompt_name", &name, err)) return false;
    for (int i = 0; name && i < settings->prompts.count; i += 2) {
        phrase_append(&known, "%s%s", i ? ", " : "", settings->prompts.items[i]);
        if (strcmp(settings->prompts.items[i], name) != 0) continue;
        *out = settings->prompts.items[i + 1];
        return !**out || settings->pools_prompt ||
               error_set(err, ERR_UNSUPPORTED, "pooling that leaves out the prompt (include_prompt) is not supported");
    }
    return !name || error_set(err, ERR_INVALID, "there is no prompt '%.60s'; it has %s", name,
                              *known.text ? known.text : "none");
}

static bool add_given_ids(const json_t *array, struct buffer *ids, struct error *err) {
    size_t index;
    json_t *item;
    json_array_foreach (array, index, item) {
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        if (id < 0 || id > INT32_MAX) return error_set(err, ERR_INVALID, "item %zu is not a token id", index);
        buffer_add(ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    return true;
}

static bool add_split_text(const struct tokenizing *state, const json_t *string, struct buffer *ids,
                           struct error *err) {
    if (state->settings->problem)
        return error_set(err, ERR_UNSUPPORTED, "%s, so it takes only token ids", state->settings->problem);
    struct buffer text = {0};
    buffer_add_text(&text, state->prompt);
    buffer_add(&text, json_string_value(string), json_string_length(string));
    if (text.size) tokenizer_split(&state->settings->tokenizer, (struct span){text.data, text.size}, ids);
    ids->failed |= text.failed;
    free(text.data);
    return true;
}

static bool read_ids(const struct tokenizing *state, const json_t *value, struct ids *out, struct error *err) {
    struct buffer ids = {0};
    bool ok = (json_is_array(value) ? add_given_ids(value, &ids, err) : add_split_text(state, value, &ids, err)) &&
              http_reserve(state->request, ids.size, err);
    *out = (struct ids){ok && ids.size ? pool_copy(http_pool(state->request), ids.data, ids.size) : NULL,
                        (int64_t)(ids.size / sizeof(int32_t))};
    free(ids.data);
    return ok && ((!ids.failed && (out->items || !out->count)) || error_no_memory(err));
}

static bool read_sequence(struct tokenizing *state, struct text_input input, struct sequence *out, struct error *err) {
    static struct slot whole_text = {SLOT_FIRST};
    static const struct frame as_given = {&whole_text, 1};
    out->frame = json_is_array(input.first) ? &as_given : &state->settings->tokenizer.frames[input.second != NULL];
    if (input.first != state->last_first && !read_ids(state, input.first, &state->last_ids, err)) return false;
    state->last_first = input.first;
    out->texts[0] = state->last_ids;
    return (!input.second || read_ids(state, input.second, &out->texts[1], err)) &&
           (sequence_length(out) || error_set(err, ERR_INVALID, "it has no tokens"));
}

bool text_tokenize(struct http_request *request, struct text_request *text, const struct text_settings *settings,
                   int64_t max_tokens, struct error *err) {
    struct tokenizing state = {request, settings};
    bool truncates = settings->truncates;
    const char *side = "right";
    if (!read_flag_member(text->body, "truncate", &truncates, err) ||
        !read_word_member(text->body, "truncation_direction", &side, err) ||
        !find_prompt(text, settings, &state.prompt, err))
        return false;
    bool from_left = strcasecmp(side, "left") == 0;
    if (!from_left && strcasecmp(side, "right") != 0)
        return error_set(err, ERR_INVALID, "'truncation_direction' must be left or right, not '%.40s'", side);
    text->sequences = POOL_NEW(http_pool(request), struct sequence, text->count);
    if (!text->sequences) return error_no_memory(err);
    int truncated = 0;
    for (int i = 0; i < text->count; i++) {
        struct sequence *sequence = &text->sequences[i];
        sequence->index = i;
        if (!read_sequence(&state, text->inputs[i], sequence, err))
            return err->code == ERR_INVALID && error_wrap(err, "input %d", i);
        int64_t length = sequence_length(sequence);
        if (length > max_tokens && (!truncates || max_tokens <= sequence->frame->special_count))
            return error_set(err, ERR_INVALID,
                             "input %d has %" PRId64 " tokens, but the model takes %" PRId64
                             ": shorten it, or send \"truncate\": true",
                             i, length, max_tokens);
        if (length > max_tokens) sequence_truncate(sequence, max_tokens, from_left), truncated++;
        text->token_count += sequence_length(sequence);
    }
    struct phrase count = {0};
    phrase_append(&count, "%d", truncated);
    return !truncated || http_add_header(request, "Hearth-Truncated", count.text, err);
}
