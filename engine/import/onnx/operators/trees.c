#include "engine/import/onnx/operators/trees.h"
#include <inttypes.h>
#include <stdio.h>

struct planting {
    const struct step *step;
    struct pool pool;
    struct digest_table by_id; /* to entries of `forks` */
    struct fork *forks;
    struct vote *votes;
    int32_t *roots;
    int32_t fork_count, vote_count, root_count;
    struct forest_attributes as;
};

/* One of the parallel lists, which has `count` entries. NULL once the graph has failed. */
static const Onnx__Attribute *column(const struct step *step, const char *prefix, const char *name,
                                     enum attribute_type type, int32_t count) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s_%s", prefix, name);
    const Onnx__Attribute *list = find_attribute(step, whole, type);
    bool fits = list && list_length(list, type) == (size_t)count;
    return REQUIRE(step->graph, fits, "attribute '%s' needs %d entries", whole, count) ? list : NULL;
}

static struct digest key_of(int64_t tree, int64_t node) { return digest_of((int64_t[]){tree, node}, 16); }

/* 0 once the graph has failed. */
static int32_t find_fork(const struct planting *work, int64_t tree, int64_t node) {
    const struct fork *fork = digest_table_find(&work->by_id, key_of(tree, node));
    bool found = REQUIRE(work->step->graph, fork, "tree %" PRId64 " has no node %" PRId64, tree, node);
    return found ? (int32_t)(fork - work->forks) : 0;
}

static bool is_leaf(const struct fork *fork) { return fork->passes == 0; }

