/* Replays a job's prepare program, weight by weight. A variable is read when its first weight needs it and dropped
 * after its last, so a load holds little beyond its results, and what it has just read is still in the cache. */
#include "engine/base/host.h"
#include "engine/base/pace.h"
#include "engine/graph/eager.h"
#include "engine/stash/budget.h"
#include "engine/stash/resident.h"
#include "engine/stash/table.h"
#include <stdlib.h>

enum { SMALLEST_SPREAD_LOAD = 8 << 20 };

/* Scratch space, reused because fresh memory costs more to fault in than to fill. */
struct block {
    void *data;
    size_t bytes;
    bool busy;
    struct block *next;
};

/* A variable on its way in. */
struct arrival {
    const struct source *source;
    bool known;      /* its content is */
    int last_weight; /* that reads it */
    void *elements;  /* row-major, once they are needed: in `block`, or else in `plain` */
    struct block *block;
    struct buffer *plain;
};

struct preparation {
    const struct origin *origin;
    struct holding *holding;
    const struct program *program;
    const struct snapshot *base;
    struct device *device; /* NULL if its memory is the host's */
    struct pool pool;
    struct arrival *arrivals;
    struct block *blocks;
};

static struct block *take_block(struct preparation *work, size_t bytes, struct error *err) {
    struct block *best = NULL, *idle = NULL;
    for (struct block *block = work->blocks; block; block = block->next) {
        if (block->busy) continue;
        idle = block;
        if (block->bytes >= bytes && (!best || block->bytes < best->bytes)) best = block;
    }
    if (!best && !idle && (idle = POOL_NEW(&work->pool, struct block, 1))) {
        idle->next = work->blocks;
        work->blocks = idle;
    }
    if (!best && idle) {
        host_free(idle->data, idle->bytes);
        idle->data = host_allocate(MAX(bytes, 1));
        idle->bytes = idle->data ? MAX(bytes, 1) : 0;
        best = idle->data ? idle : NULL;
    }
    if (best)
        best->busy = true;
    else
        error_no_memory(err);
    return best;
}

static struct buffer **home_of(const struct preparation *work, int position) {
    return &work->holding->buffers[work->program->weight_count + position];
}

static struct digest plain_key(const struct preparation *work, int position) {
    return buffer_key("plain", work->holding->variables[position].content.digest, NULL);
}

static bool may_be_infinite(const struct preparation *work, int position) {
    if (!work->base) return true;
    const struct schema *old = work->base->schema;
    const struct content *content = &work->holding->variables[position].content;
    int own = work->program->tensors[position];
    int tensor = old->origin == work->origin
                     ? own
                     : origin_find(old->origin, work->origin->names[work->program->tensors[position]]);
    if (tensor >= 0 && old->entries[tensor].role == ROLE_VARIABLE)
        return !snapshot_variable(work->base, &old->entries[tensor])->content.finite;
    if (tensor >= 0) return !old->origin->contents[tensor].finite;
    /* Another graph has constants of its own, such as the -inf of a mask. */
    if (content->uniform && work->origin->tensors[own].unnamed) return true;
    for (int i = 0; i < old->origin->tensor_count; i++)
        if (digest_equal(old->origin->contents[i].digest, content->digest)) return true;
    return false;
}

static bool accept_content(struct preparation *work, int position, struct content content, struct error *err) {
    struct content *own = &work->holding->variables[position].content;
    if (work->arrivals[position].known && !digest_equal(own->digest, content.digest))
        return error_set(err, ERR_CONFLICT, "its file changed while it was being read");
    *own = content;
    work->arrivals[position].known = true;
    return content.finite || may_be_infinite(work, position) ||
           error_set(err, ERR_INVALID, "it holds NaN or infinite values, and the model's own has none");
}

static bool blame(const struct preparation *work, int position, struct error *err) {
    return error_wrap(err, "variable '%s'", work->origin->names[work->program->tensors[position]]);
}

