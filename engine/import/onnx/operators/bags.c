/* Reads the loop's body backwards from its outputs. Each reader takes the name of a value, and says what that value is
 * in every turn, or gives up; the loop is then lowered as it stands. */
#include "engine/import/onnx/operators/bags.h"
#include "engine/import/onnx/operators/sequence.h"
#include "engine/ops/range.h"
#include <string.h>

enum { MOST_NAMES = 96, MOST_READS = 2000 };
#define UNREAD INT64_MIN

/* Element turn + shift of a vector from outside the loop. */
struct entry {
    struct node *list;
    int64_t shift;
};

struct reading {
    struct step *step;
    struct definition {
        const char *name;
        const Onnx__Node *node; /* or: */
        const Onnx__Tensor *initializer;
    } names[MOST_NAMES]; /* of the body and its branches; the body's inputs have neither */
    int name_count, reads;
    const char *turn;
    int64_t turns;
    struct entry start, end; /* of each turn's slice */
    enum dtype declared;     /* of the rows */
    enum reduction reduction;
    bool keeps_axis;
    bool ends_at_last_row; /* the last turn reads as if its slice did */
    struct node *empty;    /* optional: the result of an empty slice */
};

static const struct definition *find(const struct reading *work, const char *name) {
    for (int i = 0; i < work->name_count; i++)
        if (!strcmp(work->names[i].name, name)) return &work->names[i];
    return NULL;
}

static bool define(struct reading *work, struct definition definition) {
    if (work->name_count == MOST_NAMES || find(work, definition.name)) return false;
    work->names[work->name_count++] = definition;
    return true;
}

static bool define_all(struct reading *work, const Onnx__Graph *body) {
    bool ok = true;
    for (size_t i = 0; ok && i < body->n_input; i++) ok = define(work, (struct definition){body->input[i]->name});
    for (size_t i = 0; ok && i < body->n_initializer; i++)
        ok = define(work, (struct definition){body->initializer[i]->name, .initializer = body->initializer[i]});
    for (size_t i = 0; ok && i < body->n_node; i++) {
        const Onnx__Node *node = body->node[i];
        ok = node->n_output == 1 && !node->domain[0] && define(work, (struct definition){node->output[0], node});
        for (size_t j = 0; ok && j < node->n_attribute; j++)
            ok = !node->attribute[j]->ref_attr_name[0] &&
                 (!node->attribute[j]->g || define_all(work, node->attribute[j]->g));
    }
    return ok;
}

/* The body's node of that type which gives the value, if it has from `least` to `most` inputs. */
static const Onnx__Node *maker(struct reading *work, const char *name, const char *op, size_t least, size_t most) {
    const struct definition *found = ++work->reads < MOST_READS ? find(work, name) : NULL;
    const Onnx__Node *node = found ? found->node : NULL;
    return node && !strcmp(node->op_type, op) && node->n_input >= least && node->n_input <= most ? node : NULL;
}

static const Onnx__Attribute *attribute_of(const struct reading *work, const Onnx__Node *node, const char *name) {
    return scope_attribute(work->step->scope, node, name);
}

static int64_t setting(const struct reading *work, const Onnx__Node *node, const char *name, int64_t fallback) {
    return attribute_of(work, node, name) ? attribute_of(work, node, name)->i : fallback;
}

/* A value that is the same in every turn. */
static struct node *invariant(struct reading *work, const char *name) {
    const struct definition *found = find(work, name);
    const Onnx__Node *constant = maker(work, name, "Constant", 0, 0);
    const Onnx__Attribute *given = constant ? attribute_of(work, constant, "value") : NULL;
    const Onnx__Tensor *tensor = given ? given->t : found ? found->initializer : NULL;
    struct value value = tensor              ? lower_tensor(work->step, tensor)
                         : !found && name[0] ? outer_value(work->step, name)
                                             : (struct value){0};
    if (value.node && dtype_is_real(value.declared)) work->declared = value.declared;
    return value.node;
}

/* The dim that an invariant of one integer holds, or UNREAD. Casts here are between integers that spell positions. */
static int64_t number(struct reading *work, const char *name) {
    const Onnx__Node *cast = maker(work, name, "CastLike", 2, 2);
    struct node *node = invariant(work, cast ? cast->input[0] : name);
    int64_t dims[SMALL_TENSOR];
    return node_dims(node, dims) && shape_elements(&node->shape) == 1 ? dims[0] : UNREAD;
}

