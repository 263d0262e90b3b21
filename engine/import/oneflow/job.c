/* Builds one job: finds its two ends, and lowers only the ops between them. Training ops lie on no such path. */
#include "engine/import/oneflow/walk.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct end {
    const char *name, *alias, *lbn;
    const json_t *blob_conf; /* NULL for the cut's input number `order` */
    int order;
    bool needed;
};

struct ends {
    struct end *items;
    int count;
};

enum progress { UNSEEN, STARTED, DONE };

struct building {
    struct flow_walk walk;
    struct graph *graph;
    const struct flow_model *model;
    const struct flow_graph *source;
    struct ends inputs, outputs;
    struct digest_table supplied; /* blobs, to their inputs */
    uint8_t *progress;            /* of each op */
    const struct flow_op **sequence;
    int sequence_count;
};

static void add_end(struct building *work, struct ends *ends, struct end end) {
    if (ends->count == MOST_OPERANDS)
        graph_fail(work->graph, ERR_TOO_LARGE, "the job has more than %d inputs or outputs", MOST_OPERANDS);
    if (!graph_failed(work->graph))
        graph_got_memory(work->graph, end.lbn && POOL_APPEND(&work->walk.pool, ends->items, ends->count, end));
}

static int by_name(const void *a, const void *b) {
    return strverscmp(((const struct end *)a)->name, ((const struct end *)b)->name);
}

/* nn.Graph's names end in a running number, or in earlier releases a position. MLIR lists its results in another order.
 */
static int by_generated_name(const void *a, const void *b) {
    const char *left = ((const struct end *)a)->name, *right = ((const struct end *)b)->name;
    return strstr(left, "put.") && strstr(right, "put.") ? strverscmp(strrchr(left, '_'), strrchr(right, '_'))
                                                         : by_name(a, b);
}

static void list_signature(struct building *work, json_t *ports, struct ends *ends) {
    const char *name;
    json_t *port;
    json_object_foreach (ports, name, port) {
        const json_t *id = field(port, "lbi");
        const char *lbn =
            pool_format(&work->walk.pool, "%s/%s", text_field(id, "op_name", ""), text_field(id, "blob_name", ""));
        add_end(work, ends, (struct end){name, NULL, lbn, field(port, "blob_conf")});
        if (ends == &work->inputs && !field(port, "blob_conf"))
            graph_fail(work->graph, ERR_INVALID, "input '%s' has no shape or type", name);
    }
    if (ends->count) qsort(ends->items, (size_t)ends->count, sizeof *ends->items, by_name);
}

static void list_interface(struct building *work, const char *types, const char *prefix, struct ends *ends) {
    bool generated = !work->model->is_lazy;
    for (const struct flow_op *op = work->source->ops; op < work->source->ops + work->source->op_count; op++) {
        if (op->is_user || word_position(types, op->type) < 0) continue;
        const json_t *conf = field(op->attributes, "blob_conf");
        add_end(work, ends,
                (struct end){op->name, NULL, walk_output_name(&work->walk, op, text_field(op->outputs, "out", "out")),
                             conf});
        if (ends == &work->inputs && !conf)
            graph_fail(work->graph, ERR_INVALID, "input '%s' has no shape or type", op->name);
        generated &= op->name[0] == '_';
    }
    if (generated && ends->count) qsort(ends->items, (size_t)ends->count, sizeof *ends->items, by_generated_name);
    for (int i = 0; i < ends->count; i++) {
        struct end *end = &ends->items[i];
        const char *position = pool_format(&work->walk.pool, "%s_%d", prefix, i);
        if (!graph_got_memory(work->graph, position)) return;
        /* Generated names change from one save to the next, so clients are shown the position. */
        end->alias = generated ? end->name : position;
        if (generated) end->name = position;
    }
}

static const struct flow_op *op_named(const struct building *work, const char *lbn) {
    return digest_table_find(&work->source->by_name, digest_of(lbn, strcspn(lbn, "/")));
}

