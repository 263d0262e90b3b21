/* Binds a job's nodes to kernels, and draws the line between prepare and run: the weights. */
#include "engine/base/pace.h"
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"

void packing_page_table(struct task *task) {
    enum { SMALLEST_TABLE = 4 << 20 };
    const struct node *table = task->node->inputs[0];
    if (table->op != OP_VARIABLE || task->node->as.along.axis != 0) return;
    int64_t row_bytes = shape_span(&table->shape, 1, table->shape.rank) * (int64_t)dtype_size(table->dtype);
    if (table->shape.dim[0] * row_bytes < SMALLEST_TABLE) return;
    int shift = tensor_page_shift(table->dtype, &table->shape);
    size_t pages = (size_t)CEIL_DIV(table->shape.dim[0], INT64_C(1) << shift);
    task->packing[0] =
        (struct packing){"pages", (uint64_t)shift, pages * sizeof(void *), .paged = true, .page_shift = shift};
}

bool node_is_movement(const struct node *node) {
    if (node_formula(node) == FORMULA_CAST) return dtype_is_real(node->dtype) && dtype_is_real(node->inputs[0]->dtype);
    return node->op == OP_VIEW || node->op == OP_RESHAPE || node->op == OP_CONCAT;
}

struct weight_search {
    struct job *job;
    struct site *site;
    struct pool pool;
    const struct node **queue;
    struct seen {
        int weight, number; /* the last weight to reach this node, plus 1; and its place in that one's queue */
    } * seen;
};

/* Walks what the weight is computed from, numbering nodes as it meets them, so the recipe owes nothing to their
 * indices. */
static bool describe_weight(struct weight_search *search, struct weight *weight, int stamp) {
    struct graph *graph = search->job->graph;
    int count = 1, *variables = NULL;
    search->queue[0] = weight->node;
    for (int at = 0; at < count; at++) {
        const struct node *node = search->queue[at];
        node_digest(graph, node, &weight->recipe);
        if (node->op == OP_VARIABLE &&
            !POOL_APPEND(&graph->pool, variables, weight->variable_count, (int)node->as.leaf.position))
            return false;
        for (int i = 0; i < node->input_count; i++) {
            struct seen *seen = node->inputs[i] ? &search->seen[node->inputs[i]->index] : NULL;
            if (seen && seen->weight != stamp) {
                *seen = (struct seen){stamp, count};
                search->queue[count++] = node->inputs[i];
            }
            digest_add_number(&weight->recipe, seen ? seen->number : -1);
        }
    }
    weight->variables = variables;
    if (!weight->task) return true;
    const struct packing *packing = &weight->task->packing[weight->input];
    digest_add_text(&weight->recipe, packing->name);
    digest_add_number(&weight->recipe, (int64_t)packing->variant);
    digest_add_number(&weight->recipe, (int64_t)packing->bytes);
    return true;
}

static bool add_weight(struct weight_search *search, struct weight weight, int *index) {
    struct job *job = search->job;
    if (*index >= 0 || !weight.node || weight.node->stage == STAGE_RUN) return true;
    *index = job->weight_count;
    weight.device = search->site->copy.device;
    return describe_weight(search, &weight, *index + 1) &&
           POOL_APPEND(&job->graph->pool, job->weights, job->weight_count, weight);
}

static bool add_plain_weight(struct weight_search *search, const struct node *node) {
    return !node || add_weight(search, (struct weight){node}, &search->site->nodes[node->index].weight);
}

static bool runs_on(const struct graph *graph, int region, int rank) { return !graph->sharded || region == rank; }