/* Sets the arrival's elements, in a buffer of the stash if they are to be `kept`. */
static bool fetch(struct preparation *work, int position, bool kept, struct error *err) {
    struct arrival *arrival = &work->arrivals[position];
    const struct source *source = arrival->source;
    size_t bytes = source_bytes(source);
    if (arrival->plain || (arrival->elements && !kept)) return true;
    if (!arrival->known || !(arrival->plain = buffer_find(plain_key(work, position)))) {
        struct content content, *wanted = source_is_resident(source) ? NULL : &content;
        bool ok = kept ? buffer_create(NULL, bytes, &arrival->plain, err)
                       : (arrival->block = take_block(work, bytes, err)) != NULL;
        ok = ok && source_read(source, kept ? arrival->plain->data : arrival->block->data, wanted, err) &&
             (!wanted || accept_content(work, position, content, err)) &&
             (!kept || buffer_publish(&arrival->plain, plain_key(work, position), err));
        if (!ok) return blame(work, position, err);
    }
    arrival->elements = arrival->plain ? arrival->plain->data : arrival->block->data;
    return true;
}

static bool need_elements(struct preparation *work, int position, struct error *err) {
    return fetch(work, position, work->program->places[position].kind == PLACE_PLAIN, err);
}

static bool need_table(struct preparation *work, int position, struct error *err) {
    struct content content;
    if (*home_of(work, position)) return true;
    return (table_make(work->arrivals[position].source, home_of(work, position), &content, err) &&
            accept_content(work, position, content, err)) ||
           blame(work, position, err);
}

static bool lend_variable(void *context, const struct node *leaf, const void **elements, struct error *err) {
    struct preparation *work = context;
    if (!need_elements(work, (int)leaf->as.leaf.position, err)) return false;
    *elements = work->arrivals[leaf->as.leaf.position].elements;
    return true;
}

static size_t node_bytes(const struct node *node) {
    return (size_t)shape_elements(&node->shape) * dtype_size(node->dtype);
}

static size_t weight_bytes(const struct weight *weight) {
    const struct packing *packing = weight_packing(weight);
    return packing ? packing->bytes : node_bytes(weight->node);
}

/* NULL if the weight's memory is the host's. */
static struct device *device_of(const struct weight *weight) {
    return device_is_host(weight->device) ? NULL : weight->device;
}

/* False while the content of one of its variables is not known. */
static bool weight_key(const struct preparation *work, const struct weight *weight, struct digest *key) {
    struct digest digest = weight->recipe;
    for (int i = 0; i < weight->variable_count; i++) {
        if (!work->arrivals[weight->variables[i]].known) return false;
        digest_add(&digest, &work->holding->variables[weight->variables[i]].content.digest, sizeof digest);
    }
    *key = buffer_key(weight->device->backend->name, digest, device_of(weight));
    return true;
}

static bool store_weight(struct preparation *work, const struct weight *weight, const struct strided *value,
                         struct buffer **out, struct error *err) {
    const struct packing *packing = weight_packing(weight);
    pace();
    if (!buffer_create(device_of(weight), weight_bytes(weight), out, err)) return false;
    if (!packing && strided_is_packed(value, NULL)) return buffer_write(*out, value->data, err);
    struct block *staging = device_of(weight) ? take_block(work, (*out)->bytes, err) : NULL;
    if (device_of(weight) && !staging) return false;
    struct strided packed = strided_packed(value->dtype, &value->shape, NULL, staging ? staging->data : (*out)->data);
    if (!packing)
        strided_copy(&packed, value);
    else if (!packing->pack(weight->task, weight->input, value, packed.data, err))
        return false;
    if (!staging) return true;
    staging->busy = false;
    return buffer_write(*out, packed.data, err);
}

static bool view_of(struct preparation *work, const struct node *node, struct strided *out, struct error *err) {
    const struct node *leaf = node;
    while (leaf->op != OP_VARIABLE) leaf = leaf->inputs[0];
    return need_elements(work, (int)leaf->as.leaf.position, err) &&
           weight_view(node, work->arrivals[leaf->as.leaf.position].elements, out);
}

/* The whole is laid out like its first part, so that joining transposed matrices transposes nothing. */
static bool join_views(struct preparation *work, const struct node *node, void *elements, struct strided *whole,
                       struct error *err) {
    static const int columns_first[] = {1, 0};
    int64_t axis = node->as.along.axis, start = 0;
    for (int i = 0; i < node->input_count; i++) {
        struct strided part;
        if (!view_of(work, node->inputs[i], &part, err)) return false;
        bool transposed = part.shape.rank == 2 && part.stride[0] < part.stride[1];
        if (i == 0) *whole = strided_packed(node->dtype, &node->shape, transposed ? columns_first : NULL, elements);
        struct strided to = *whole;
        to.shape = part.shape;
        to.data = (char *)elements + start * whole->stride[axis] * dtype_size(node->dtype);
        strided_copy(&to, &part);
        start += part.shape.dim[axis];
        pace();
    }
    return true;
}

