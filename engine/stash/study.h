/* engine/stash/study.h: what is known while a lesson is being learned. */
#pragma once
#include "engine/stash/archive.h"
#include "engine/stash/lesson.h"

/* A tensor of the model and a parameter with the same value. */
struct match {
    struct link link;
    bool by_name;
};

struct tensor_facts {
    const char *name;
    struct tensor_facts *next; /* with the same key */
    double second;             /* element, which spares most comparisons that the key does not */
    bool matched, named, doubtful;
    const struct parameter *parameter; /* one that it is linked to, or NULL */
};

struct parameter_facts {
    bool matched; /* some tensor has its value */
    bool named;   /* and its name */
    bool in_use;  /* the model is known to hold it */
    bool doubtful;
};

struct study {
    struct pool pool;
    const struct origin *origin;
    const struct schema *schema;
    struct archive archive;
    struct lesson *lesson;
    struct tensor_facts *tensors;
    struct digest_table by_key; /* to the first of the tensors that may equal a parameter */
    unsigned dtypes;            /* a bit for each that a tensor has */
    struct parameter_facts *parameters;
    struct match *matches;
    int match_count;
    const char *model_prefix, *checkpoint_prefix; /* by which the two names of a parameter differ */
};

static inline bool study_covers(const struct study *study, int tensor) {
    return study->schema->entries[tensor].role != ROLE_UNUSED && shape_elements(&study->origin->tensors[tensor].shape);
}

/* Once the links are made: gives a `constant` to each parameter that one of the model's may have been computed from. */
MUST_USE bool study_constants(struct study *study, struct error *err);
