/* engine/stash/preparation.h: the work of snapshot_prepare, for the files that share it. Each thread has a copy of the
 * preparation, with its own scratch space. Variables are numbered by their position in the job. */
#pragma once
#include "engine/stash/resident.h"
#include "engine/stash/scratch.h"

/* A variable on its way in. */
struct arrival {
    const struct source *source;
    bool known;      /* its content is */
    int last_weight; /* that reads it */
    void *elements;  /* row-major, once they are needed: in `scratch`, or else in `plain` */
    struct scratch *scratch;
    struct buffer *plain;
};

struct preparation {
    const struct origin *origin;
    struct holding *holding;
    const struct program *program;
    const struct snapshot *base;
    struct device *device; /* NULL if its memory is the host's */
    struct pool pool;
    struct arrival *arrivals;
    struct scratch *scratches;
};

/* arrival.c reads and checks variables. */
struct buffer **arrival_home(const struct preparation *work, int position);
struct digest arrival_plain_key(const struct preparation *work, int position);
/* Names the variable in the error, and returns false. */
bool arrival_blame(const struct preparation *work, int position, struct error *err);
/* Checks and records the content of a variable that has been read. */
MUST_USE bool arrival_accept(struct preparation *work, int position, struct content content, struct error *err);
/* Sets the arrival's elements, in a buffer of the stash if they are to be `kept`. */
MUST_USE bool arrival_fetch(struct preparation *work, int position, bool kept, struct error *err);
MUST_USE bool arrival_need_elements(struct preparation *work, int position, struct error *err);
MUST_USE bool arrival_need_table(struct preparation *work, int position, struct error *err);
/* Gives the variable its home, once all weights are made. */
MUST_USE bool arrival_settle(struct preparation *work, int position, struct error *err);
/* Learns every variable's content, and keeps no elements. */
MUST_USE bool arrivals_survey(struct preparation *work, struct error *err);

/* weight.c makes weights from them. */
size_t node_bytes(const struct node *node);
size_t weight_bytes(const struct weight *weight);
/* NULL if the weight's memory is the host's. */
struct device *weight_device(const struct weight *weight);
/* False while the content of one of its variables is not known. */
bool weight_key(const struct preparation *work, const struct weight *weight, struct digest *key);
MUST_USE bool weight_make(struct preparation *work, int index, struct buffer **out, struct error *err);

/* pour.c makes a matrix from variables that are new and serve nothing else. It leaves *out unpublished, and the
 * caller's even after a failure. */
bool weight_can_be_poured(const struct preparation *work, int index);
MUST_USE bool weight_pour(struct preparation *work, int index, struct buffer **out, struct error *err);

/* claim.c claims the memory from the budget, and says how many threads it leaves room for. */
MUST_USE bool preparation_claim(struct preparation *work, struct memory_use *need, int *workers, struct error *err);
