/* OpenAI's embeddings, and the routes of Hugging Face's Text Embeddings Inference. */
#include "server/api/scores.h"
#include "server/api/text.h"
#include <gnutls/gnutls.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_BODY = 16 << 20,
    TREE_BYTES = 32, /* that jansson may take for each byte of text */
    BYTES_A_LABEL = 96,
};

typedef bool text_handler(struct http_request *request, struct text_request *text, struct error *err);

/* Unlike other bodies, these may hold NUL characters, which scraped text does. */
static bool handle_text(struct http_request *request, enum text_task task, text_handler *handle, struct error *err) {
    struct http_body body = http_body(request);
    if (body.size > LARGEST_BODY)
        return error_set(err, ERR_TOO_LARGE, "this route takes a body of at most %d bytes", LARGEST_BODY);
    struct text_request *text = POOL_NEW(http_pool(request), struct text_request, 1);
    if (!text) return error_no_memory(err);
    if (!http_reserve(request, body.size * TREE_BYTES, err)) return false;
    json_t *tree;
    bool ok = json_read(body.data, body.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &tree, NULL, err);
    *text = (struct text_request){task, tree, .normalizes = true};
    ok = ok && handle(request, text, err);
    json_decref(tree);
    http_unreserve(request, body.size * TREE_BYTES);
    return ok;
}

static bool make_inputs(struct http_request *request, struct text_request *text, const char *key, size_t count,
                        struct error *err) {
    if (!count) return error_set(err, ERR_INVALID, "'%s' is empty", key);
    if (count > MOST_TEXT_INPUTS)
        return error_set(err, ERR_TOO_LARGE, "'%s' has %zu items, but at most %d fit", key, count, MOST_TEXT_INPUTS);
    text->inputs = POOL_NEW(http_pool(request), struct text_input, text->count = (int)count);
    return text->inputs || error_no_memory(err);
}

static bool read_singles(struct http_request *request, struct text_request *text, const char *key, struct error *err) {
    const json_t *value = json_object_get(text->body, key);
    bool is_one = !json_is_array(value) || json_is_number(json_array_get(value, 0));
    if (!make_inputs(request, text, key, is_one ? 1 : json_array_size(value), err)) return false;
    for (int i = 0; i < text->count; i++) {
        const json_t *input = text->inputs[i].first = is_one ? value : json_array_get(value, (size_t)i);
        if (!json_is_string(input) && !json_is_array(input))
            return error_set(err, ERR_INVALID, "'%s' must be a string, a list of token ids, or a list of either", key);
    }
    return true;
}

static bool read_dimensions(struct text_request *text, struct error *err) {
    const json_t *value = json_object_get(text->body, "dimensions");
    text->dimensions = json_integer_value(value);
    return !value || json_is_null(value) || text->dimensions > 0 ||
           error_set(err, ERR_INVALID, "'dimensions' must be an integer, 1 or more");
}

static bool run(struct http_request *request, struct text_request *text, const struct protocol *protocol,
                struct error *err) {
    const char *model;
    return text_choose_model(request, text, &model, err) && invoke_model(request, protocol, model, text, err);
}

/* Gathers the results, and reserves `bytes` of reply for each of their elements. */
static const float **begin_reply(struct invocation *invocation, size_t bytes, int64_t *width, struct error *err) {
    const struct text_request *text = invocation->details;
    const float **results = text_results(invocation, width);
    if (!results) error_no_memory(err);
    return results && http_reserve(invocation->request, (size_t)(text->count * *width) * bytes, err) ? results : NULL;
}

static void write_vector(struct buffer *out, const float *vector, int64_t width, bool as_base64) {
    gnutls_datum_t bytes = {(unsigned char *)vector, (unsigned)width * sizeof *vector}, text = {0};
    if (!as_base64) return tensor_json_write(out, &(struct tensor){DTYPE_F32, SHAPE(width), (void *)vector});
    out->failed |= gnutls_base64_encode2(&bytes, &text) != 0;
    buffer_add_text(out, "\"");
    if (text.data) buffer_add(out, text.data, text.size);
    buffer_add_text(out, "\"");
    gnutls_free(text.data);
}