static bool list_weights(struct job *job, int rank) {
    const struct graph *graph = job->graph;
    struct weight_search search = {job, &job->sites[rank]};
    search.queue = POOL_NEW(&search.pool, const struct node *, graph->node_count);
    search.seen = POOL_NEW(&search.pool, struct seen, graph->node_count);
    bool ok = search.queue && search.seen;
    FOR_EACH_NODE (node, graph) {
        struct compiled_node *compiled = &search.site->nodes[node->index];
        for (int i = 0; ok && node->stage == STAGE_RUN && runs_on(graph, node->region, rank) && i < node->input_count;
             i++)
            ok = compiled->task.kernel && compiled->task.packing[i].name
                     ? add_weight(&search, (struct weight){node->inputs[i], &compiled->task, i},
                                  &compiled->packed_weight[i])
                     : add_plain_weight(&search, node->inputs[i]);
    }
    for (const struct region *region = graph->regions; region < graph->regions + graph->region_count; region++)
        for (int i = 0; ok && runs_on(graph, (int)(region - graph->regions), rank) && i < region->export_count; i++)
            ok = add_plain_weight(&search, region->exports[i]);
    search.site->weight_end = job->weight_count;
    pool_free(&search.pool);
    return ok;
}

static const struct kernel *choose_kernel(const struct device *device, enum precision precision,
                                          const struct node *node) {
    if (node->stage != STAGE_RUN || node_is_movement(node) || node->input_count > MAX_OPERANDS) return NULL;
    for (int i = 0; device->backend->kernels[i]; i++) {
        const struct kernel *kernel = device->backend->kernels[i];
        if (kernel->op == node->op && !(device->barred >> i & 1) &&
            (!kernel->accepts || kernel->accepts(device, node)) && (!kernel->suits || kernel->suits(node, precision)))
            return kernel;
    }
    return NULL;
}

/* From the last node back, so that the outermost comes first, and the earliest of several has the last word. */
static void link_parts(const struct graph *graph, struct site *site) {
    enum { MOST_PARTS = 64, DEEPEST = 64 }; /* finding a part's place takes a step for each */
    for (int at = graph->node_count - 1; at >= 0; at--) {
        const struct node *whole = graph->nodes[at];
        const int nesting = site->nodes[at].nesting + 1;
        if (whole->op != OP_CONCAT || whole->as.along.axis != 1 || whole->shape.rank < 3 ||
            whole->input_count > MOST_PARTS || nesting > DEEPEST)
            continue;
        for (int i = 0; i < whole->input_count; i++) {
            struct compiled_node *part = &site->nodes[whole->inputs[i]->index];
            if (whole->inputs[i]->region == whole->region) part->whole = whole, part->part = i, part->nesting = nesting;
        }
    }
}

static bool bind_site(struct job *job, int rank, struct error *err) {
    struct graph *graph = job->graph;
    struct site *site = &job->sites[rank];
    site->nodes = POOL_NEW(&graph->pool, struct compiled_node, graph->node_count);
    if (!site->nodes) return error_no_memory(err);
    FOR_EACH_NODE (node, graph) {
        struct compiled_node *compiled = &site->nodes[node->index];
        compiled->weight = -1;
        for (int i = 0; i < MAX_OPERANDS; i++) compiled->packed_weight[i] = -1;
        struct task *task = &compiled->task;
        struct device *device = site->copy.device;
        *task = (struct task){
            node, runs_on(graph, node->region, rank) ? choose_kernel(device, site->copy.precision, node) : NULL, device,
            site->copy.precision};
        if (!task->kernel) continue;
        if (task->kernel->compile && !task->kernel->compile(task, err)) {
            task->kernel = NULL;
            return error_wrap(err, "node '%s'", node->name);
        }
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) site->nodes[node->inputs[i]->index].wanted = task->input_layout[i];
        pace();
    }
    link_parts(graph, site);
    return list_weights(job, rank) || error_no_memory(err);
}

bool job_bind_kernels(struct job *job, struct error *err) {
    for (int rank = 0; rank < job->device->member_count; rank++)
        if (!bind_site(job, rank, err)) return false;
    return true;
}

void job_release_kernels(struct job *job) {
    for (const struct site *site = job->sites; site < job->sites + MAX_RANKS; site++)
        for (int i = 0; site->nodes && i < job->graph->node_count; i++) {
            struct task *task = &site->nodes[i].task;
            if (task->kernel && task->kernel->release_task) task->kernel->release_task(task);
        }
}
