/* Replays a job's prepare program, weight by weight. A variable is read when its first weight needs it and dropped
 * after its last, so a load holds little beyond its results, and what it has just read is still in the cache. */
#include "engine/base/pace.h"
#include "engine/stash/budget.h"
#include "engine/stash/preparation.h"

/* Weights that read a variable in common form a group. Groups share nothing, so each can go to another thread. */
struct replay {
    int *firsts, *nexts; /* the first weight of each group; the next weight in a weight's group, or 0 */
    int group_count;
    struct {
        struct preparation work;
        int failed_group; /* if there is an error */
        struct error error;
    } members[MAX_PACE_WORKERS];
};

static int find_leader(int leaders[], int index) {
    while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
    return index;
}

static bool form_groups(struct preparation *work, struct replay *replay, struct error *err) {
    int count = work->program->weight_count;
    int *leaders = POOL_NEW(&work->pool, int, count + 1), *lasts = POOL_NEW(&work->pool, int, count + 1);
    replay->firsts = POOL_NEW(&work->pool, int, count + 1);
    replay->nexts = POOL_NEW(&work->pool, int, count + 1);
    if (!leaders || !lasts || !replay->firsts || !replay->nexts) return error_no_memory(err);
    for (int index = 0; index < count; index++) leaders[index] = index;
    for (int index = 0; index < count; index++) {
        const struct weight *weight = &work->program->weights[index];
        for (int i = 0; i < weight->variable_count; i++) {
            int a = find_leader(leaders, index);
            int b = find_leader(leaders, work->arrivals[weight->variables[i]].last_weight);
            leaders[MAX(a, b)] = MIN(a, b);
        }
    }
    for (int index = 0; index < count; index++) {
        int leader = find_leader(leaders, index);
        *(leader == index ? &replay->firsts[replay->group_count++] : &replay->nexts[lasts[leader]]) = index;
        lasts[leader] = index;
    }
    return true;
}

static bool replay_group(void *context, int worker, int group) {
    struct replay *replay = context;
    struct preparation *work = &replay->members[worker].work;
    struct error err;
    int index = replay->firsts[group];
    do {
        const struct weight *weight = &work->program->weights[index];
        if (!weight_make(work, index, &work->holding->buffers[index], &err)) {
            replay->members[worker].failed_group = group;
            replay->members[worker].error = err;
            return false;
        }
        for (int i = 0; i < weight->variable_count; i++) {
            struct arrival *arrival = &work->arrivals[weight->variables[i]];
            if (arrival->last_weight != index || !arrival->scratch) continue;
            arrival->scratch->busy = false;
            arrival->scratch = arrival->elements = NULL;
        }
    } while ((index = replay->nexts[index]));
    return true;
}

/* The error is that of the first group to have one, however many threads there are. */
static bool replay_all(struct preparation *work, int workers, struct error *err) {
    struct replay replay = {0};
    if (!form_groups(work, &replay, err)) return false;
    for (int i = 0; i < workers; i++)
        replay.members[i].work = (struct preparation){work->origin, work->holding, work->program,
                                                      work->base,   work->device,  .arrivals = work->arrivals};
    pace_spread(workers, replay.group_count, replay_group, &replay);
    int failed = replay.group_count;
    for (int i = 0; i < workers; i++) {
        scratch_free_all(replay.members[i].work.scratches);
        if (!replay.members[i].error.code || replay.members[i].failed_group > failed) continue;
        failed = replay.members[i].failed_group;
        *err = replay.members[i].error;
    }
    if (failed < replay.group_count) return false;
    for (int position = 0; position < work->program->variable_count; position++)
        if (!arrival_settle(work, position, err)) return false;
    return true;
}

bool snapshot_prepare(struct snapshot *snapshot, int job, const struct source sources[], const struct snapshot *base,
                      struct error *err) {
    const struct program *program = &snapshot->schema->programs[job];
    struct device *device = job_device(program->job);
    struct preparation work = {snapshot->schema->origin, &snapshot->holdings[job], program, base,
                               device_is_host(device) ? NULL : device};
    work.arrivals = POOL_NEW(&work.pool, struct arrival, program->variable_count + 1);
    if (!work.arrivals) return error_no_memory(err);
    for (int i = 0; i < program->variable_count; i++) {
        const struct source *source = &sources[program->tensors[i]];
        work.arrivals[i] = (struct arrival){.source = source, .known = source_is_resident(source)};
        if (work.arrivals[i].known) work.holding->variables[i].content = source->resident->content;
    }
    for (int index = 0; index < program->weight_count; index++)
        for (int i = 0; i < program->weights[index].variable_count; i++)
            work.arrivals[program->weights[index].variables[i]].last_weight = index;
    struct memory_use need;
    int workers = 1;
    bool ok = preparation_claim(&work, &need, &workers, err);
    if (ok) {
        ok = replay_all(&work, workers, err);
        budget_return(need);
    }
    for (int i = 0; i < program->variable_count; i++) buffer_release(work.arrivals[i].plain);
    scratch_free_all(work.scratches);
    pool_free(&work.pool);
    return ok;
}