static bool compute_weight(struct preparation *work, int index, struct buffer **out, struct error *err) {
    const struct weight *weight = &work->program->weights[index];
    struct strided value;
    if (work->program->makings[index] == MAKING_VIEWED)
        return view_of(work, weight->node, &value, err) && store_weight(work, weight, &value, out, err);
    if (work->program->makings[index] == MAKING_JOINED) {
        struct block *block = take_block(work, node_bytes(weight->node), err);
        bool ok = block && join_views(work, weight->node, block->data, &value, err) &&
                  store_weight(work, weight, &value, out, err);
        if (block) block->busy = false;
        return ok;
    }
    struct tensor result;
    if (!eager_evaluate(job_graph(work->program->job), &weight->node, 1, NULL, lend_variable, work, &result, err))
        return false;
    value = strided_of(&result);
    bool ok = store_weight(work, weight, &value, out, err);
    tensor_free(&result);
    return ok;
}

static bool make_weight(struct preparation *work, int index, struct buffer **out, struct error *err) {
    const struct weight *weight = &work->program->weights[index];
    if (work->program->makings[index] == MAKING_SHARED) {
        if (!fetch(work, weight->variables[0], true, err)) return false;
        *out = buffer_retain(work->arrivals[weight->variables[0]].plain);
        return true;
    }
    if (work->program->makings[index] == MAKING_PAGES) {
        struct buffer **table = home_of(work, weight->variables[0]);
        if (!need_table(work, weight->variables[0], err)) return false;
        if (device_of(weight)) return table_upload(*table, weight->device, out, err);
        *out = buffer_retain(*table);
        return true;
    }
    for (int i = 0; i < weight->variable_count; i++)
        if (!work->arrivals[weight->variables[i]].known && !need_elements(work, weight->variables[i], err))
            return false;
    struct digest key = {0};
    weight_key(work, weight, &key);
    return (*out = buffer_find(key)) || (compute_weight(work, index, out, err) && buffer_publish(out, key, err));
}

static bool settle_variable(struct preparation *work, int position, struct error *err) {
    const struct place *place = &work->program->places[position];
    struct buffer **home = home_of(work, position);
    if (place->kind == PLACE_PAGES && !need_table(work, position, err)) return false;
    if (place->kind == PLACE_PLAIN && !fetch(work, position, true, err)) return false;
    if (place->kind != PLACE_PAGES)
        *home = buffer_retain(place->kind == PLACE_PLAIN ? work->arrivals[position].plain
                                                         : work->holding->buffers[place->weight]);
    work->holding->variables[position].home = *home;
    work->holding->variables[position].place = place;
    return true;
}

static void free_scratch(struct preparation *work) {
    for (struct block *block = work->blocks; block; block = block->next) host_free(block->data, block->bytes);
    pool_free(&work->pool);
}

/* Weights that read a variable in common form a group. Groups share nothing, so each can go to another thread. */
struct crew {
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

static bool form_groups(struct preparation *work, struct crew *crew, struct error *err) {
    int count = work->program->weight_count;
    int *leaders = POOL_NEW(&work->pool, int, count + 1), *lasts = POOL_NEW(&work->pool, int, count + 1);
    crew->firsts = POOL_NEW(&work->pool, int, count + 1);
    crew->nexts = POOL_NEW(&work->pool, int, count + 1);
    if (!leaders || !lasts || !crew->firsts || !crew->nexts) return error_no_memory(err);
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
        *(leader == index ? &crew->firsts[crew->group_count++] : &crew->nexts[lasts[leader]]) = index;
        lasts[leader] = index;
    }
    return true;
}