/* The one axis that a node names, in its second input or, in older opsets, in an attribute. */
static int64_t axis_of(struct reading *work, const Onnx__Node *node) {
    const Onnx__Attribute *axes = attribute_of(work, node, "axes");
    return node->n_input > 1 ? number(work, node->input[1]) : axes && axes->n_ints == 1 ? axes->ints[0] : UNREAD;
}

static const char *result_of(const struct reading *work, const Onnx__Node *branching, const char *branch) {
    const Onnx__Attribute *attribute = attribute_of(work, branching, branch);
    return attribute && attribute->g && attribute->g->n_output == 1 ? attribute->g->output[0]->name : "";
}

/* By how much a value exceeds the turn, if that is 0, 1 or 2; else UNREAD. */
static int64_t past_turn(struct reading *work, const char *name) {
    const Onnx__Node *node;
    if (!strcmp(name, work->turn)) return 0;
    if ((node = maker(work, name, "Reshape", 2, 2))) return past_turn(work, node->input[0]);
    if (!(node = maker(work, name, "Add", 2, 2))) return UNREAD;
    int64_t before = past_turn(work, node->input[0]), added = number(work, node->input[1]);
    return before >= 0 && added >= 0 && added <= 2 - before ? before + added : UNREAD;
}

/* Whether the value is that entry. One that has no list yet becomes it. */
static bool is_entry(struct reading *work, const char *name, struct entry *entry) {
    const Onnx__Node *node;
    if ((node = maker(work, name, "Unsqueeze", 1, 2))) return is_entry(work, node->input[0], entry);
    if (!(node = maker(work, name, "Gather", 2, 2)) && !(node = maker(work, name, "Slice", 3, 3))) return false;
    struct entry own = {invariant(work, node->input[0]), past_turn(work, node->input[1])};
    if (rank_of(own.list) != 1 || own.shift < 0 ||
        (node->n_input == 3 && past_turn(work, node->input[2]) != own.shift + 1))
        return false;
    if (!entry->list) *entry = own;
    return entry->list == own.list && entry->shift == own.shift;
}

/* A branch whose first arm is the last turn's. */
static const Onnx__Node *last_turn_branch(struct reading *work, const char *name) {
    const Onnx__Node *node = maker(work, name, "If", 1, 1),
                     *test = node ? maker(work, node->input[0], "Equal", 2, 2) : NULL;
    const Onnx__Node *last = test ? maker(work, test->input[1], "Sub", 2, 2) : NULL;
    if (!last || past_turn(work, test->input[0]) != 0 || number(work, last->input[0]) != work->turns ||
        number(work, last->input[1]) != 1)
        return NULL;
    work->ends_at_last_row = true;
    return node;
}

/* PyTorch has one weight for each id. */
static struct node *weighed(struct graph *graph, struct node *rows, struct node *weights) {
    struct shape shape = weights->shape;
    if (shape.rank != rank_of(rows) || dim_equal(graph->dims, shape.dim[0], extent_of(rows, 0)) == 0) return NULL;
    shape.dim[0] = extent_of(rows, 0);
    return multiply(graph, rows, build_reshape(graph, weights, &shape));
}

/* If the value is this turn's slice of some rows, gives them all. */
static struct node *rows_of(struct reading *work, const char *name) {
    struct graph *graph = work->step->graph;
    const Onnx__Node *node;
    struct node *rows, *other;
    if ((node = maker(work, name, "Slice", 3, 4))) {
        rows = invariant(work, node->input[0]);
        bool fits = rank_of(rows) && (node->n_input == 3 || number(work, node->input[3]) == 0) &&
                    is_entry(work, node->input[1], &work->start) && is_entry(work, node->input[2], &work->end);
        return fits ? rows : NULL;
    }
    if ((node = maker(work, name, "Gather", 2, 2)) && setting(work, node, "axis", 0) == 0)
        return (other = invariant(work, node->input[0])) && (rows = rows_of(work, node->input[1]))
                   ? build_gather(graph, other, rows, 0)
                   : NULL;
    if ((node = maker(work, name, "Unsqueeze", 1, 2)) && axis_of(work, node) == 1)
        return (rows = rows_of(work, node->input[0])) ? insert_axis(graph, rows, 1) : NULL;
    if ((node = maker(work, name, "Mul", 2, 2)))
        return (rows = rows_of(work, node->input[0])) && (other = rows_of(work, node->input[1]))
                   ? weighed(graph, rows, other)
                   : NULL;
    if (!(node = last_turn_branch(work, name)) || !(rows = rows_of(work, result_of(work, node, "else_branch"))))
        return NULL;
    const Onnx__Node *rest = maker(work, result_of(work, node, "then_branch"), "Slice", 3, 3);
    return rest && invariant(work, rest->input[0]) == rows && is_entry(work, rest->input[1], &work->start) &&
                   number(work, rest->input[2]) == extent_of(rows, 0)
               ? rows
               : NULL;
}

