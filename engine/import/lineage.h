/* engine/import/lineage.h: what a model's file tells of where its stored tensors came from. */
#pragma once
#include "engine/import/import.h"

enum descent {
    DESCENT_WRITTEN, /* the model's code spelled it, or it is no result of folding for another reason */
    DESCENT_NAMED,   /* a parameter or buffer, under its own name */
    DESCENT_TRACED,  /* folded from `sources` */
    DESCENT_FOLDED,  /* from parameters, but the file does not say which */
    DESCENT_UNKNOWN,
};

struct lineage {
    enum descent descent;
    struct text_list sources; /* parameters, buffers and the results of the framework's ops on the way */
    bool has_arithmetic;      /* on the way, so that it equals a source only by chance, as a fresh weight norm does */
    bool is_scaffolding;      /* the kind of tensor that is made from another's shape or type alone */
};

/* Fills in one zeroed lineage for each stored tensor, from `pool`. False when memory runs out. */
MUST_USE bool model_file_lineages(const struct model_file *file, struct pool *pool, struct lineage out[]);
