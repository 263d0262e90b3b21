/* server/api/text.h: what the files of the text routes share. A route reads its body into a text_request, which is
 * tokenised and grouped by length into the parts of one invocation. All of it lives in the request's pool. */
#pragma once
#include "server/api/invocation.h"
#include "server/api/members.h"
#include "server/media/sequences.h"

enum text_task { TEXT_EMBED, TEXT_RERANK, TEXT_PREDICT, TEXT_TOKENIZE, TEXT_TASKS };
enum { MOST_TEXT_INPUTS = 2048 };

struct text_input {               /* The JSON lasts only until the handler returns. */
    const json_t *first, *second; /* a string or an array of token ids; a string or NULL */
};

struct text_request {
    enum text_task task;
    const json_t *body;
    struct text_input *inputs;
    int count;

    bool normalizes, is_raw, is_base64, is_batch;
    int64_t dimensions;  /* 0 for all */
    const char **echoes; /* each input as JSON, where the reply repeats it */

    /* text_read sets the rest. */
    struct sequence *sequences; /* sorted by length */
    int64_t token_count;
    int output;
    enum pooling pooling;
};

/* Whether the model can do the task. If not, the error says why. */
bool text_fits(const struct lease *lease, const struct text_settings *settings, enum text_task task, struct error *err);
/* The model that the body names, or else the only one that fits. */
MUST_USE bool text_choose_model(struct http_request *request, const struct text_request *text, const char **out,
                                struct error *err);
/* Makes the sequences, in the order of the inputs. */
MUST_USE bool text_tokenize(struct http_request *request, struct text_request *text,
                            const struct text_settings *settings, int64_t max_tokens, struct error *err);

/* The protocols of these routes read and summarize with the next two. */
bool text_read(struct invocation *invocation, struct error *err);
bool text_summarize(const struct invocation *invocation, struct part *part, struct error *err);
/* Each input's vector or scores, in the order of the request, and their width. NULL when memory runs out. */
const float **text_results(struct invocation *invocation, int64_t *width);

/* What an input of a text model holds, by its name; ROLE_UNKNOWN if Hearth cannot fill it. */
enum role { ROLE_IDS, ROLE_TYPES, ROLE_MASK, ROLE_POSITIONS, ROLE_UNKNOWN };
enum role role_of(const struct port_info *port);
