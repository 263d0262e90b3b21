/* engine/stash/schema.h: what snapshots of one model have in common. Tensors are numbered as in the model's files, one
 * after another, whichever job they feed. Both kinds of object are counted, and never change once a snapshot holds
 * them. */
#pragma once
#include "engine/import/import.h"
#include "engine/stash/source.h"

struct origin_file {
    struct model_file *file;
    const char *relative; /* NULL for the first */
    const char *scope;    /* which its tensors' names begin with */
    int first_tensor;
};

struct origin_job {
    const char *name;
    int file;
    struct cut cut;
    bool may_be_refused; /* nobody asked for it, so the model serves without it */
};

/* A model's files and jobs, and what has been learned about them. */
struct origin {
    _Atomic int references;
    struct pool pool;
    struct model_options options; /* with no checkpoint */
    struct origin_file *files;
    struct origin_job *jobs;
    int file_count, job_count;
    struct stored *tensors;
    int tensor_count;
    const char **names;          /* the tensors', made unique */
    struct digest_table by_name; /* to entries of `names` */
    struct content *contents;    /* as they came */
    struct lesson *lesson;       /* NULL without a checkpoint */
    bool is_guest;               /* it came as a snapshot of another model */
};

enum role { ROLE_UNUSED, ROLE_PINNED, ROLE_VARIABLE };

struct entry {
    enum role role;
    bool pinned;           /* a variable can be too, where it is read in two places */
    int program, position; /* of a variable: the first job that reads it, and where */
    struct stored stored;  /* what the job was built from; only one with `bytes` can be read, and has a `content` */
    struct content content;
};

/* One job, and how its weights are made. */
struct program {
    struct job *job; /* NULL if it was refused */
    int variable_count, weight_count;
    /* For each variable: */
    int *tensors;
    struct place *places;
    /* For each weight: */
    const struct weight *weights;
    enum making *makings;
};

/* A model compiled for a device, with some of its shapes or pinned values perhaps replaced. */
struct schema {
    _Atomic int references;
    struct pool pool;
    struct origin *origin;
    /* For each tensor: */
    struct entry *entries;
    const struct stored **overrides;
    /* For each of the origin's jobs: */
    struct program *programs;
    struct job_info *jobs;
    /* For each tensor that is a variable of any job: */
    int *tensors;
    struct port_info *ports;
    int variable_count;
};

/* Compiles a model, whose files stay open until origin_detach. */
MUST_USE bool schema_open(const char *path, const struct model_options *options, struct schema **out,
                          struct error *err);
/* The schema that suits `sources`, one for each tensor: `from` itself, unless they change a shape or a pinned value. */
MUST_USE bool schema_fit(struct schema *from, const struct source sources[], bool may_change_outputs,
                         struct schema **out, struct error *err);
struct schema *schema_retain(struct schema *schema);
/* Accepts NULL. */
void schema_release(struct schema *schema);

/* Whether clients of the jobs of `old` can use those of `new`. */
MUST_USE bool schema_check_successor(const struct schema *old, const struct schema *new, bool may_change_outputs,
                                     struct error *err);

/* Leaves *out for the caller to release, even after a failure. */
MUST_USE bool origin_open(const char *path, const struct model_options *options, struct origin **out,
                          struct error *err);
void origin_detach(struct origin *origin);
/* Accepts NULL. */
void origin_release(struct origin *origin);
/* -1 if there is no such tensor. */
int origin_find(const struct origin *origin, const char *name);