/* Takes the name of a blob, of an op for its first output, or of one of the job's own ends. */
static const char *resolve(struct building *work, const char *name) {
    const struct ends *sides[] = {&work->outputs, &work->inputs};
    for (size_t side = 0; side < COUNT(sides); side++)
        for (int i = 0; i < sides[side]->count; i++) {
            const struct end *end = &sides[side]->items[i];
            if (!strcmp(end->name, name) || (end->alias && !strcmp(end->alias, name))) return end->lbn;
        }
    const struct flow_op *op = op_named(work, name);
    struct slot slot;
    if (!op || !op->row || strchr(name, '/') || !slot_next(&(const char *){op->row->outputs}, &slot)) return name;
    const char *first = blob_at(slot_blobs(op->outputs, &slot), 0);
    return first ? walk_output_name(&work->walk, op, first) : name;
}

static void list_ends(struct building *work, const json_t *signature, const struct cut *cut) {
    if (signature) {
        list_signature(work, field(signature, "inputs"), &work->inputs);
        list_signature(work, field(signature, "outputs"), &work->outputs);
    } else {
        list_interface(work, "input_conf", "INPUT", &work->inputs);
        list_interface(work, "return_conf output_conf", "OUTPUT", &work->outputs);
    }
    for (int i = 0; i < cut->inputs.count; i++)
        add_end(work, &work->inputs,
                (struct end){cut->inputs.items[i], NULL, resolve(work, cut->inputs.items[i]), .order = i});
    struct ends outputs = {0};
    for (int i = 0; i < cut->outputs.count; i++)
        add_end(work, &outputs, (struct end){cut->outputs.items[i], NULL, resolve(work, cut->outputs.items[i])});
    if (outputs.count) work->outputs = outputs;
    for (int i = 0; i < cut->watched.count; i++)
        add_end(work, &work->outputs, (struct end){cut->watched.items[i], NULL, resolve(work, cut->watched.items[i])});
    for (int i = 0; i < work->inputs.count; i++)
        graph_got_memory(work->graph, digest_table_put(&work->supplied, blob_key(work->inputs.items[i].lbn),
                                                       &work->inputs.items[i]));
    if (!work->outputs.count) UNSUPPORTED(work->graph, "the job has no outputs");
}

static void refuse_assignment(struct building *work) {
    static const char assigners[] = "assign assign_if assign_if_not logical_slice_assign assign_conf";
    for (const struct flow_op *op = work->source->ops; op < work->source->ops + work->source->op_count; op++) {
        const char *target = word_position(assigners, op->type) >= 0 ? blob_at(field(op->inputs, "ref"), 0) : NULL;
        if (target && strncmp(target, "System-", strlen("System-")) != 0)
            UNSUPPORTED(work->graph,
                        "op '%s' assigns to '%.*s', and a job may not change a variable: load a snapshot instead",
                        op->name, (int)strcspn(target, "/"), target);
    }
}

struct frame {
    struct frame *below;
    const char *lbn;
    const struct flow_op *finished; /* in place of a blob to visit */
};

static void push(struct building *work, struct frame **top, const char *lbn, const struct flow_op *finished) {
    struct frame *frame = pool_copy(&work->walk.pool, &(struct frame){*top, lbn, finished}, sizeof *frame);
    if (graph_got_memory(work->graph, frame)) *top = frame;
}

static void push_blobs(struct building *work, struct frame **top, const json_t *blobs) {
    for (size_t i = blob_count(blobs); i > 0; i--) push(work, top, blob_at(blobs, i - 1), NULL);
}

static void visit(struct building *work, struct frame **top, const char *lbn) {
    struct end *input = digest_table_find(&work->supplied, blob_key(lbn));
    if (input) input->needed = true;
    const struct flow_op *op = op_named(work, lbn);
    if (input || !REQUIRE(work->graph, op, "nothing defines '%s'", lbn)) return;
    uint8_t *progress = &work->progress[op - work->source->ops];
    if (!REQUIRE(work->graph, *progress != STARTED, "the graph has a cycle: '%s' depends on itself", lbn) ||
        *progress == DONE)
        return;
    *progress = STARTED;
    push(work, top, NULL, op);
    struct slot slot;
    const char *key;
    json_t *blobs;
    for (const char *slots = op->row ? op->row->inputs : ""; slot_next(&slots, &slot);)
        push_blobs(work, top, slot_blobs(op->inputs, &slot));
    json_object_foreach (op->row || !op->is_user ? NULL : op->inputs, key, blobs) push_blobs(work, top, blobs);
}

