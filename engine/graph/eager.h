/* engine/graph/eager.h: runs a swept graph op by op on the reference kernels. It prepares weights, and is the oracle
 * for the compiler and the back ends. Any thread may call these. */
#pragma once
#include "engine/graph/graph.h"

/* Lends the packed elements of a variable, or of an import of the targets' region, until the evaluation returns. */
typedef bool eager_leaf(void *context, const struct node *leaf, const void **elements, struct error *err);

/* Computes `count` nodes, freeing each blob after its last use. `symbols` may be NULL for static shapes. The caller
 * frees the results, of which there are none after a failure. */
MUST_USE bool eager_evaluate(const struct graph *graph, const struct node *const targets[], int count,
                             const int64_t symbols[], eager_leaf *leaf, void *context, struct tensor results[],
                             struct error *err);
/* Runs a whole graph. variables[i] is the elements of stored tensor i. */
MUST_USE bool eager_run(const struct graph *graph, const void *const variables[], const struct tensor inputs[],
                        struct tensor outputs[], struct error *err);

/* Sees each blob that depends on the request, as soon as it is computed. */
struct eager_watcher {
    void (*see)(void *context, const struct node *node, const struct tensor *blob);
    void *context;
};
/* As eager_run. A loop that is still turning at `deadline_ns`, by clock_ns, fails. `watcher` may be NULL. */
MUST_USE bool eager_watch(const struct graph *graph, const void *const variables[], const struct tensor inputs[],
                          int64_t deadline_ns, const struct eager_watcher *watcher, struct tensor outputs[],
                          struct error *err);
