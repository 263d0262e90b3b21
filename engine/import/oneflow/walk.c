/* Hands one op to its lowering: finds its operands, orders their axes, and repeats it for each turn. */
#include "engine/import/oneflow/walk.h"
#include <string.h>

enum { MOST_WORK = 2000000 };

struct digest blob_key(const char *lbn) {
    const char *blob = strchrnul(lbn, '/');
    return digest_of(lbn, (size_t)(blob - lbn) + strcspn(blob, ":|"));
}

static void *allocate(struct flow_walk *walk, size_t count, size_t size) {
    if ((walk->work += (int64_t)count) > MOST_WORK)
        graph_fail(walk->graph, ERR_TOO_LARGE, "the job expands to too many operations");
    void *memory = graph_failed(walk->graph) ? NULL : pool_allocate(&walk->pool, count + 1, size);
    graph_got_memory(walk->graph, memory);
    return memory;
}

void walk_define(struct flow_walk *walk, const char *lbn, struct flow_blob blob) {
    if (graph_failed(walk->graph) || digest_table_find(&walk->blobs, blob_key(lbn))) return; /* a request supplies it */
    struct flow_blob *copy = pool_copy(&walk->pool, &blob, sizeof blob);
    graph_got_memory(walk->graph, copy && digest_table_put(&walk->blobs, blob_key(lbn), copy));
}

static const struct flow_blob *find_blob(struct flow_walk *walk, const char *lbn) {
    const struct flow_blob *blob = digest_table_find(&walk->blobs, blob_key(lbn));
    if (!REQUIRE(walk->graph, blob, "nothing defines '%s'", lbn)) return NULL;
    if (!blob->turns->node) UNSUPPORTED(walk->graph, "'%s' is an output that Hearth does not compute", lbn);
    return blob;
}

static struct node *unmoved(struct graph *graph, struct flow_value value) {
    return value.moved ? move_axis(graph, value.node, 1, rank_of(value.node) - 1) : value.node;
}

struct flow_value walk_value(struct flow_walk *walk, const char *lbn) {
    const struct flow_blob *blob = find_blob(walk, lbn);
    if (!blob || !REQUIRE(walk->graph, blob->turn_count == 1, "'%s' is unpacked, and never packed", lbn))
        return (struct flow_value){0};
    return (struct flow_value){unmoved(walk->graph, *blob->turns), blob->turns->declared};
}

const char *walk_output_name(struct flow_walk *walk, const struct flow_op *op, const char *given) {
    const char *name = op->is_user ? given : pool_format(&walk->pool, "%s/%s", op->name, given);
    return graph_got_memory(walk->graph, name) ? name : "";
}

struct operands {
    const struct flow_blob **blobs; /* NULL where absent */
    int count, addend, turns;
};

static void check_no_strangers(struct flow_walk *walk, const struct flow_op *op) {
    const char *key;
    json_t *blobs;
    json_object_foreach (op->is_user ? op->inputs : NULL, key, blobs) {
        struct slot slot;
        bool known = !blob_count(blobs) || word_position("UserSourceOpTickInput bias_multiplier", key) >= 0;
        for (const char *slots = op->row->inputs; !known && slot_next(&slots, &slot);)
            known = !strcmp(key, slot.name) || !strcmp(key, slot.older);
        if (!known) UNSUPPORTED(walk->graph, "input '%s' of %s is not supported", key, op->type);
    }
}

static struct operands find_operands(struct flow_walk *walk, const struct flow_op *op) {
    struct operands found = {.addend = -1, .turns = 1};
    struct slot slot;
    check_no_strangers(walk, op);
    for (const char *slots = op->row->inputs; slot_next(&slots, &slot);) {
        const json_t *blobs = slot_blobs(op->inputs, &slot);
        size_t count = blob_count(blobs);
        if (!REQUIRE(walk->graph, count ? count <= (slot.many ? MOST_OPERANDS : 1) : slot.optional,
                     "%s has %zu blobs for its input '%s'", op->type, count, slot.name))
            break;
        if (!strcmp(slot.name, "_add_to_output") && count) found.addend = found.count;
        for (size_t i = 0; i < MAX(count, 1); i++) {
            const struct flow_blob *blob = count ? find_blob(walk, blob_at(blobs, i)) : NULL;
            graph_got_memory(walk->graph, POOL_APPEND(&walk->pool, found.blobs, found.count, blob));
            if (!blob || blob->turn_count == 1) continue;
            if (found.turns == 1) found.turns = blob->turn_count;
            if (found.turns != blob->turn_count)
                graph_fail(walk->graph, ERR_INVALID, "its inputs are unpacked into different numbers of pieces");
        }
    }
    return found;
}

/* The rank of the operands whose channels go to axis 1, or 0 if none do. */
static int rank_to_move(const struct flow_step *step, const struct flow_value values[]) {
    enum manner manner = step->op->row->manner;
    int widest = 0, moved = 0;
    for (int i = 0; i < step->input_count; i++) {
        widest = MAX(widest, rank_of(values[i].node));
        if (values[i].moved) moved = rank_of(values[i].node);
    }
    if (manner == MANNER_SPATIAL)
        return flow_choice(step, "data_format", "channels_first channels_last") && widest > 2 ? widest : 0;
    return (manner == MANNER_ELEMENTWISE || manner == MANNER_ALONG_AXIS) && moved == widest ? moved : 0;
}