/* Depth first, on a stack of its own: a graph may be very deep. */
static void find_sequence(struct building *work) {
    struct frame *top = NULL;
    work->progress = pool_allocate(&work->walk.pool, (size_t)work->source->op_count + 1, 1);
    if (!graph_got_memory(work->graph, work->progress)) return;
    for (int i = work->outputs.count - 1; i >= 0; i--) push(work, &top, work->outputs.items[i].lbn, NULL);
    while (top && !graph_failed(work->graph)) {
        struct frame frame = *top;
        top = frame.below;
        if (!frame.finished) {
            visit(work, &top, frame.lbn);
            continue;
        }
        work->progress[frame.finished - work->source->ops] = DONE;
        graph_got_memory(work->graph,
                         POOL_APPEND(&work->walk.pool, work->sequence, work->sequence_count, frame.finished));
    }
}

static void name_unsupported(struct building *work) {
    char list[800] = "";
    for (int i = 0; i < work->sequence_count; i++) {
        const struct flow_op *op = work->sequence[i];
        const char *type = *op->type ? op->type : *op->name ? op->name : "(unnamed)";
        size_t length = strlen(list);
        if (!op->row && word_position(list, type) < 0)
            snprintf(list + length, sizeof list - length, "%s%s", length ? " " : "", type);
    }
    if (*list) UNSUPPORTED(work->graph, "unsupported ops: %s", list);
}

static struct node *declare_input(struct building *work, const struct end *end) {
    struct port_note note = {end->name, end->alias, .is_input = true, .unused = !end->needed};
    struct error err;
    if (!flow_tensor_type(end->blob_conf, &note.dtype, &note.shape, &err))
        return end->needed ? graph_fail(work->graph, err.code, "input '%s': %s", end->name, err.message) : NULL;
    struct shape shape = note.shape;
    bool dynamic =
        json_is_true(field(end->blob_conf, "is_dynamic")) || json_is_true(field(end->blob_conf, "was_dynamic"));
    for (int axis = 0; axis < shape.rank; axis++) {
        if (dynamic || axis == 0) note.shape.dim[axis] = -1;
        if (dynamic && end->needed) shape.dim[axis] = dim_symbol(work->graph->dims, NULL);
    }
    order_note(work->walk.order, note);
    return end->needed ? graph_input(work->graph, end->name, note.dtype, &shape) : NULL;
}

static void define_input(struct building *work, const struct end *end) {
    struct graph *graph = work->graph;
    if (digest_table_find(&work->supplied, blob_key(end->lbn)) != end) return; /* the cut names it again */
    if (!REQUIRE(graph, end->needed || end->blob_conf, "no output depends on '%s'", end->name)) return;
    struct node *input = end->blob_conf ? declare_input(work, end) : order_cut_input(work->walk.order, end->order);
    if (!input) return;
    struct flow_value value = {build_cast(graph, input, dtype_widened(input->dtype)), input->dtype};
    struct flow_value *kept = pool_copy(&work->walk.pool, &value, sizeof value);
    if (graph_got_memory(graph, kept)) walk_define(&work->walk, end->lbn, (struct flow_blob){kept, 1});
}

static void define_output(struct building *work, const struct end *end) {
    for (int i = 0; i < work->graph->output_count; i++)
        if (!strcmp(work->graph->outputs[i].name, end->name)) return;
    struct flow_value value = walk_value(&work->walk, end->lbn);
    graph_output(work->graph, end->name, build_cast(work->graph, value.node, value.declared));
    order_note(work->walk.order, (struct port_note){end->name, end->alias});
}

void flow_build(const struct order *order) {
    const struct flow_model *model = order->file->structure;
    const struct flow_job *job = &model->jobs[order->cut->job];
    struct graph *graph = order->graph;
    struct building work = {{order, graph}, graph, model, job->graph};
    refuse_assignment(&work);
    list_ends(&work, job->signature, order->cut);
    find_sequence(&work);
    name_unsupported(&work);
    for (int i = 0; i < work.inputs.count; i++) define_input(&work, &work.inputs.items[i]);
    for (int i = 0; i < work.sequence_count && !graph_failed(graph); i++) walk_apply(&work.walk, work.sequence[i]);
    graph_set_scope(graph, NULL);
    for (int i = 0; i < work.outputs.count; i++) define_output(&work, &work.outputs.items[i]);
    digest_table_free(&work.supplied);
    digest_table_free(&work.walk.blobs);
    pool_free(&work.walk.pool);
}