static bool replay_group(void *context, int worker, int group) {
    struct crew *crew = context;
    struct preparation *work = &crew->members[worker].work;
    struct error err;
    int index = crew->firsts[group];
    do {
        const struct weight *weight = &work->program->weights[index];
        if (!make_weight(work, index, &work->holding->buffers[index], &err)) {
            crew->members[worker].failed_group = group;
            crew->members[worker].error = err;
            return false;
        }
        for (int i = 0; i < weight->variable_count; i++) {
            struct arrival *arrival = &work->arrivals[weight->variables[i]];
            if (arrival->last_weight != index || !arrival->block) continue;
            arrival->block->busy = false;
            arrival->block = arrival->elements = NULL;
        }
    } while ((index = crew->nexts[index]));
    return true;
}

/* The error is that of the first group to have one, however many threads there are. */
static bool replay(struct preparation *work, int workers, struct error *err) {
    struct crew crew = {0};
    if (!form_groups(work, &crew, err)) return false;
    for (int i = 0; i < workers; i++)
        crew.members[i].work = (struct preparation){work->origin, work->holding, work->program,
                                                    work->base,   work->device,  .arrivals = work->arrivals};
    pace_spread(workers, crew.group_count, replay_group, &crew);
    int failed = crew.group_count;
    for (int i = 0; i < workers; i++) {
        free_scratch(&crew.members[i].work);
        if (!crew.members[i].error.code || crew.members[i].failed_group > failed) continue;
        failed = crew.members[i].failed_group;
        *err = crew.members[i].error;
    }
    if (failed < crew.group_count) return false;
    for (int position = 0; position < work->program->variable_count; position++)
        if (!settle_variable(work, position, err)) return false;
    return true;
}

/* What `replay` would keep, and in `passing` the most that it holds on the way. What is not known counts as new. */
static bool estimate(const struct preparation *work, bool exact, struct memory_use *need, size_t *passing,
                     struct error *err) {
    const struct program *program = work->program;
    *need = (struct memory_use){0};
    *passing = 0;
    for (int i = 0; i < program->variable_count; i++) {
        const struct arrival *arrival = &work->arrivals[i];
        if (program->places[i].kind == PLACE_PAGES && !table_estimate(arrival->source, work->device, exact, need, err))
            return blame(work, i, err);
        if (program->places[i].kind == PLACE_PLAIN && !(arrival->known && buffer_exists(plain_key(work, i))))
            need->host += source_bytes(arrival->source);
    }
    for (int index = 0; index < program->weight_count; index++) {
        const struct weight *weight = &program->weights[index];
        enum making making = program->makings[index];
        struct digest key;
        if (making == MAKING_SHARED && program->places[weight->variables[0]].kind == PLACE_PAGES &&
            !(work->arrivals[weight->variables[0]].known && buffer_exists(plain_key(work, weight->variables[0]))))
            need->host += weight_bytes(weight);
        if (making == MAKING_SHARED || making == MAKING_PAGES || (weight_key(work, weight, &key) && buffer_exists(key)))
            continue;
        *(device_of(weight) ? &need->device : &need->host) += weight_bytes(weight);
        size_t bytes = node_bytes(weight->node) * (making == MAKING_EVALUATED ? 2 : making == MAKING_JOINED);
        if (device_of(weight)) bytes += weight_bytes(weight);
        for (int i = 0; i < weight->variable_count; i++)
            if (program->places[weight->variables[i]].kind != PLACE_PLAIN)
                bytes += source_bytes(work->arrivals[weight->variables[i]].source);
        *passing = MAX(*passing, bytes);
    }
    return true;
}

static bool survey(struct preparation *work, struct error *err) {
    for (int i = 0; i < work->program->variable_count; i++) {
        struct content content;
        if (work->arrivals[i].known) continue;
        if (!source_content(work->arrivals[i].source, &content, err) || !accept_content(work, i, content, err))
            return blame(work, i, err);
    }
    return true;
}

/* Only a load that would not fit if all of it were new is read an extra time, to find out how much of it is. */
static bool claim_memory(struct preparation *work, struct memory_use *need, int *workers, struct error *err) {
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
    if (!survey(work, err) || !estimate(work, true, need, &passing, err)) return false;
    need->host += passing;
    return budget_claim(work->device, *need, err);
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
    bool ok = claim_memory(&work, &need, &workers, err);
    if (ok) {
        ok = replay(&work, workers, err);
        budget_return(need);
    }
    for (int i = 0; i < program->variable_count; i++) buffer_release(work.arrivals[i].plain);
    free_scratch(&work);
    return ok;
}
