/* A job's cache of plans, from which the least recently used gives way. */
#include "engine/graph/regions.h"
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"
#include <stdlib.h>
#include <string.h>

int64_t plan_padded_rows(int64_t rows) {
    int64_t step = 1;
    while (step * (rows <= 16 ? 4 : 8) <= rows) step *= 2;
    return ROUND_UP(rows, step);
}

static struct plan *plan_retain(struct plan *plan) {
    plan->references++;
    return plan;
}

void plan_release(struct plan *plan) {
    if (!plan || --plan->references > 0) return;
    struct device *device = plan->device;
    if (device->backend->forget) device->backend->forget(device, plan, NULL);
    for (struct planned_step *planned = plan->steps; planned && planned < plan->steps + plan->step_count; planned++)
        if (!planned->on_host && planned->step.task->kernel->release_step)
            planned->step.task->kernel->release_step(&planned->step);
    pool_free(&plan->pool);
    free(plan);
}

void plan_cache_clear(struct plan_cache *cache) {
    while (cache->count > 0) plan_release(cache->plans[--cache->count]);
    digest_table_free(&cache->by_key);
}

/* A long plan costs more to make again, so it outlasts a flood of short ones. */
static uint64_t worth(const struct plan *plan) {
    return plan->last_used + (uint64_t)plan->step_count * MAX_CACHED_PLANS / 8;
}

/* Returns the plan that gave way, if any. Without memory the new one just goes uncached. */
static struct plan *enter(struct plan_cache *cache, struct plan *plan) {
    if (!digest_table_put(&cache->by_key, plan->key, plan)) return NULL;
    int slot = 0;
    if (cache->count < MAX_CACHED_PLANS)
        cache->plans[slot = cache->count++] = NULL;
    else
        for (int i = 1; i < cache->count; i++)
            if (worth(cache->plans[i]) < worth(cache->plans[slot])) slot = i;
    struct plan *evicted = cache->plans[slot];
    if (evicted) digest_table_remove(&cache->by_key, evicted->key);
    cache->plans[slot] = plan_retain(plan);
    return evicted;
}

/* Returns the plan with that key, retained. If there is none, enters `fresh`, which may be NULL. */
static struct plan *find_or_enter(struct plan_cache *cache, struct digest key, struct plan *fresh) {
    pthread_mutex_lock(&cache->lock);
    struct plan *plan = digest_table_find(&cache->by_key, key), *evicted = NULL;
    if (!plan && (plan = fresh)) evicted = enter(cache, fresh);
    if (plan) {
        plan_retain(plan)->runs++;
        plan->last_used = ++cache->clock;
    }
    pthread_mutex_unlock(&cache->lock);
    plan_release(evicted);
    return plan;
}

static void mark_node(const struct graph *graph, const struct node *node, bool marks[]) {
    for (int axis = 0; axis < node->shape.rank; axis++) dim_mark_symbols(graph->dims, node->shape.dim[axis], marks);
    for (int i = 0; i < ops[node->op]->attribute_dims; i++) dim_mark_symbols(graph->dims, node->as.words[i], marks);
}

/* A detector's backbone keeps one plan, however many boxes the regions after it find. */
bool plan_cache_prepare(struct job *job) {
    struct graph *graph = job->graph;
    int count = dims_symbol_count(graph->dims);
    bool marks[count + 1],
        ok = (job->cache.key_symbols = POOL_NEW(&graph->pool, struct key_symbols, graph->region_count));
    for (int index = 0; ok && index < graph->region_count; index++) {
        const struct region *region = &graph->regions[index];
        struct key_symbols *key = &job->cache.key_symbols[index];
        memset(marks, 0, sizeof marks);
        for (int i = 0; i < region->import_count; i++) mark_node(graph, region->imports[i], marks);
        for (int at = region->first_node; at < region->end_node; at++)
            if (!node_is_import(graph->nodes[at], index)) mark_node(graph, graph->nodes[at], marks);
        for (int i = 0; ok && i < count; i++) ok = !marks[i] || POOL_APPEND(&graph->pool, key->indices, key->count, i);
    }
    return ok;
}

bool plan_acquire(struct job *job, const struct shape shapes[], int threads, struct plan **out, struct error *err) {
    int64_t symbols[dims_symbol_count(job->graph->dims) + 1];
    *out = NULL;
    return graph_bind(job->graph, shapes, symbols, err) && plan_for_region(job, 0, 0, symbols, threads, out, err);
}

bool plan_for_region(struct job *job, int rank, int region, const int64_t symbols[], int threads, struct plan **out,
                     struct error *err) {
    const struct key_symbols *relevant = &job->cache.key_symbols[region];
    int64_t words[relevant->count + 1];
    for (int i = 0; i < relevant->count; i++) words[i] = symbols[relevant->indices[i]];
    words[relevant->count] = (int64_t)rank << 56 | (int64_t)region << 32 | threads;
    struct digest key = digest_of(words, sizeof words);
    if ((*out = find_or_enter(&job->cache, key, NULL))) return true;
    /* Built outside the lock, so that other shapes do not wait. */
    struct plan *plan = malloc(sizeof *plan);
    if (!plan) return error_no_memory(err);
    *plan = (struct plan){.references = 1,
                          .job = job,
                          .key = key,
                          .device = job->device->members[rank],
                          .rank = rank,
                          .region = region,
                          .threads = threads};
    if (plan_build(plan, symbols, err)) *out = find_or_enter(&job->cache, key, plan);
    plan_release(plan);
    return *out != NULL;
}

int plan_cache_busiest(struct job *job, struct plan *plans[], int most) {
    struct plan_cache *cache = &job->cache;
    int count = 0;
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < cache->count; i++) {
        struct plan *plan = cache->plans[i];
        if (plan->threads != plan->device->threads || plan->runs < 2 ||
            (count == most && plans[most - 1]->runs >= plan->runs))
            continue;
        int at = count < most ? count++ : most - 1;
        for (; at > 0 && plans[at - 1]->runs < plan->runs; at--) plans[at] = plans[at - 1];
        plans[at] = plan;
    }
    for (int i = 0; i < count; i++) plan_retain(plans[i]);
    pthread_mutex_unlock(&cache->lock);
    return count;
}
