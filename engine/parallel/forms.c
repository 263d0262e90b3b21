/* Spreads the user's marks through the graph by each op's SBP rule, choosing what needs least boxing. */
#include "engine/parallel/forms.h"
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

struct inference {
    struct graph *graph;
    const struct sharding *sharding;
    struct pool *pool;
    struct decision *decisions;
    struct form broadcast;
    bool *matched; /* each mark, then each part */
};

bool form_equal(const struct form *a, const struct form *b) {
    return a->kind == b->kind && a->holders == b->holders &&
           (a->kind != SBP_SPLIT || (a->axis == b->axis && memcmp(a->edge, b->edge, sizeof a->edge) == 0));
}

static struct decision *decision_of(const struct inference *work, const struct node *node) {
    return &work->decisions[node->index];
}

static struct form even_split(const struct inference *work, const struct node *node, int axis) {
    if (axis < 0) return work->broadcast;
    struct form form = {SBP_SPLIT, axis, .holders = work->broadcast.holders};
    if (axis >= node->shape.rank) {
        graph_fail(work->graph, ERR_INVALID, "S(%d) cannot split a tensor of shape %s", axis,
                   dim_shape_text(work->graph->dims, &node->shape).text);
        return work->broadcast;
    }
    for (int rank = 0; rank <= work->sharding->mesh; rank++)
        form.edge[rank] = dim_ceil_divide(
            work->graph->dims, dim_multiply(work->graph->dims, node->shape.dim[axis], rank), work->sharding->mesh);
    return form;
}

/* Carries a split across a reshape, in either direction: each part must stay a run of whole rows of one axis. */
static bool reshape_split(const struct inference *work, const struct shape *from, const struct form *split,
                          const struct shape *to, struct form *out) {
    struct dims *dims = work->graph->dims;
    int64_t inner = dim_span(dims, from, split->axis + 1, from->rank);
    *out = *split;
    for (out->axis = 0; out->axis < to->rank; out->axis++) {
        bool fits = dim_span(dims, to, 0, out->axis) == dim_span(dims, from, 0, split->axis) && to->dim[out->axis] != 1;
        for (int rank = 0; fits && rank <= work->sharding->mesh; rank++)
            fits = dim_divides(dims, dim_multiply(dims, split->edge[rank], inner),
                               dim_span(dims, to, out->axis + 1, to->rank), &out->edge[rank]);
        if (fits && out->edge[work->sharding->mesh] == to->dim[out->axis]) return true;
    }
    return false;
}

/* Whether axis `i` of a view is all of an axis of its input, which no other axis walks. */
static bool view_keeps_axis(const struct node *node, int i) {
    const struct view_attributes *view = &node->as.view;
    int64_t axis = view->axis[i];
    for (int other = 0; other < node->shape.rank; other++)
        if (other != i && view->axis[other] == axis) return false;
    return axis >= 0 && view->start[axis] == 0 && view->step[i] == 1 &&
           node->shape.dim[i] == node->inputs[0]->shape.dim[axis];
}

/* A split that one of a node's inputs, or its output, is to have. */
enum { ON_OUTPUT = -1 };
struct demand {
    int operand;
    const struct form *split;
};

static bool fit_movement(const struct inference *work, const struct node *node, struct demand demand,
                         struct decision *out) {
    const struct shape *x = &node->inputs[0]->shape;
    out->out = out->needs[0] = *demand.split;
    if (node->op == OP_RESHAPE)
        return demand.operand == ON_OUTPUT ? reshape_split(work, &node->shape, demand.split, x, out->needs)
                                           : reshape_split(work, x, demand.split, &node->shape, &out->out);
    for (int i = 0; i < node->shape.rank; i++) {
        out->out.axis = i;
        out->needs->axis = (int)node->as.view.axis[i];
        if ((demand.operand == ON_OUTPUT ? i : out->needs->axis) != demand.split->axis) continue;
        if (out->needs->axis < 0) out->needs[0] = work->broadcast; /* each rank repeats its own share of times */
        return out->needs->kind == SBP_BROADCAST || view_keeps_axis(node, i);
    }
    return false;
}

/* How many inputs would need a collective; INT_MAX if one would lose the form that the user gave it. */
static int boxing_cost(const struct inference *work, const struct node *node, const struct form needs[]) {
    int cost = 0;
    for (int i = 0; i < node->input_count; i++) {
        const struct decision *input = node->inputs[i] ? decision_of(work, node->inputs[i]) : NULL;
        if (!input || form_equal(&input->out, &needs[i])) continue;
        if (input->binding && node->inputs[i]->stage != STAGE_RUN) return INT_MAX;
        cost += !node_is_everywhere(node->inputs[i]) && !form_equal(&input->out, &work->broadcast);
    }
    return cost;
}

