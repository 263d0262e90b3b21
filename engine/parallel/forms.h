/* engine/parallel/forms.h: decides how each value lies over the ranks, and boxes it from one form into another. */
#pragma once
#include "engine/parallel/shard.h"

struct form {
    enum sbp_kind kind;
    int axis;                    /* of a split, in which rank r has */
    int64_t edge[MAX_RANKS + 1]; /* edge[r] to edge[r + 1] - 1 */
    unsigned holders;            /* a bit for each rank that has any of it */
};

struct decision {
    struct form out, *needs; /* of each input */
    bool binding;            /* the user asked for it */
    bool gathered;           /* a reader has needed all of it, so others can have that for nothing */
    bool activates_later;    /* a layer that gives a partial sum, whose activation must wait for the total */
};

bool form_equal(const struct form *a, const struct form *b);
/* Whether every rank can have the node in any form, with no boxing. */
static inline bool node_is_everywhere(const struct node *node) {
    return node->stage != STAGE_RUN || node->op == OP_INPUT;
}
/* One for each node, by index, in `pool`. NULL once the graph has failed. */
struct decision *forms_decide(struct graph *graph, const struct sharding *sharding, struct pool *pool);

/* A value's node on each rank; NULL where it has none. */
struct shards {
    struct node *on[MAX_RANKS];
};
/* That part of a whole value which `form` gives to `rank`. */
struct node *form_part(struct graph *graph, struct node *whole, const struct form *form, int rank);
/* Adds the collective that turns `from` into `to`. Two splits must be on different axes. */
struct shards forms_box(struct graph *graph, int ranks, const struct shards *value, const struct form *from,
                        const struct form *to);
