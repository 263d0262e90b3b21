/* engine/stash/place.h: how each of a job's weights is made, and so where each variable's exact value can be kept at
 * least cost. Both follow from the job alone. */
#pragma once
#include "engine/runtime/job.h"

enum making {
    MAKING_SHARED,    /* it is the variable's own row-major buffer */
    MAKING_PAGES,     /* it is the variable's table of pages, or a device's copy of that */
    MAKING_VIEWED,    /* copied or packed from a strided view of one variable */
    MAKING_JOINED,    /* copied or packed from several such views, side by side */
    MAKING_EVALUATED, /* copied or packed from what the interpreter computes */
};

struct place {
    enum { PLACE_PLAIN, PLACE_PAGES, PLACE_WEIGHT } kind;
    /* PLACE_WEIGHT: a prepared weight only rearranges the variable, and is its only copy. */
    int weight;
    struct shape shape;                                                                 /* of that weight */
    void (*unpack)(uint64_t variant, const void *packed, const struct strided *weight); /* NULL if row-major */
    uint64_t variant;
    struct strided within; /* the variable in the row-major weight, with no data; it starts at element `start` */
    int64_t start;
};

/* NULL for a row-major weight. */
const struct packing *weight_packing(const struct weight *weight);
/* The node as a view of the packed `elements` of its one variable; false if it is anything else. */
bool weight_view(const struct node *node, void *elements, struct strided *out);
/* Fills one `making` for each weight, and one zeroed place for each variable. */
void job_places(const struct job *job, enum making makings[], struct place places[]);
