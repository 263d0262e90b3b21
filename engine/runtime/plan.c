/* A job's cache of plans, from which the least recently used gives way. */
#include "engine/runtime/compiled.h"
#include <stdlib.h>

int64_t plan_padded_rows(int64_t rows) {
    int64_t step = 1;
    while (step * (rows <= 16 ? 4 : 8) <= rows) step *= 2;
    return ROUND_UP(rows, step);
}

struct plan *plan_retain(struct plan *plan) {
    plan->references++;
    return plan;
}

void plan_release(struct plan *plan) {
    if (!plan || --plan->references > 0) return;
    struct device *device = plan->job->device;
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

/* Returns the plan that gave way, if any. Without memory the new one just goes uncached. */
static struct plan *enter(struct plan_cache *cache, struct plan *plan) {
    if (!digest_table_put(&cache->by_key, plan->key, plan)) return NULL;
    int slot = 0;
    if (cache->count < MAX_CACHED_PLANS)
        cache->plans[slot = cache->count++] = NULL;
    else
        for (int i = 1; i < cache->count; i++)
            if (cache->plans[i]->last_used < cache->plans[slot]->last_used) slot = i;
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

bool plan_acquire(struct job *job, const struct shape shapes[], int threads, struct plan **out, struct error *err) {
    struct digest key = {(uint64_t)threads};
    for (int i = 0; i < job->graph->input_count; i++)
        digest_add(&key, shapes[i].dim, (size_t)shapes[i].rank * sizeof(int64_t));
    if ((*out = find_or_enter(&job->cache, key, NULL))) return true;
    /* Built outside the lock, so that other shapes do not wait. */
    struct plan *plan = malloc(sizeof *plan);
    if (!plan) return error_no_memory(err);
    *plan = (struct plan){.references = 1, .job = job, .key = key, .threads = threads};
    if (plan_build(plan, shapes, err)) *out = find_or_enter(&job->cache, key, plan);
    plan_release(plan);
    return *out != NULL;
}

int plan_cache_busiest(struct job *job, struct plan *plans[], int most) {
    struct plan_cache *cache = &job->cache;
    int count = 0;
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < cache->count; i++) {
        struct plan *plan = cache->plans[i];
        if (plan->threads != job->device->threads || plan->runs < 2 ||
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
