#include "engine/ops/op.h"
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    const struct node *x = node->inputs[FOREST_X];
    if (x->dtype != DTYPE_F64) require_type(graph, x, DTYPE_F32);
    require_shape(graph, x, &SHAPE(x->shape.dim[0], x->shape.dim[1]), "the features");
    graph_require(graph, node->as.forest.features, RELATION_AT_MOST, x->shape.dim[1], "the features that trees read");
    node->dtype = DTYPE_F64;
    node->shape = SHAPE(x->shape.dim[0], node->as.forest.targets);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) { return sbp_along_free_axis(query, 1U << 1, out); }

static double cost(const union attributes *as, const struct shape *last) {
    (void)last;
    enum { OPERATIONS_A_FORK = 64 }; /* as many as a vector unit does meanwhile */
    return OPERATIONS_A_FORK * (double)as->forest.longest_walk / (double)as->forest.targets;
}

/* Several trees go down side by side with no branch, since which way a fork leads cannot be predicted. */
enum { ABREAST = 8 };

static inline __attribute__((always_inline)) void descend(const struct fork forks[], const void *row, bool doubles,
                                                          int32_t at[ABREAST]) {
    for (int32_t moved = 1; moved;) {
        moved = 0;
#pragma GCC unroll 8
        for (int i = 0; i < ABREAST; i++) {
            const struct fork *fork = &forks[at[i]];
            double x = doubles ? ((const double *)row)[fork->feature] : ((const float *)row)[fork->feature];
            int order = (x <= fork->threshold) + 2 * (x >= fork->threshold);
            int32_t next = fork->next[fork->passes >> order & 1];
            moved |= next ^ at[i];
            at[i] = next;
        }
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct tensor *x = &operands->in[FOREST_X];
    const int32_t *roots = operands->in[FOREST_ROOTS].data;
    const struct fork *forks = operands->in[FOREST_FORKS].data;
    const struct vote *votes = operands->in[FOREST_VOTES].data;
    int64_t trees = operands->in[FOREST_ROOTS].shape.dim[0];
    size_t row_bytes = (size_t)x->shape.dim[1] * dtype_size(x->dtype);
    memset(operands->out->data, 0, tensor_bytes(operands->out));
    for (int64_t first = 0; first < trees; first += ABREAST)
        for (int64_t row = 0; row < x->shape.dim[0]; row++) {
            const char *features = (const char *)x->data + (size_t)row * row_bytes;
            double *sums = (double *)operands->out->data + row * operands->as->forest.targets;
            int32_t at[ABREAST];
            for (int i = 0; i < ABREAST; i++) at[i] = roots[MIN(first + i, trees - 1)];
            if (x->dtype == DTYPE_F64)
                descend(forks, features, true, at);
            else
                descend(forks, features, false, at);
            for (int i = 0; i < MIN(ABREAST, trees - first); i++)
                for (int64_t vote = forks[at[i]].first_vote; vote < forks[at[i]].end_vote; vote++)
                    sums[votes[vote].target] += votes[vote].weight;
        }
    return true;
}

const struct op op_forest = {.name = "forest",
                             .required_inputs = 4,
                             .most_inputs = 4,
                             .attribute_bytes = sizeof(struct forest_attributes),
                             .infer = infer,
                             .sbp = sbp,
                             .cost = cost,
                             .reference = reference};
