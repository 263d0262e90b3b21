/* engine/import/choices.h: what a model's settings may ask of its file. Whoever fills these owns what they point to. */
#pragma once
#include "engine/base/macros.h"

#define DEFAULT_JOB "default"

struct text_list {
    const char **items;
    int count;
};

/* One of a file's jobs, or a part of it. Zeroed, it is the whole of the first. */
struct cut {
    int job;
    struct text_list inputs;  /* blobs that requests supply, in place of what computes them */
    struct text_list outputs; /* blobs in place of the job's own outputs */
    struct text_list watched; /* further blobs, after those */
};

/* A job that a model's settings add, or put in place of the default. */
struct job_request {
    const char *name;
    const char *file;                 /* optional: another model file, in or under the first one's folder */
    struct text_list inputs, outputs; /* as in a cut */
};

/* Which variables may come from their initializers, where their files are missing. */
struct seeding {
    struct text_list variables; /* patterns, as in a shell */
    int64_t seed;
};
