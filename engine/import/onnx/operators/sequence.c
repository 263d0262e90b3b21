#include "engine/import/onnx/operators/sequence.h"
#include <inttypes.h>

struct sequence *sequence_create(const struct step *step, int64_t count) {
    if (!spend_work(step, (size_t)count)) return NULL;
    struct sequence *sequence =
        pool_allocate(&step->graph->pool, 1, sizeof *sequence + (size_t)count * sizeof(struct node *));
    if (!graph_got_memory(step->graph, sequence)) return NULL;
    sequence->count = (int)count;
    return sequence;
}

static struct node *give(struct step *step, const struct sequence *sequence) {
    step->outputs[0] = (struct value){NULL, step->inputs[0].declared, sequence};
    return NULL;
}

static const struct sequence *any_sequence(struct step *step) {
    step->declared = step->inputs[0].declared;
    return REQUIRE(step->graph, step->inputs[0].sequence, "input 0 is not a sequence") ? step->inputs[0].sequence
                                                                                       : NULL;
}

static const struct sequence *readable(struct step *step) {
    const struct sequence *sequence = any_sequence(step);
    if (!sequence || !sequence->continues) return sequence;
    UNSUPPORTED(step->graph, "%s is not supported on a sequence that its loop is still building", step->node->op_type);
    return NULL;
}

/* A fixed position among the items, up to `last`. */
static int place_in(const struct step *step, const struct sequence *sequence, int index, int last) {
    if (!step->in[index]) return MAX(last, 0);
    struct list at = {.count = 1};
    if (sequence->stack || sequence->continues || !is_fixed(step, index))
        UNSUPPORTED(step->graph, "%s is supported only at a fixed position, in a sequence of fixed length",
                    step->node->op_type);
    else
        at = list_input(step, index, "position");
    int64_t place = at.at[0] + (at.at[0] < 0 ? sequence->count : 0);
    return REQUIRE(step->graph, place >= 0 && place <= last, "position %" PRId64 " is outside the sequence", at.at[0])
               ? (int)place
               : 0;
}

static struct node *construct(struct step *step) {
    struct sequence *made = sequence_create(step, step->input_count);
    for (int i = 0; made && i < made->count; i++) made->items[i] = step->in[i];
    step->outputs[0] = (struct value){NULL, step->declared, made};
    return NULL;
}

static struct node *insert(struct step *step) {
    const struct sequence *old = any_sequence(step);
    struct sequence *made = old ? sequence_create(step, old->count + 1) : NULL;
    if (!made) return NULL;
    int place = place_in(step, old, 2, old->count);
    made->stack = old->stack, made->continues = old->continues;
    for (int i = 0; i < made->count; i++) made->items[i] = i == place ? step->in[1] : old->items[i - (i > place)];
    step->outputs[0] = (struct value){NULL, step->inputs[1].declared, made};
    return NULL;
}

static struct node *erase(struct step *step) {
    const struct sequence *old = readable(step);
    if (!old || !REQUIRE(step->graph, old->count, "the sequence has no item to erase")) return NULL;
    struct sequence *made = sequence_create(step, old->count - 1);
    int place = place_in(step, old, 1, old->count - 1);
    for (int i = 0; made && i < made->count; i++) made->items[i] = old->items[i + (i >= place)];
    if (made) made->stack = old->stack;
    return give(step, made);
}

/* All of its tensors, along a new first axis. */
static struct node *stacked(const struct step *step, const struct sequence *sequence) {
    struct sequence *rows = sequence_create(step, sequence->count + 1);
    if (!rows) return NULL;
    rows->items[0] = sequence->stack;
    for (int i = 0; i < sequence->count; i++) rows->items[1 + i] = insert_axis(step->graph, sequence->items[i], 0);
    return build_concat(step->graph, rows->items + !sequence->stack, rows->count - !sequence->stack, 0);
}

static struct node *item_at(struct step *step) {
    const struct sequence *sequence = readable(step);
    if (!sequence) return NULL;
    if (sequence->stack || !is_fixed(step, 1))
        return build_gather(step->graph, stacked(step, sequence), scalar_input(step, 1), 0);
    int place = place_in(step, sequence, 1, sequence->count - 1);
    return graph_failed(step->graph) ? NULL : sequence->items[place];
}

static struct node *length(struct step *step) {
    const struct sequence *sequence = readable(step);
    if (!sequence) return NULL;
    return dim_scalar(step->graph, DTYPE_I64,
                      dim_add(step->dims, sequence->stack ? extent_of(sequence->stack, 0) : 0, sequence->count));
}

static struct node *concatenate(struct step *step) {
    struct graph *graph = step->graph;
    const struct sequence *sequence = readable(step);
    if (!sequence || !REQUIRE(graph, sequence->stack || sequence->count, "the sequence is empty")) return NULL;
    bool new_axis = integer_attribute(step, "new_axis", 0);
    if (!new_axis && !sequence->stack)
        return build_concat(graph, sequence->items, sequence->count,
                            axis_attribute(step, "axis", 0, rank_of(sequence->items[0])));
    struct node *stack = stacked(step, sequence);
    int axis = axis_attribute(step, "axis", 0, rank_of(stack) - !new_axis);
    stack = move_axis(graph, stack, 0, axis);
    return new_axis ? stack : merge_axes(graph, stack, axis, axis + 2);
}

static struct node *split(struct step *step) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct node *x = step->in[0];
    int axis = axis_attribute(step, "axis", 0, rank_of(x));
    struct list sizes = sizes_input(step, 1, "split");
    bool listed = rank_of(step->in[1]) > 0, drops = !step->in[1] && !integer_attribute(step, "keepdims", 1);
    int64_t extent = extent_of(x, axis), each = sizes.count ? sizes.at[0] : 1, start = 0;
    if (!listed) graph_require(graph, 1, RELATION_AT_MOST, each, "the length of a part");
    int64_t count = listed ? sizes.count : dim_ceil_divide(dims, extent, each);
    struct sequence *made = sequence_create(step, dim_is_number(count) ? MAX(count, 0) : 0);
    if (made && !dim_is_number(count)) /* The parts must then be equal. */
        made->stack = move_axis(graph, drops ? x : split_axis(graph, x, axis, count, each), axis, 0);
    for (int i = 0; made && i < made->count && spend_work(step, 1); i++) {
        int64_t size = listed ? sizes.at[i] : dim_min(dims, each, dim_subtract(dims, extent, start));
        made->items[i] = drops ? pick(graph, x, axis, i) : build_slice(graph, x, axis, start, 1, size);
        start = dim_add(dims, start, size);
    }
    if (listed) graph_require(graph, start, RELATION_EQUAL, extent, "the parts' total");
    return give(step, made);
}

const struct onnx_operator onnx_sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, 1, concatenate, .attributes = "axis new_axis", .takes_sequences = true},
    {"SequenceAt", 11, 2, 2, item_at, .limits = "At a position from data, the tensors must have one shape",
     .takes_sequences = true},
    {"SequenceConstruct", 11, 1, ANY_NUMBER, construct},
    {"SequenceEmpty", 11, 0, 0, construct, .attributes = "dtype"},
    {"SequenceErase", 11, 1, 2, erase, .limits = "At a fixed position", .takes_sequences = true},
    {"SequenceInsert", 11, 2, 3, insert, .limits = "At the end, or at a fixed position", .takes_sequences = true},
    {"SequenceLength", 11, 1, 1, length, .takes_sequences = true},
    {"SplitToSequence", 11, 1, 2, split, 0, "axis keepdims", "Along a free dimension, the parts must be equal"},
    {0},
};