/* Asks the op what comes of inputs that are split on these axes, where -1 is broadcast. */
static bool apply_rule(const struct inference *work, const struct node *node, const int64_t axes[],
                       const struct form *split, struct decision *out) {
    struct shape shapes[node->input_count];
    struct sbp inputs[node->input_count], result;
    int64_t extent = split->edge[work->sharding->mesh];
    for (int i = 0; i < node->input_count; i++) {
        shapes[i] = node->inputs[i] ? node->inputs[i]->shape : (struct shape){0};
        if (axes[i] >= shapes[i].rank || (axes[i] >= 0 && shapes[i].dim[axes[i]] != extent)) return false;
        inputs[i] = (struct sbp){axes[i] < 0 ? SBP_BROADCAST : SBP_SPLIT, (int)axes[i], 1};
        out->needs[i] = axes[i] < 0 ? work->broadcast : *split;
        out->needs[i].axis = (int)axes[i];
    }
    union attributes as = node->as;
    if (node->op == OP_LINEAR) as.linear.activation = (struct activation){ACTIVATION_NONE};
    struct sbp_query query = {work->graph->dims, extent,        &as, node->input_count, shapes, inputs,
                              &node->shape,      .placed = true};
    if (!ops[node->op]->sbp(&query, &result) || result.kind == SBP_BROADCAST) return false;
    out->out = *split;
    out->out.kind = result.kind;
    out->out.axis = result.axis;
    out->activates_later =
        result.kind == SBP_PARTIAL && node->op == OP_LINEAR && node->as.linear.activation.kind != ACTIVATION_NONE;
    return result.kind == SBP_PARTIAL ? node->stage == STAGE_RUN
                                      : result.axis < node->shape.rank && node->shape.dim[result.axis] == extent;
}

/* Tries every way to split the inputs as the demand is split, and keeps the cheapest if it costs no more than `budget`.
 */
static bool fit(const struct inference *work, const struct node *node, struct demand demand, int budget) {
    enum { MOST_FREE_INPUTS = 4 }; /* further ones are split as the first is */
    struct decision *best = decision_of(work, node),
                    attempt = {.needs = POOL_NEW(work->pool, struct form, node->input_count)};
    int64_t *axes = POOL_NEW(work->pool, int64_t, node->input_count), choice[MAX_RANK] = {0};
    if (!graph_got_memory(work->graph, attempt.needs && axes) || !ops[node->op]->sbp || node->input_count == 0)
        return false;
    bool moves = node->op == OP_RESHAPE || node->op == OP_VIEW, found = false;
    struct shape choices = {moves ? 0 : node->input_count > MOST_FREE_INPUTS ? 1 : node->input_count};
    for (int i = 0; i < choices.rank; i++) choices.dim[i] = node->inputs[i] ? node->inputs[i]->shape.rank + 1 : 1;
    do {
        for (int i = 0; i < node->input_count; i++) axes[i] = choice[i < choices.rank ? i : 0] - 1;
        if (!(moves ? fit_movement(work, node, demand, &attempt)
                    : apply_rule(work, node, axes, demand.split, &attempt)))
            continue;
        int cost = boxing_cost(work, node, attempt.needs);
        /* One all-gather for all of a value's readers beats an all-reduce for each. */
        const struct node *driver = demand.operand == ON_OUTPUT ? NULL : node->inputs[demand.operand];
        if (attempt.out.kind == SBP_PARTIAL && driver && !node_is_everywhere(driver) && driver->uses > 1) continue;
        if (cost > budget ||
            !form_equal(demand.operand == ON_OUTPUT ? &attempt.out : &attempt.needs[demand.operand], demand.split))
            continue;
        memcpy(best->needs, attempt.needs, (size_t)node->input_count * sizeof(struct form));
        best->out = attempt.out;
        best->activates_later = attempt.activates_later;
        budget = cost - 1;
        found = true;
    } while (shape_next(&choices, choice));
    return found;
}

/* Where an input would be computed whole on every rank only to be sliced, has each compute just its slice. So marking
 * one of attention's projections splits them all. */
static void split_producers(const struct inference *work, const struct node *node, int depth) {
    for (int i = 0; depth > 0 && i < node->input_count; i++) {
        const struct node *input = node->inputs[i];
        const struct form *need = &decision_of(work, node)->needs[i];
        if (!input || need->kind != SBP_SPLIT || node_is_everywhere(input) || input->uses > 1 ||
            decision_of(work, input)->binding || !form_equal(&decision_of(work, input)->out, &work->broadcast))
            continue;
        if (fit(work, input, (struct demand){ON_OUTPUT, need}, 0)) split_producers(work, input, depth - 1);
    }
}

static bool matches(const char *pattern, const struct node *node) { return fnmatch(pattern, node->name, 0) == 0; }

