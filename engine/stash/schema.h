/* engine/stash/schema.h: what snapshots of one model have in common. Tensors are numbered as in the model file,
 * whichever job they feed. Both kinds of object are counted, and never change once a snapshot holds them. */
#pragma once
#include "engine/import/import.h"
#include "engine/stash/source.h"

/* A model file, and what has been learned about it. */
struct origin {
    _Atomic int references;
    struct pool pool;
    struct model_file *file;
    const struct stored *tensors;
    int tensor_count;
    const char **names;          /* the tensors', made unique */
    struct digest_table by_name; /* to entries of `names` */
    struct content *contents;    /* as they came */
    struct lesson *lesson;       /* NULL without a checkpoint */
};

enum role { ROLE_UNUSED, ROLE_PINNED, ROLE_VARIABLE };

struct entry {
    enum role role;
    bool pinned;          /* a variable can be too, where it is read in two places */
    int position;         /* of a variable, in the job */
    struct stored stored; /* what the job was built from; only one with `bytes` can be read, and has a `content` */
    struct content content;
};

/* A model file compiled for a device, with some of its shapes or pinned values perhaps replaced. */
struct schema {
    _Atomic int references;
    struct pool pool;
    struct origin *origin;
    struct job *job;
    enum precision precision; /* as asked for */
    struct entry *entries;    /* for each tensor */
    int variable_count, weight_count;
    /* For each variable: */
    int *tensors;
    struct port_info *ports;
    struct place *places;
    /* For each weight: */
    const struct weight *weights;
    enum making *makings;
};

/* Compiles a model file, which stays open until model_file_detach. */
MUST_USE bool schema_open(const char *path, struct device *device, enum precision precision, struct schema **out,
                          struct error *err);
/* The schema that suits `sources`, one for each tensor: `from` itself, unless they change a shape or a pinned value. */
MUST_USE bool schema_fit(struct schema *from, const struct source sources[], bool may_change_outputs,
                         struct schema **out, struct error *err);
struct schema *schema_retain(struct schema *schema);
/* Accepts NULL. */
void schema_release(struct schema *schema);

/* -1 if there is no such tensor. */
int origin_find(const struct origin *origin, const char *name);
/* Whether clients of the job `old` can use `new`. */
MUST_USE bool signature_check(const struct job *old, const struct job *new, bool may_change_outputs, struct error *err);

struct digest name_key(const char *name);
