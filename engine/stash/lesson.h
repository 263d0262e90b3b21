/* engine/stash/lesson.h: what the checkpoint that a model was exported from teaches: which of its tensors each variable
 * is, found by value, and what became of the others. A lesson never changes once it is learned. */
#pragma once
#include "engine/stash/architecture.h"
#include "engine/stash/schema.h"

enum fate {
    FATE_FIXED,   /* folded, dropped, or not provably anything else: it has to stay as it is */
    FATE_LINKED,  /* the model holds it, as it is or transposed */
    FATE_IGNORED, /* it has no bearing on the model's outputs */
};

/* A tensor of the checkpoint. */
struct parameter {
    const char *name; /* from parameter_name */
    enum dtype dtype;
    struct shape shape;
    enum fate fate;
    /* A constant of the model that may come from it, so that it has to stay as it is whatever its fate: */
    const char *constant;
    bool merely_suspected;  /* nothing shows that it does, but nothing rules it out */
    struct content content; /* from parameter_content; kept for those that have to stay */
};

static inline bool parameter_must_stay(const struct parameter *parameter) {
    return parameter->fate == FATE_FIXED || parameter->constant;
}

/* A tensor of the model with several links was merged from parameters that were equal, and they have to stay equal. */
struct link {
    int tensor, parameter;
    bool transposed;
};

struct lesson {
    struct pool pool;
    const char *problem; /* instead of the rest: why the checkpoint could not be read */
    struct parameter *parameters;
    int parameter_count;
    struct digest_table by_name;
    json_t *architecture; /* NULL without a config.json */
    struct link *links;   /* in order of tensor */
    int link_count;
    const char *root; /* the module that holds every linked parameter, such as "bert." or "" */
    bool complete;    /* every weight of the model was found, so none was folded from anything else */
};

/* The schema's model file is still open, and its origin has its contents. A checkpoint that cannot be read leaves a
 * lesson with a problem, since the model can serve without it. */
MUST_USE bool lesson_learn(const struct schema *schema, const char *checkpoint, struct lesson **out, struct error *err);
/* Accepts NULL. */
void lesson_free(struct lesson *lesson);

/* A copy of `name` with a last part of gamma or beta called weight or bias. NULL when memory runs out. */
const char *parameter_name(struct pool *pool, const char *name);
/* Halves are widened first, so that one value has one content. */
MUST_USE bool parameter_content(const struct stored *stored, struct content *content, struct error *err);
/* Whether `name` is or ends in the dotted `part`. */
bool name_ends_in(const char *name, const char *part);
static inline bool name_is_under(const char *name, const char *module) {
    return __builtin_strncmp(name, module, __builtin_strlen(module)) == 0;
}
