#include "engine/ops/map.h"

enum formula node_formula(const struct node *node) {
    if (!node || node->op != OP_MAP || node->as.map.count != node->input_count + 1) return FORMULA_COUNT;
    const struct instruction *code = node->as.map.code, *last = &code[node->input_count];
    for (int i = 0; i < node->input_count; i++)
        if (code[i].formula != FORMULA_LOAD || code[i].operand[0] != i || i >= formula_operands(last->formula) ||
            last->operand[i] != i)
            return FORMULA_COUNT;
    return formula_operands(last->formula) == node->input_count ? last->formula : FORMULA_COUNT;
}

static void check_instruction(struct graph *graph, const struct instruction code[], const struct instruction *at) {
    int count = formula_operands(at->formula);
    if (count == 0) return;
    enum dtype dtype = code[at->operand[count - 1]].dtype;
    if (!formula_takes(at->formula, dtype))
        graph_fail(graph, ERR_INVALID, "%s does not apply to %s", formula_name(at->formula), dtype_name(dtype));
    for (int i = 0; i < count; i++) {
        enum dtype expected = at->formula == FORMULA_SELECT && i == 0 ? DTYPE_BOOL : dtype;
        if (code[at->operand[i]].dtype != expected)
            graph_fail(graph, ERR_INVALID, "%s has an operand of type %s, expected %s", formula_name(at->formula),
                       dtype_name(code[at->operand[i]].dtype), dtype_name(expected));
    }
}

static void infer(struct graph *graph, struct node *node) {
    const struct map_attributes *map = &node->as.map;
    for (int i = 0; i < map->count; i++) check_instruction(graph, map->code, &map->code[i]);
    for (int i = 0; i < node->input_count; i++)
        node->shape = shape_broadcast(graph, &node->shape, &node->inputs[i]->shape);
    node->dtype = map->code[map->count - 1].dtype;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    *out = (struct sbp){SBP_BROADCAST};
    for (int i = 0; i < query->input_count; i++) {
        struct sbp aligned = query->inputs[i];
        aligned.axis += query->shape->rank - query->shapes[i].rank;
        if (aligned.kind != SBP_SPLIT) continue;
        if (out->kind == SBP_SPLIT && !sbp_equal(out, &aligned)) return false;
        *out = aligned;
    }
    for (int i = 0; i < query->input_count; i++) {
        int axis = out->axis - (query->shape->rank - query->shapes[i].rank);
        if (query->inputs[i].kind == SBP_BROADCAST && axis >= 0 && query->shapes[i].dim[axis] != 1) return false;
    }
    return out->kind == SBP_SPLIT;
}

/* The type in which a block holds values of `dtype`. */
static enum dtype held_as(enum dtype dtype) {
    return dtype_is_real(dtype) ? DTYPE_F64 : dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64;
}

/* Converts to `to` and back into a block, which rounds or wraps as that type does. */
static void pass_through(enum dtype to, union block *out, enum dtype from, const void *in, int64_t step, int count) {
    union block narrow;
    if (to != from) dtype_convert(to, &narrow, 1, from, in, step, count);
    dtype_convert(held_as(to), out, 1, to, to != from ? &narrow : in, to != from ? 1 : step, count);
}

static void execute(const struct instruction code[], int at, const struct strided in[], union block results[],
                    int count) {
    const struct instruction *now = &code[at];
    const uint8_t *operand = now->operand;
    union block *out = &results[at];
    switch (now->formula) {
    case FORMULA_LOAD: {
        const struct strided *input = &in[operand[0]];
        pass_through(now->dtype, out, input->dtype, input->data, input->stride[input->shape.rank - 1], count);
        break;
    }
    case FORMULA_LITERAL:
        for (int i = 0; i < count; i++) out->integer[i] = now->literal.integer;
        break;
    case FORMULA_CAST:
        pass_through(now->dtype, out, held_as(code[operand[0]].dtype), &results[operand[0]], 1, count);
        break;
    case FORMULA_SELECT:
        for (int i = 0; i < count; i++)
            out->integer[i] = results[operand[results[operand[0]].integer[i] ? 1 : 2]].integer[i];
        break;
    default:
        formula_apply_block(now->formula, code[operand[0]].dtype, &results[operand[0]],
                            &results[operand[formula_operands(now->formula) - 1]], out, count);
        enum dtype worked = dtype_is_half(now->dtype) ? DTYPE_F32 : now->dtype;
        if (worked != held_as(worked)) pass_through(worked, out, held_as(worked), out, 1, count);
    }
}

static bool reference(const struct operands *operands, struct error *err) {
    (void)err;
    const struct map_attributes *map = &operands->as->map;
    struct strided all[1 + MAP_MAX_INPUTS] = {strided_of(operands->out)}, run[1 + MAP_MAX_INPUTS];
    for (int i = 0; i < operands->count; i++) {
        struct strided input = strided_of(&operands->in[i]);
        all[1 + i] = strided_broadcast(&input, &operands->out->shape);
    }
    strided_coalesce(all, 1 + operands->count);
    struct shape outer = all[0].shape;
    int inner = --outer.rank;
    int64_t index[MAX_RANK] = {0}, length = outer.dim[inner];
    union block results[MAP_MAX_INSTRUCTIONS];
    for (int i = 0; i <= operands->count; i++) run[i] = all[i];
    do {
        for (index[inner] = 0; index[inner] < length; index[inner] += BLOCK) {
            int count = (int)MIN(BLOCK, length - index[inner]), last = (int)map->count - 1;
            for (int i = 0; i <= operands->count; i++)
                run[i].data = (char *)all[i].data + strided_offset(&all[i], index) * (int64_t)dtype_size(all[i].dtype);
            for (int at = 0; at <= last; at++) execute(map->code, at, run + 1, results, count);
            dtype_convert(run[0].dtype, run[0].data, 1, held_as(map->code[last].dtype), &results[last], 1, count);
        }
    } while (shape_next(&outer, index));
    return true;
}

const struct op op_map = {.name = "map",
                          .required_inputs = 1,
                          .most_inputs = MAP_MAX_INPUTS,
                          .attribute_bytes = sizeof(struct map_attributes),
                          .infer = infer,
                          .simplify = map_simplify,
                          .sbp = sbp,
                          .reference = reference};