static struct node *reduced_rows(struct reading *work, const char *name) {
    static const char *const reducers[] = {
        [REDUCE_SUM] = "ReduceSum", [REDUCE_MEAN] = "ReduceMean", [REDUCE_MAX] = "ReduceMax"};
    for (enum reduction reduction = 0; reduction < COUNT(reducers); reduction++) {
        const Onnx__Node *node = reducers[reduction] ? maker(work, name, reducers[reduction], 1, 2) : NULL;
        if (!node || axis_of(work, node) != 0) continue;
        work->reduction = reduction;
        work->keeps_axis = setting(work, node, "keepdims", 1);
        return rows_of(work, node->input[0]);
    }
    return NULL;
}

/* Whether the value is the sum of the slice over the number of rows from its start on, where that is positive. */
static bool is_mean_of_rest(struct reading *work, const char *name, struct node *rows) {
    const Onnx__Node *node = maker(work, name, "If", 1, 1),
                     *test = node ? maker(work, node->input[0], "Greater", 2, 2) : NULL;
    const Onnx__Node *count = test ? maker(work, test->input[0], "Sub", 2, 2) : NULL;
    const Onnx__Node *total = count ? maker(work, count->input[0], "Shape", 1, 1) : NULL;
    const Onnx__Node *mean = total ? maker(work, result_of(work, node, "then_branch"), "Div", 2, 2) : NULL;
    const Onnx__Node *divisor = mean ? maker(work, mean->input[1], "Cast", 1, 1) : NULL;
    struct node *ids = divisor ? invariant(work, total->input[0]) : NULL;
    return rank_of(ids) == 1 && extent_of(ids, 0) == extent_of(rows, 0) && number(work, test->input[1]) == 0 &&
           is_entry(work, count->input[1], &work->start) && !strcmp(divisor->input[0], count->output[0]) &&
           reduced_rows(work, mean->input[0]) == rows && work->reduction == REDUCE_SUM && work->keeps_axis;
}

/* The default exporter gives an empty bag a branch of its own, and for a mean the last bag too. */
static struct node *guarded_rows(struct reading *work, const char *name) {
    const Onnx__Node *node = maker(work, name, "If", 1, 1),
                     *test = node ? maker(work, node->input[0], "Equal", 2, 2) : NULL;
    if (!test || !is_entry(work, test->input[0], &work->start) || !is_entry(work, test->input[1], &work->end) ||
        !(work->empty = invariant(work, result_of(work, node, "then_branch"))))
        return NULL;
    name = result_of(work, node, "else_branch");
    if (!(node = last_turn_branch(work, name))) return reduced_rows(work, name);
    struct node *rows = reduced_rows(work, result_of(work, node, "else_branch"));
    bool is_mean = rows && work->reduction == REDUCE_MEAN && work->keeps_axis &&
                   is_mean_of_rest(work, result_of(work, node, "then_branch"), rows);
    work->reduction = REDUCE_MEAN;
    return is_mean ? rows : NULL;
}

/* The offsets with the number of rows after them, if that is where the starts and the ends both come from. */
static struct node *closed_offsets(const struct reading *work, int64_t rows) {
    struct node *list = work->start.list, *ends = work->end.list;
    bool is_tail = ends->op == OP_VIEW && ends->inputs[0] == list && ends->as.view.start[0] == 1 &&
                   ends->as.view.step[0] == 1 && ends->as.view.axis[0] == 0;
    int64_t last[SMALL_TENSOR];
    bool closed = work->start.shift == 0 && (is_tail ? work->end.shift == 0 : ends == list && work->end.shift == 1) &&
                  list->op == OP_CONCAT && list->input_count == 2 && extent_of(list->inputs[0], 0) == work->turns &&
                  extent_of(list->inputs[1], 0) == 1 && node_dims(list->inputs[1], last) && last[0] == rows;
    return closed ? list->inputs[0] : NULL;
}

static struct node *entries(const struct reading *work, const struct entry *entry) {
    struct graph *graph = work->step->graph;
    graph_require(graph, dim_add(graph->dims, work->turns, entry->shift), RELATION_AT_MOST, extent_of(entry->list, 0),
                  "the offsets");
    return build_cast(graph, build_slice(graph, entry->list, 0, entry->shift, 1, work->turns), DTYPE_I64);
}

