/* Builds the collectives that carry a value from one form to another. Each rank offers one flat message, and takes a
 * run of each other rank's; views and copies around that do the rest. */
#include "engine/graph/build.h"
#include "engine/parallel/forms.h"

struct node *form_part(struct graph *graph, struct node *whole, const struct form *form, int rank) {
    if (form->kind != SBP_SPLIT) return whole;
    return build_slice(graph, whole, form->axis, form->edge[rank], 1,
                       dim_subtract(graph->dims, form->edge[rank + 1], form->edge[rank]));
}

static bool holds(const struct form *form, int rank) { return form->holders >> rank & 1; }

static enum collective collective_between(const struct form *from, const struct form *to) {
    if (from->kind == SBP_BROADCAST) return COLLECTIVE_SEND;
    if (from->kind == SBP_PARTIAL) return to->kind == SBP_SPLIT ? COLLECTIVE_REDUCE_SCATTER : COLLECTIVE_ALL_REDUCE;
    return to->kind == SBP_SPLIT ? COLLECTIVE_ALL_TO_ALL : COLLECTIVE_ALL_GATHER;
}

struct exchange {
    struct graph *graph;
    int ranks;
    const struct form *from, *to;
    union attributes as[MAX_RANKS];
    struct shape pieces[MAX_RANKS][MAX_RANKS]; /* by sender and receiver */
};

static struct node *flat(struct graph *graph, struct node *node) {
    return node ? build_reshape(graph, node, &SHAPE(dim_span(graph->dims, &node->shape, 0, node->shape.rank))) : NULL;
}

static struct node *offer(struct exchange *work, struct node *local, int sender) {
    struct graph *graph = work->graph;
    struct node *pieces[MAX_RANKS];
    int count = 0;
    int64_t at = 0;
    for (int receiver = 0; receiver < work->ranks; receiver++) {
        struct node *piece = holds(work->to, receiver) ? form_part(graph, local, work->to, receiver) : NULL;
        if (!piece || !(pieces[count] = flat(graph, piece))) continue;
        struct collective_attributes *giving = &work->as[sender].collective, *taking = &work->as[receiver].collective;
        work->pieces[sender][receiver] = piece->shape;
        giving->give_at[receiver] = taking->take_at[sender] = at;
        giving->give[receiver] = taking->take[sender] = pieces[count]->shape.dim[0];
        if (work->to->kind == SBP_SPLIT) at = dim_add(graph->dims, at, pieces[count++]->shape.dim[0]);
    }
    return count ? build_concat(graph, pieces, count, 0) : flat(graph, local);
}

static struct node *receive(const struct exchange *work, struct node *message, int rank, unsigned senders) {
    struct graph *graph = work->graph;
    const int64_t *take = work->as[rank].collective.take;
    bool sums = work->from->kind == SBP_PARTIAL;
    int64_t total = 0;
    for (int sender = 0; sender < work->ranks; sender++)
        total = sums ? take[0] : dim_add(graph->dims, total, take[sender]);
    struct node *taken =
        message ? graph_add_shaped(graph, OP_COLLECTIVE, message, &work->as[rank], message->dtype, &SHAPE(total))
                : NULL;
    /* Every rank must reach it, even one that has no use for the result. */
    struct region *region = &graph->regions[rank];
    if (!taken || !graph_got_memory(graph, POOL_APPEND(&graph->pool, region->effects, region->effect_count, taken)) ||
        !holds(work->to, rank))
        return NULL;
    if (sums) return build_reshape(graph, taken, &work->pieces[0][rank]);
    struct node *pieces[MAX_RANKS];
    int count = 0;
    for (int64_t sender = 0, at = 0; sender < work->ranks; at = dim_add(graph->dims, at, take[sender++]))
        if (senders >> sender & 1)
            pieces[count++] =
                build_reshape(graph, build_slice(graph, taken, 0, at, 1, take[sender]), &work->pieces[sender][rank]);
    return count == 1 ? pieces[0] : build_concat(graph, pieces, count, work->from->axis);
}

struct shards forms_box(struct graph *graph, int ranks, const struct shards *value, const struct form *from,
                        const struct form *to) {
    struct exchange work = {graph, ranks, from, to};
    int first = __builtin_ctz(from->holders);
    unsigned senders = from->kind == SBP_BROADCAST ? 1U << first : from->holders;
    struct shards messages = {0}, result = {0};
    if (graph_failed(graph)) return result;
    for (graph->region = 0; graph->region < ranks; graph->region++) {
        int rank = graph->region;
        work.as[rank].collective.kind = collective_between(from, to);
        work.as[rank].collective.number = graph->regions[rank].effect_count;
        messages.on[rank] = senders >> rank & 1 ? offer(&work, value->on[rank], rank)
                                                : graph_constant(graph, value->on[first]->dtype, &SHAPE(0), NULL);
    }
    for (graph->region = 0; graph->region < ranks; graph->region++)
        result.on[graph->region] = receive(&work, messages.on[graph->region], graph->region, senders);
    graph->region = 0;
    return result;
}
