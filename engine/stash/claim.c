/* Works out the memory that a load needs, before it allocates any. */
#include "engine/base/pace.h"
#include "engine/stash/budget.h"
#include "engine/stash/preparation.h"
#include "engine/stash/table.h"

enum { SMALLEST_SPREAD_LOAD = 8 << 20 };

/* What the load would keep, and in `passing` the most that it holds on the way. What is not known counts as new. */
static bool estimate(const struct preparation *work, bool exact, struct memory_use *need, size_t *passing,
                     struct error *err) {
    const struct program *program = work->program;
    *need = (struct memory_use){0};
    *passing = 0;
    for (int i = 0; i < program->variable_count; i++) {
        const struct arrival *arrival = &work->arrivals[i];
        if (program->places[i].kind == PLACE_PAGES && !table_estimate(arrival->source, work->device, exact, need, err))
            return arrival_blame(work, i, err);
        if (program->places[i].kind == PLACE_PLAIN && !(arrival->known && buffer_exists(arrival_plain_key(work, i))))
            need->host += source_bytes(arrival->source);
    }
    for (int index = 0; index < program->weight_count; index++) {
        const struct weight *weight = &program->weights[index];
        enum making making = program->makings[index];
        struct digest key;
        if (making == MAKING_SHARED && program->places[weight->variables[0]].kind == PLACE_PAGES &&
            !(work->arrivals[weight->variables[0]].known &&
              buffer_exists(arrival_plain_key(work, weight->variables[0]))))
            need->host += weight_bytes(weight);
        if (making == MAKING_SHARED || making == MAKING_PAGES || (weight_key(work, weight, &key) && buffer_exists(key)))
            continue;
        *(weight_device(weight) ? &need->device : &need->host) += weight_bytes(weight);
        size_t bytes = node_bytes(weight->node) * (making == MAKING_EVALUATED ? 2 : making == MAKING_JOINED);
        if (weight_device(weight)) bytes += weight_bytes(weight);
        for (int i = 0; i < weight->variable_count; i++)
            if (program->places[weight->variables[i]].kind != PLACE_PLAIN)
                bytes += source_bytes(work->arrivals[weight->variables[i]].source);
        *passing = MAX(*passing, bytes);
    }
    return true;
}

/* Only a load that would not fit if all of it were new is read an extra time, to find out how much of it is. */
bool preparation_claim(struct preparation *work, struct memory_use *need, int *workers, struct error *err) {
    size_t passing;
    if (!estimate(work, false, need, &passing, err)) return false;
    struct memory_use held = stash_memory();
    struct memory_use least = {need->host - MIN(need->host, held.host), need->device - MIN(need->device, held.device)};
    /* Further threads need scratch space of their own, and are for loads that are long enough to repay them. */
    *workers = work->device || need->host < SMALLEST_SPREAD_LOAD ? 1 : pace_workers();
    need->host += passing * (size_t)*workers;
    if (budget_claim(work->device, *need, err)) return true;
    *workers = 1;
    struct error refusal = *err;
    if (!budget_claim(work->device, least, err)) {
        *err = refusal;
        return false;
    }
    budget_return(least);
    if (!arrivals_survey(work, err) || !estimate(work, true, need, &passing, err)) return false;
    need->host += passing;
    return budget_claim(work->device, *need, err);
}