static bool write_openai(struct invocation *invocation, struct error *err) {
    const struct text_request *text = invocation->details;
    int64_t width;
    const float **vectors = begin_reply(invocation, NUMBER_TEXT_ROOM / 2, &width, err);
    if (!vectors) return false;
    struct buffer out = {0};
    buffer_add_text(&out, "{\"object\":\"list\",\"data\":[");
    for (int i = 0; i < text->count; i++) {
        buffer_format(&out, "%s{\"object\":\"embedding\",\"index\":%d,\"embedding\":", i ? "," : "", i);
        write_vector(&out, vectors[i], width, text->is_base64);
        buffer_add_text(&out, "}");
    }
    buffer_add_text(&out, "],\"model\":");
    buffer_add_quoted(&out, invocation->lease.model);
    buffer_format(&out, ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"total_tokens\":%" PRId64 "}}", text->token_count,
                  text->token_count);
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

static bool serve_openai(struct http_request *request, struct text_request *text, struct error *err) {
    static const struct protocol protocol = {text_read, write_openai, text_summarize};
    const char *format = "float";
    if (!read_word_member(text->body, "encoding_format", &format, err)) return false;
    text->is_base64 = strcmp(format, "base64") == 0;
    if (!text->is_base64 && strcmp(format, "float") != 0)
        return error_set(err, ERR_INVALID, "'encoding_format' must be float or base64, not '%.40s'", format);
    return read_singles(request, text, "input", err) && read_dimensions(text, err) &&
           run(request, text, &protocol, err);
}

static bool write_embed(struct invocation *invocation, struct error *err) {
    const struct text_request *text = invocation->details;
    int64_t width;
    const float **vectors = begin_reply(invocation, NUMBER_TEXT_ROOM / 2, &width, err);
    if (!vectors) return false;
    struct buffer out = {0};
    for (int i = 0; i < text->count; i++) {
        buffer_add_text(&out, i ? "," : "[");
        write_vector(&out, vectors[i], width, false);
    }
    buffer_add_text(&out, "]");
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

static bool serve_embed(struct http_request *request, struct text_request *text, struct error *err) {
    static const struct protocol protocol = {text_read, write_embed, text_summarize};
    return read_singles(request, text, "inputs", err) && read_dimensions(text, err) &&
           read_flag_member(text->body, "normalize", &text->normalizes, err) && run(request, text, &protocol, err);
}

static bool write_rerank(struct invocation *invocation, struct error *err) {
    const struct text_request *text = invocation->details;
    int64_t width;
    const float **results = begin_reply(invocation, BYTES_A_LABEL, &width, err);
    if (!results) return false;
    if (width != 1) return error_set(err, ERR_INVALID, "it gives %" PRId64 " scores for a pair, not one", width);
    float scores[MOST_TEXT_INPUTS];
    for (int i = 0; i < text->count; i++) scores[i] = *results[i];
    struct ranked *ranking = scores_rank(DTYPE_F32, scores, text->count, text->count);
    struct buffer out = {.failed = !ranking};
    for (int i = 0; ranking && i < text->count; i++) {
        buffer_format(&out, "%s{\"index\":%d,\"score\":", i ? "," : "[", (int)ranking[i].index);
        score_write(&out, scores[ranking[i].index]);
        if (text->echoes) buffer_format(&out, ",\"text\":%s", text->echoes[ranking[i].index]);
        buffer_add_text(&out, "}");
    }
    buffer_add_text(&out, "]");
    free(ranking);
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

static bool keep_echoes(struct pool *pool, struct text_request *text, struct error *err) {
    text->echoes = POOL_NEW(pool, const char *, text->count);
    bool ok = text->echoes;
    for (int i = 0; ok && i < text->count; i++) {
        char *quoted = json_write(text->inputs[i].second, JSON_ENCODE_ANY);
        ok = quoted && (text->echoes[i] = pool_format(pool, "%s", quoted));
        free(quoted);
    }
    return ok || error_no_memory(err);
}

static bool serve_rerank(struct http_request *request, struct text_request *text, struct error *err) {
    static const struct protocol protocol = {text_read, write_rerank, text_summarize};
    const json_t *query = json_object_get(text->body, "query"), *texts = json_object_get(text->body, "texts");
    bool is_valid = json_is_string(query) && json_is_array(texts), echoes = false;
    if (is_valid && !make_inputs(request, text, "texts", json_array_size(texts), err)) return false;
    for (int i = 0; is_valid && i < text->count; i++) {
        text->inputs[i] = (struct text_input){query, json_array_get(texts, (size_t)i)};
        is_valid = json_is_string(text->inputs[i].second);
    }
    if (!is_valid) return error_set(err, ERR_INVALID, "'query' must be a string, and 'texts' a list of strings");
    return read_flag_member(text->body, "raw_scores", &text->is_raw, err) &&
           read_flag_member(text->body, "return_text", &echoes, err) &&
           (!echoes || keep_echoes(http_pool(request), text, err)) && run(request, text, &protocol, err);
}

static bool write_predict(struct invocation *invocation, struct error *err) {
    const struct text_request *text = invocation->details;
    int64_t width;
    const float **scores = begin_reply(invocation, BYTES_A_LABEL, &width, err);
    if (!scores) return false;
    struct buffer out = {0};
    for (int i = 0; i < text->count; i++) {
        if (text->is_batch) buffer_add_text(&out, i ? "," : "[");
        scores_write(&out, scores[i], width, width, &invocation->lease.media->labels);
    }
    if (text->is_batch) buffer_add_text(&out, "]");
    return http_reply_buffer(invocation->request, "application/json", &out, err);
}

static bool serve_predict(struct http_request *request, struct text_request *text, struct error *err) {
    static const struct protocol protocol = {text_read, write_predict, text_summarize};
    const json_t *inputs = json_object_get(text->body, "inputs");
    text->is_batch = json_is_array(inputs) && !json_is_string(json_array_get(inputs, 0));
    if (!make_inputs(request, text, "inputs", text->is_batch ? json_array_size(inputs) : 1, err)) return false;
    for (int i = 0; i < text->count; i++) {
        const json_t *item = text->is_batch ? json_array_get(inputs, (size_t)i) : inputs;
        struct text_input input = {json_is_array(item) ? json_array_get(item, 0) : item, json_array_get(item, 1)};
        if (!json_is_string(input.first) || (input.second && !json_is_string(input.second)) ||
            json_array_size(item) > 2)
            return error_set(err, ERR_INVALID,
                             "'inputs' must be a string, a pair [\"a\", \"b\"], or a batch [[\"a\"], [\"a\", \"b\"]]");
        text->inputs[i] = input;
    }
    return read_flag_member(text->body, "raw_scores", &text->is_raw, err) && run(request, text, &protocol, err);
}

static bool write_tokens(struct http_request *request, const struct text_request *text, struct error *err) {
    enum { BYTES_A_TOKEN = 40 };
    if (!http_reserve(request, (size_t)text->token_count * BYTES_A_TOKEN, err)) return false;
    int64_t *ids = POOL_NEW(http_pool(request), int64_t, 2 * text->token_count);
    struct buffer out = {.failed = !ids};
    for (int i = 0; ids && i < text->count; i++) {
        int64_t length = sequence_length(&text->sequences[i]);
        sequence_spell(&text->sequences[i], ids, ids + length);
        buffer_add_text(&out, i ? "," : "[");
        for (int64_t at = 0; at < length; at++) buffer_format(&out, "%s{\"id\":%" PRId64 "}", at ? "," : "[", ids[at]);
        buffer_add_text(&out, "]");
    }
    buffer_add_text(&out, "]");
    return http_reply_buffer(request, "application/json", &out, err);
}

static bool serve_tokenize(struct http_request *request, struct text_request *text, struct error *err) {
    struct repository *repository = http_server(request)->repository;
    struct lease_request wanted = {.version = VERSION_DEFAULT, .spares_canary = true};
    struct lease lease, lender;
    if (!read_singles(request, text, "inputs", err) || !text_choose_model(request, text, &wanted.model, err) ||
        !repository_acquire(repository, &wanted, &lease, err))
        return false;
    bool ok = text_tokenize(request, text, &lease_media(repository, &lease, &lender)->text, INT64_MAX, err) &&
              write_tokens(request, text, err);
    lease_release(&lender);
    lease_release(&lease);
    return ok || error_wrap(err, "model '%s'", wanted.model);
}

static bool handle_openai(struct http_request *request, struct error *err) {
    return handle_text(request, TEXT_EMBED, serve_openai, err);
}
static bool handle_embed(struct http_request *request, struct error *err) {
    return handle_text(request, TEXT_EMBED, serve_embed, err);
}
static bool handle_rerank(struct http_request *request, struct error *err) {
    return handle_text(request, TEXT_RERANK, serve_rerank, err);
}
static bool handle_predict(struct http_request *request, struct error *err) {
    return handle_text(request, TEXT_PREDICT, serve_predict, err);
}
static bool handle_tokenize(struct http_request *request, struct error *err) {
    return handle_text(request, TEXT_TOKENIZE, serve_tokenize, err);
}

// clang-format off
#define SCHEMA(required, ...) "{\"type\": \"object\", \"required\": [" required "], \"properties\": {" JSON_LITERAL( \
    "model": {"type": "string"}, "truncate": {"type": "boolean"},                                                    \
    "truncation_direction": {"enum": ["left", "right"]}, __VA_ARGS__) "}}"
static const char openai_schema[] = SCHEMA("\"input\"",
    "input": {"description": "A string, a list of token ids, or a list of either"},
    "encoding_format": {"enum": ["float", "base64"]}, "dimensions": {"type": "integer", "minimum": 1});
static const char embed_schema[] = SCHEMA("\"inputs\"",
    "inputs": {"description": "A string, a list of token ids, or a list of either"}, "normalize": {"type": "boolean"},
    "dimensions": {"type": "integer", "minimum": 1}, "prompt_name": {"type": "string"});
static const char rerank_schema[] = SCHEMA("\"query\", \"texts\"",
    "query": {"type": "string"}, "texts": {"type": "array", "minItems": 1, "items": {"type": "string"}},
    "raw_scores": {"type": "boolean"}, "return_text": {"type": "boolean"});
static const char predict_schema[] = SCHEMA("\"inputs\"",
    "inputs": {"description": "A string, a pair of strings, or a list of lists of one or two"},
    "raw_scores": {"type": "boolean"});
static const char tokenize_schema[] = SCHEMA("\"inputs\"", "inputs": {"description": "A string, or a list of them"});
// clang-format on

/* Vectors hardly compress, and OpenAI's client always offers gzip, so these replies are never compressed. */
static const struct route routes[] = {
    {"POST", "[/v1]/embeddings", handle_openai, ROUTE_HEAVY | ROUTE_OPENAI, "Embed text, as OpenAI does",
     openai_schema},
    {"POST", "/embed", handle_embed, ROUTE_HEAVY, "Embed text", embed_schema},
    {"POST", "/rerank", handle_rerank, ROUTE_HEAVY, "Rank texts by how well they answer a query", rerank_schema},
    {"POST", "/predict", handle_predict, ROUTE_HEAVY, "Classify a text or a pair", predict_schema},
    {"POST", "/tokenize", handle_tokenize, ROUTE_HEAVY, "The token ids of texts", tokenize_schema},
};

const struct route_table text_routes = {routes, COUNT(routes)};
