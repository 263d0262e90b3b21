/* engine/import/oneflow/model.h: a OneFlow model, whichever file it came from.
 * Each format is read into the tree of a SavedModel message, which the rest points into, and never changes after. */
#pragma once
#include "engine/import/format.h"
#include <jansson.h>

enum { MOST_GRAPH_BYTES = 64 << 20, MOST_JOBS = 256 };

struct flow_op {
    const char *name;
    const char *type; /* a user op's, or a system op's field, such as "input_conf"; "" for one that is not read */
    bool is_user;
    json_t *inputs, *outputs, *attributes; /* by name. A system op has one message for all three */
    const struct flow_operator *row;       /* NULL if it is not supported */
    int stored;                            /* a variable's tensor; or -1, and then: */
    const char *absence;
};

struct flow_graph {
    const char *name;
    struct flow_op *ops;
    int op_count;
    struct digest_table by_name;
};

struct flow_job {
    const struct flow_graph *graph;
    json_t *signature; /* NULL for the whole graph */
};

struct flow_model {
    json_t *tree;
    bool is_lazy; /* a SavedModel, rather than an nn.Graph */
    struct flow_graph *graphs;
    struct flow_job *jobs; /* as in the file's list of names */
    int graph_count;
};

/* Both accept NULL. */
static inline json_t *field(const json_t *message, const char *name) { return json_object_get(message, name); }
static inline const char *text_field(const json_t *message, const char *name, const char *fallback) {
    return json_is_string(field(message, name)) ? json_string_value(field(message, name)) : fallback;
}
/* The value inside messages that only wrap it. A message with nothing in it is left, and counts as an empty list. */
json_t *unwrapped(const json_t *value);
double real_of(const json_t *value, double fallback);
/* A list of blobs, or one alone. */
size_t blob_count(const json_t *blobs);
const char *blob_at(const json_t *blobs, size_t index);
MUST_USE bool flow_dtype(const json_t *value, enum dtype fallback, enum dtype *out, struct error *err);
/* From a message with `shape` and `data_type`. */
MUST_USE bool flow_tensor_type(const json_t *message, enum dtype *dtype, struct shape *shape, struct error *err);

/* Reads model.mlir as a Job message. */
MUST_USE bool mlir_parse(const char *text, json_t **out, struct error *err);
/* Lists the tensors of every graph's variables, which are one where their names are. */
MUST_USE bool flow_list_variables(struct model_file *file, struct flow_model *model, const struct seeding *seeding,
                                  struct error *err);
/* Fills `stored`, whose name, type and shape are set, from a variable's initializer. */
MUST_USE bool flow_initialize(const json_t *variable, int64_t seed, struct pool *pool, struct stored *stored,
                              struct error *err);
void flow_build(const struct order *order);