static void place_operands(struct flow_step *step, const struct flow_value values[]) {
    struct graph *graph = step->graph;
    int rank = rank_to_move(step, values);
    step->moved = rank > 0;
    for (int i = step->input_count - 1; i >= 0; i--) {
        struct node *x = step->in[i] = values[i].node;
        if (x && dtype_is_real(x->dtype)) step->declared = values[i].declared;
        if (!x || (values[i].moved && rank_of(x) == rank)) continue;
        x = unmoved(graph, values[i]);
        while (x && step->op->row->manner == MANNER_ELEMENTWISE && rank_of(x) < rank) x = insert_axis(graph, x, 0);
        step->in[i] = rank && rank_of(x) == rank ? move_axis(graph, x, rank - 1, 1) : x;
    }
}

static void lower_turn(struct flow_walk *walk, struct flow_step step, const struct operands *operands, int turn,
                       int group, struct flow_blob results[]) {
    const struct flow_operator *row = step.op->row;
    if (row->manner == MANNER_PACKS) step.input_count = group;
    if (row->manner == MANNER_UNPACKS) step.variant = turn % group;
    struct flow_value *values = allocate(walk, (size_t)step.input_count, sizeof *values);
    step.in = allocate(walk, (size_t)step.input_count + (size_t)step.output_count, sizeof(struct node *));
    if (!values || !step.in) return;
    step.out = step.in + step.input_count;
    for (int i = 0; i < step.input_count; i++) {
        const struct flow_blob *blob = operands->blobs[row->manner == MANNER_PACKS ? 0 : i];
        int source = row->manner == MANNER_PACKS ? turn * group + i : turn / group;
        if (blob) values[i] = blob->turns[source % blob->turn_count];
    }
    place_operands(&step, values);
    if (graph_failed(step.graph)) return;
    struct node *first = row->lower(&step);
    if (operands->addend >= 0) first = add(step.graph, first, step.in[operands->addend]);
    if (first) step.out[0] = first;
    for (int i = 0; i < step.output_count; i++) {
        struct node *y = step.out[i];
        bool is_half = dtype_of(y) == DTYPE_F32 && dtype_is_half(step.declared);
        results[i].turns[turn] = (struct flow_value){y, is_half ? step.declared : dtype_of(y), step.moved};
    }
}

static int list_outputs(struct flow_walk *walk, const struct flow_op *op, const char ***names) {
    struct slot slot;
    int count = 0;
    for (const char *slots = op->row->outputs; slot_next(&slots, &slot);) {
        const json_t *blobs = slot_blobs(op->outputs, &slot);
        for (size_t i = 0; i < (slot.many ? MAX(blob_count(blobs), 1) : 1); i++) {
            const char *name = i < blob_count(blobs) ? walk_output_name(walk, op, blob_at(blobs, i)) : NULL;
            graph_got_memory(walk->graph, POOL_APPEND(&walk->pool, *names, count, name));
        }
    }
    return count;
}

/* How many turns an op makes of one, or one of. */
static int group_size(const struct flow_step *step) {
    static const char *const names[] = {"unpack_num", "repeat_num", "pack_num", "max_acc_num"};
    for (size_t i = 0; step->op->row->manner >= MANNER_UNPACKS && i < COUNT(names); i++)
        if (flow_attribute(step, names[i])) return (int)flow_count(step, names[i], 1);
    return 1;
}

void walk_apply(struct flow_walk *walk, const struct flow_op *op) {
    struct graph *graph = walk->graph;
    graph_set_scope(graph, op->name);
    struct operands operands = find_operands(walk, op);
    const char **names = NULL;
    struct flow_step step = {graph,
                             graph->dims,
                             walk->order,
                             op,
                             op->row->variant,
                             .input_count = operands.count,
                             .output_count = list_outputs(walk, op, &names)};
    int group = group_size(&step);
    bool packs = op->row->manner == MANNER_PACKS;
    if (!REQUIRE(graph, !packs || operands.turns % group == 0, "it packs %d pieces, but its input comes in %d", group,
                 operands.turns))
        return;
    size_t turns = packs ? (size_t)(operands.turns / group) : (size_t)operands.turns * (size_t)group;
    struct flow_blob *results = allocate(walk, (size_t)step.output_count, sizeof *results);
    for (int i = 0; results && i < step.output_count; i++)
        results[i] = (struct flow_blob){allocate(walk, turns, sizeof(struct flow_value)), (int)turns};
    if (!results) return;
    for (size_t turn = 0; turn < turns && !graph_failed(graph); turn++)
        lower_turn(walk, step, &operands, (int)turn, group, results);
    for (int i = 0; i < step.output_count; i++)
        if (names[i]) walk_define(walk, names[i], results[i]);
}
