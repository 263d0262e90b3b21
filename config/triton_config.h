/* config/triton_config.h: a model's config.pbtxt, and the shapes that it gives the model's inputs and outputs.
 * It belongs to the model's settings. Where a function takes one, NULL stands for a model that has none. */
#pragma once
#include "config/model_settings.h"
#include <jansson.h>

enum { MAX_DELAY_US = 60000000 };

struct declared_port {
    const char *name;
    enum dtype dtype;
    struct shape wire, model; /* as clients and as the model see it, with the batch dimension; -1 where free */
    bool reshaped;
    struct text_list labels;
};

struct warmup_input {
    struct declared_port port;
    bool random;
    char *data; /* one row from a file, or NULL */
    size_t size;
};

struct warmup {
    const char *name;
    int64_t rows, runs;
    struct warmup_input *inputs;
    int input_count;
};

struct triton_config {
    const char *name;
    json_t *message; /* as read, and never changed */
    int64_t max_batch_size;
    struct declared_port *ports[2]; /* by side; with none, all of the job's stand as they are */
    int port_count[2];
    struct digest_table by_name[2];                                   /* to those ports */
    int64_t priority_levels, default_priority, timeout_us, max_queue; /* 0 where not given */
    struct warmup *warmups;
    int warmup_count;
    const char *ignored; /* the fields that only tune Triton, or NULL */
};

/* Reads `json` if it is not NULL, else the file at `path`. */
MUST_USE bool triton_config_read(struct model_settings *settings, const char *folder, const char *name,
                                 const char *path, const char *json, struct error *err);
void triton_config_free(struct triton_config *config);
MUST_USE bool triton_config_check(const struct triton_config *config, struct snapshot *snapshot, struct error *err);
/* One label a line. */
MUST_USE bool labels_read(struct model_settings *settings, const char *path, struct text_list *out, struct error *err);

static inline const char *side_name(enum side side) { return side == SIDE_INPUT ? "input" : "output"; }

const struct declared_port *triton_port(const struct triton_config *config, enum side side, const char *name);
/* An output is hidden when the config lists others but not it. */
bool triton_shows(const struct triton_config *config, enum side side, const char *name);
/* Checks a client's shape against `dims` and `max_batch_size`, and makes it the model's; for outputs, the reverse. */
MUST_USE bool triton_adapt_shape(const struct triton_config *config, enum side side, const char *name,
                                 struct shape *shape, struct error *err);
/* "TYPE_FP32" */
struct phrase triton_type_name(enum dtype dtype);