static const struct node *stored_behind(const struct node *node) {
    while (node && node->stage != STAGE_RUN && node->input_count > 0) node = node->inputs[0];
    return node && node->op == OP_VARIABLE ? node : NULL;
}

static void apply_marks(const struct inference *work, const struct node *node) {
    const struct node *target = node->op == OP_VARIABLE || node->op == OP_INPUT ? node
                                : node->op == OP_LINEAR || node->op == OP_CONV  ? node->inputs[LAYER_WEIGHT]
                                : node->op == OP_GATHER                         ? node->inputs[0]
                                                                                : NULL;
    for (int i = 0; target && node_is_everywhere(target) && i < work->sharding->mark_count; i++) {
        if (!matches(work->sharding->marks[i].pattern, node)) continue;
        work->matched[i] = true;
        struct decision *decision = decision_of(work, target);
        if (!decision->binding) decision->out = even_split(work, target, work->sharding->marks[i].axis);
        decision->binding = true;
    }
}

static bool place_part(const struct inference *work, const struct node *node) {
    for (int i = 0; !node_is_everywhere(node) && i < work->sharding->part_count; i++) {
        const struct part *part = &work->sharding->parts[i];
        bool named = matches(part->pattern, node);
        for (int at = 0; at < node->input_count; at++)
            named |= stored_behind(node->inputs[at]) && matches(part->pattern, stored_behind(node->inputs[at]));
        if (!named) continue;
        struct decision *decision = decision_of(work, node);
        work->matched[work->sharding->mark_count + i] = decision->binding = true;
        decision->out.holders = 1U << part->rank;
        for (int at = 0; at < node->input_count; at++) decision->needs[at] = decision->out;
        return true;
    }
    return false;
}

static void decide(const struct inference *work, const struct node *node) {
    enum { MOST_PRODUCERS = 12 };
    struct decision *decision = decision_of(work, node);
    if (node->op == OP_RECAST) {
        decision->out = decision->needs[0] = even_split(work, node, (int)node->as.along.axis);
        decision->binding = true;
    }
    /* Weights lead, since a split of theirs is what lets the model fit. */
    bool done = node->op == OP_RECAST;
    for (int weights = 1; weights >= 0; weights--)
        for (int i = 0; !done && i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            if (!input || (input->stage != STAGE_RUN) != weights || decision_of(work, input)->out.kind != SBP_SPLIT ||
                decision_of(work, input)->gathered)
                continue;
            done = fit(work, node, (struct demand){i, &decision_of(work, input)->out}, INT_MAX - 1);
            decision->binding = done && node->stage != STAGE_RUN;
            if (!done && weights)
                graph_fail(work->graph, ERR_INVALID, "%s cannot take '%s' of shape %s as S(%d)", ops[node->op]->name,
                           stored_behind(input) ? stored_behind(input)->name : input->name,
                           dim_shape_text(work->graph->dims, &input->shape).text, decision_of(work, input)->out.axis);
        }
    split_producers(work, node, MOST_PRODUCERS);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node_is_everywhere(node->inputs[i]) &&
            form_equal(&decision->needs[i], &work->broadcast))
            decision_of(work, node->inputs[i])->gathered = true;
    if (decision->activates_later) decision->out = work->broadcast;
    decision->binding |= decision->activates_later;
}

struct decision *forms_decide(struct graph *graph, const struct sharding *sharding, struct pool *pool) {
    int rule_count = sharding->mark_count + sharding->part_count;
    struct inference work = {graph,
                             sharding,
                             pool,
                             POOL_NEW(pool, struct decision, graph->node_count),
                             {SBP_BROADCAST, .holders = (1U << sharding->mesh) - 1},
                             POOL_NEW(pool, bool, rule_count)};
    if (!graph_got_memory(graph, work.decisions && work.matched)) return NULL;
    FOR_EACH_NODE (node, graph) {
        struct decision *decision = decision_of(&work, node);
        *decision = (struct decision){work.broadcast, POOL_NEW(pool, struct form, node->input_count)};
        if (!graph_got_memory(graph, decision->needs)) return NULL;
        for (int i = 0; i < node->input_count; i++) decision->needs[i] = work.broadcast;
        graph->scope = node->name;
        apply_marks(&work, node);
        if (!place_part(&work, node)) decide(&work, node);
    }
    graph->scope = NULL;
    for (int i = 0; i < rule_count; i++)
        if (!work.matched[i])
            graph_fail(graph, ERR_INVALID, "the placement's pattern '%s' matches nothing in the model",
                       i < sharding->mark_count ? sharding->marks[i].pattern
                                                : sharding->parts[i - sharding->mark_count].pattern);
    return graph_failed(graph) ? NULL : work.decisions;
}