static bool read_forks(struct planting *work) {
    static const int32_t passes[] = {0,
                                     FORK_BELOW | FORK_EQUAL,
                                     FORK_BELOW,
                                     FORK_ABOVE | FORK_EQUAL,
                                     FORK_ABOVE,
                                     FORK_EQUAL,
                                     FORK_BELOW | FORK_ABOVE | FORK_MISSING};
    const struct step *step = work->step;
    struct graph *graph = step->graph;
    int32_t count = work->fork_count;
    const Onnx__Attribute *trees = column(step, "nodes", "treeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *ids = column(step, "nodes", "nodeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *features = column(step, "nodes", "featureids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *modes = column(step, "nodes", "modes", ATTRIBUTE_TEXTS, count);
    const Onnx__Attribute *values = column(step, "nodes", "values", ATTRIBUTE_REALS, count);
    const Onnx__Attribute *yes = column(step, "nodes", "truenodeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *no = column(step, "nodes", "falsenodeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *missing = find_attribute(step, "nodes_missing_value_tracks_true", ATTRIBUTE_INTEGERS);
    for (int32_t i = 0; i < count && !graph_failed(graph); i++) {
        struct digest key = key_of(trees->ints[i], ids->ints[i]);
        if (REQUIRE(graph, !digest_table_find(&work->by_id, key), "a tree has two nodes of one number"))
            graph_got_memory(graph, digest_table_put(&work->by_id, key, &work->forks[i]));
        if (i == 0 || trees->ints[i] != trees->ints[i - 1]) work->roots[work->root_count++] = i;
    }
    for (int32_t i = 0; i < count && !graph_failed(graph); i++) {
        int mode =
            word_position("LEAF BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ", modes->strings[i]);
        if (mode < 0) return UNSUPPORTED(graph, "a tree's mode '%s' is not supported", modes->strings[i]);
        work->forks[i] = (struct fork){.next = {i, i}};
        if (mode == 0) continue;
        int64_t feature = features->ints[i], tree = trees->ints[i];
        if (!REQUIRE(graph, feature >= 0 && feature < INT32_MAX, "a tree reads feature %" PRId64, feature)) break;
        bool takes_missing = missing && (size_t)i < missing->n_ints && missing->ints[i];
        work->forks[i] =
            (struct fork){.threshold = values->floats[i],
                          .feature = (int32_t)feature,
                          .passes = passes[mode] | (takes_missing ? FORK_MISSING : 0),
                          .next = {find_fork(work, tree, no->ints[i]), find_fork(work, tree, yes->ints[i])}};
        work->as.features = MAX(work->as.features, feature + 1);
    }
    return !graph_failed(graph);
}

/* Sorts the votes by leaf. Those of other nodes count for nothing. */
static bool read_votes(struct planting *work, const char *prefix) {
    const struct step *step = work->step;
    int32_t count = work->vote_count;
    const Onnx__Attribute *trees = column(step, prefix, "treeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *ids = column(step, prefix, "nodeids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *targets = column(step, prefix, "ids", ATTRIBUTE_INTEGERS, count);
    const Onnx__Attribute *weights = column(step, prefix, "weights", ATTRIBUTE_REALS, count);
    for (int32_t i = 0; i < count && !graph_failed(step->graph); i++) {
        struct fork *fork = &work->forks[find_fork(work, trees->ints[i], ids->ints[i])];
        if (is_leaf(fork)) fork->end_vote++;
    }
    for (int32_t i = 0, placed = 0; i < work->fork_count; i++) {
        struct fork *fork = &work->forks[i];
        if (!is_leaf(fork)) continue;
        fork->first_vote = placed;
        placed += fork->end_vote;
        fork->end_vote = fork->first_vote;
    }
    for (int32_t i = 0; i < count && !graph_failed(step->graph); i++) {
        struct fork *fork = &work->forks[find_fork(work, trees->ints[i], ids->ints[i])];
        int64_t target = targets->ints[i];
        if (REQUIRE(step->graph, target >= 0 && target < work->as.targets, "a leaf votes for number %" PRId64,
                    target) &&
            is_leaf(fork))
            work->votes[fork->end_vote++] = (struct vote){(int32_t)target, weights->floats[i]};
    }
    return !graph_failed(step->graph);
}

/* Visits each node after all that lead to it, which reaches them all unless there is a cycle. */
static bool measure_walks(struct planting *work) {
    int32_t count = work->fork_count, queued = 0;
    int32_t *waiting = POOL_NEW(&work->pool, int32_t, count), *queue = POOL_NEW(&work->pool, int32_t, count),
            *height = POOL_NEW(&work->pool, int32_t, count);
    if (!graph_got_memory(work->step->graph, waiting && queue && height)) return false;
    for (int32_t i = 0; i < count; i++)
        for (int side = 0; side < 2 && !is_leaf(&work->forks[i]); side++) waiting[work->forks[i].next[side]]++;
    for (int32_t i = 0; i < count; i++)
        if (!waiting[i]) queue[queued++] = i;
    for (int32_t i = 0; i < queued; i++) {
        const struct fork *fork = &work->forks[queue[i]];
        for (int side = 0; side < 2 && !is_leaf(fork); side++)
            if (--waiting[fork->next[side]] == 0) queue[queued++] = fork->next[side];
    }
    for (int32_t i = queued - 1; i >= 0; i--) {
        const int32_t *next = work->forks[queue[i]].next;
        height[queue[i]] = 1 + MAX(height[next[0]], height[next[1]]);
    }
    for (int32_t i = 0; i < work->root_count; i++) work->as.longest_walk += height[work->roots[i]];
    return REQUIRE(work->step->graph, queued == count, "a tree has a cycle");
}

static struct node *table_of(struct graph *graph, const void *items, int32_t count, size_t size) {
    return graph_constant(graph, DTYPE_I64, &SHAPE(count, (int64_t)(size / sizeof(int64_t))), items);
}

static struct node *plant(struct planting *work, struct node *x, const char *prefix) {
    struct graph *graph = work->step->graph;
    work->forks = POOL_NEW(&work->pool, struct fork, work->fork_count);
    work->roots = POOL_NEW(&work->pool, int32_t, work->fork_count);
    work->votes = POOL_NEW(&work->pool, struct vote, work->vote_count);
    if (!graph_got_memory(graph, work->forks && work->roots && work->votes) || !read_forks(work) ||
        !read_votes(work, prefix) || !measure_walks(work))
        return NULL;
    struct node *inputs[] = {dtype_of(x) == DTYPE_F64 ? x : build_cast(graph, x, DTYPE_F32),
                             graph_constant(graph, DTYPE_I32, &SHAPE(work->root_count), work->roots),
                             table_of(graph, work->forks, work->fork_count, sizeof *work->forks),
                             table_of(graph, work->votes, work->vote_count, sizeof *work->votes)};
    return graph_add(graph, OP_FOREST, inputs, COUNT(inputs), &(union attributes){.forest = work->as});
}

struct node *sum_of_trees(const struct step *step, struct node *x, const char *prefix, int64_t targets,
                          int64_t *tree_count) {
    char name[64];
    snprintf(name, sizeof name, "%s_ids", prefix);
    const Onnx__Attribute *forks = find_attribute(step, "nodes_nodeids", ATTRIBUTE_INTEGERS);
    const Onnx__Attribute *votes = find_attribute(step, name, ATTRIBUTE_INTEGERS);
    *tree_count = 1;
    if (!REQUIRE(step->graph, forks && forks->n_ints && votes && votes->n_ints, "it has no trees") ||
        !spend_work(step, forks->n_ints + votes->n_ints))
        return NULL;
    struct planting work = {step, .fork_count = (int32_t)forks->n_ints, .vote_count = (int32_t)votes->n_ints,
                            .as = {.targets = targets, .features = 1}};
    struct node *sum = plant(&work, x, prefix);
    if (sum) *tree_count = work.root_count;
    digest_table_free(&work.by_id);
    pool_free(&work.pool);
    return sum;
}
