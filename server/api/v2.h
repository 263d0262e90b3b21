/* server/api/v2.h: what the files of the V2 protocol share. */
#pragma once
#include "server/api/invocation.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

struct wanted_output {
    const char *name; /* as it was asked for */
    int position;     /* in the signature */
    bool binary;
    int64_t classes; /* 0 for the tensor itself */
};

struct v2_details {
    const char *id;
    struct wanted_output *outputs;
    int output_count;
};

MUST_USE bool v2_read_request(struct invocation *invocation, struct error *err);
MUST_USE bool v2_write_reply(struct invocation *invocation, struct error *err);

struct classification {
    const struct tensor *scores;
    int64_t rows, classes; /* `classes` is at most the length of a row */
    const struct text_list *labels;
};
/* Writes "score:index:label" for the best classes of each row: as a JSON array, or each after its length. */
void classification_write(struct buffer *out, const struct classification *classification, bool binary);

http_handler v2_model_config, v2_statistics;
