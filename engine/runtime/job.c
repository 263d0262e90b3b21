/* Makes jobs, and shares equal ones. */
#include "engine/compile/optimize.h"

#include "engine/runtime/compiled.h"
#include "engine/runtime/group.h"
#include <stdlib.h>

static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct digest_table jobs;

void binding_free(struct binding *binding) {
    free(binding->stored);
    free(binding->pinned);
    *binding = (struct binding){0};
}

/* Numbers the variables in the graph's own order, so that equal graphs agree whatever their files call them. */
static bool bind_variables(struct graph *graph, struct binding *binding, struct error *err) {
    binding->stored = calloc((size_t)graph->stored_count + 1, sizeof(int));
    binding->pinned = calloc((size_t)graph->stored_count + 1, sizeof(int));
    if (!binding->stored || !binding->pinned) return error_no_memory(err);
    int position = 0;
    FOR_EACH_NODE (node, graph) {
        if (node->op != OP_VARIABLE) continue;
        node->as.leaf.position = position;
        binding->stored[position++] = (int)node->as.leaf.stored;
    }
    for (int i = 0; i < graph->stored_count; i++)
        if (graph->stored[i]->pinned) binding->pinned[binding->pinned_count++] = (int)graph->stored[i]->as.leaf.stored;
    return true;
}

static void digest_reference(struct digest *digest, const struct node *node) {
    digest_add_number(digest, node ? node->index : -1);
}

static void digest_region(const struct graph *graph, const struct region *region, struct digest *digest) {
    const int64_t numbers[] = {region->end_node, region->next, region->otherwise, region->least};
    digest_add(digest, numbers, sizeof numbers);
    for (int i = 0; i < region->effect_count; i++) digest_reference(digest, region->effects[i]);
    digest_reference(digest, region->condition);
    digest_reference(digest, region->measured);
    for (int64_t i = 0; region->measured && i < shape_elements(&region->measured->shape); i++)
        dim_digest(graph->dims, region->measures[i], digest);
    for (int i = 0; i < region->transfer_count; i++) {
        digest_reference(digest, region->transfers[i].carry);
        digest_reference(digest, region->transfers[i].value);
        digest_add_number(digest, region->transfers[i].appends);
    }
}

static struct digest digest_graph(const struct graph *graph) {
    struct digest digest = {0};
    FOR_EACH_NODE (node, graph) {
        node_digest(graph, node, &digest);
        for (int i = 0; i < node->input_count; i++) digest_reference(&digest, node->inputs[i]);
    }
    for (int i = 0; i < graph->region_count; i++) digest_region(graph, &graph->regions[i], &digest);
    for (int i = 0; i < graph->input_count; i++) digest_add_text(&digest, graph->inputs[i].name);
    for (int i = 0; i < graph->output_count; i++) {
        digest_add_text(&digest, graph->outputs[i].name);
        digest_add_number(&digest, graph->outputs[i].node->index);
    }
    for (int i = 0; i < graph->guard_count; i++) {
        digest_add_number(&digest, graph->guards[i].relation);
        digest_add_number(&digest, graph->guards[i].region);
        dim_digest(graph->dims, graph->guards[i].left, &digest);
        dim_digest(graph->dims, graph->guards[i].right, &digest);
    }
    return digest;
}

static struct port_info *describe_ports(const struct job *job, const struct port ports[], int count) {
    struct graph *graph = job->graph;
    struct port_info *infos = POOL_NEW(&graph->pool, struct port_info, count);
    for (int i = 0; graph_got_memory(graph, infos) && i < count; i++) {
        infos[i] = (struct port_info){ports[i].name, ports[i].node->dtype, ports[i].node->shape};
        for (int axis = 0; axis < infos[i].shape.rank; axis++)
            if (!dim_is_number(infos[i].shape.dim[axis]) || (axis == 0 && job->row_by_row))
                infos[i].shape.dim[axis] = -1;
    }
    return infos;
}

static void destroy(struct job *job) {
    plan_cache_clear(&job->cache);
    pthread_mutex_destroy(&job->cache.lock);
    job_release_kernels(job);
    graph_destroy(job->graph);
    free(job);
}

static double count_weights_read(const struct graph *graph) {
    double count = 0;
    FOR_EACH_NODE (node, graph)
        for (int i = 0; node->stage == STAGE_RUN && ops[node->op]->cost && i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            if (input && input->stage != STAGE_RUN && node->op != OP_BLEND)
                count += (double)shape_elements(&input->shape);
        }
    return count;
}

static bool complete(struct job *job, struct error *err) {
    struct graph *graph = job->graph;
    graph->scope = NULL;
    job->weights_read = count_weights_read(graph);
    job->signature = (struct signature){graph->input_count, graph->output_count,
                                        describe_ports(job, graph->inputs, graph->input_count),
                                        describe_ports(job, graph->outputs, graph->output_count)};
    FOR_EACH_NODE (node, graph)
        if (node->op == OP_VARIABLE)
            graph_got_memory(graph, POOL_APPEND(&graph->pool, job->variables, job->variable_count, node));
    return graph_check(graph, err) && (plan_cache_prepare(job) || error_no_memory(err)) && job_bind_kernels(job, err);
}

