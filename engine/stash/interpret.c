/* Runs a job as its file spells it, so that every blob exists and can be looked at. The graph is built, and the
 * variables are unpacked, for each call: that costs little beside the reference kernels, and holds no memory between
 * calls. */
#include "engine/base/host.h"
#include "engine/graph/eager.h"
#include "engine/parallel/rows.h"
#include "engine/stash/resident.h"
#include <math.h>
#include <string.h>

struct interpretation {
    const struct snapshot *snapshot;
    struct pool pool;
    struct graph *graph;
    const void **variables; /* by the file's own numbers */
    struct tensor *inputs;  /* in the graph's order */
    struct eager_watcher *watcher;
    int64_t deadline_ns;
};

static bool lend_variable(struct interpretation *work, int tensor, const void **out, struct error *err) {
    const struct entry *entry = &work->snapshot->schema->entries[tensor];
    struct source source = snapshot_source(work->snapshot, tensor);
    if (!source.resident && !entry->stored.bytes)
        return error_set(err, ERR_INVALID, "that needs variable '%s', which no job reads, and so is not loaded",
                         work->snapshot->schema->origin->names[tensor]);
    if (source.resident && source.resident->place->kind == PLACE_PLAIN) return *out = source.resident->home->data, true;
    void *copy = source_bytes(&source) < host_memory_available()
                     ? pool_allocate(&work->pool, 1, source_bytes(&source) + 1)
                     : NULL;
    *out = copy;
    return copy ? source_read(&source, copy, NULL, err) : error_no_memory(err);
}

static bool lend_variables(struct interpretation *work, const struct origin_file *file, struct error *err) {
    work->variables = POOL_NEW(&work->pool, const void *, work->snapshot->schema->origin->tensor_count + 1);
    if (!work->variables) return error_no_memory(err);
    FOR_EACH_NODE (node, work->graph) {
        int stored = node->op == OP_VARIABLE ? (int)node->as.leaf.stored : -1;
        if (stored >= 0 && !lend_variable(work, file->first_tensor + stored, &work->variables[stored], err))
            return false;
    }
    return true;
}

/* A watched blob may need an input that is otherwise optional. */
static bool order_inputs(struct interpretation *work, const struct signature *signature, const struct tensor given[],
                         struct error *err) {
    const struct graph *graph = work->graph;
    if (!(work->inputs = POOL_NEW(&work->pool, struct tensor, graph->input_count + 1))) return error_no_memory(err);
    for (int i = 0; i < graph->input_count; i++) {
        const char *name = graph->inputs[i].name;
        int position = signature_find(signature, SIDE_INPUT, name);
        if (position >= 0) work->inputs[i] = given[position];
        if (!work->inputs[i].data) return error_set(err, ERR_INVALID, "input '%s' is missing", name);
    }
    return true;
}

static void find_non_finite(void *context, const struct node *node, const struct tensor *blob) {
    struct phrase *first = context;
    int64_t count = dtype_is_real(blob->dtype) ? shape_elements(&blob->shape) : 0;
    for (int64_t i = 0; i < count && !*first->text; i++)
        if (!isfinite(dtype_real_at(blob->dtype, blob->data, i))) phrase_append(first, "%s", node->name);
}

static bool run_once(const struct interpretation *work, const struct tensor inputs[], struct tensor outputs[],
                     struct error *err) {
    return eager_watch(work->graph, work->variables, inputs, work->deadline_ns, work->watcher, outputs, err);
}

static bool stack_row(struct tensor *whole, const struct tensor *part, int64_t row, int64_t rows, struct error *err) {
    struct shape shape = part->shape.rank ? part->shape : SHAPE(1);
    shape.dim[0] *= rows;
    if (row == 0 && !tensor_allocate(whole, part->dtype, &shape, err)) return false;
    if (!shape_equal(&shape, &whole->shape))
        return error_set(err, ERR_INVALID,
                         "rows give results of different shapes, which do not stack: send one row at a time");
    memcpy((char *)whole->data + (size_t)row * tensor_bytes(part), part->data, tensor_bytes(part));
    return true;
}

/* As a compiled job does, one that was saved for a single row runs once for each. */
static bool run_rows(struct interpretation *work, struct tensor outputs[], struct error *err) {
    const struct graph *graph = work->graph;
    int64_t rows = rows_fixed(graph) == 1 ? work->inputs->shape.dim[0] : 0;
    for (int i = 0; i < graph->input_count; i++)
        if (!work->inputs[i].shape.rank || work->inputs[i].shape.dim[0] != rows) rows = 0;
    if (rows <= 1) return run_once(work, work->inputs, outputs, err);
    struct tensor *parts = POOL_NEW(&work->pool, struct tensor, graph->output_count);
    if (!parts) return error_no_memory(err);
    for (int i = 0; i < graph->input_count; i++) work->inputs[i].shape.dim[0] = 1;
    for (int i = 0; i < graph->output_count; i++) outputs[i].data = NULL;
    bool ok = true;
    for (int64_t row = 0; ok && row < rows && (ok = run_once(work, work->inputs, parts, err)); row++) {
        for (int i = 0; i < graph->input_count; i++)
            work->inputs[i].data = (char *)work->inputs[i].data + tensor_bytes(&work->inputs[i]);
        for (int i = 0; i < graph->output_count; i++) {
            ok = ok && stack_row(&outputs[i], &parts[i], row, rows, err);
            tensor_free(&parts[i]);
        }
    }
    for (int i = 0; !ok && i < graph->output_count; i++) tensor_free(&outputs[i]);
    return ok;
}

void snapshot_interpret(const struct snapshot *snapshot, int job, struct call *call, struct blob_watch *watch) {
    const struct schema *schema = snapshot->schema;
    const struct origin_file *file = &schema->origin->files[schema->origin->jobs[job].file];
    const struct signature *signature = &schema->jobs[job].signature;
    struct cut cut = schema->origin->jobs[job].cut;
    struct eager_watcher watcher = {find_non_finite, watch ? &watch->non_finite : NULL};
    struct interpretation work = {snapshot, .watcher = watch && watch->finds_non_finite ? &watcher : NULL,
                                  .deadline_ns = call->deadline_ns ? call->deadline_ns
                                                                   : clock_ns() + LOOP_SECONDS * INT64_C(1000000000)};
    struct error err;
    if (watch) cut.watched = watch->blobs;
    bool ok = model_file_build_cut(file->file, &cut, schema->overrides + file->first_tensor, NULL, &work.graph, &err);
    if (ok) rows_free(work.graph);
    ok = ok && graph_check(work.graph, &err) &&
         (work.graph->output_count == signature->output_count + cut.watched.count ||
          error_set(&err, ERR_INVALID, "a blob is asked for twice")) &&
         order_inputs(&work, signature, call->inputs, &err) && lend_variables(&work, file, &err) &&
         run_rows(&work, call->outputs, &err);
    call->error = ok ? (struct error){0} : err;
    graph_destroy(work.graph);
    pool_free(&work.pool);
}