/* [turns, width], or NULL. */
static struct node *reduce_bags(const struct reading *work, struct node *rows) {
    struct graph *graph = work->step->graph;
    if (rank_of(rows) != 2 || rows->dtype != DTYPE_F32 ||
        (work->empty && !shape_equal(&work->empty->shape, &SHAPE(1, extent_of(rows, 1)))))
        return NULL;
    struct node *offsets = closed_offsets(work, extent_of(rows, 0));
    if (work->ends_at_last_row && !offsets) return NULL;
    graph_require(graph, 0, RELATION_AT_MOST, work->turns, "the number of bags");
    while (node_formula(offsets) == FORMULA_CAST && (offsets->dtype == DTYPE_I32 || offsets->dtype == DTYPE_I64))
        offsets = offsets->inputs[0];
    struct range_attributes even;
    if (offsets && range_of_node(offsets, &offsets->shape, &even) && even.start == 0 &&
        dim_proves_at_most(graph->dims, 1, even.step[0]) &&
        dim_multiply(graph->dims, work->turns, even.step[0]) == extent_of(rows, 0))
        return build_reduce(graph, work->reduction, split_axis(graph, rows, 0, work->turns, even.step[0]), 1U << 1,
                            false);
    struct node *inputs[] = {rows, entries(work, &work->start), entries(work, &work->end)};
    struct node *bags =
        graph_add(graph, OP_SEGMENTS, inputs, COUNT(inputs), &(union attributes){.reduce = {work->reduction}});
    if (!work->empty) return bags;
    return build_select(graph, insert_axis(graph, equal(graph, inputs[SEGMENTS_STARTS], inputs[SEGMENTS_ENDS]), 1),
                        work->empty, bags);
}

static int64_t input_number(const struct step *step, int index) {
    int64_t dims[SMALL_TENSOR];
    return node_dims(step->in[index], dims) && shape_elements(&step->in[index]->shape) == 1 ? dims[0] : UNREAD;
}

/* The older exporter counts the turns, and stacks a result from each. */
static bool lower_stacked(struct reading *work, const Onnx__Graph *body) {
    struct step *step = work->step;
    const Onnx__Node *cast = maker(work, body->output[0]->name, "Cast", 1, 1);
    work->turn = body->input[0]->name;
    work->turns = input_number(step, 0);
    if (!dim_proves_at_most(step->dims, 0, MAX(work->turns, -1)) || input_number(step, 1) != 1 ||
        number(work, cast ? cast->input[0] : body->output[0]->name) != 1)
        return false;
    struct node *rows = reduced_rows(work, body->output[1]->name),
                *bags = rows && !work->keeps_axis ? reduce_bags(work, rows) : NULL;
    if (bags) step->outputs[0] = (struct value){bags, work->declared};
    return bags;
}

/* The default one carries the turn and a sequence. */
static bool lower_collected(struct reading *work, const Onnx__Graph *body) {
    struct step *step = work->step;
    const struct sequence *initial = step->inputs[3].sequence;
    const Onnx__Node *test = maker(work, body->output[0]->name, "Less", 2, 2),
                     *insert = maker(work, body->output[2]->name, "SequenceInsert", 2, 2);
    work->turn = body->input[2]->name;
    work->turns = test ? number(work, test->input[1]) : UNREAD;
    if (!insert || work->turns < 0 || step->in[0] || input_number(step, 1) != dim_less(step->dims, 0, work->turns) ||
        input_number(step, 2) != 0 || !initial || initial->count || initial->stack || initial->continues ||
        past_turn(work, test->input[0]) != 1 || past_turn(work, body->output[1]->name) != 1 ||
        strcmp(insert->input[0], body->input[3]->name) != 0)
        return false;
    struct node *rows = guarded_rows(work, insert->input[1]),
                *bags = rows && work->keeps_axis ? reduce_bags(work, rows) : NULL;
    struct sequence *made = bags ? sequence_create(step, 0) : NULL;
    if (!made) return false;
    made->stack = insert_axis(step->graph, bags, 1);
    step->outputs[0] = (struct value){
        broadcast_to(step->graph, dim_scalar(step->graph, dtype_of(step->in[2]), work->turns), &step->in[2]->shape),
        step->inputs[2].declared};
    step->outputs[1] = (struct value){NULL, work->declared, made};
    return true;
}

bool lower_bags(struct step *step, const Onnx__Graph *body) {
    struct reading work = {step};
    if (body->n_input != (size_t)step->input_count || body->n_output != (size_t)step->output_count + 1 ||
        !define_all(&work, body))
        return false;
    if (step->input_count == 2 && step->output_count == 1) return lower_stacked(&work, body);
    return step->input_count == 4 && step->output_count == 2 && lower_collected(&work, body);
}