/* Returns the job with that key, retained. If there is none, enters `fresh`, which may be NULL. */
static struct job *find_or_enter(struct digest key, struct job *fresh) {
    pthread_mutex_lock(&jobs_lock);
    struct job *job = digest_table_find(&jobs, key);
    if (!job && fresh && digest_table_put(&jobs, key, fresh)) job = fresh;
    if (job) job->references++;
    pthread_mutex_unlock(&jobs_lock);
    return job;
}

static bool is_on_host(const struct device *device) {
    for (int rank = 0; rank < device->member_count; rank++)
        if (!device->members[rank]->backend->host_memory) return false;
    return true;
}

/* Whether every member of the device has one. */
static bool has_kernel_for(const struct device *device, enum op_kind op) {
    for (int rank = 0; rank < device->member_count; rank++) {
        const struct kernel *const *kernel = device->members[rank]->backend->kernels;
        while (*kernel && (*kernel)->op != op) kernel++;
        if (!*kernel) return false;
    }
    return true;
}

static bool optimize(struct job *job, struct error *err) {
    struct graph *graph = job->graph;
    if (MAX(graph->input_count, graph->output_count) > MAX_PORTS || dims_symbol_count(graph->dims) > MAX_SYMBOLS)
        return error_set(err, ERR_TOO_LARGE, "the model has over %d inputs or outputs", MAX_PORTS);
    graph_sweep(graph);
    rows_free(graph);
    const struct group *group = job->device->group;
    if (!(group && group->sharded) && has_kernel_for(job->device, OP_INTEGER_LINEAR)) graph_use_integers(graph);
    graph_fuse(graph, group && group->sharded);
    if (!graph_check(graph, err)) return false;
    job->proof = rows_prove(graph, 0);
    job->row_by_row = rows_fixed(graph) == 1;
    if (group && group->sharded) graph_shard(graph, &group->sharding);
    if (has_kernel_for(job->device, OP_BLEND)) graph_use_blends(graph);
    if (!graph->sharded && is_on_host(job->device)) graph_spell_group_norms(graph);
    struct specialization targets[MAX_RANKS];
    for (int rank = 0; rank < job->device->member_count; rank++) {
        const struct backend *backend = job->device->members[rank]->backend;
        enum precision precision = job->sites[rank].copy.precision;
        enum dtype half = precision == PRECISION_FP16 ? DTYPE_F16 : DTYPE_BF16;
        targets[rank] = (struct specialization){
            backend->stores_halves && precision >= PRECISION_FP16 ? half : DTYPE_F32, backend->merges_projections};
        if (!graph->sharded && targets[rank].matrix_type != targets[0].matrix_type)
            return error_set(err, ERR_INVALID, "replicas need one precision, and not all of %s store %s",
                             job->device->name, precision_name(job->precision));
    }
    graph_specialize(graph, targets);
    return graph_check(graph, err);
}

bool job_compile(struct graph *graph, struct device *device, enum precision precision, struct job **out,
                 struct binding *binding, struct error *err) {
    *out = NULL;
    *binding = (struct binding){0};
    struct job *job = malloc(sizeof *job);
    if (!job) {
        graph_destroy(graph);
        return error_no_memory(err);
    }
    *job = (struct job){.graph = graph, .device = device, .cache.lock = PTHREAD_MUTEX_INITIALIZER};
    for (int rank = 0; rank < device->member_count; rank++) {
        struct device *member = device->members[rank];
        job->sites[rank].copy = (struct task){.kernel = member->backend->copy,
                                              .device = member,
                                              .precision = member->backend->precision(member, precision)};
        job->precision = MAX(job->precision, job->sites[rank].copy.precision);
    }
    if (optimize(job, err) && bind_variables(graph, binding, err)) {
        job->key = job->digest = digest_graph(graph);
        digest_add_number(&job->key, (intptr_t)device);
        digest_add_number(&job->key, job->precision);
        digest_add_number(&job->key, (int64_t)device->barred);
        *out = find_or_enter(job->key, NULL);
        if (!*out && complete(job, err) && !(*out = find_or_enter(job->key, job))) error_no_memory(err);
    }
    if (*out != job) destroy(job);
    if (!*out) binding_free(binding);
    return *out != NULL;
}

void job_release(struct job *job) {
    if (!job) return;
    pthread_mutex_lock(&jobs_lock);
    bool last = --job->references == 0;
    if (last) digest_table_remove(&jobs, job->key);
    pthread_mutex_unlock(&jobs_lock);
    if (last) destroy(job);
}

const struct graph *job_graph(const struct job *job) { return job->graph; }

const struct signature *job_signature(const struct job *job) { return &job->signature; }
struct device *job_device(const struct job *job) {
    return job->device;
}
enum precision job_precision(const struct job *job) { return job->precision; }
const char *job_batching_obstacle(const struct job *job) { return job->proof.obstacle; }

const struct node *const *job_variables(const struct job *job, int *count) {
    *count = job->variable_count;
    return job->variables;
}

const struct weight *job_weights(const struct job *job, int *count) {
    *count = job->weight_count;
    return job->weights;
}
